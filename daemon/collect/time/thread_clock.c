#include "daemon/collect/time/thread_clock.h"

#include <asm/perf_regs.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "daemon/collect/time/file_calls.h"
#include "daemon/collect/time/libraries.h"
#include "pmu/kernel.h"
#include "pmu/ring.h"
#include "util/clock.h"

#define RING_SIZE 8192
/* The ring holds 25, which leaves room for a look that is late. */
#define SAMPLES_PER_LOOK 18
/* It is no round number, so that it keeps step with neither the kernel's tick nor a program. */
#define PERIOD_MIN_NS (4987 * NS_PER_US)
/* See add_kernel_samples(). */
#define PERIODS_PER_CALL 16
#define PERIODS_AHEAD_MAX 64
#define YIELD_CODE_SIZE 24
/* See take_file_share(). */
#define PERIODS_PER_FILE_CALL 64
#define FILE_PERIODS_MAX 256
#define CALLS_KEPT 0.97f

/* `link` is where the thread went on after its last system call on x86-64, and after its last call
 * of a function on arm64. */
#ifdef __aarch64__
#define REGISTERS                                                                         \
    (1ULL << PERF_REG_ARM64_X29 | 1ULL << PERF_REG_ARM64_LR | 1ULL << PERF_REG_ARM64_SP | \
     1ULL << PERF_REG_ARM64_PC)
#define LINKS_CALLS true
#else
#define REGISTERS                                                                  \
    (1ULL << PERF_REG_X86_CX | 1ULL << PERF_REG_X86_BP | 1ULL << PERF_REG_X86_SP | \
     1ULL << PERF_REG_X86_IP)
#define LINKS_CALLS false
#endif
/* The rest of a return address may be a signature. */
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)

/* It is shorter if the kernel had no registers or no stack to give. */
struct sample {
    struct perf_event_header header;
    uint64_t abi;
#ifdef __aarch64__
    uint64_t frame, link;
#else
    uint64_t link, frame;
#endif
    uint64_t stack_start;
    uint64_t address;
    uint64_t stack_room;
    uint64_t stack[CALLER_WORDS_DEEP];
    uint64_t stack_size;
};

struct sighting {
    struct code_place place; /* the caller's, if its own code serves one */
    bool yields;
    bool in_call; /* to the kernel, or just back from one */
    bool on_file; /* that is one of file_calls.h */
};

struct thread_clock {
    int fd;
    struct ring ring;
    uint64_t look_ns;
    uint64_t period_ns;
    uint32_t call_mark; /* of the last sample */

    bool user_only; /* the rest is for that case */
    int64_t unsampled_ns;
    struct sighting last_call;
    unsigned periods_ahead;
    float n_calls, n_file_calls; /* these two fade */
    float file_periods;
};

static uint64_t period_for(uint64_t look_ns)
{
    return MAX(look_ns / SAMPLES_PER_LOOK | 1, PERIOD_MIN_NS);
}

int thread_clock_open(pid_t tid, uint64_t look_ns, struct thread_clock **result)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = period_for(look_ns),
        .sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = REGISTERS,
        .sample_stack_user = CALLER_WORDS_DEEP * sizeof(uint64_t),
        .exclude_hv = 1,
        .watermark = 1,
        .wakeup_watermark = UINT32_MAX,
    };
    AUTO_CLOSE int fd = kernel_open(&attr, tid, -1, -1, 0);
    if (fd == -EACCES || fd == -EPERM) {
        attr.exclude_kernel = 1;
        fd = kernel_open(&attr, tid, -1, -1, 0);
    }
    struct thread_clock clock = {.period_ns = attr.sample_period, .user_only = attr.exclude_kernel};
    int r = fd < 0 ? fd : ring_map(&clock.ring, fd, RING_SIZE);
    if (r < 0)
        return r;
    clock.fd = fd_take(&fd);
    *result = memcpy(malloc(sizeof(clock)), &clock, sizeof(clock));
    return 0;
}

void thread_clock_adjust(struct thread_clock *clock, uint64_t look_ns)
{
    clock->look_ns = MAX(look_ns, clock->look_ns - clock->look_ns / 8);
    uint64_t period_ns = period_for(clock->look_ns);
    if ((period_ns > clock->period_ns / 4 * 5 || period_ns < clock->period_ns / 2) &&
        ioctl(clock->fd, PERF_EVENT_IOC_PERIOD, &period_ns) == 0)
        clock->period_ns = period_ns;
}

/* A sample does not say which system call it is in, so sched_yield() is known by its place in the
 * daemon's own C library. */
static struct code_place yield_place;

static void find_yield(void)
{
    struct user self = user_self();
    struct code_map own = code_map_read(getpid(), getpid(), &self);
    code_map_find(&own, (uintptr_t)dlsym(RTLD_NEXT, "sched_yield"), &yield_place);
    code_map_free(&own);
}

static bool is_yield(const struct code_place *place)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_yield);
    return place->inode && place->inode == yield_place.inode &&
           place->device == yield_place.device &&
           place->offset - yield_place.offset < YIELD_CODE_SIZE;
}

static bool is_vdso(const struct code_place *place)
{
    return streq(place->name, "[vdso]");
}

static bool serves_caller(const struct code_place *place)
{
    return code_serves_caller(place->name) || is_vdso(place);
}

static bool take_caller(const struct code_map *map, uint64_t word, struct code_place *place)
{
    struct code_place caller;
    if (!code_map_find(map, word & ADDRESS_MASK, &caller) || serves_caller(&caller))
        return false;
    *place = caller;
    return true;
}

