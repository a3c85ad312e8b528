hpcctl_SOURCES += \
	client/threads/groups.c client/threads/groups.h \
	client/threads/look.c client/threads/look.h \
	client/threads/snapshot.c client/threads/snapshot.h
