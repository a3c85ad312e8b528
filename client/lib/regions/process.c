#include "client/lib/regions/process.h"

#include <stdio.h>
#include <sys/resource.h>

#include "client/lib/counters.h"
#include "client/lib/failure.h"
#include "client/lib/regions/memory.h"
#include "client/lib/regions/names.h"
#include "client/lib/regions/register.h"

__thread struct region_thread *region_thread;
/* In a forked child, what the thread had in the parent. Only its depths are still good. */
static __thread struct region_thread *forked;

/* The lock guards the rest. Nothing that takes another of the library's locks is done under it. */
static struct {
    pthread_mutex_t lock;
    pthread_key_t key; /* for its destructor */
    bool has_key;
    struct region_memory memory;
    LIST_HEAD(, region_thread) threads;
    LIST_HEAD(, region_thread) parents; /* threads from before a fork, still to be freed */
    bool taken[REGION_SLABS_MAX];
    struct region_sum *told; /* by region, the most that a sum has been; or NULL */
    int outcome;             /* of registering */
    struct error error;

    bool events_fixed;
    char *events_text; /* NULL for none */
    size_t n_events;
    struct region_event events[REGION_EVENTS_MAX];
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The program's errno stays as it was, and no cancellation comes halfway. */
struct caller_state {
    int saved_errno;
    int cancel_state;
};

static struct caller_state caller_state_save(void)
{
    struct caller_state state = {errno, 0};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state.cancel_state);
    return state;
}

static void caller_state_restore(struct caller_state *state)
{
    pthread_setcancelstate(state->cancel_state, NULL);
    errno = state->saved_errno;
}
#define KEEP_CALLER_STATE \
    CLEANUP(caller_state_restore) UNUSED struct caller_state state = caller_state_save()

static void lock(void)
{
    pthread_mutex_lock(&process.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&process.lock);
}

static void thread_free(struct region_thread *thread)
{
    hpcd_counters_close(thread->counters);
    free(thread->inherited);
    free(thread);
}

static void on_thread_exit(UNUSED void *value)
{
    KEEP_CALLER_STATE;
    struct region_thread *thread = TAKE(region_thread);
    if (!thread)
        return;
    timer_end_all(thread);
    /* The next thread's CPU time and counters start from 0. */
    region_store(&thread->slab->tid, 0);
    region_store(&thread->slab->cpu_ns, 0);
    for (size_t e = 0; e < thread->n_events; e++)
        for (size_t part = 0; part < REGION_PARTS; part++)
            region_store(&thread->slab->counts[e][part], 0);
    lock();
    process.taken[thread->slab_index] = false;
    LIST_REMOVE(thread, link);
    unlock();
    thread_free(thread);
}

static void in_child(void)
{
    KEEP_CALLER_STATE;
    struct region_thread *own = TAKE(region_thread);
    if (own) {
        LIST_REMOVE(own, link);
        for (size_t region = 0; forked && region < REGIONS_MAX; region++)
            own->timers[region].depth += forked->timers[region].depth;
        if (forked)
            LIST_INSERT_HEAD(&process.parents, forked, link);
        forked = own;
    }
    for (struct region_thread *thread; (thread = LIST_FIRST(&process.threads));) {
        LIST_REMOVE(thread, link);
        LIST_INSERT_HEAD(&process.parents, thread, link);
    }
    if (process.memory.header)
        memset(process.taken, 0, sizeof(process.taken));
    region_memory_close(&process.memory);
    free(TAKE(process.told));
    unlock();
}

__attribute__((constructor)) static void on_load(void)
{
    pthread_atfork(lock, unlock, in_child);
}

/* Regions that are still open end here, however late the daemon hears of it. */
__attribute__((destructor)) static void on_process_exit(void)
{
    if (region_thread)
        timer_refresh(region_thread);
    if (process.memory.header)
        region_store(&process.memory.header->ended_ns, monotonic_ns());
}

static int out_of_memory(void)
{
    return failure_set(-ENOMEM, "cannot allocate memory for regions");
}

static void copy_text(char *to, size_t size, const char *text)
{
    snprintf(to, size, "%s", text ?: "");
}

/* Opens them once, to learn their names. */
static int describe_events(const char *text, struct region_event *events)
{
    struct hpcd_counters *counters;
    int r = hpcd_counters_open(text, HPCD_DISABLED, &counters);
    if (r < 0)
        return r;
    size_t n = hpcd_counters_size(counters);
    if (n > REGION_EVENTS_MAX)
        r = failure_set(-E2BIG, "regions can count %d events, and these are %zu; choose fewer",
                        REGION_EVENTS_MAX, n);
    for (size_t e = 0; r == 0 && e < n; e++) {
        const char *name = hpcd_counters_name(counters, e);
        if (strlen(name) >= sizeof(events->name))
            r = failure_set(-ENAMETOOLONG,
                            "a region's event may have a name of %zu bytes; give '%.80s' a shorter "
                            "one with name=",
                            sizeof(events->name) - 1, name);
        copy_text(events[e].name, sizeof(events->name), name);
        copy_text(events[e].unavailable, sizeof(events->unavailable),
                  hpcd_counters_unavailable(counters, e));
    }
    hpcd_counters_close(counters);
    return r < 0 ? r : (int)n;
}

