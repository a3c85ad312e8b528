hpcctl_SOURCES += \
	client/complete/complete.c client/complete/complete.h \
	client/complete/shell.c client/complete/shell.h

# bash-completion looks here for a prefix of /usr or /usr/local, and under $XDG_DATA_DIRS.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = etc/completion/hpcctl
