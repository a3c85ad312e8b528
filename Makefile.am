AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE \
	-DSYSCONFDIR='"$(sysconfdir)"' -DSBINDIR='"$(sbindir)"' \
	$(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(LIBBPF_CFLAGS) $(CMOCKA_CFLAGS)
WARNINGS = -std=gnu11 -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla $(WERROR_CFLAGS)
AM_CFLAGS = $(WARNINGS) -pthread -fstack-protector-strong $(SANITIZER_FLAGS)
AM_LDFLAGS = -Wl,--as-needed -Wl,-z,relro,-z,now
ARFLAGS = cr

sbin_PROGRAMS = hpcd
bin_PROGRAMS = hpcctl
noinst_LIBRARIES = libcommon.a libpmu.a libdaemon.a libhpcd.a

hpcd_SOURCES = daemon/main.c
hpcd_LDADD = libdaemon.a libpmu.a libcommon.a $(SYSTEMD_LIBS) $(PFM_LIBS) $(JANSSON_LIBS)
# Of libpmu.a it takes only the probes, which need no libpfm4.
hpcctl_LDADD = libhpcd.a libpmu.a libcommon.a $(JANSSON_LIBS)

libcommon_a_SOURCES = \
	proto/digits.h \
	proto/formula.c proto/formula.h \
	proto/frame.c proto/frame.h \
	proto/limits.h \
	proto/record.c proto/record.h \
	proto/rpc.c proto/rpc.h \
	util/buffer.c util/buffer.h \
	util/cgroupfs.c util/cgroupfs.h \
	util/clock.h \
	util/cpuset.c util/cpuset.h \
	util/error.c util/error.h \
	util/file.c util/file.h \
	util/json.c util/json.h \
	util/lines.c util/lines.h \
	util/macro.h \
	util/random.c util/random.h \
	util/statements.c util/statements.h \
	util/text.c util/text.h \
	util/units.c util/units.h

libcommon_a_SOURCES += util/zstd/zstd.h
if HAVE_ZSTD
libcommon_a_SOURCES += util/zstd/present.c
else
libcommon_a_SOURCES += util/zstd/absent.c
endif
AM_CPPFLAGS += $(ZSTD_CFLAGS)
LIBS = @LIBS@ $(ZSTD_LIBS)

libpmu_a_SOURCES = \
	pmu/capacity.c pmu/capacity.h \
	pmu/describe.c \
	pmu/event.c pmu/event.h \
	pmu/expand.c \
	pmu/family.h \
	pmu/generic.c \
	pmu/group.c pmu/group.h \
	pmu/kernel.c pmu/kernel.h \
	pmu/list.c pmu/list.h \
	pmu/named_pmu.c \
	pmu/numeric.c \
	pmu/packing.c pmu/packing.h \
	pmu/part.c pmu/part.h \
	pmu/pcm.c pmu/pcm.h \
	pmu/pfm.c \
	pmu/plan.c pmu/plan.h \
	pmu/probe.c pmu/probe.h \
	pmu/ring.c pmu/ring.h \
	pmu/scale.h \
	pmu/set_file.c \
	pmu/sets.c pmu/sets.h \
	pmu/sysfs.c pmu/sysfs.h \
	pmu/terms.c pmu/terms.h \
	pmu/tracepoint.c

# The shipped sets are built in, so that hpcd has them wherever it runs from.
shipped_sets = $(sort $(wildcard $(srcdir)/etc/sets/*.sets))
nodist_libpmu_a_SOURCES = pmu/shipped_sets.c
pmu/shipped_sets.c: $(shipped_sets) $(srcdir)/etc/sets Makefile
	$(AM_V_GEN)$(MKDIR_P) pmu && { \
		echo '#include "pmu/sets.h"'; \
		echo 'const struct shipped_file shipped_sets[] = {'; \
		for file in $(shipped_sets); do \
			echo "{\"$${file##*/}\","; \
			sed 's/[\\"?]/\\&/g; s/.*/"&\\n"/' $$file; \
			echo '},'; \
		done; \
		echo '{0}};'; } > $@

libdaemon_a_SOURCES = \
	daemon/account.c daemon/account.h \
	daemon/config.c daemon/config.h \
	daemon/config_value.c daemon/config_value.h \
	daemon/daemon.c daemon/daemon.h \
	daemon/hash.h \
	daemon/jobs/aftermath.c daemon/jobs/aftermath.h \
	daemon/jobs/checkpoint.c daemon/jobs/checkpoint.h \
	daemon/jobs/discovery.c \
	daemon/jobs/history.c daemon/jobs/history.h \
	daemon/jobs/job.c daemon/jobs/job.h \
	daemon/jobs/job_cgroup.c \
	daemon/jobs/keeper.c daemon/jobs/keeper.h \
	daemon/jobs/legacy.c daemon/jobs/legacy.h \
	daemon/jobs/lookout.c daemon/jobs/lookout.h \
	daemon/jobs/pattern.c daemon/jobs/pattern.h \
	daemon/jobs/pause.c daemon/jobs/pause.h \
	daemon/jobs/registry.c daemon/jobs/registry.h \
	daemon/jobs/replay.c daemon/jobs/replay.h \
	daemon/jobs/resume.c daemon/jobs/resume.h \
	daemon/jobs/search.c daemon/jobs/search.h \
	daemon/jobs/start.c \
	daemon/jobs/statefile.c daemon/jobs/statefile.h \
	daemon/jobs/tenancy.c daemon/jobs/tenancy.h \
	daemon/journal.c daemon/journal.h \
	daemon/node.c daemon/node.h \
	daemon/priority.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/method_events.c \
	daemon/server/method_explain.c \
	daemon/server/method_job.c \
	daemon/server/method_job_query.c \
	daemon/server/method_pause.c \
	daemon/server/method_status.c \
	daemon/server/method_watch.c \
	daemon/server/method_watch_start.c \
	daemon/server/methods.c daemon/server/methods.h \
	daemon/server/params.c daemon/server/params.h \
	daemon/server/policy.c daemon/server/policy.h \
	daemon/server/start_stacks.c daemon/server/start_stacks.h \
	daemon/settings.c daemon/settings.h \
	daemon/sink/logdir.c daemon/sink/logdir.h \
	daemon/sink/logfile.c daemon/sink/logfile.h \
	daemon/sink/logpack.c daemon/sink/logpack.h \
	daemon/sink/logwriter.c daemon/sink/logwriter.h \
	daemon/sink/sink.h \
	daemon/sink/subscriber.c daemon/sink/subscriber.h \
	daemon/source/bank.c daemon/source/bank.h \
	daemon/source/census.c daemon/source/census.h \
	daemon/source/claim.h \
	daemon/source/engine.c daemon/source/engine.h \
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
	daemon/source/sentinel.c daemon/source/sentinel.h \
	daemon/source/source.c daemon/source/source.h \
	daemon/source/switches.c daemon/source/switches.h \
	daemon/source/tasks.c \
	daemon/source/turn.c daemon/source/turn.h \
	daemon/source/usage.c daemon/source/usage.h \
	daemon/source/vault.c daemon/source/vault.h \
	daemon/source/view.c daemon/source/view.h \
	daemon/stacks/drain.c \
	daemon/stacks/rig.c \
	daemon/stacks/roster.c daemon/stacks/roster.h \
	daemon/stacks/sampler.c daemon/stacks/sampler.h \
	daemon/stacks/stacks.c daemon/stacks/stacks.h \
	daemon/stacks/state.h \
	daemon/stacks/summary.c \
	daemon/stacks/survey.c daemon/stacks/survey.h \
	daemon/stacks/tell.c \
	daemon/user.h \
	daemon/watch/binding.c daemon/watch/binding.h \
	daemon/watch/crew.c daemon/watch/crew.h \
	daemon/watch/describe.c \
	daemon/watch/fast.c \
	daemon/watch/ledger.c daemon/watch/ledger.h \
	daemon/watch/lens.c daemon/watch/lens.h \
	daemon/watch/numbers.c daemon/watch/numbers.h \
	daemon/watch/pacer.c daemon/watch/pacer.h \
	daemon/watch/paused.c daemon/watch/paused.h \
	daemon/watch/slices.c daemon/watch/slices.h \
	daemon/watch/slot.c \
	daemon/watch/steps.c daemon/watch/steps.h \
	daemon/watch/stream.c daemon/watch/stream.h \
	daemon/watch/target.c \
	daemon/watch/threads.c \
	daemon/watch/ticker.c daemon/watch/ticker.h \
	daemon/watch/watch.c daemon/watch/watch.h \
	daemon/worker.c daemon/worker.h

libhpcd_a_SOURCES = \
	client/lib/client.c client/lib/client.h \
	client/lib/digest.c client/lib/digest.h \
	client/lib/plain.c client/lib/plain.h

hpcctl_SOURCES = \
	client/args.c client/args.h \
	client/cmd/doctor.c \
	client/cmd/events.c \
	client/cmd/explain.c client/cmd/explain.h \
	client/cmd/filter.c \
	client/cmd/job.c \
	client/cmd/list.c \
	client/cmd/pause.c \
	client/cmd/report.c \
	client/cmd/run.c \
	client/cmd/status.c \
	client/cmd/stop.c \
	client/cmd/verbs.h \
	client/cmd/watch.c \
	client/doctor/checks.c client/doctor/checks.h \
	client/follow.c client/follow.h \
	client/main.c \
	client/output.c client/output.h \
	client/render/csv.c \
	client/render/json.c \
	client/render/pcm.c \
	client/render/pcm_columns.c client/render/pcm_columns.h \
	client/render/remarks.c \
	client/render/render.c client/render/render.h \
	client/render/series.c client/render/series.h \
	client/render/table.c \
	client/render/table_layout.c client/render/table_layout.h \
	client/render/table_steps.c \
	client/render/table_stream.c \
	client/render/table_summary.c \
	client/session.c client/session.h

hpcctl_SOURCES += \
	client/filter/judge.c client/filter/judge.h \
	client/filter/metrics.c client/filter/metrics.h \
	client/filter/moment.c client/filter/moment.h \
	client/filter/names.c client/filter/names.h \
	client/filter/outlet.c client/filter/outlet.h \
	client/filter/restate.c client/filter/restate.h \
	client/filter/selection.c client/filter/selection.h \
	client/filter/sieve.c client/filter/sieve.h \
	client/filter/spool.c client/filter/spool.h \
	client/filter/streams.c client/filter/streams.h \
	client/filter/sums.c client/filter/sums.h \
	client/filter/titles.c client/filter/titles.h \
	client/log/reader.c client/log/reader.h \
	client/log/scan.c client/log/scan.h

hpcctl_SOURCES += \
	client/report/images.c client/report/images.h \
	client/report/profile.c client/report/profile.h \
	client/report/scene.c client/report/scene.h \
	client/report/symbols.c client/report/symbols.h
if HAVE_LIBDW
hpcctl_SOURCES += client/report/libdw.c
else
hpcctl_SOURCES += client/report/no_libdw.c
endif
AM_CPPFLAGS += $(LIBDW_CFLAGS)
hpcctl_LDADD += $(LIBDW_LIBS)

hooks = etc/hooks/slurm-prolog etc/hooks/slurm-epilog etc/hooks/slurm-task-epilog \
	etc/hooks/pbs-prologue etc/hooks/pbs-epilogue etc/hooks/flux-prolog etc/hooks/flux-epilog
EXTRA_DIST = LICENSE etc/hpcd.conf etc/sets $(hooks) systemd/hpcd.service.in

unitdir = $(prefix)/lib/systemd/system
unit_DATA = systemd/hpcd.service
dist_unit_DATA = systemd/hpcd.socket
tmpfilesdir = $(prefix)/lib/tmpfiles.d
dist_tmpfiles_DATA = systemd/tmpfiles/hpcd.conf
sysusersdir = $(prefix)/lib/sysusers.d
dist_sysusers_DATA = systemd/sysusers/hpcd.conf
CLEANFILES = systemd/hpcd.service pmu/shipped_sets.c

# The BPF engine. Its programs are compiled by clang, and loader.c embeds them.
libdaemon_a_SOURCES += \
	daemon/source/bpf/births.c daemon/source/bpf/births.h daemon/source/bpf/births_shared.h \
	daemon/source/bpf/cells.c \
	daemon/source/bpf/meter.c daemon/source/bpf/meter.h \
	daemon/source/bpf/meter_private.h daemon/source/bpf/meter_shared.h \
	daemon/source/bpf/object.c daemon/source/bpf/object.h \
	daemon/source/bpf/self_check.c
EXTRA_DIST += daemon/source/bpf/births.bpf.c daemon/source/bpf/meter.bpf.c \
	daemon/source/bpf/kernel.bpf.h
bpf_objects = daemon/source/bpf/births.bpf.o daemon/source/bpf/meter.bpf.o
CLEANFILES += $(bpf_objects)

if HAVE_BPF
libdaemon_a_SOURCES += daemon/source/bpf/loader.c
else
libdaemon_a_SOURCES += daemon/source/bpf/loader_absent.c
endif

# The prefix keeps Automake from taking this for the object's own rule, and leaving that out.
./daemon/source/bpf/loader.$(OBJEXT): $(bpf_objects)

# -g is for the BTF, by which libbpf fits the programs to the running kernel.
daemon/source/bpf/%.bpf.o: daemon/source/bpf/%.bpf.c daemon/source/bpf/%_shared.h \
		daemon/source/bpf/kernel.bpf.h Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CLANG) -target bpf -mcpu=v3 -O2 -g -std=gnu11 -Wall -Wextra \
		$(WERROR_CFLAGS) -fdebug-prefix-map="$(abs_builddir)"=. -I$(top_srcdir) $(LIBBPF_CFLAGS) \
		-nostdlibinc $(BPF_CPPFLAGS) -c $< -o $@

