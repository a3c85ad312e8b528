/* Preloaded into hpcd: adds a byte to the file that HPCD_READS names for each read of a counter.
 * Only those go through syscall(). */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long (*next)(long number, ...);
static int tally;

__attribute__((constructor)) static void begin(void)
{
    next = (__typeof__(next))dlsym(RTLD_NEXT, "syscall");
    tally = open(getenv("HPCD_READS") ?: "", O_WRONLY | O_APPEND | O_CLOEXEC);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's */
long syscall(long number, ...)
{
    va_list list;
    long a[6];
    va_start(list, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(list, long);
    va_end(list);
    if (!next)
        begin();
    if (number == SYS_read && write(tally, ".", 1) != 1)
        abort();
    return next(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
