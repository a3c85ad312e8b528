libcommon_a_SOURCES += \
	record/ceilings.h \
	record/event_table.c record/event_table.h \
	record/formula.c record/formula.h \
	record/inputs.c record/inputs.h \
	record/limits.h \
	record/stack_copy.h \
	record/lines.c record/lines.h \
	record/measurement.c record/measurement.h \
	record/metrics.c record/metrics.h \
	record/parse.c record/parse.h \
	record/ranks.h \
	record/reader.c record/reader.h \
	record/received.c record/received.h \
	record/record.c record/record.h \
	record/scale.h \
	record/scan.c record/scan.h \
	record/seen.c record/seen.h \
	record/sums.c record/sums.h
