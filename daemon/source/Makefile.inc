libdaemon_a_SOURCES += \
	daemon/source/bank.c daemon/source/bank.h \
	daemon/source/census.c daemon/source/census.h \
	daemon/source/claim.h \
	daemon/source/engine.c daemon/source/engine.h \
	daemon/source/execs.c daemon/source/execs.h \
	daemon/source/flaw.c daemon/source/flaw.h \
	daemon/source/hotplug.c daemon/source/hotplug.h \
	daemon/source/inlet.c daemon/source/inlet.h \
	daemon/source/manifest.c daemon/source/manifest.h \
	daemon/source/notifier.c daemon/source/notifier.h \
	daemon/source/phases.c daemon/source/phases.h \
	daemon/source/proc.c daemon/source/proc.h \
	daemon/source/recipe.c daemon/source/recipe.h \
	daemon/source/rota.c daemon/source/rota.h \
	daemon/source/scheduler.c daemon/source/scheduler.h \
	daemon/source/scope.c daemon/source/scope.h \
	daemon/source/source.c daemon/source/source.h \
	daemon/source/spill.c daemon/source/spill.h \
	daemon/source/switches.c daemon/source/switches.h \
	daemon/source/tasks.c \
	daemon/source/turn.c daemon/source/turn.h \
	daemon/source/usage.c daemon/source/usage.h \
	daemon/source/vault.c daemon/source/vault.h \
	daemon/source/view.c daemon/source/view.h

# The BPF engine. Its programs are compiled by clang, and loader.c embeds them.
libdaemon_a_SOURCES += \
	daemon/source/bpf/births.c daemon/source/bpf/births.h daemon/source/bpf/births_shared.h \
	daemon/source/bpf/cells.c \
	daemon/source/bpf/meter.c daemon/source/bpf/meter.h \
	daemon/source/bpf/meter_private.h daemon/source/bpf/meter_shared.h \
	daemon/source/bpf/object.c daemon/source/bpf/object.h \
	daemon/source/bpf/self_check.c
EXTRA_DIST += daemon/source/bpf/births.bpf.c daemon/source/bpf/meter.bpf.c \
	daemon/source/bpf/births_usage.bpf.h daemon/source/bpf/kernel.bpf.h
bpf_objects = daemon/source/bpf/births.bpf.o daemon/source/bpf/meter.bpf.o
CLEANFILES += $(bpf_objects)

if HAVE_BPF
libdaemon_a_SOURCES += daemon/source/bpf/loader.c
else
libdaemon_a_SOURCES += daemon/source/bpf/loader_absent.c
endif

# The prefix keeps Automake from taking this for the object's own rule, and leaving that out.
./daemon/source/bpf/loader.$(OBJEXT): $(bpf_objects)

daemon/source/bpf/births.bpf.o: daemon/source/bpf/births_usage.bpf.h

# -g is for the BTF, by which libbpf fits the programs to the running kernel.
daemon/source/bpf/%.bpf.o: daemon/source/bpf/%.bpf.c daemon/source/bpf/%_shared.h \
		daemon/source/bpf/kernel.bpf.h Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) -target bpf -mcpu=v3 -O2 -g -std=gnu11 -Wall -Wextra \
		$(WERROR_CFLAGS) -fdebug-prefix-map="$(abs_builddir)"=. -I$(top_srcdir) $(LIBBPF_CFLAGS) \
		-nostdlibinc $(BPF_CPPFLAGS) -c $< -o $@
