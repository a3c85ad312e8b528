AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE \
	-DSYSCONFDIR='"$(sysconfdir)"' -DSBINDIR='"$(sbindir)"' \
	$(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(CMOCKA_CFLAGS)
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
hpcctl_LDADD = libhpcd.a libcommon.a $(JANSSON_LIBS)

libcommon_a_SOURCES = \
	proto/frame.c proto/frame.h \
	proto/limits.h \
	proto/record.c proto/record.h \
	proto/rpc.c proto/rpc.h \
	util/buffer.c util/buffer.h \
	util/clock.h \
	util/cpuset.c util/cpuset.h \
	util/error.c util/error.h \
	util/file.c util/file.h \
	util/json.c util/json.h \
	util/macro.h \
	util/text.c util/text.h \
	util/units.c util/units.h

libpmu_a_SOURCES = \
	pmu/event.c pmu/event.h \
	pmu/family.h \
	pmu/generic.c \
	pmu/group.c pmu/group.h \
	pmu/kernel.c pmu/kernel.h \
	pmu/numeric.c \
	pmu/pfm.c \
	pmu/plan.c pmu/plan.h \
	pmu/probe.c pmu/probe.h \
	pmu/scale.h \
	pmu/tracepoint.c

libdaemon_a_SOURCES = \
	daemon/account.c daemon/account.h \
	daemon/config.c daemon/config.h \
	daemon/config_value.c daemon/config_value.h \
	daemon/daemon.c daemon/daemon.h \
	daemon/journal.c daemon/journal.h \
	daemon/node.c daemon/node.h \
	daemon/priority.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/method_events.c \
	daemon/server/method_status.c \
	daemon/server/method_watch.c \
	daemon/server/method_watch_start.c \
	daemon/server/methods.c daemon/server/methods.h \
	daemon/server/params.c daemon/server/params.h \
	daemon/server/policy.c daemon/server/policy.h \
	daemon/settings.c daemon/settings.h \
	daemon/sink/logdir.c daemon/sink/logdir.h \
	daemon/sink/logfile.c daemon/sink/logfile.h \
	daemon/sink/logwriter.c daemon/sink/logwriter.h \
	daemon/sink/sink.h \
	daemon/sink/subscriber.c daemon/sink/subscriber.h \
	daemon/source/cgroupfs.c daemon/source/cgroupfs.h \
	daemon/source/flaw.c daemon/source/flaw.h \
	daemon/source/hotplug.c daemon/source/hotplug.h \
	daemon/source/notifier.c daemon/source/notifier.h \
	daemon/source/proc.c daemon/source/proc.h \
	daemon/source/recipe.c daemon/source/recipe.h \
	daemon/source/scheduler.c daemon/source/scheduler.h \
	daemon/source/scope.c daemon/source/scope.h \
	daemon/source/sentinel.c daemon/source/sentinel.h \
	daemon/source/source.c daemon/source/source.h \
	daemon/source/tasks.c \
	daemon/user.h \
	daemon/watch/binding.c daemon/watch/binding.h \
	daemon/watch/ledger.c daemon/watch/ledger.h \
	daemon/watch/stream.c daemon/watch/stream.h \
	daemon/watch/ticker.c daemon/watch/ticker.h \
	daemon/watch/watch.c daemon/watch/watch.h \
	daemon/worker.c daemon/worker.h

libhpcd_a_SOURCES = \
	client/lib/client.c client/lib/client.h \
	client/lib/digest.c client/lib/digest.h

hpcctl_SOURCES = \
	client/args.c client/args.h \
	client/cmd/events.c \
	client/cmd/list.c \
	client/cmd/run.c \
	client/cmd/status.c \
	client/cmd/stop.c \
	client/cmd/verbs.h \
	client/cmd/watch.c \
	client/follow.c client/follow.h \
	client/main.c \
	client/output.c client/output.h \
	client/render/csv.c \
	client/render/json.c \
	client/render/render.c client/render/render.h \
	client/render/table.c \
	client/render/table_stream.c \
	client/render/table_summary.c \
	client/session.c client/session.h

EXTRA_DIST = LICENSE etc/hpcd.conf

# An existing configuration is the site's, and is left alone.
confdir = $(sysconfdir)/hpcd
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(confdir)"
	test -e "$(DESTDIR)$(confdir)/hpcd.conf" || \
		$(INSTALL_DATA) $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)"

uninstall-local:
	if cmp -s $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)/hpcd.conf"; then \
		rm "$(DESTDIR)$(confdir)/hpcd.conf"; fi

include docs/Makefile.inc
include tests/Makefile.inc
