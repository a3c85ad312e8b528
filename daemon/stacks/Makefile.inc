libdaemon_a_SOURCES += \
	daemon/stacks/active_sampler.c \
	daemon/stacks/copy.c daemon/stacks/copy.h \
	daemon/stacks/drain.c \
	daemon/stacks/encode.c \
	daemon/stacks/sampler.c daemon/stacks/sampler.h \
	daemon/stacks/stacks.c daemon/stacks/stacks.h \
	daemon/stacks/stacks_private.h \
	daemon/stacks/summary.c \
	daemon/stacks/task_cache.c daemon/stacks/task_cache.h \
	daemon/stacks/task_scan.c daemon/stacks/task_scan.h
