libcommon_a_SOURCES += \
	record/digest.c record/digest.h \
	record/digits.h \
	record/formula.c record/formula.h \
	record/inputs.c record/inputs.h \
	record/limits.h \
	record/metrics.c record/metrics.h \
	record/plain.c record/plain.h \
	record/reader.c record/reader.h \
	record/record.c record/record.h \
	record/scale.h \
	record/scan.c record/scan.h \
	record/seen.c record/seen.h
