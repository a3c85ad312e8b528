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
	daemon/source/bpf/object.c daemon/source/bpf/object.h \
	daemon/source/bpf/self_check.c

# The BPF engine. Its programs are compiled by clang, and loader.c embeds them.
EXTRA_DIST += daemon/source/bpf/cgroup_ring.bpf.c daemon/source/bpf/accounting.bpf.c \
	daemon/source/bpf/last_usage.bpf.h daemon/source/bpf/kernel.bpf.h
bpf_objects = daemon/source/bpf/cgroup_ring.bpf.o daemon/source/bpf/accounting.bpf.o
CLEANFILES += $(bpf_objects)

if HAVE_BPF
libdaemon_a_SOURCES += daemon/source/bpf/loader.c
else
libdaemon_a_SOURCES += daemon/source/bpf/loader_absent.c
endif

# The prefix keeps Automake from taking this for the object's own rule, and leaving that out.
./daemon/source/bpf/loader.$(OBJEXT): $(bpf_objects)

daemon/source/bpf/cgroup_ring.bpf.o: daemon/source/bpf/last_usage.bpf.h daemon/base/last_usage.h

# -g is for the BTF, by which libbpf fits the programs to the running kernel.
daemon/source/bpf/%.bpf.o: daemon/source/bpf/%.bpf.c daemon/source/bpf/%_shared.h \
		daemon/source/bpf/kernel.bpf.h Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) -target bpf -mcpu=v3 -O2 -g -std=gnu11 -Wall -Wextra \
		$(WERROR_CFLAGS) -fdebug-prefix-map="$(abs_builddir)"=. -I$(top_srcdir) $(LIBBPF_CFLAGS) \
		-nostdlibinc $(BPF_CPPFLAGS) -c $< -o $@
