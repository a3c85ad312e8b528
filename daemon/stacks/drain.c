/* From the kernel's records, merged by time, to the task cache and the stream. */
#include "daemon/source/task_event.h"
#include "daemon/stacks/stacks_private.h"

#define SLICE_RECORDS 128
#define SLICE_NS (500 * NS_PER_US)
/* While a ring has room, its records wait this long for a reader whose queue is full. */
#define READER_WAIT_NS (200 * NS_PER_MS)
/* What is passed on in one go at the end, room or not. */
#define LAST_BYTES_MAX ((uint64_t)4 << 20)
#define LAST_NS_MAX (20 * NS_PER_MS)
#define KEPT_AFTER_EXIT_NS (250 * NS_PER_MS)
/* A mapping with the longest path. */
#define RECORD_SIZE_MAX 4352
#define NEVER UINT64_MAX

struct map_record {
    struct perf_event_header header;
    int32_t pid, tid;
    uint64_t start, size, offset;
    union {
        struct {
            uint32_t major, minor;
            uint64_t inode, generation;
        };
        struct {
            uint8_t build_id_size, reserved[3], build_id[BUILD_ID_MAX];
        };
    };
    uint32_t protection, flags;
    char path[];
};

struct lost_record {
    struct perf_event_header header;
    uint64_t id, lost;
};

static void look(struct sampler_cpu *percpu)
{
    const struct perf_event_header *record = ring_peek(&percpu->ring);
    percpu->next_ns = record ? sample_time(record) : NEVER;
}

/* Returns whether any ring is over half full. */
static bool look_at_all(struct sampler *sampler)
{
    bool crowded = false;
    for (struct sampler_cpu *percpu = sampler->percpus;
         percpu < sampler->percpus + sampler->n_percpus; percpu++) {
        size_t used = ring_used(&percpu->ring);
        crowded |= used > percpu->ring.size / 2;
        percpu->overflowing |= used + RECORD_SIZE_MAX > percpu->ring.size;
        look(percpu);
    }
    return crowded;
}

static struct sampler_cpu *earliest(struct sampler *sampler, uint64_t until_ns)
{
    struct sampler_cpu *first = sampler->percpus;
    for (size_t i = 1; i < sampler->n_percpus; i++)
        if (sampler->percpus[i].next_ns < first->next_ns)
            first = &sampler->percpus[i];
    return first && first->next_ns <= until_ns ? first : NULL;
}

static void encode_cpu(struct stacks *stacks, enum lapse lapse, const struct sampler_cpu *percpu,
                       uint64_t since_ns, int64_t lost)
{
    struct cpuset cpus = {0};
    cpuset_add(&cpus, percpu->cpu);
    since_ns = MAX(since_ns, stacks->begun_ns);
    encode_gap(stacks, lapse, &cpus, stacks->told_ns - MIN(since_ns, stacks->told_ns), lost);
}

/* A period does not say how often an event comes, so a user's limit is kept here, by CPU. What is
 * not used is saved up for a second. */
static bool is_over_rate(struct stacks *stacks, struct sampler_cpu *percpu)
{
    if (!stacks->quota || stacks->sampling.rate > 0)
        return false;
    uint64_t now = stacks->told_ns, events = sampling_events(&stacks->sampling)->n;
    if (percpu->spent_ns <= now) {
        uint64_t rate = MAX(stacks->quota->quota_table->quotas.stack_rate, 1) * events;
        percpu->spent_ns = MAX(percpu->spent_ns, now - MIN(NS_PER_S, now)) + NS_PER_S / rate;
        return false;
    }
    stacks->dropped.since_ns = stacks->dropped.since_ns ?: now;
    stacks->dropped.until_ns = now;
    stacks->dropped.lost++;
    cpuset_add(&stacks->dropped.cpus, percpu->cpu);
    return true;
}

/* After its start come the period, if there is a rate, and the chain's length and entries. */
static void take_sample(struct stacks *stacks, struct sampler_cpu *percpu,
                        const struct sample_start *sample)
{
    const uint64_t *word = (const uint64_t *)(sample + 1);
    const uint64_t *end = (const uint64_t *)((const char *)sample + sample->header.size);
    int event = sampler_cpu_event(percpu, sample->id);
    if (event < 0 || end - word < 1 + (stacks->sampling.rate > 0) || is_over_rate(stacks, percpu))
        return;
    uint64_t period = stacks->sampling.rate > 0 ? *word++ : stacks->sampling.period;
    encode_stack(stacks, sample, percpu->cpu, event, period, word + 1,
                 MIN(*word, (uint64_t)(end - word - 1)));
}

