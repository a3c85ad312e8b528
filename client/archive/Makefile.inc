hpcctl_SOURCES += \
	client/archive/backlog.c client/archive/backlog.h \
	client/archive/child.c client/archive/child.h \
	client/archive/delivery.c client/archive/delivery.h \
	client/archive/destination.c client/archive/destination.h \
	client/archive/expiry.c client/archive/expiry.h \
	client/archive/files.c client/archive/files.h \
	client/archive/layout.c client/archive/layout.h \
	client/archive/part.c client/archive/part.h \
	client/archive/reading.c client/archive/reading.h \
	client/archive/search.c client/archive/search.h \
	client/archive/staging.c client/archive/staging.h \
	client/archive/thinning.c client/archive/thinning.h \
	client/archive/writer.c client/archive/writer.h

# Without the daemon they have no use, so they go into its package.
unit_DATA += systemd/hpcd-archive.service
dist_unit_DATA += systemd/hpcd-archive.socket
EXTRA_DIST += systemd/hpcd-archive.service.in
CLEANFILES += systemd/hpcd-archive.service

systemd/hpcd-archive.service: systemd/hpcd-archive.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|[@]bindir@|$(bindir)|' $< > $@
