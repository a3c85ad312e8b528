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

uint64_t kernel_id(int fd)
{
    uint64_t id = 0;
    return ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0 ? 0 : id;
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
