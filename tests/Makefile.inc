# At a fixed address, for breakpoints, and with no sanitizer's threads or faults to count.
check_PROGRAMS = tests/workload
tests_workload_SOURCES = tests/workload.c
tests_workload_CFLAGS = $(WARNINGS) -pthread -fno-pie
tests_workload_LDFLAGS = -no-pie
