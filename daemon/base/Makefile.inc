libdaemon_a_SOURCES += \
	daemon/base/cgroup_files.c daemon/base/cgroup_files.h \
	daemon/base/config.c daemon/base/config.h \
	daemon/base/dense.c daemon/base/dense.h \
	daemon/base/directory_check.c daemon/base/directory_check.h \
	daemon/base/fdstore.c daemon/base/fdstore.h \
	daemon/base/group_lookup.c daemon/base/group_lookup.h \
	daemon/base/hash.h \
	daemon/base/journal.c daemon/base/journal.h \
	daemon/base/last_usage.h \
	daemon/base/notifier.c daemon/base/notifier.h \
	daemon/base/numbers.c daemon/base/numbers.h \
	daemon/base/priority.h \
	daemon/base/proc.c daemon/base/proc.h \
	daemon/base/proc_maps.c daemon/base/proc_maps.h \
	daemon/base/quota.c daemon/base/quota.h \
	daemon/base/rank.c daemon/base/rank.h \
	daemon/base/side_call.c daemon/base/side_call.h \
	daemon/base/spill.c daemon/base/spill.h \
	daemon/base/ticker.c daemon/base/ticker.h \
	daemon/base/user.h \
	daemon/base/worker.c daemon/base/worker.h
