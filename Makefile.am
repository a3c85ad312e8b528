AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE \
	-DSYSCONFDIR='"$(sysconfdir)"' -DSBINDIR='"$(sbindir)"' \
	$(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(LIBBPF_CFLAGS) $(CMOCKA_CFLAGS)
WARNINGS = -std=gnu11 -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla $(WERROR_CFLAGS)
# The same objects serve the programs and the shared library.
AM_CFLAGS = $(WARNINGS) -pthread -fstack-protector-strong -fPIC -fvisibility=hidden \
	$(SANITIZER_FLAGS)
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
	proto/regions.c proto/regions.h \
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
	pmu/bound.h \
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
	pmu/own.c pmu/own.h \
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

hooks = etc/hooks/slurm-prolog etc/hooks/slurm-epilog etc/hooks/slurm-task-epilog \
	etc/hooks/flux-prolog etc/hooks/flux-epilog
EXTRA_DIST = LICENSE etc/hpcd.conf etc/sets $(hooks) etc/launcher.in systemd/hpcd.service.in
# By name, since a build of the packages leaves much else in debian/.
EXTRA_DIST += \
	debian/changelog debian/control debian/copyright debian/hpcd.install debian/hpcd.postrm \
	debian/hpcd.preinst debian/libhpcd-dev.install debian/libhpcd-java.install \
	debian/libhpcd-java.links debian/libhpcd1.install debian/libhpcd1.symbols debian/rules \
	debian/source/format debian/source/options rpm/hpcd.spec

unitdir = $(prefix)/lib/systemd/system
unit_DATA = systemd/hpcd.service
dist_unit_DATA = systemd/hpcd.socket
tmpfilesdir = $(prefix)/lib/tmpfiles.d
dist_tmpfiles_DATA = systemd/tmpfiles/hpcd.conf
sysusersdir = $(prefix)/lib/sysusers.d
dist_sysusers_DATA = systemd/sysusers/hpcd.conf
CLEANFILES = systemd/hpcd.service pmu/shipped_sets.c

systemd/hpcd.service: systemd/hpcd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|[@]sbindir@|$(sbindir)|' $< > $@

# An existing configuration is the site's, and is left alone. Hooks learn where hpcctl is. The
# scheduler is given their launchers, which are never uninstalled. Both may be running meanwhile.
confdir = $(sysconfdir)/hpcd
hookdir = $(pkgdatadir)/hooks
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(confdir)/hooks" "$(DESTDIR)$(confdir)/sets" \
		"$(DESTDIR)$(docdir)/sets" "$(DESTDIR)$(hookdir)"
	$(INSTALL_DATA) $(shipped_sets) "$(DESTDIR)$(docdir)/sets"
	test -e "$(DESTDIR)$(confdir)/hpcd.conf" || \
		$(INSTALL_DATA) $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)"
	test -e "$(DESTDIR)$(confdir)/report.conf" || \
		$(INSTALL_DATA) $(srcdir)/etc/report.conf "$(DESTDIR)$(confdir)"
	put() { sed "$$1" "$$2" > "$$3.new" && chmod 755 "$$3.new" && mv "$$3.new" "$$3"; }; \
	for hook in $(notdir $(hooks)); do \
		put 's|^PATH=/usr/local/bin:|PATH=$(bindir):|' $(srcdir)/etc/hooks/$$hook \
			"$(DESTDIR)$(hookdir)/$$hook" && \
		put "s|[@]hook@|$(hookdir)/$$hook|g" $(srcdir)/etc/launcher.in \
			"$(DESTDIR)$(confdir)/hooks/$$hook" || exit; \
	done

uninstall-local:
	rm -f $(foreach file,$(notdir $(shipped_sets)),"$(DESTDIR)$(docdir)/sets/$(file)")
	rm -f $(foreach hook,$(notdir $(hooks)),"$(DESTDIR)$(hookdir)/$(hook)")
	if cmp -s $(srcdir)/etc/hpcd.conf "$(DESTDIR)$(confdir)/hpcd.conf"; then \
		rm "$(DESTDIR)$(confdir)/hpcd.conf"; fi
	if cmp -s $(srcdir)/etc/report.conf "$(DESTDIR)$(confdir)/report.conf"; then \
		rm "$(DESTDIR)$(confdir)/report.conf"; fi

include docs/Makefile.inc
include tests/Makefile.inc
include tests/library/Makefile.inc
include tests/fuzz/Makefile.inc
include daemon/Makefile.inc
include daemon/sink/metrics/Makefile.inc
include etc/prometheus/Makefile.inc
include daemon/source/Makefile.inc
include client/Makefile.inc
include client/complete/Makefile.inc
include client/lib/Makefile.inc
include client/bindings/Makefile.inc
include client/report/Makefile.inc
include client/top/Makefile.inc