/* Takes the text. */
static int fix_events(char *text, const struct region_event *events, size_t n)
{
    lock();
    bool late = process.events_fixed;
    if (!late) {
        process.events_fixed = true;
        process.events_text = TAKE(text);
        process.n_events = n;
        memcpy(process.events, events, n * sizeof(*events));
    }
    unlock();
    free(text);
    return late ? -EBUSY : 0;
}

int hpcd_region_events(const char *events)
{
    KEEP_CALLER_STATE;
    struct region_event described[REGION_EVENTS_MAX] = {0};
    int n = events && *events ? describe_events(events, described) : 0;
    if (n < 0)
        return n;
    char *copy = n > 0 ? strdup(events) : NULL;
    if (n > 0 && !copy)
        return out_of_memory();
    if (fix_events(copy, described, (size_t)n) < 0)
        return failure_set(-EBUSY, "the regions' events are fixed already; choose them once, "
                                   "before the first region begins");
    return 0;
}

/* A list that fails is one unavailable event, so that the records say why there are no counts. */
static void settle_events(void)
{
    lock();
    bool fixed = process.events_fixed;
    unlock();
    const char *text = secure_getenv("HPCD_REGION_EVENTS") ?: "";
    if (fixed || hpcd_region_events(text) == 0)
        return;
    struct region_event refused = {0};
    copy_text(refused.name, sizeof(refused.name), text);
    copy_text(refused.unavailable, sizeof(refused.unavailable), hpcd_last_error());
    fix_events(NULL, &refused, 1);
}

size_t region_process_event_count(void)
{
    KEEP_CALLER_STATE;
    if (secure_getenv("HPCD_REGION_EVENTS"))
        settle_events();
    lock();
    size_t n = process.n_events;
    unlock();
    return n;
}

const char *hpcd_region_event_name(size_t index)
{
    return index < region_process_event_count() ? process.events[index].name : NULL;
}

const char *hpcd_region_event_unavailable(size_t index)
{
    if (index >= region_process_event_count())
        return "regions have no event with that index";
    return *process.events[index].unavailable ? process.events[index].unavailable : NULL;
}

/* Many threads with many events would else leave the program no descriptor for its results. */
static bool crowds_program(const struct hpcd_counters *counters)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           (rlim_t)counters_highest_descriptor(counters) >= files.rlim_cur - files.rlim_cur / 8;
}

static void open_counters(struct region_thread *thread)
{
    thread->n_events = process.n_events;
    thread->cell_size = region_cell_size(thread->n_events);
    if (process.events_text && hpcd_counters_open(process.events_text, 0, &thread->counters) == 0 &&
        (hpcd_counters_size(thread->counters) != thread->n_events ||
         crowds_program(thread->counters)))
        hpcd_counters_close(TAKE(thread->counters));
    for (size_t e = 0; e < thread->n_events; e++)
        if (!thread->counters || hpcd_counters_unavailable(thread->counters, e))
            thread->lacks |= 1U << e;
}

static int take_slab(struct region_thread *thread)
{
    struct region_memory *memory = &process.memory;
    size_t index = 0;
    while (index < memory->n_slabs && process.taken[index])
        index++;
    thread->n_inherited = index < memory->n_slabs ? region_names_count() : 0;
    thread->inherited = array_new(thread->n_inherited, sizeof(*thread->inherited));
    int r = !thread->inherited        ? -ENOMEM
            : index < memory->n_slabs ? 0
                                      : region_memory_add_slab(memory);
    if (r < 0) {
        region_store(&memory->header->refused, 1);
        return r;
    }
    process.taken[index] = true;
    thread->slab_index = index;
    thread->slab = memory->slabs[index];
    for (size_t region = 0; region < thread->n_inherited; region++)
        region_cell_read(thread->slab, timer_cell(thread->slab, thread->cell_size, region),
                         thread->n_events, (struct region_moment){0}, &thread->inherited[region]);
    region_store(&thread->slab->tid, (uint64_t)gettid());
    LIST_INSERT_HEAD(&process.threads, thread, link);
    return 0;
}

