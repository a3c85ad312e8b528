libhpcd_a_SOURCES = \
	client/lib/client.c client/lib/client.h \
	client/lib/digest.c client/lib/digest.h \
	client/lib/failure.c client/lib/failure.h \
	client/lib/hpcd.h \
	client/lib/plain.c client/lib/plain.h
