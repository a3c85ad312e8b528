libdaemon_a_SOURCES += \
	daemon/attachments.c daemon/attachments.h \
	daemon/config.c daemon/config.h \
	daemon/config_value.c daemon/config_value.h \
	daemon/daemon.c daemon/daemon.h \
	daemon/settings.c daemon/settings.h

# In the program alone: it takes the place of malloc().
hpcd_SOURCES += daemon/memory.c
