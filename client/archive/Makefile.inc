hpcctl_SOURCES += \
	client/archive/layout.c client/archive/layout.h
