libdaemon_a_SOURCES += \
	daemon/collect/collector.h \
	daemon/collect/collectors.c \
	daemon/collect/cpu.c \
	daemon/collect/memory.c \
	daemon/collect/pressure.c
