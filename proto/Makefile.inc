libcommon_a_SOURCES += \
	proto/frame.c proto/frame.h \
	proto/regions.c proto/regions.h \
	proto/rpc.c proto/rpc.h
