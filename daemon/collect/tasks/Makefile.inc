libdaemon_a_SOURCES += \
	daemon/collect/tasks/polling.c daemon/collect/tasks/polling.h \
	daemon/collect/tasks/process.c daemon/collect/tasks/process.h \
	daemon/collect/tasks/program_table.c daemon/collect/tasks/program_table.h \
	daemon/collect/tasks/reading.h \
	daemon/collect/tasks/tasks.c \
	daemon/collect/tasks/tracker.c daemon/collect/tasks/tracker.h \
	daemon/collect/tasks/tracker_shared.h

tracker_headers = daemon/collect/tasks/tracker_kernel.bpf.h \
	daemon/collect/tasks/tracker_totals.bpf.h
EXTRA_DIST += daemon/collect/tasks/tracker.bpf.c $(tracker_headers)

daemon/collect/tasks/tracker.bpf.o: $(tracker_headers)
