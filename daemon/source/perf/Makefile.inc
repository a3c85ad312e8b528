libdaemon_a_SOURCES += \
	daemon/source/perf/execs.c daemon/source/perf/execs.h \
	daemon/source/perf/source_note.c daemon/source/perf/source_note.h \
	daemon/source/perf/switches.c daemon/source/perf/switches.h \
	daemon/source/perf/tasks.c
