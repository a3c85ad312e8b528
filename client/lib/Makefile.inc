libhpcd_a_SOURCES += \
	client/lib/client.c client/lib/client.h \
	client/lib/control.c client/lib/control.h \
	client/lib/counters.c client/lib/counters.h \
	client/lib/failure.c client/lib/failure.h \
	client/lib/lock.c client/lib/lock.h \
	client/lib/obtain.c client/lib/obtain.h \
	client/lib/regions/memory.c client/lib/regions/memory.h \
	client/lib/regions/names.c client/lib/regions/names.h \
	client/lib/regions/process.c client/lib/regions/process.h \
	client/lib/regions/region.c \
	client/lib/regions/register.c client/lib/regions/register.h \
	client/lib/regions/timer.c client/lib/regions/timer.h \
	client/lib/userpage.c client/lib/userpage.h

include_HEADERS = client/lib/hpcd.h

# The shared library is linked as a program is, from the archives that hpcctl is made of. It stays
# loaded after dlclose(), since it has destructors for threads and handlers for fork().
soexecdir = $(libdir)
soexec_PROGRAMS = libhpcd.so.1.0.0
libhpcd_links = libhpcd.so.1 libhpcd.so
libhpcd_so_1_0_0_SOURCES =
libhpcd_so_1_0_0_LDFLAGS = $(AM_LDFLAGS) -shared -Wl,-soname,libhpcd.so.1 -Wl,-z,nodelete,-z,defs \
	-Wl,--version-script,$(srcdir)/client/lib/libhpcd.map -Wl,--gc-sections \
	-Wl,--whole-archive,libhpcd.a,--no-whole-archive
libhpcd_so_1_0_0_LDADD = libpmu.a libcommon.a $(PFM_LIBS) $(JANSSON_LIBS)
EXTRA_libhpcd_so_1_0_0_DEPENDENCIES = libhpcd.a client/lib/libhpcd.map

noinst_DATA = $(libhpcd_links)
$(libhpcd_links): libhpcd.so.1.0.0
	$(AM_V_GEN)ln -sf libhpcd.so.1.0.0 $@

install-exec-hook:
	for link in $(libhpcd_links); do \
		ln -sf libhpcd.so.1.0.0 "$(DESTDIR)$(libdir)/$$link" || exit; \
	done

dist_man_MANS += docs/man/hpcd_connect.3 docs/man/hpcd_counters_open.3 docs/man/libhpcd.3

# Runs a command for each further $$name that a $$page of section 3 describes.
each_man_alias = for file in $(filter %.3,$(dist_man_MANS)); do \
		page=$$(basename $$file); \
		for name in $$(sed -n '/^\.SH NAME/,/\\-/{/^\./d; s/\\-.*//; s/,/ /g; p}' $(srcdir)/$$file); do \
			test $$name.3 = $$page || $(1) || exit; \
		done; \
	done

install-data-hook:
	$(call each_man_alias,ln -sf $$page "$(DESTDIR)$(mandir)/man3/$$name.3")

uninstall-hook:
	$(call each_man_alias,rm -f "$(DESTDIR)$(mandir)/man3/$$name.3")
	rm -f $(foreach link,$(libhpcd_links),"$(DESTDIR)$(libdir)/$(link)")

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/lib/libhpcd.pc
client/lib/libhpcd.pc: client/lib/libhpcd.pc.in Makefile
	$(AM_V_GEN)$(MKDIR_P) client/lib && sed -e 's|[@]prefix@|$(prefix)|' \
		-e 's|[@]libdir@|$(patsubst $(prefix)/%,$${prefix}/%,$(libdir))|' \
		-e 's|[@]includedir@|$(patsubst $(prefix)/%,$${prefix}/%,$(includedir))|' \
		-e 's|[@]VERSION@|$(VERSION)|' $< > $@

EXTRA_DIST += client/lib/libhpcd.map client/lib/libhpcd.pc.in
CLEANFILES += $(libhpcd_links) client/lib/libhpcd.pc
