libdaemon_a_SOURCES += \
	daemon/sink/excerpt.c daemon/sink/excerpt.h \
	daemon/sink/logdir.c daemon/sink/logdir.h \
	daemon/sink/logfile.c daemon/sink/logfile.h \
	daemon/sink/logindex.c daemon/sink/logindex.h \
	daemon/sink/logpack.c daemon/sink/logpack.h \
	daemon/sink/logsearch.c daemon/sink/logsearch.h \
	daemon/sink/logwriter.c daemon/sink/logwriter.h \
	daemon/sink/sink.h \
	daemon/sink/stream.c daemon/sink/stream.h \
	daemon/sink/subscriber.c daemon/sink/subscriber.h
