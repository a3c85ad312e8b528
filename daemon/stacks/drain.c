/* From the kernel's records, merged by time, to the task cache and the stream. */
#include "daemon/stacks/stacks_private.h"

#define SLICE_RECORDS 128
#define SLICE_NS (500 * NS_PER_US)
/* While a ring has room, its records wait this long for a reader whose queue is full. */
#define READER_PATIENCE_NS (200 * NS_PER_MS)
/* What is passed on in one go at the end, room or not. */
#define LAST_BYTES_MAX ((uint64_t)4 << 20)
#define LAST_NS_MAX (20 * NS_PER_MS)
#define AFTERLIFE_NS (250 * NS_PER_MS)
/* A mapping with the longest path. */
#define RECORD_SIZE_MAX 4352
#define NEVER UINT64_MAX

struct task_record {
    struct perf_event_header header;
    int32_t pid, ppid, tid, ptid;
};

struct comm_record {
    struct perf_event_header header;
    int32_t pid, tid;
    char comm[];
};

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

static uint64_t time_of(const struct perf_event_header *record)
{
    if (record->size < sizeof(struct sample_start))
        return 0;
    if (record->type == PERF_RECORD_SAMPLE)
        return ((const struct sample_start *)record)->time;
    return ((const struct sample_id *)((const char *)record + record->size))[-1].time;
}

static void look(struct lane *lane)
{
    const struct perf_event_header *record = ring_peek(&lane->ring);
    lane->next_ns = record ? time_of(record) : NEVER;
}

/* Returns whether any ring is over half full. */
static bool look_at_all(struct sampler *sampler)
{
    bool crowded = false;
    for (struct lane *lane = sampler->lanes; lane < sampler->lanes + sampler->n_lanes; lane++) {
        size_t used = ring_used(&lane->ring);
        crowded |= used > lane->ring.size / 2;
        lane->overflowing |= used + RECORD_SIZE_MAX > lane->ring.size;
        look(lane);
    }
    return crowded;
}

static struct lane *earliest(struct sampler *sampler, uint64_t until_ns)
{
    struct lane *first = sampler->lanes;
    for (size_t i = 1; i < sampler->n_lanes; i++)
        if (sampler->lanes[i].next_ns < first->next_ns)
            first = &sampler->lanes[i];
    return first && first->next_ns <= until_ns ? first : NULL;
}

static void encode_lane(struct stacks *stacks, enum lapse lapse, const struct lane *lane,
                        uint64_t since_ns, int64_t lost)
{
    struct cpuset cpus = {0};
    cpuset_add(&cpus, lane->cpu);
    since_ns = MAX(since_ns, stacks->begun_ns);
    encode_gap(stacks, lapse, &cpus, stacks->told_ns - MIN(since_ns, stacks->told_ns), lost);
}

/* A period does not say how often an event comes, so a user's limit is kept here, by CPU. What is
 * not used is saved up for a second. */
static bool is_over_rate(struct stacks *stacks, struct lane *lane)
{
    if (!stacks->quota || stacks->sampling.rate > 0)
        return false;
    uint64_t now = stacks->told_ns, events = sampling_events(&stacks->sampling)->n;
    if (lane->spent_ns <= now) {
        uint64_t rate = MAX(stacks->quota->quota_table->quotas.stack_rate, 1) * events;
        lane->spent_ns = MAX(lane->spent_ns, now - MIN(NS_PER_S, now)) + NS_PER_S / rate;
        return false;
    }
    stacks->dropped.since_ns = stacks->dropped.since_ns ?: now;
    stacks->dropped.until_ns = now;
    stacks->dropped.lost++;
    cpuset_add(&stacks->dropped.cpus, lane->cpu);
    return true;
}

static void take_sample(struct stacks *stacks, struct lane *lane, const struct sample_start *sample)
{
    const uint64_t *word = (const uint64_t *)(sample + 1);
    const uint64_t *end = (const uint64_t *)((const char *)sample + sample->header.size);
    int event = lane_event(lane, sample->id);
    if (event < 0 || end - word < 1 + (stacks->sampling.rate > 0) || is_over_rate(stacks, lane))
        return;
    uint64_t period = stacks->sampling.rate > 0 ? *word++ : stacks->sampling.period;
    encode_stack(stacks, sample, lane->cpu, event, period, word + 1,
                 MIN(*word, (uint64_t)(end - word - 1)));
}

