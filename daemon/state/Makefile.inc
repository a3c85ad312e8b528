libdaemon_a_SOURCES += \
	daemon/state/cgroup_removal.c daemon/state/cgroup_removal.h \
	daemon/state/checkpoint.c daemon/state/checkpoint.h \
	daemon/state/context.h \
	daemon/state/missed_cgroups.c daemon/state/missed_cgroups.h \
	daemon/state/replay.c daemon/state/replay.h \
	daemon/state/resume.c daemon/state/resume.h \
	daemon/state/state_loader.c daemon/state/state_loader.h \
	daemon/state/state_writer.c daemon/state/state_writer.h \
	daemon/state/statefile.c daemon/state/statefile.h \
	daemon/state/unsaved_jobs.c daemon/state/unsaved_jobs.h
