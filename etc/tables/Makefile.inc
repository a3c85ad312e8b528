# perf's tables of events are not ours, so they come from the kernel's source at each build.
EXTRA_DIST += etc/tables/unpack debian/hpcd-pmu-events.copyright debian/hpcd-pmu-events.install
pmu_eventsdir = $(pkgdatadir)/pmu-events

.PHONY: unpack-pmu-events install-pmu-events uninstall-pmu-events
all-local: unpack-pmu-events
install-data-local: install-pmu-events
uninstall-local: uninstall-pmu-events

if HAVE_PMU_EVENTS
unpack-pmu-events:
	@$(srcdir)/etc/tables/unpack "$(KERNEL_SOURCE)" kernel-source
	@test -e pmu-events || ln -sf kernel-source/tools/perf/pmu-events .

# A file of an older version must not stay beside the new ones.
install-pmu-events: unpack-pmu-events
	rm -rf "$(DESTDIR)$(pmu_eventsdir)"
	$(MKDIR_P) "$(DESTDIR)$(pmu_eventsdir)"
	umask 022 && cp -R $(addprefix pmu-events/,arch COPYING NOTICE) "$(DESTDIR)$(pmu_eventsdir)"

uninstall-pmu-events:
	rm -rf "$(DESTDIR)$(pmu_eventsdir)"
endif

distclean-local:
	rm -rf pmu-events kernel-source