static void take_fork(struct stacks *stacks, const struct task_record *record, bool told)
{
    struct task_cache *task_cache = &stacks->task_cache;
    struct denizen *task = task_cache_add_new(task_cache, record->pid, record->tid);
    struct denizen *parent = task_cache_find(task_cache, record->ptid);
    if (!task || task == parent)
        return;
    task->born_ns = stacks->told_ns;
    if (parent && parent->has_name)
        denizen_rename(task, parent->comm);
    if (record->pid == record->tid && record->pid != record->ppid)
        task_cache_copy_maps(task_cache, task, task_cache_find(task_cache, record->ppid));
    if (told && parent)
        encode_task(stacks, parent);
    if (told)
        encode_fork(stacks, task, record->ppid, record->ptid);
}

static void take_exit(struct stacks *stacks, const struct task_record *record, bool told)
{
    struct denizen *task = task_cache_add(&stacks->task_cache, record->pid, record->tid);
    if (!task)
        return;
    if (told)
        encode_exit(stacks, task);
    task_cache_exit(&stacks->task_cache, task, stacks->told_ns);
}

static void take_comm(struct stacks *stacks, const struct comm_record *record, bool told)
{
    struct task_cache *task_cache = &stacks->task_cache;
    bool exec = record->header.misc & PERF_RECORD_MISC_COMM_EXEC;
    struct denizen *task =
        (exec ? task_cache_add_new : task_cache_add)(task_cache, record->pid, record->tid);
    if (!task)
        return;
    if (told && !exec)
        encode_task(stacks, task);
    denizen_rename(task, record->comm);
    if (exec)
        task_cache_clear_maps(task_cache, task);
    if (told)
        encode_name(stacks, exec ? "exec" : "rename", task);
    if (told && exec)
        task->mapped_in = task->named_in;
}

