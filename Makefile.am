AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE \
	-DSYSCONFDIR='"$(sysconfdir)"' -DDATADIR='"$(datadir)"' -DSBINDIR='"$(sbindir)"' \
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

# Each folder's Makefile.inc adds its files.
libcommon_a_SOURCES =
libpmu_a_SOURCES =
libdaemon_a_SOURCES =
libhpcd_a_SOURCES =
hpcctl_SOURCES =
hpcd_SOURCES = daemon/main.c
hpcd_LDADD = libdaemon.a libpmu.a libcommon.a $(SYSTEMD_LIBS) $(PFM_LIBS) $(JANSSON_LIBS)
# Of libpmu.a it takes only the probes, which need no libpfm4.
hpcctl_LDADD = libhpcd.a libpmu.a libcommon.a $(JANSSON_LIBS)

if HAVE_ZSTD
libcommon_a_SOURCES += util/zstd/present.c
else
libcommon_a_SOURCES += util/zstd/absent.c
endif
AM_CPPFLAGS += $(ZSTD_CFLAGS)
LIBS = @LIBS@ $(ZSTD_LIBS)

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
	debian/hpcd.prerm debian/hpcctl.install debian/source/format debian/source/options rpm/hpcd.spec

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
		"$(DESTDIR)$(confdir)/hpcd.conf.d" \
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

# The hooks' launchers stay on purpose. Automake's manual asks for this override.
AUTOMAKE_OPTIONS = -Wno-override
distuninstallcheck_listfiles = find . -type f ! -path '*/etc/hpcd/hooks/*' -print

include docs/Makefile.inc
include tests/Makefile.inc
include tests/library/Makefile.inc
include tests/fuzz/Makefile.inc
include etc/prometheus/Makefile.inc
include etc/tables/Makefile.inc
include client/archive/Makefile.inc
include client/cmd/Makefile.inc
include client/doctor/Makefile.inc
include client/filter/Makefile.inc
include client/gather/Makefile.inc
include client/lib/Makefile.inc
include client/render/Makefile.inc
include client/report/Makefile.inc
include client/selftest/Makefile.inc
include client/slurm/Makefile.inc
include client/threads/Makefile.inc
include client/top/Makefile.inc
include client/usage/Makefile.inc
include daemon/Makefile.inc
include daemon/base/Makefile.inc
include daemon/base/bpf/Makefile.inc
include daemon/collect/Makefile.inc
include daemon/collect/tasks/Makefile.inc
include daemon/collect/time/Makefile.inc
include daemon/fast/Makefile.inc
include daemon/jobs/Makefile.inc
include daemon/prometheus/Makefile.inc
include daemon/regions/Makefile.inc
include daemon/server/Makefile.inc
include daemon/sink/Makefile.inc
include daemon/source/Makefile.inc
include daemon/source/bpf/Makefile.inc
include daemon/source/perf/Makefile.inc
include daemon/stacks/Makefile.inc
include daemon/state/Makefile.inc
include daemon/watch/Makefile.inc
include gpu/Makefile.inc
include pmu/Makefile.inc
include proto/Makefile.inc
include record/Makefile.inc
include util/Makefile.inc
include client/bindings/Makefile.inc
