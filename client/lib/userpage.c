#include "client/lib/userpage.h"

#include <stdatomic.h>
#include <sys/mman.h>

struct userpages {
    /* The serial of the thread that mapped them, in a page that a fork wipes: that also catches
     * _Fork() and clone(), which run no handlers. */
    uint64_t *owner;
    size_t n;
    struct perf_event_mmap_page *pages[];
};

/* Unlike a thread's id, it is never used again. */
static __thread uint64_t serial;

#if defined(__x86_64__)

#define HAVE_REGISTERS true

static inline uint64_t read_counter(uint32_t number)
{
    uint32_t low, high;
    __asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(number));
    return (uint64_t)high << 32 | low;
}

static inline uint64_t read_cycles(void)
{
    return __builtin_ia32_rdtsc();
}

static inline bool can_read(UNUSED uint32_t number)
{
    return true;
}

#elif defined(__aarch64__)

#define HAVE_REGISTERS true
#define CYCLE_COUNTER 31

#define READ_REGISTER(name)                               \
    ({                                                    \
        uint64_t value_;                                  \
        __asm__ volatile("mrs %0, " name : "=r"(value_)); \
        value_;                                           \
    })
#define COUNTER(n) \
    case n:        \
        return READ_REGISTER("pmevcntr" #n "_el0");
/* clang-format off */
#define TEN_COUNTERS(tens)                                                               \
    COUNTER(tens##0) COUNTER(tens##1) COUNTER(tens##2) COUNTER(tens##3) COUNTER(tens##4) \
    COUNTER(tens##5) COUNTER(tens##6) COUNTER(tens##7) COUNTER(tens##8) COUNTER(tens##9)
/* clang-format on */

/* A register's name is part of the instruction. */
static inline uint64_t read_counter(uint32_t number)
{
    switch (number) {
        TEN_COUNTERS()
        TEN_COUNTERS(1)
        TEN_COUNTERS(2)
        COUNTER(30)
    default:
        return READ_REGISTER("pmccntr_el0");
    }
}

static inline uint64_t read_cycles(void)
{
    return READ_REGISTER("cntvct_el0");
}

static inline bool can_read(uint32_t number)
{
    return number <= CYCLE_COUNTER;
}

#else

#define HAVE_REGISTERS false
#define read_counter(number) 0
#define read_cycles() 0
#define can_read(number) false

#endif

void userpages_free(struct userpages *pages)
{
    if (!pages)
        return;
    size_t size = (size_t)getpagesize();
    /* In a forked child those addresses are free, or somebody else's by now. */
    for (size_t i = 0; i < pages->n && *pages->owner; i++)
        munmap(pages->pages[i], size);
    if (pages->owner)
        munmap(pages->owner, size);
    free(pages);
}

DEFINE_CLEANUP(struct userpages *, userpages_free)

static void *map_page(int protection, int flags, int fd)
{
    void *page = mmap(NULL, (size_t)getpagesize(), protection, flags, fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

struct userpages *userpages_map(const int *fds, size_t n)
{
    static atomic_uint_fast64_t serials;
    CLEANUP(userpages_free_indirect)
    struct userpages *pages =
        HAVE_REGISTERS ? calloc(1, sizeof(*pages) + n * sizeof(void *)) : NULL;
    if (!pages)
        return NULL;
    pages->owner = map_page(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!pages->owner || madvise(pages->owner, (size_t)getpagesize(), MADV_WIPEONFORK) < 0)
        return NULL;
    *pages->owner = serial = serial ?: atomic_fetch_add(&serials, 1) + 1;
    for (size_t i = 0; i < n; i++) {
        struct perf_event_mmap_page *page = map_page(PROT_READ, MAP_SHARED, fds[i]);
        if (!page)
            return NULL;
        pages->pages[pages->n++] = page;
        /* With no clock the times would be stale, and an estimate could pass for exact. */
        if (!page->cap_user_rdpmc || !page->cap_user_time)
            return NULL;
    }
    return TAKE(pages);
}

bool userpages_read(const struct userpages *pages, uint64_t *values, uint64_t *enabled,
                    uint64_t *running)
{
    if (*pages->owner != serial || serial == 0)
        return false;
    for (size_t i = 0; i < pages->n; i++) {
        const volatile struct perf_event_mmap_page *page = pages->pages[i];
        /* Only this CPU writes the page while the event is on it, so no fence is needed. */
        uint32_t version;
        do {
            version = page->lock;
            uint32_t index = page->index;
            if (index == 0 || !can_read(index - 1) || !page->cap_user_rdpmc || !page->cap_user_time)
                return false;
            values[i] = userpage_count(page, read_counter(index - 1));
            if (i == 0) {
                uint64_t age = userpage_age(page, read_cycles());
                *enabled = page->time_enabled + age;
                *running = page->time_running + age;
            }
        } while (page->lock != version);
    }
    return true;
}
