libdaemon_a_SOURCES += \
	daemon/source/perf/perf_source.c daemon/source/perf/perf_source.h \
	daemon/source/perf/tasks.c
