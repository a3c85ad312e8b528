hpcctl_SOURCES += \
	client/doctor/checks.c client/doctor/checks.h
