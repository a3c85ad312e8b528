hpcctl_SOURCES += \
	client/slurm/command.c client/slurm/command.h \
	client/slurm/facts.c client/slurm/facts.h \
	client/slurm/find.c \
	client/slurm/gather.c \
	client/slurm/slurm.h
