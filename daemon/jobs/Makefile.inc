libdaemon_a_SOURCES += \
	daemon/jobs/affinity.c daemon/jobs/affinity.h \
	daemon/jobs/archive_wake.c daemon/jobs/archive_wake.h \
	daemon/jobs/cgroup_monitor.c daemon/jobs/cgroup_monitor.h \
	daemon/jobs/discovery.c \
	daemon/jobs/give_way.c daemon/jobs/give_way.h \
	daemon/jobs/history.c daemon/jobs/history.h \
	daemon/jobs/job.c daemon/jobs/job.h \
	daemon/jobs/job_cgroup.c \
	daemon/jobs/job_owner.c \
	daemon/jobs/job_time.c daemon/jobs/job_time.h \
	daemon/jobs/job_usage.c \
	daemon/jobs/node.c daemon/jobs/node.h \
	daemon/jobs/pattern.c daemon/jobs/pattern.h \
	daemon/jobs/pause.c daemon/jobs/pause.h \
	daemon/jobs/registry.c daemon/jobs/registry.h \
	daemon/jobs/search.c daemon/jobs/search.h \
	daemon/jobs/start.c \
	daemon/jobs/tenancy.c daemon/jobs/tenancy.h \
	daemon/jobs/uncounted.c daemon/jobs/uncounted.h
