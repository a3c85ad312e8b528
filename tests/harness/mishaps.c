/* Preloaded into hpcd: allocations that fail, calls that hang, and its own wall clock.
 *
 * The test sets these in the file that HPCD_MISHAPS names, which both sides map. See mishaps.py. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S 1000000000

struct controls {
    _Atomic int64_t allocations;  /* so far */
    _Atomic int64_t refuse_from;  /* the number of the first that fails */
    _Atomic int64_t refuse_until; /* and of the first that no longer does */
    _Atomic int64_t refuse_every; /* unless 0, each of its multiples fails too */
    _Atomic int64_t refused;
    _Atomic int64_t hurry; /* a thread that was refused memory does not sleep */
    _Atomic int64_t wall_offset_ns;
    _Atomic int64_t hangs;         /* whether writes below `folder` wait */
    _Atomic int64_t reads_hang;    /* and whether reads there do */
    _Atomic int64_t closing_hangs; /* whether the thread that closes counters waits */
    _Atomic int64_t looks_hang; /* unless 0, the one thread of the collectors that does not wait */
    _Atomic int64_t look_delay_us; /* unless 0, the others wait only that long */
    _Atomic int64_t hanging;
    _Atomic int64_t no_spills;
    _Atomic int64_t fsync_errno, close_errno; /* unless 0, for writes below `folder` */
    char folder[256];
};

static struct controls *controls;
static __thread bool was_refused __attribute__((tls_model("initial-exec")));

#define NEXT(name)                               \
    ({                                           \
        static void *_Atomic found;              \
        if (!found)                              \
            found = dlsym(RTLD_NEXT, #name);     \
        (__typeof__(name) *)atomic_load(&found); \
    })

__attribute__((constructor)) static void map_controls(void)
{
    int fd = open(getenv("HPCD_MISHAPS") ?: "", O_RDWR | O_CLOEXEC);
    void *page = mmap(NULL, sizeof(*controls), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        abort();
    controls = page;
    close(fd);
}

static bool refuse(void)
{
    if (!controls)
        return false;
    int64_t n = ++controls->allocations, every = controls->refuse_every;
    was_refused =
        (n >= controls->refuse_from && n < controls->refuse_until) || (every > 0 && n % every == 0);
    if (was_refused) {
        controls->refused++;
        errno = ENOMEM;
    }
    return was_refused;
}

void *malloc(size_t size)
{
    return refuse() ? NULL : NEXT(malloc)(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return refuse() ? NULL : NEXT(calloc)(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return size > 0 && refuse() ? NULL : NEXT(realloc)(ptr, size);
}

int memfd_create(const char *name, unsigned flags)
{
    if (!controls->no_spills || strcmp(name, "hpcd-spill") != 0)
        return NEXT(memfd_create)(name, flags);
    errno = ENOMEM;
    return -1;
}

int nanosleep(const struct timespec *requested_time, struct timespec *remaining)
{
    return was_refused && controls->hurry ? 0 : NEXT(nanosleep)(requested_time, remaining);
}

static void hang_while(const _Atomic int64_t *flag)
{
    controls->hanging++;
    while (*flag)
        usleep(2000);
    controls->hanging--;
}

static bool is_thread(const char *name)
{
    char thread[16] = {0};
    return prctl(PR_GET_NAME, thread) == 0 && strcmp(thread, name) == 0;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    /* Each batch of looks begins by reading this clock. */
    if (controls && controls->looks_hang && clock_id == CLOCK_THREAD_CPUTIME_ID &&
        is_thread("hpcd-collect") && gettid() != controls->looks_hang) {
        if (controls->look_delay_us)
            usleep((useconds_t)controls->look_delay_us);
        else
            hang_while(&controls->looks_hang);
    }
    int r = NEXT(clock_gettime)(clock_id, tp);
    if (r == 0 && controls && clock_id == CLOCK_REALTIME) {
        int64_t ns = tp->tv_sec * NS_PER_S + tp->tv_nsec + controls->wall_offset_ns;
        *tp = (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
    }
    return r;
}

static bool is_below(int fd, const char *folder)
{
    char link[32], path[sizeof(controls->folder)] = {0};
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof(path) - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0;
}

ssize_t read(int fd, void *buf, size_t nbytes)
{
    if (controls && controls->reads_hang && is_below(fd, controls->folder))
        hang_while(&controls->reads_hang);
    return NEXT(read)(fd, buf, nbytes);
}

ssize_t write(int fd, const void *buf, size_t n)
{
    if (controls && controls->hangs && is_below(fd, controls->folder))
        hang_while(&controls->hangs);
    return NEXT(write)(fd, buf, n);
}

static bool fails(int fd, int64_t number)
{
    return number && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY && is_below(fd, controls->folder);
}

int fsync(int fd)
{
    if (!controls || !fails(fd, controls->fsync_errno))
        return NEXT(fsync)(fd);
    errno = (int)controls->fsync_errno;
    return -1;
}

int close(int fd)
{
    if (controls && fails(fd, controls->close_errno)) {
        NEXT(close)(fd);
        errno = (int)controls->close_errno;
        return -1;
    }
    if (controls && controls->closing_hangs && is_thread("hpcd-close"))
        hang_while(&controls->closing_hangs);
    return NEXT(close)(fd);
}
