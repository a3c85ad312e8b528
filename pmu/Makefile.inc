libpmu_a_SOURCES += \
	pmu/bound.h \
	pmu/capacity.c pmu/capacity.h \
	pmu/constants.c pmu/constants.h \
	pmu/describe.c \
	pmu/event.c pmu/event.h \
	pmu/expand.c \
	pmu/failed.c pmu/failed.h \
	pmu/family.h \
	pmu/generic.c \
	pmu/group.c pmu/group.h \
	pmu/kernel.c pmu/kernel.h \
	pmu/list.c pmu/list.h \
	pmu/named_pmu.c \
	pmu/numeric.c \
	pmu/own.c pmu/own.h \
	pmu/packing.c pmu/packing.h \
	pmu/part.c pmu/part.h \
	pmu/pcm.c pmu/pcm.h \
	pmu/pfm.c \
	pmu/plan.c pmu/plan.h \
	pmu/probe.c pmu/probe.h \
	pmu/ring.c pmu/ring.h \
	pmu/set_file.c \
	pmu/sets.c pmu/sets.h \
	pmu/sysfs.c pmu/sysfs.h \
	pmu/table_metrics.c pmu/table_metrics.h \
	pmu/table_event.c pmu/table_event.h \
	pmu/table_file.c \
	pmu/tables.c pmu/tables.h \
	pmu/terms.c pmu/terms.h \
	pmu/tracepoint.c
