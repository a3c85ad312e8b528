# hpcd has this much too.
libcommon_a_SOURCES += gpu/account.c gpu/account.h

sbin_PROGRAMS += hpcd-gpu
hpcd_gpu_SOURCES = \
	gpu/amd.c \
	gpu/devices.c gpu/devices.h \
	gpu/main.c \
	gpu/nvidia.c \
	gpu/watches.c gpu/watches.h
hpcd_gpu_LDADD = libcommon.a $(SYSTEMD_LIBS) $(JANSSON_LIBS) -ldl

unit_DATA += systemd/hpcd-gpu.service
dist_unit_DATA += systemd/hpcd-gpu.socket
EXTRA_DIST += systemd/hpcd-gpu.service.in
CLEANFILES += systemd/hpcd-gpu.service

systemd/hpcd-gpu.service: systemd/hpcd-gpu.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|[@]sbindir@|$(sbindir)|' $< > $@
