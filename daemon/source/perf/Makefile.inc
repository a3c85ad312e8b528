libdaemon_a_SOURCES += \
	daemon/source/perf/tasks.c
