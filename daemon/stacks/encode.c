/* The records of stacks, tasks and mappings.
 *
 * A stream's epoch moves on whenever one of its readers starts afresh or has missed something. Each
 * task and process remembers the epoch in which it was last described, and is described again
 * before the first record that needs it. So every file stands alone, a new one costs no burst, and
 * a task that never runs costs nothing. */
#include "daemon/stacks/copy.h"
#include "daemon/stacks/stacks_private.h"
#include "util/json_write.h"

/* A record's fixed names and numbers. */
#define FRAME_SIZE 320
#define ADDRESS_SIZE sizeof("\"0xffffffffffffffff\",")

const char *const lapse_names[LAPSES + 1] = {
    "lost",        "throttled",    "paused",      "sliced",        "restart",    "cpu-added",
    "late-attach", "not-attached", "attach-race", "not-permitted", "unfollowed",
};

static inline char *put(char *out, const char *text)
{
    return mempcpy(out, text, strlen(text));
}

/* A task that is in the last of its exit has none, and is given 0 like the idle task. */
static char *put_id(char *out, const char *key, pid_t id)
{
    return put_u64(put(out, key), (uint64_t)MAX(id, 0));
}

static char *put_address(char *out, uint64_t address)
{
    out = put(out, "\"0x");
    for (int shift = (63 - __builtin_clzll(address | 1)) / 4 * 4; shift >= 0; shift -= 4)
        *out++ = "0123456789abcdef"[address >> shift & 15];
    *out++ = '"';
    return out;
}

static uint64_t epoch_of(const struct stacks *stacks)
{
    return stacks->watch->stream.epoch;
}

static uint64_t time_of(const struct stacks *stacks)
{
    return watches_wall_us(stacks->watches, stacks->told_ns);
}

/* Starts a record in the stream's scratch buffer. `tid` is NULL for one about a process. */
static struct buffer *begin(struct stacks *stacks, const char *type, pid_t pid, const pid_t *tid)
{
    struct stream *stream = &stacks->watch->stream;
    const struct record_stream *identity = &stream->identity;
    struct buffer *record = stream->scratch;
    buffer_clear(record);
    char *out = buffer_reserve(record, FRAME_SIZE + identity->target_size);
    out = put(put(put(out, "{\"type\":\""), type), "\",\"watch\":\"");
    out = mempcpy(out, identity->watch, WATCH_ID_LENGTH);
    out = put_u64(put(out, "\",\"seq\":"), ++stream->place.seq);
    const char *target_pid = skip_prefix(identity->target, ",\"pid\":");
    if (!target_pid)
        out = mempcpy(out, identity->target, identity->target_size);
    else if (strtol(target_pid, NULL, 10) != pid)
        out = put(put(out, ",\"target_pid\":"), target_pid);
    out = put_id(out, ",\"pid\":", pid);
    if (tid)
        out = put_id(out, ",\"tid\":", *tid);
    uint64_t time_us = time_of(stacks);
    out = put_u64(put(out, ",\"time_us\":"), time_us);
    stream->place.time_us = MAX(stream->place.time_us, time_us);
    record->size = (size_t)(out - record->data);
    return record;
}

static void send_record(struct stacks *stacks, struct buffer *record)
{
    buffer_add_text(record, "}");
    stream_broadcast(&stacks->watch->stream);
}

static struct buffer *begin_named(struct stacks *stacks, const char *type, struct cached_task *task)
{
    struct buffer *record = begin(stacks, type, task->pid, &task->tid);
    json_write_text(record, "comm", task->has_name ? task->comm : "");
    task->named_in = epoch_of(stacks);
    return record;
}

void encode_name(struct stacks *stacks, const char *type, struct cached_task *task)
{
    send_record(stacks, begin_named(stacks, type, task));
}

/* To a reader, a leader's task record starts the process afresh, with no mappings. */
static void introduce(struct stacks *stacks, struct cached_task *task)
{
    if (!task || task->named_in == epoch_of(stacks) || !task->has_name)
        return;
    encode_name(stacks, "task", task);
    task->mapped_in = 0;
}

void encode_task(struct stacks *stacks, struct cached_task *task)
{
    introduce(stacks, task_cache_find(&stacks->task_cache, task->pid));
    introduce(stacks, task);
}

static void send_map(struct stacks *stacks, pid_t pid, const struct mapped *map, const char *path)
{
    struct buffer *record = begin(stacks, "map", pid, NULL);
    buffer_printf(record, ",\"start\":\"0x%jx\",\"end\":\"0x%jx\",\"offset\":\"0x%jx\",\"path\":",
                  (uintmax_t)map->start, (uintmax_t)map->end, (uintmax_t)map->offset);
    json_add_text(record, path);
    if (map->inode > 0 && map->inode <= INT64_MAX)
        json_write_u64(record, "inode", map->inode);
    for (size_t i = 0; i < map->build_id_size; i++)
        buffer_printf(record, "%s%02x", i == 0 ? ",\"build_id\":\"" : "", map->build_id[i]);
    if (map->build_id_size > 0)
        buffer_add_text(record, "\"");
    send_record(stacks, record);
}

/* A process whose readers lack its other mappings gets them all before its first stack. */
void encode_map(struct stacks *stacks, struct cached_task *process, const struct mapped *map,
                const char *path)
{
    encode_task(stacks, process);
    send_map(stacks, process->pid, map, path);
}