/* Returns 1 if it is the first. */
static int admit(struct region_thread *thread)
{
    process.has_key = process.has_key || pthread_key_create(&process.key, on_thread_exit) == 0;
    if (!process.has_key || pthread_setspecific(process.key, thread) != 0)
        return -ENOMEM;
    if (process.memory.header)
        return take_slab(thread);
    int fd = region_register(&process.error);
    process.outcome = MIN(fd, 0);
    return region_memory_open(&process.memory, fd, process.events, process.n_events)
               ?: take_slab(thread) ?: 1;
}

/* Their counters count the parent's threads. */
static void forget_parent(void)
{
    if (forked)
        hpcd_counters_close(TAKE(forked->counters));
    for (;;) {
        lock();
        struct region_thread *thread = LIST_FIRST(&process.parents);
        if (thread)
            LIST_REMOVE(thread, link);
        unlock();
        if (!thread)
            return;
        thread_free(thread);
    }
}

int region_process_join(void)
{
    KEEP_CALLER_STATE;
    struct region_thread *thread = calloc(1, sizeof(*thread));
    if (!thread)
        return out_of_memory();
    forget_parent();
    settle_events();
    open_counters(thread);
    pthread_getcpuclockid(pthread_self(), &thread->cpu_clock);
    lock();
    int r = admit(thread);
    unlock();
    if (r < 0) {
        thread_free(thread);
        return r != -ENOSPC ? out_of_memory()
                            : failure_set(r, "%d threads can use regions at a time; use fewer",
                                          REGION_SLABS_MAX);
    }
    if (r > 0) {
        region_store(&process.memory.header->call_ns[0], timer_measure(thread, TIMER_FULL));
        region_store(&process.memory.header->call_ns[1], timer_measure(thread, TIMER_WALL));
    }
    region_thread = thread;
    return 0;
}

bool region_process_end_inherited(size_t region)
{
    if (!forked || forked->timers[region].depth == 0)
        return false;
    forked->timers[region].depth--;
    return true;
}

int hpcd_region_connect(void)
{
    int r = region_thread ? 0 : region_process_join();
    return r < 0 || process.outcome == 0 ? r : failure_take(process.outcome, &process.error);
}

int region_process_define(const char *name, int wall_only)
{
    if (!name || !*name || strnlen(name, REGION_NAME_SIZE) == REGION_NAME_SIZE)
        return failure_set(name && *name ? -ENAMETOOLONG : -EINVAL,
                           "a region needs a name of 1 to %d bytes", REGION_NAME_SIZE - 1);
    int region = region_names_find(name);
    if (region < 0) {
        KEEP_CALLER_STATE;
        lock();
        region = region_names_find(name);
        region = region < 0 ? region_names_add(name, wall_only > 0) : region;
        if (process.memory.header && region < 0)
            region_store(&process.memory.header->refused, 1);
        else if (process.memory.header)
            region_memory_add_names(&process.memory);
        unlock();
    }
    if (region == -ENOSPC)
        return failure_set(region, "a process can have %d regions; give '%s' one of their names",
                           REGIONS_MAX, name);
    if (region < 0)
        return out_of_memory();
    if (wall_only >= 0 && region_names_is_wall_only((size_t)region) != wall_only)
        return failure_set(
            -EEXIST, "region '%s' exists with other flags; define it before its first begin", name);
    return region;
}

static void add_threads(size_t region, struct region_sum *sum)
{
    size_t n_events = process.n_events, cell_size = region_cell_size(n_events);
    struct region_sum part;
    struct region_thread *thread;
    LIST_FOREACH(thread, &process.threads, link) {
        struct region_moment moment = {.cpu_ns = clock_ns(thread->cpu_clock)};
        moment.wall_ns = monotonic_ns();
        region_cell_read(thread->slab, timer_cell(thread->slab, cell_size, region), n_events,
                         moment, &part);
        region_sum_add(sum, &part, n_events);
    }
    for (size_t index = 0; index < process.memory.n_slabs; index++) {
        struct region_slab *slab = process.memory.slabs[index];
        if (process.taken[index])
            continue;
        region_cell_read(slab, timer_cell(slab, cell_size, region), n_events,
                         (struct region_moment){0}, &part);
        region_sum_add(sum, &part, n_events);
    }
}

int region_process_sum(size_t region, struct region_sum *sum)
{
    KEEP_CALLER_STATE;
    size_t n_events = region_process_event_count();
    struct region_sum now = {0};
    lock();
    process.told = process.told ?: array_new(REGIONS_MAX, sizeof(*process.told));
    struct region_sum *told = process.told ? &process.told[region] : NULL;
    if (told) {
        add_threads(region, &now);
        region_sum_raise(told, &now, process.n_events);
        *sum = *told;
    }
    unlock();
    return told ? (int)n_events : out_of_memory();
}
