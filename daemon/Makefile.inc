libdaemon_a_SOURCES += \
	daemon/attachments.c daemon/attachments.h \
	daemon/config_file.c daemon/config_file.h \
	daemon/config_value.c daemon/config_value.h \
	daemon/service.c daemon/service.h \
	daemon/settings.c daemon/settings.h

hpcd_SOURCES += daemon/memory.c
