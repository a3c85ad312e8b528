hpcctl_SOURCES += \
	client/top/cpus.c client/top/cpus.h \
	client/top/detail.c \
	client/top/grid.c client/top/grid.h \
	client/top/job.c client/top/job.h \
	client/top/keys.c \
	client/top/lists.c \
	client/top/page.c client/top/page.h \
	client/top/poller.c client/top/poller.h \
	client/top/rows.c client/top/rows.h \
	client/top/terminal.h \
	client/top/view.c client/top/view.h

if HAVE_NCURSES
hpcctl_SOURCES += client/top/ncurses.c
else
hpcctl_SOURCES += client/top/no_ncurses.c
endif
AM_CPPFLAGS += $(NCURSES_CFLAGS)
hpcctl_LDADD += $(NCURSES_LIBS)