static void take_fork(struct stacks *stacks, const struct task_event *event, bool told)
{
    struct task_cache *cache = &stacks->task_cache;
    struct cached_task *task = task_cache_add_new(cache, event->pid, event->tid);
    struct cached_task *parent = task_cache_find(cache, event->ptid);
    if (task == parent)
        return;
    task->born_ns = stacks->told_ns;
    if (parent && parent->has_name)
        cached_task_rename(task, parent->comm);
    if (event->pid == event->tid && event->pid != event->ppid)
        task_cache_copy_maps(cache, task, task_cache_find(cache, event->ppid));
    if (told && parent)
        encode_task(stacks, parent);
    if (told)
        encode_fork(stacks, task, event->ppid, event->ptid);
}

static void take_exit(struct stacks *stacks, const struct task_event *event, bool told)
{
    struct cached_task *task = task_cache_add(&stacks->task_cache, event->pid, event->tid);
    if (told)
        encode_exit(stacks, task);
    task_cache_exit(&stacks->task_cache, task, stacks->told_ns);
}

static void take_comm(struct stacks *stacks, const struct task_event *event, bool told)
{
    struct task_cache *cache = &stacks->task_cache;
    bool exec = event->kind == TASK_EVENT_EXEC;
    struct cached_task *task =
        (exec ? task_cache_add_new : task_cache_add)(cache, event->pid, event->tid);
    if (told && !exec)
        encode_task(stacks, task);
    cached_task_rename(task, event->name);
    if (exec)
        task_cache_clear_maps(cache, task);
    if (told)
        encode_name(stacks, exec ? "exec" : "rename", task);
    if (told && exec)
        task->mapped_in = task->named_in;
}

static void take_map(struct stacks *stacks, const struct map_record *record, bool told)
{
    struct cached_task *process = task_cache_add(&stacks->task_cache, record->pid, record->pid);
    struct mapped map = {record->start, record->start + record->size, record->offset, 0, {0}, 0};
    if (map.start > INT64_MAX)
        return;
    if (stacks->active->sampler.build_ids && record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        map.build_id_size = MIN(record->build_id_size, BUILD_ID_MAX);
        memcpy(map.build_id, record->build_id, BUILD_ID_MAX);
    } else {
        map.inode = record->inode;
    }
    /* For memory with no file, the kernel gives its address again. */
    if (record->path[0] != '/' || record->path[1] == '/')
        map.offset = 0;
    task_cache_map(&stacks->task_cache, process, &map, record->path);
    if (told)
        encode_map(stacks, process, &map, record->path);
    else
        process->mapped_in = 0;
}

static void take_task_event(struct stacks *stacks, const struct perf_event_header *record,
                            bool told)
{
    struct task_event event = task_event_decode(record);
    if (event.kind == TASK_EVENT_FORK)
        take_fork(stacks, &event, told);
    else if (event.kind == TASK_EVENT_EXIT)
        take_exit(stacks, &event, told);
    else if (event.kind == TASK_EVENT_MAP)
        take_map(stacks, (const struct map_record *)record, told);
    else if (event.name)
        take_comm(stacks, &event, told);
}

static bool is_told(const struct stacks *stacks, const struct sampler_cpu *percpu)
{
    return stacks_are_live(stacks) && percpu->next_ns >= stacks->begun_ns;
}

/* A record is stamped before it is written, so one can turn up after its time has been passed. */
static void take(struct stacks *stacks, struct sampler_cpu *percpu)
{
    const struct perf_event_header *record = ring_peek(&percpu->ring);
    bool told = is_told(stacks, percpu);
    stacks->told_ns = MAX(stacks->told_ns, percpu->next_ns);
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        if (told)
            take_sample(stacks, percpu, (const struct sample_start *)record);
        break;
    case PERF_RECORD_LOST:
        percpu->lost += ((const struct lost_record *)record)->lost;
        stacks->stale = true;
        if (told)
            encode_cpu(stacks, LAPSE_LOST, percpu, percpu->last_ns,
                       (int64_t)((const struct lost_record *)record)->lost);
        break;
    case PERF_RECORD_THROTTLE:
        percpu->throttled_ns = percpu->throttled_ns ?: stacks->told_ns;
        break;
    case PERF_RECORD_UNTHROTTLE:
        if (told && percpu->throttled_ns)
            encode_cpu(stacks, LAPSE_THROTTLED, percpu, percpu->throttled_ns, -1);
        percpu->throttled_ns = 0;
        break;
    default:
        take_task_event(stacks, record, told);
    }
    percpu->last_ns = stacks->told_ns;
    ring_pop(&percpu->ring);
    look(percpu);
}

