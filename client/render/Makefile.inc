hpcctl_SOURCES += \
	client/render/csv.c client/render/csv.h \
	client/render/influx.c \
	client/render/json.c \
	client/render/live_layout.c client/render/live_layout.h \
	client/render/outcome.c client/render/outcome.h \
	client/render/output.c client/render/output.h \
	client/render/pcm.c \
	client/render/pcm_columns.c client/render/pcm_columns.h \
	client/render/plain_sample.c client/render/plain_sample.h \
	client/render/regions_csv.c \
	client/render/remarks.c \
	client/render/render.c client/render/render.h \
	client/render/resources.c client/render/resources.h \
	client/render/series.c client/render/series.h \
	client/render/statistics.c client/render/statistics.h \
	client/render/table.c client/render/table.h \
	client/render/table_listing.c \
	client/render/table_means.c \
	client/render/table_regions.c \
	client/render/table_steps.c \
	client/render/table_stream.c \
	client/render/table_summary.c \
	client/render/table_text.c \
	client/render/time_bar.c client/render/time_bar.h \
	client/render/usage.c client/render/usage.h
