hpcctl_SOURCES += \
	client/doctor/apart.c client/doctor/apart.h \
	client/doctor/archive.c \
	client/doctor/checks.c client/doctor/checks.h \
	client/doctor/endpoint.c \
	client/doctor/hooks.c \
	client/doctor/kernel.c \
	client/doctor/scheduler.c \
	client/doctor/service.c \
	client/doctor/slurm_config.c client/doctor/slurm_config.h \
	client/doctor/topics.h