/* From glibc 2.41, open() and close() make their calls through two functions that have no name. */
static bool is_on_file(const struct sample *sample, const struct code_map *map,
                       const struct code_place *place)
{
    struct code_place at = *place;
    size_t n = MIN(sample->stack_size / sizeof(uint64_t), CALLER_WORDS_DEEP), depth = 0;
    for (size_t i = sample->stack_start % 16 == 0; !is_file_function(&at); i += 2) {
        if (i >= n || depth == 2 || (at.inode && !serves_caller(&at)))
            return false;
        depth += code_map_find(map, sample->stack[i] & ADDRESS_MASK, &at);
    }
    return true;
}

static struct sighting locate(const struct sample *sample, const struct code_map *map,
                              enum cpu_mode mode)
{
    struct sighting seen;
    code_map_find(map, sample->address, &seen.place);
    bool serves = serves_caller(&seen.place);
    seen.yields = is_yield(&seen.place);
    /* On arm64 a system call leaves no mark, so any sample in the C library may be in one. */
    seen.in_call = LINKS_CALLS ? serves : sample->address - sample->link < 16;
    seen.on_file = serves && seen.in_call && is_on_file(sample, map, &seen.place);
    if (!serves || (LINKS_CALLS && take_caller(map, sample->link, &seen.place)))
        return seen;
    bool deep = seen.in_call || is_vdso(&seen.place) || mode == CPU_SYSTEM;
    size_t n = MIN(sample->stack_size / sizeof(uint64_t), deep ? CALLER_WORDS_DEEP : CALLER_WORDS);
    /* The vdso has frame pointers, and a large frame that is full of old return addresses. */
    uint64_t in_frame = (sample->frame - sample->stack_start) / sizeof(uint64_t);
    size_t first =
        is_vdso(&seen.place) && in_frame < n ? in_frame + 1 : sample->stack_start % 16 == 0;
    for (size_t i = first; i < n && !take_caller(map, sample->stack[i], &seen.place); i += 2)
        continue;
    return seen;
}

static void count_call(struct thread_clock *clock, bool on_file)
{
    /* A lone one may be chance, as among the few thousand of a program's start. */
    if (on_file && clock->n_file_calls > 0)
        clock->file_periods = MIN(clock->file_periods + PERIODS_PER_FILE_CALL, FILE_PERIODS_MAX);
    clock->n_calls = CALLS_KEPT * clock->n_calls + 1;
    clock->n_file_calls = CALLS_KEPT * clock->n_file_calls + (float)on_file;
}

/* With user mode alone, a period in the kernel is divided as the recent calls are. A call can stand
 * for only so many periods, since the rest may be page faults. */
static float take_file_share(struct thread_clock *clock)
{
    float share = MIN(clock->n_file_calls / MAX(clock->n_calls, 1), clock->file_periods);
    clock->file_periods -= share;
    return share;
}

/* Where only user mode may be sampled, a period that ends in the kernel gives no sample. But
 * interrupts wait while a system call returns, so a thread that makes brief calls without pause is
 * often found just after one. Each such sample lends its place to a few of the periods that gave
 * none, then or soon after. The others, as of long calls and page faults, stay the kernel's own. */
static void add_kernel_samples(struct thread_clock *clock, struct thread_reading *thread)
{
    int64_t period_ns = (int64_t)clock->period_ns;
    for (; clock->unsampled_ns >= period_ns; clock->unsampled_ns -= period_ns) {
        const struct sighting *seen =
            clock->periods_ahead > 0 ? &clock->last_call : &(struct sighting){0};
        clock->periods_ahead -= clock->periods_ahead > 0;
        thread_add_sample(thread, CPU_SYSTEM, &seen->place, seen->yields);
        thread->file_samples += take_file_share(clock);
    }
    clock->unsampled_ns = MAX(clock->unsampled_ns, -period_ns);
}

void thread_clock_read(struct thread_clock *clock, const struct code_map *map, uint64_t cpu_ns,
                       struct thread_reading *thread)
{
    bool overflowed = ring_used(&clock->ring) + sizeof(struct sample) >= clock->ring.size;
    clock->unsampled_ns += (int64_t)cpu_ns;
    clock->periods_ahead /= 2;
    for (const struct perf_event_header *record; (record = ring_next(&clock->ring));) {
        const struct sample *sample = (const struct sample *)record;
        if (record->type != PERF_RECORD_SAMPLE || record->size != sizeof(*sample))
            continue;
        bool in_user = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
        enum cpu_mode mode = in_user ? CPU_USER : CPU_SYSTEM;
        struct sighting seen = locate(sample, map, mode);
        thread_add_sample(thread, mode, map->known ? &seen.place : NULL, seen.yields);
        clock->unsampled_ns -= (int64_t)clock->period_ns;
        uint32_t mark = mark_of((const __u64 *)sample->stack, CALLER_WORDS_DEEP);
        thread->file_samples += (float)(!in_user && seen.on_file && mark != clock->call_mark);
        clock->call_mark = mark;
        if (seen.in_call) {
            count_call(clock, seen.on_file);
            clock->last_call = seen;
            clock->periods_ahead = MIN(clock->periods_ahead + PERIODS_PER_CALL, PERIODS_AHEAD_MAX);
        }
    }
    /* What a full ring dropped need not have been in the kernel. */
    if (overflowed)
        clock->unsampled_ns = MIN(clock->unsampled_ns, (int64_t)clock->period_ns);
    if (clock->user_only)
        add_kernel_samples(clock, thread);
}

void thread_clock_free(struct thread_clock *clock)
{
    if (!clock)
        return;
    ring_unmap(&clock->ring);
    close(clock->fd);
    free(clock);
}
