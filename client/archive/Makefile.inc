hpcctl_SOURCES += \
	client/archive/files.c client/archive/files.h \
	client/archive/layout.c client/archive/layout.h \
	client/archive/search.c client/archive/search.h \
	client/archive/reading.c client/archive/reading.h
