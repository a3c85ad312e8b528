libdaemon_a_SOURCES += \
	daemon/server/caller_cgroup.c daemon/server/caller_cgroup.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/fd_transfer.c daemon/server/fd_transfer.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/method_archive.c \
	daemon/server/method_counters.c \
	daemon/server/method_events.c \
	daemon/server/method_explain.c \
	daemon/server/method_job.c \
	daemon/server/method_job_counts.c \
	daemon/server/method_job_processes.c \
	daemon/server/method_job_query.c \
	daemon/server/method_job_records.c \
	daemon/server/method_pause.c \
	daemon/server/method_regions.c \
	daemon/server/method_selftest.c \
	daemon/server/method_status.c \
	daemon/server/method_watch.c \
	daemon/server/method_watch_start.c \
	daemon/server/methods.c daemon/server/methods.h \
	daemon/server/params.c daemon/server/params.h \
	daemon/server/policy.c daemon/server/policy.h \
	daemon/server/relay.c daemon/server/relay.h \
	daemon/server/rights.c daemon/server/rights.h \
	daemon/server/start_stacks.c daemon/server/start_stacks.h
