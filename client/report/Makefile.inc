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
