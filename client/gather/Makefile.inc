hpcctl_SOURCES += \
	client/gather/absence.c \
	client/gather/cluster.c client/gather/cluster.h \
	client/gather/gathered.c client/gather/gathered.h \
	client/gather/local.c client/gather/local.h \
	client/gather/sources.c client/gather/sources.h