static void take_map(struct stacks *stacks, const struct map_record *record, bool told)
{
    struct denizen *process = task_cache_add(&stacks->task_cache, record->pid, record->pid);
    struct mapped map = {record->start, record->start + record->size, record->offset, 0, {0}, 0};
    if (!process || map.start > INT64_MAX)
        return;
    if (stacks->sampler_use->sampler.build_ids &&
        record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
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

static bool is_told(const struct stacks *stacks, const struct lane *lane)
{
    return stacks_are_live(stacks) && lane->next_ns >= stacks->begun_ns;
}

/* A record is stamped before it is written, so one can turn up after its time has been passed. */
static void take(struct stacks *stacks, struct lane *lane)
{
    const struct perf_event_header *record = ring_peek(&lane->ring);
    bool told = is_told(stacks, lane);
    stacks->told_ns = MAX(stacks->told_ns, lane->next_ns);
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        if (told)
            take_sample(stacks, lane, (const struct sample_start *)record);
        break;
    case PERF_RECORD_FORK:
        take_fork(stacks, (const struct task_record *)record, told);
        break;
    case PERF_RECORD_EXIT:
        take_exit(stacks, (const struct task_record *)record, told);
        break;
    case PERF_RECORD_COMM:
        take_comm(stacks, (const struct comm_record *)record, told);
        break;
    case PERF_RECORD_MMAP2:
        take_map(stacks, (const struct map_record *)record, told);
        break;
    case PERF_RECORD_LOST:
        lane->lost += ((const struct lost_record *)record)->lost;
        stacks->doubtful = true;
        if (told)
            encode_lane(stacks, LAPSE_LOST, lane, lane->last_ns,
                        (int64_t)((const struct lost_record *)record)->lost);
        break;
    case PERF_RECORD_THROTTLE:
        lane->throttled_ns = lane->throttled_ns ?: stacks->told_ns;
        break;
    case PERF_RECORD_UNTHROTTLE:
        if (told && lane->throttled_ns)
            encode_lane(stacks, LAPSE_THROTTLED, lane, lane->throttled_ns, -1);
        lane->throttled_ns = 0;
        break;
    default:
        break;
    }
    lane->last_ns = stacks->told_ns;
    ring_pop(&lane->ring);
    look(lane);
}

static bool is_stranger(struct stacks *stacks, const struct sample_start *sample)
{
    struct task_cache *task_cache = &stacks->task_cache;
    if (sample->header.type != PERF_RECORD_SAMPLE || sample->pid <= 0 || sample->tid <= 0)
        return false;
    const struct denizen *task = task_cache_find(task_cache, sample->tid);
    const struct denizen *process =
        sample->pid == sample->tid ? task : task_cache_find(task_cache, sample->pid);
    return !task || !process || task->pid != sample->pid ||
           process->scanned_in != task_cache->generation;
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
    struct sampler *sampler = &stacks->sampler_use->sampler;
    uint64_t started = monotonic_ns();
    bool crowded = look_at_all(sampler);
    task_cache_expire(&stacks->task_cache, stacks->told_ns - MIN(AFTERLIFE_NS, stacks->told_ns));
    /* What was lost may have been an exec or a mapping, so every process is scanned again. */
    if ((stacks->doubtful || sampler->narrowed) && started - stacks->doubted_ns > NS_PER_S) {
        stacks->task_cache.generation++;
        stacks->doubtful = false;
        stacks->doubted_ns = started;
    }
    struct lane *lane;
    for (unsigned n = 0; (lane = earliest(sampler, until_ns)); n++) {
        if (n == SLICE_RECORDS || (n % 8 == 7 && monotonic_ns() - started > SLICE_NS))
            return DRAINED_SLICE;
        if (is_told(stacks, lane)) {
            const struct sample_start *sample = (const void *)ring_peek(&lane->ring);
            if (is_stranger(stacks, sample)) {
                *pid = sample->pid;
                *tid = sample->tid;
                return DRAINED_STRANGER;
            }
            struct stream *stream = &stacks->watch->stream;
            if (!crowded && started - lane->next_ns < READER_PATIENCE_NS && is_blocked(stream))
                return DRAINED_BLOCKED;
            stream_prepare(stream);
        }
        take(stacks, lane);
    }
    stacks->told_ns = MAX(stacks->told_ns, until_ns);
    return DRAINED_ALL;
}

static void give_up_lane(struct stacks *stacks, struct lane *lane, uint64_t until_ns)
{
    int64_t lost = 0;
    for (; lane->next_ns <= until_ns; ring_pop(&lane->ring), look(lane))
        lost += ring_peek(&lane->ring)->type == PERF_RECORD_SAMPLE;
    /* The kernel reports a loss only with the next record that fits. */
    int64_t all = lane->overflowing ? lane_read_losses(&stacks->sampler_use->sampler, lane) : 0;
    lost += MAX(all - (int64_t)lane->lost, 0);
    if (lost > 0)
        encode_lane(stacks, LAPSE_LOST, lane, lane->last_ns, lost);
    if (all < 0)
        encode_lane(stacks, LAPSE_LOST, lane, lane->last_ns, -1);
    if (lane->throttled_ns)
        encode_lane(stacks, LAPSE_THROTTLED, lane, lane->throttled_ns, -1);
}

void drain_last(struct stacks *stacks, uint64_t until_ns)
{
    struct sampler *sampler = &stacks->sampler_use->sampler;
    struct stream *stream = &stacks->watch->stream;
    look_at_all(sampler);
    stream_prepare(stream);
    uint64_t bytes = 0, deadline = thread_cpu_ns() + LAST_NS_MAX;
    struct lane *lane;
    for (unsigned n = 1; bytes < LAST_BYTES_MAX && (lane = earliest(sampler, until_ns)); n++) {
        if (n % 64 == 0 && thread_cpu_ns() > deadline)
            break;
        uint64_t seq = stream->place.seq;
        take(stacks, lane);
        bytes += (stream->place.seq - seq) * stream->scratch->size;
    }
    stacks->told_ns = MAX(stacks->told_ns, until_ns);
    for (size_t i = 0; i < sampler->n_lanes; i++)
        give_up_lane(stacks, &sampler->lanes[i], until_ns);
}
