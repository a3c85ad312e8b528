libdaemon_a_SOURCES += daemon/base/bpf/object.c daemon/base/bpf/object.h
EXTRA_DIST += daemon/base/bpf/kernel.bpf.h

# The BPF programs are compiled by clang, and loader.c embeds them.
bpf_objects = daemon/collect/tasks/tracker.bpf.o daemon/collect/time/bpf_sampler.bpf.o \
	daemon/source/bpf/accounting.bpf.o daemon/source/bpf/cgroup_ring.bpf.o \
	daemon/source/bpf/foreign_probe.bpf.o
CLEANFILES += $(bpf_objects)

if HAVE_BPF
libdaemon_a_SOURCES += daemon/base/bpf/loader.c
else
libdaemon_a_SOURCES += daemon/base/bpf/loader_absent.c
endif

# The prefix keeps Automake from taking this for the object's own rule, and leaving that out.
./daemon/base/bpf/loader.$(OBJEXT): $(bpf_objects)

# -g is for the BTF, by which libbpf fits the programs to the running kernel.
daemon/%.bpf.o: daemon/%.bpf.c daemon/%_shared.h daemon/base/bpf/kernel.bpf.h Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) -target bpf -mcpu=v3 -O2 -g -std=gnu11 -Wall -Wextra \
		$(WERROR_CFLAGS) -fdebug-prefix-map="$(abs_builddir)"=. -I$(top_srcdir) $(LIBBPF_CFLAGS) \
		-nostdlibinc $(BPF_CPPFLAGS) -c $< -o $@
