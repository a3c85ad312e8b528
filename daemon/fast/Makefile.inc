libdaemon_a_SOURCES += \
	daemon/fast/fast.c daemon/fast/fast.h \
	daemon/fast/slices.c daemon/fast/slices.h \
	daemon/fast/thread_table.c daemon/fast/thread_table.h \
	daemon/fast/threads.c \
	daemon/fast/tick_thread.c daemon/fast/tick_thread.h
