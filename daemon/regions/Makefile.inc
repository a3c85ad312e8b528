libdaemon_a_SOURCES += \
	daemon/regions/cleanup.c \
	daemon/regions/programs.c daemon/regions/programs.h \
	daemon/regions/programs_state.c \
	daemon/regions/reader.c daemon/regions/reader.h \
	daemon/regions/totals.c daemon/regions/totals.h \
	daemon/regions/totals_encode.c \
	daemon/regions/totals_state.c
