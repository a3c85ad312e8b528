hpcctl_SOURCES += client/usage/usage.h

if HAVE_SQLITE
hpcctl_SOURCES += \
	client/usage/answer.h \
	client/usage/charge.c client/usage/charge.h \
	client/usage/index.c client/usage/index.h \
	client/usage/index_file.c client/usage/index_file.h \
	client/usage/notes.c \
	client/usage/plots.c client/usage/plots.h \
	client/usage/query.c client/usage/query.h \
	client/usage/rows.c \
	client/usage/runs.c client/usage/runs.h \
	client/usage/straggler.c client/usage/straggler.h \
	client/usage/subtotal.c client/usage/subtotal.h \
	client/usage/update.c client/usage/update.h \
	client/usage/usage.c \
	client/usage/view.c \
	client/usage/wording.c client/usage/wording.h
hpcctl_LDADD += $(SQLITE_LIBS)
else
hpcctl_SOURCES += client/usage/no_sqlite.c
endif
AM_CPPFLAGS += $(SQLITE_CFLAGS)
