hpcctl_SOURCES += \
	client/filter/ended.c client/filter/ended.h \
	client/filter/filter.c client/filter/filter.h \
	client/filter/filter_output.c client/filter/filter_output.h \
	client/filter/match.c client/filter/match.h \
	client/filter/names.c client/filter/names.h \
	client/filter/restate.c client/filter/restate.h \
	client/filter/selection.c client/filter/selection.h \
	client/filter/spool.c client/filter/spool.h \
	client/filter/streams.c client/filter/streams.h \
	client/filter/kept.c client/filter/kept.h \
	client/filter/time_arg.c client/filter/time_arg.h \
	client/filter/titles.c client/filter/titles.h
