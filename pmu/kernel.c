#include "pmu/kernel.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "util/macro.h"

int kernel_open(struct perf_event_attr *attr, int pid, int cpu, int leader, unsigned long flags)
{
    long fd = syscall(SYS_perf_event_open, attr, pid, cpu, leader, flags | PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? negative_errno() : (int)fd;
}

int kernel_enable(int leader)
{
    return ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) < 0 ? negative_errno() : 0;
}

int kernel_disable(int leader)
{
    return ioctl(leader, PERF_EVENT_IOC_DISABLE, 0) < 0 ? negative_errno() : 0;
}

/* Not libc's read(): in a threaded program its cancellation handling costs two atomic operations,
 * and a tick is little else than this call. */
ssize_t kernel_read(int fd, void *data, size_t size)
{
    long n = syscall(SYS_read, fd, data, size);
    return n < 0 ? negative_errno() : n;
}

const char *kernel_root(UNUSED const char *folder)
{
    return "";
}
