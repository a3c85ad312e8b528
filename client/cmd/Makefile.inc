hpcctl_SOURCES += \
	client/cmd/archive.c \
	client/cmd/args.c client/cmd/args.h \
	client/cmd/compare.c \
	client/cmd/complete.c client/cmd/complete.h \
	client/cmd/doctor.c \
	client/cmd/events.c \
	client/cmd/explain.c client/cmd/explain.h \
	client/cmd/filter.c \
	client/cmd/follow.c client/cmd/follow.h \
	client/cmd/forward.c client/cmd/forward.h \
	client/cmd/job.c \
	client/cmd/job_records.c \
	client/cmd/list.c \
	client/cmd/main.c \
	client/cmd/pause.c \
	client/cmd/report.c \
	client/cmd/report_array.c \
	client/cmd/report_find.c client/cmd/report_find.h \
	client/cmd/report_input.c client/cmd/report_input.h \
	client/cmd/report_show.c client/cmd/report_show.h \
	client/cmd/run.c \
	client/cmd/run_cpus.c client/cmd/run_cpus.h \
	client/cmd/run_memory.c client/cmd/run_memory.h \
	client/cmd/run_repeat.c client/cmd/run_repeat.h \
	client/cmd/selftest.c \
	client/cmd/session.c client/cmd/session.h \
	client/cmd/shell.c client/cmd/shell.h \
	client/cmd/status.c \
	client/cmd/stop.c \
	client/cmd/threads.c \
	client/cmd/top.c \
	client/cmd/usage.c \
	client/cmd/verbs.h \
	client/cmd/watch.c

# bash-completion looks here for a prefix of /usr or /usr/local, and under $XDG_DATA_DIRS.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = etc/completion/hpcctl
