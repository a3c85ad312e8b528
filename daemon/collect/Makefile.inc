libdaemon_a_SOURCES += \
	daemon/collect/collector.h \
	daemon/collect/collectors.c \
	daemon/collect/cpu.c \
	daemon/collect/memory.c \
	daemon/collect/memory.h \
	daemon/collect/memory_facts.c \
	daemon/collect/memory_limit.c \
	daemon/collect/memory_of_tasks.c \
	daemon/collect/memory_of_tasks.h \
	daemon/collect/pressure.c
