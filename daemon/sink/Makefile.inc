libdaemon_a_SOURCES += \
	daemon/sink/logdir.c daemon/sink/logdir.h \
	daemon/sink/logfile.c daemon/sink/logfile.h \
	daemon/sink/logpack.c daemon/sink/logpack.h \
	daemon/sink/logwriter.c daemon/sink/logwriter.h \
	daemon/sink/sink.h \
	daemon/sink/stream.c daemon/sink/stream.h \
	daemon/sink/subscriber.c daemon/sink/subscriber.h
