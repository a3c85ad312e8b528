libdaemon_a_SOURCES += \
	daemon/collect/time/bpf_sampler.c daemon/collect/time/bpf_sampler.h \
	daemon/collect/time/bpf_sampler_shared.h \
	daemon/collect/time/classes.h \
	daemon/collect/time/code_map.c daemon/collect/time/code_map.h \
	daemon/collect/time/file_calls.c daemon/collect/time/file_calls.h \
	daemon/collect/time/gains.c daemon/collect/time/gains.h \
	daemon/collect/time/launches.c daemon/collect/time/launches.h \
	daemon/collect/time/libraries.c daemon/collect/time/libraries.h \
	daemon/collect/time/perf_sampler.c daemon/collect/time/perf_sampler.h \
	daemon/collect/time/rank_finder.c daemon/collect/time/rank_finder.h \
	daemon/collect/time/reading.h \
	daemon/collect/time/static_runtimes.c daemon/collect/time/static_runtimes.h \
	daemon/collect/time/stretches.c daemon/collect/time/stretches.h \
	daemon/collect/time/thread_clock.c daemon/collect/time/thread_clock.h \
	daemon/collect/time/tickless.c daemon/collect/time/tickless.h \
	daemon/collect/time/time.c \
	daemon/collect/time/timeline.c daemon/collect/time/timeline.h

EXTRA_DIST += daemon/collect/time/bpf_sampler.bpf.c
daemon/collect/time/bpf_sampler.bpf.o: daemon/collect/time/classes.h
