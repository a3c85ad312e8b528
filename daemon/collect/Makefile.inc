libdaemon_a_SOURCES += \
	daemon/collect/collector.h \
	daemon/collect/collectors.c \
	daemon/collect/counter_files.c daemon/collect/counter_files.h \
	daemon/collect/cpu.c \
	daemon/collect/energy.c \
	daemon/collect/energy_counters.c daemon/collect/energy_counters.h \
	daemon/collect/gpu.c \
	daemon/collect/gpu_helper.c daemon/collect/gpu_helper.h \
	daemon/collect/memory.c \
	daemon/collect/memory.h \
	daemon/collect/memory_facts.c \
	daemon/collect/memory_limit.c \
	daemon/collect/memory_of_tasks.c \
	daemon/collect/memory_of_tasks.h \
	daemon/collect/network.c \
	daemon/collect/network_mounts.c \
	daemon/collect/pressure.c \
	daemon/collect/traffic.c daemon/collect/traffic.h
