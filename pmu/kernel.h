/* The seam to the kernel's perf interface. Nothing else opens, enables or reads a counter, so unit
 * tests link a scripted PMU in place of kernel.c. Each call returns a negative errno on failure. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

int kernel_open(struct perf_event_attr *attr, int pid, int cpu, int leader, unsigned long flags);
int kernel_enable(int leader);
int kernel_disable(int leader);
/* A number that no other counter has; 0 if the descriptor is no counter. */
uint64_t kernel_id(int fd);
ssize_t kernel_read(int fd, void *data, size_t size);
/* What goes in front of a folder of /sys or /proc that describes the CPUs and PMUs. */
const char *kernel_root(const char *folder);
