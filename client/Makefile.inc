hpcctl_SOURCES = \
	client/args.c client/args.h \
	client/cmd/doctor.c \
	client/cmd/events.c \
	client/cmd/explain.c client/cmd/explain.h \
	client/cmd/filter.c \
	client/cmd/job.c \
	client/cmd/list.c \
	client/cmd/pause.c \
	client/cmd/report.c \
	client/cmd/run.c \
	client/cmd/status.c \
	client/cmd/stop.c \
	client/cmd/verbs.h \
	client/cmd/watch.c \
	client/doctor/checks.c client/doctor/checks.h \
	client/follow.c client/follow.h \
	client/forward.c client/forward.h \
	client/main.c \
	client/output.c client/output.h \
	client/render/csv.c \
	client/render/influx.c \
	client/render/json.c \
	client/render/pcm.c \
	client/render/pcm_columns.c client/render/pcm_columns.h \
	client/render/regions_csv.c \
	client/render/remarks.c \
	client/render/render.c client/render/render.h \
	client/render/series.c client/render/series.h \
	client/render/table.c \
	client/render/table_layout.c client/render/table_layout.h \
	client/render/table_regions.c \
	client/render/table_steps.c \
	client/render/table_stream.c \
	client/render/table_summary.c \
	client/render/usage.c client/render/usage.h \
	client/session.c client/session.h

hpcctl_SOURCES += \
	client/filter/judge.c client/filter/judge.h \
	client/filter/metrics.c client/filter/metrics.h \
	client/filter/moment.c client/filter/moment.h \
	client/filter/names.c client/filter/names.h \
	client/filter/outlet.c client/filter/outlet.h \
	client/filter/restate.c client/filter/restate.h \
	client/filter/selection.c client/filter/selection.h \
	client/filter/sieve.c client/filter/sieve.h \
	client/filter/spool.c client/filter/spool.h \
	client/filter/streams.c client/filter/streams.h \
	client/filter/sums.c client/filter/sums.h \
	client/filter/titles.c client/filter/titles.h \
	client/log/reader.c client/log/reader.h \
	client/log/scan.c client/log/scan.h
