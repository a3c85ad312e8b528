libdaemon_a_SOURCES += \
	daemon/source/bpf/accounting.c daemon/source/bpf/accounting.h \
	daemon/source/bpf/accounting_private.h \
	daemon/source/bpf/accounting_shared.h \
	daemon/source/bpf/bpf_input.c daemon/source/bpf/bpf_input.h \
	daemon/source/bpf/bpf_source.c daemon/source/bpf/bpf_source.h \
	daemon/source/bpf/cells.c \
	daemon/source/bpf/cgroup_feed.c daemon/source/bpf/cgroup_feed.h \
	daemon/source/bpf/cgroup_ring.c daemon/source/bpf/cgroup_ring.h \
	daemon/source/bpf/cgroup_ring_shared.h \
	daemon/source/bpf/counter_set.c daemon/source/bpf/counter_set.h \
	daemon/source/bpf/engine.c daemon/source/bpf/engine.h \
	daemon/source/bpf/foreign_probe.c daemon/source/bpf/foreign_probe.h \
	daemon/source/bpf/foreign_probe_shared.h \
	daemon/source/bpf/self_check.c \
	daemon/source/bpf/spares.c daemon/source/bpf/spares.h

EXTRA_DIST += daemon/source/bpf/cgroup_ring.bpf.c daemon/source/bpf/accounting.bpf.c \
	daemon/source/bpf/foreign_probe.bpf.c daemon/source/bpf/last_usage.bpf.h

daemon/source/bpf/cgroup_ring.bpf.o: daemon/source/bpf/last_usage.bpf.h daemon/base/last_usage.h
daemon/source/bpf/foreign_probe.bpf.o: daemon/source/foreign_event.h
