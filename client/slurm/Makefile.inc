hpcctl_SOURCES += \
	client/slurm/slurm.h