systemd/hpcd.service: systemd/hpcd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|[@]sbindir@|$(sbindir)|' $< > $@

# An existing configuration is the site's, and is left alone. Hooks learn where hpcctl is.
confdir = $(sysconfdir)/hpcd
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(confdir)/hooks" "$(DESTDIR)$(confdir)/sets" "$(DESTDIR)$(docdir)/sets"
	$(INSTALL_DATA) $(shipped_sets) "$(DESTDIR)$(docdir)/sets"
	test -e "$(DESTDIR)$(confdir)/hpcd.conf" || \
		$(INSTALL_DATA) $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)"
	for hook in $(notdir $(hooks)); do \
		installed="$(DESTDIR)$(confdir)/hooks/$$hook"; \
		sed 's|^PATH=/usr/local/bin:|PATH=$(bindir):|' $(srcdir)/etc/hooks/$$hook > "$$installed.new" && \
		chmod 755 "$$installed.new" && mv "$$installed.new" "$$installed" || exit; \
	done

uninstall-local:
	rm -f $(foreach file,$(notdir $(shipped_sets)),"$(DESTDIR)$(docdir)/sets/$(file)")
	rm -f $(foreach hook,$(notdir $(hooks)),"$(DESTDIR)$(confdir)/hooks/$(hook)")
	if cmp -s $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)/hpcd.conf"; then \
		rm "$(DESTDIR)$(confdir)/hpcd.conf"; fi

include docs/Makefile.inc
include tests/Makefile.inc