static bool is_of_unknown_task(struct stacks *stacks, const struct sample_start *sample)
{
    struct task_cache *cache = &stacks->task_cache;
    if (sample->header.type != PERF_RECORD_SAMPLE || sample->pid <= 0 || sample->tid <= 0)
        return false;
    const struct cached_task *task = task_cache_find(cache, sample->tid);
    const struct cached_task *process =
        sample->pid == sample->tid ? task : task_cache_find(cache, sample->pid);
    return !task || !process || task->pid != sample->pid ||
           process->scanned_in != cache->generation;
}

static bool is_of_unknown_rank(const struct stacks *stacks, const struct sample_start *sample)
{
    const struct cached_task *process = sample->header.type == PERF_RECORD_SAMPLE && sample->pid > 0
                                            ? task_cache_find(&stacks->task_cache, sample->pid)
                                            : NULL;
    return process && process->rank == RANK_UNASKED;
}

/* A reader that is behind already is not waited for. */
static bool is_blocked(const struct stream *stream)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (!feed->behind && !feed->sink->type->has_room(feed->sink))
            return true;
    return false;
}

enum drained drain_slice(struct stacks *stacks, uint64_t until_ns, pid_t *pid, pid_t *tid)
{
    struct sampler *sampler = &stacks->active->sampler;
    uint64_t started = monotonic_ns();
    bool crowded = look_at_all(sampler);
    task_cache_expire(&stacks->task_cache,
                      stacks->told_ns - MIN(KEPT_AFTER_EXIT_NS, stacks->told_ns));
    /* What was lost may have been an exec or a mapping, so every process is scanned again. */
    if ((stacks->stale || sampler->narrowed) && started - stacks->stale_ns > NS_PER_S) {
        stacks->task_cache.generation++;
        stacks->stale = false;
        stacks->stale_ns = started;
    }
    struct sampler_cpu *percpu;
    for (unsigned n = 0; (percpu = earliest(sampler, until_ns)); n++) {
        if (n == SLICE_RECORDS || (n % 8 == 7 && monotonic_ns() - started > SLICE_NS))
            return DRAINED_SLICE;
        if (is_told(stacks, percpu)) {
            const struct sample_start *sample = (const void *)ring_peek(&percpu->ring);
            bool unknown = is_of_unknown_task(stacks, sample);
            if (unknown || is_of_unknown_rank(stacks, sample)) {
                *pid = sample->pid;
                *tid = sample->tid;
                return unknown ? DRAINED_UNKNOWN_TASK : DRAINED_UNKNOWN_RANK;
            }
            struct stream *stream = &stacks->watch->stream;
            if (!crowded && started - percpu->next_ns < READER_WAIT_NS && is_blocked(stream))
                return DRAINED_BLOCKED;
            stream_prepare(stream);
        }
        take(stacks, percpu);
    }
    stacks->told_ns = MAX(stacks->told_ns, until_ns);
    return DRAINED_ALL;
}

static void give_up_cpu(struct stacks *stacks, struct sampler_cpu *percpu, uint64_t until_ns)
{
    int64_t lost = 0;
    for (; percpu->next_ns <= until_ns; ring_pop(&percpu->ring), look(percpu))
        lost += ring_peek(&percpu->ring)->type == PERF_RECORD_SAMPLE;
    /* The kernel reports a loss only with the next record that fits. */
    int64_t all =
        percpu->overflowing ? sampler_cpu_read_losses(&stacks->active->sampler, percpu) : 0;
    lost += MAX(all - (int64_t)percpu->lost, 0);
    if (lost > 0)
        encode_cpu(stacks, LAPSE_LOST, percpu, percpu->last_ns, lost);
    if (all < 0)
        encode_cpu(stacks, LAPSE_LOST, percpu, percpu->last_ns, -1);
    if (percpu->throttled_ns)
        encode_cpu(stacks, LAPSE_THROTTLED, percpu, percpu->throttled_ns, -1);
}

void drain_last(struct stacks *stacks, uint64_t until_ns)
{
    struct sampler *sampler = &stacks->active->sampler;
    struct stream *stream = &stacks->watch->stream;
    look_at_all(sampler);
    stream_prepare(stream);
    uint64_t bytes = 0, deadline = thread_cpu_ns() + LAST_NS_MAX;
    struct sampler_cpu *percpu;
    for (unsigned n = 1; bytes < LAST_BYTES_MAX && (percpu = earliest(sampler, until_ns)); n++) {
        if (n % 64 == 0 && thread_cpu_ns() > deadline)
            break;
        uint64_t seq = stream->place.seq;
        take(stacks, percpu);
        bytes += (stream->place.seq - seq) * stream->scratch->size;
    }
    stacks->told_ns = MAX(stacks->told_ns, until_ns);
    for (size_t i = 0; i < sampler->n_percpus; i++)
        give_up_cpu(stacks, &sampler->percpus[i], until_ns);
}