static void encode_process(struct stacks *stacks, struct cached_task *process)
{
    if (process->mapped_in == epoch_of(stacks) && process->named_in == epoch_of(stacks))
        return;
    struct buffer *record = begin_named(stacks, "task", process);
    if (!process->maps_whole)
        json_write_bool(record, "maps_missing", true);
    send_record(stacks, record);
    for (size_t i = 0; i < process->n_maps; i++)
        send_map(stacks, process->pid, &process->maps[i]->map, process->maps[i]->path);
    process->mapped_in = epoch_of(stacks);
}

void encode_fork(struct stacks *stacks, struct cached_task *task, pid_t ppid, pid_t ptid)
{
    struct buffer *record = begin(stacks, "fork", task->pid, &task->tid);
    json_write_i64(record, "ppid", ppid);
    json_write_i64(record, "ptid", ptid);
    send_record(stacks, record);
    task->named_in = task->has_name ? epoch_of(stacks) : 0;
}

void encode_exit(struct stacks *stacks, struct cached_task *task)
{
    encode_task(stacks, task);
    send_record(stacks, begin(stacks, "exit", task->pid, &task->tid));
}

/* The kernel's frames come first, and a marker before each kind. Where code keeps no frame pointer,
 * the walk takes whatever is on the stack for an address; it is cut where that is plain to see.
 *
 * The walk begins where the interrupt came, even for a precise event. So its `exact` address,
 * unless that is 0, replaces the first if both are the kernel's or both the user's. */
static char *put_chain(char *out, const uint64_t *chain, size_t length, bool with_kernel,
                       uint64_t exact)
{
    uint64_t context = PERF_CONTEXT_HV, n_kernel = 0;
    out = put(out, ",\"chain\":[");
    for (const uint64_t *entry = chain; entry < chain + length; entry++) {
        if (*entry >= PERF_CONTEXT_MAX) {
            context = context == PERF_CONTEXT_USER ? PERF_CONTEXT_HV : *entry;
            if (context == PERF_CONTEXT_HV)
                break;
            continue;
        }
        if (context == PERF_CONTEXT_USER && (*entry == 0 || *entry > INT64_MAX))
            break;
        if (context != PERF_CONTEXT_USER && !(context == PERF_CONTEXT_KERNEL && with_kernel))
            continue;
        n_kernel += context == PERF_CONTEXT_KERNEL;
        bool replaced = exact && entry == chain + 1 && (exact > INT64_MAX) == (*entry > INT64_MAX);
        out = put(put_address(out, replaced ? exact : *entry), ",");
    }
    out -= out[-1] == ',';
    *out++ = ']';
    return n_kernel > 0 ? put_u64(put(out, ",\"kernel\":"), n_kernel) : out;
}

void encode_stack(struct stacks *stacks, const struct sample_start *sample, int cpu, int event,
                  uint64_t period, const uint64_t *chain, size_t length)
{
    struct cached_task *task = task_cache_find(&stacks->task_cache, sample->tid);
    struct cached_task *process =
        sample->pid == sample->tid ? task : task_cache_find(&stacks->task_cache, sample->pid);
    if (process)
        encode_process(stacks, process);
    if (task && task->named_in != epoch_of(stacks))
        encode_task(stacks, task);

    struct buffer *record = begin(stacks, "stack", sample->pid, &sample->tid);
    char *out =
        buffer_reserve(record, FRAME_SIZE + strlen(stacks->keys[event]) + length * ADDRESS_SIZE);
    out = put_u64(put(out, ",\"cpu\":"), (uint64_t)cpu);
    out = put_u64(put(out, stacks->keys[event]), period & INT64_MAX);
    const uint64_t *end = (const uint64_t *)((const char *)sample + sample->header.size);
    bool precise = sampling_events(&stacks->sampling)->events[event].precise;
    out = put_chain(out, chain, length, stacks->sampling.user.admin, precise ? end[-1] : 0);
    if (process && process->rank >= 0)
        out = put_u64(put(out, ",\"rank\":"), (uint64_t)process->rank);
    size_t private_at = record->size = (size_t)(out - record->data);
    copy_encode(record, chain + length, end);
    buffer_add_text(record, "}");
    stacks->samples++;
    stacks->watch->stream.stacks++;
    stream_broadcast_private(&stacks->watch->stream, private_at);
}

void encode_gap(struct stacks *stacks, enum lapse lapse, const struct cpuset *cpus, uint64_t dt_ns,
                int64_t lost)
{
    static const struct tally unknown[EVENTS_MAX];
    if (!stacks_are_live(stacks))
        return;
    struct stream *stream = &stacks->watch->stream;
    AUTO_BUFFER struct buffer fields = {0};
    json_write_text(&fields, "reason", lapse_names[lapse]);
    json_write_bool(&fields, "stacks", true);
    json_write_cpuset(&fields, "cpus", cpus);
    if (lost >= 0)
        json_write_i64(&fields, "lost", lost);
    stream_prepare(stream);
    stream_advance(stream, MAX(stream->place.time_us, time_of(stacks)), 0);
    stream_gap(stream, dt_ns, NULL, unknown, &fields);
    stacks->lost += (uint64_t)MAX(lost, 0);
    stream->stacks += (uint64_t)MAX(lost, 0);
    if (!(stacks->lapses & 1U << lapse))
        watch_touch(stacks->watch);
    stacks->lapses |= 1U << lapse;
}

void encode_stretch(struct stacks *stacks, enum lapse lapse, struct stretch *stretch)
{
    if (stretch->since_ns == 0)
        return;
    uint64_t since = MAX(stretch->since_ns, stacks->begun_ns);
    encode_gap(stacks, lapse, &stretch->cpus, stretch->until_ns - MIN(since, stretch->until_ns),
               stretch->lost > 0 ? (int64_t)stretch->lost : -1);
    *stretch = (struct stretch){0};
}
