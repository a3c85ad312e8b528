#include "client/report/address_space.h"

#include <pwd.h>
#include <signal.h>

#include "util/units.h"

/* The service runs as this user, who owns its logs. */
#define DAEMON_USER "hpcd"
#define TASKS_UNPRUNED 1024

/* Newest first, so that a later one hides what it overlaps. A child shares its parent's. */
struct mapping {
    unsigned references;
    struct mapping *older;
    uint64_t start, end, offset;
    json_t *record;
    uid_t reader;
    bool looked_up;
    struct symbols *symbols;
    struct rule_file *rules; /* NULL until they are needed */
};

/* The thread whose tid is its pid holds the process's mappings. */
struct task {
    uint64_t tid;
    json_t *comm;
    struct mapping *mappings;
    bool gone;
};

struct stream_tasks {
    char *watch;
    json_t *boot;
    uid_t user; /* whose stacks they are */
    bool looked_up;
    struct symbols *kernel;
    struct map tasks; /* by tid */
    size_t n_kept;    /* of those, when they were last pruned */
};

static void mapping_unref(struct mapping *mapping)
{
    while (mapping && --mapping->references == 0) {
        struct mapping *older = mapping->older;
        json_decref(mapping->record);
        free(mapping);
        mapping = older;
    }
}

static void set_mappings(struct task *task, struct mapping *mappings)
{
    if (mappings)
        mappings->references++;
    mapping_unref(task->mappings);
    task->mappings = mappings;
}

static void set_comm(struct task *task, json_t *comm)
{
    json_incref(comm);
    json_decref(task->comm);
    task->comm = comm;
}

static void task_free(void *task)
{
    set_mappings(task, NULL);
    set_comm(task, NULL);
    free(task);
}

static void stream_free(void *item)
{
    struct stream_tasks *stream = item;
    map_free(&stream->tasks, task_free);
    json_decref(stream->boot);
    free(stream->watch);
    free(stream);
}

static struct stream_tasks *find_stream(struct address_space *space,
                                        const struct log_record *record, bool make)
{
    struct span watch = record->watch.text ? record->watch : SPAN("");
    struct stream_tasks *stream = map_get(&space->streams, watch.text, watch.size);
    if (stream || !make)
        return stream;
    stream = calloc(1, sizeof(*stream));
    stream->watch = strndup(watch.text, watch.size);
    stream->user = SANDBOX_NOBODY;
    map_put(&space->streams, stream->watch, watch.size, stream);
    return stream;
}

static struct task *find_task(const struct stream_tasks *stream, uint64_t tid)
{
    return stream ? map_get(&stream->tasks, OBJECT_KEY(tid)) : NULL;
}

static struct task *make_task(struct stream_tasks *stream, uint64_t tid)
{
    struct task *task = find_task(stream, tid);
    if (task)
        return task;
    task = calloc(1, sizeof(*task));
    task->tid = tid;
    map_put(&stream->tasks, OBJECT_KEY(task->tid), task);
    return task;
}

static uint64_t address_of(const json_t *record, const char *key)
{
    return strtoull(json_get_text(record, key), NULL, 16);
}

/* A job's owner, or else who asked for the watch. */
static uid_t user_of(const json_t *header)
{
    const char *key = json_is_integer(json_object_get(header, "owner")) ? "owner" : "uid";
    const json_t *value = json_object_get(header, key);
    json_int_t uid = json_is_integer(value) ? json_integer_value(value) : -1;
    return uid >= 0 && uid < (uid_t)-1 ? (uid_t)uid : SANDBOX_NOBODY;
}

static uid_t believe(struct address_space *space, const struct log_record *record, uid_t claimed)
{
    if (record->author != space->author) {
        const struct passwd *daemon = getpwnam(DAEMON_USER);
        space->author = record->author;
        space->distrusted = space->author != 0 && (!daemon || daemon->pw_uid != space->author);
    }
    return space->distrusted ? space->author : claimed;
}

static void take_map(struct task *process, json_t *record, uid_t reader)
{
    struct mapping *mapping = malloc(sizeof(*mapping));
    *mapping = (struct mapping){
        .references = 1,
        .older = process->mappings,
        .start = address_of(record, "start"),
        .end = address_of(record, "end"),
        .offset = address_of(record, "offset"),
        .record = json_incref(record),
        .reader = reader,
    };
    process->mappings = mapping;
}

void address_space_take(struct address_space *space, const struct log_record *record)
{
    enum log_type type = record->type;
    struct stream_tasks *stream = type == LOG_SUMMARY ? find_stream(space, record, false) : NULL;
    if (stream) {
        map_remove(&space->streams, TEXT_KEY(stream->watch));
        stream_free(stream);
    }
    if (type != LOG_FORK && type != LOG_EXEC && type != LOG_RENAME && type != LOG_TASK &&
        type != LOG_MAP && (type != LOG_HEADER || !record_member(record, SPAN("stacks")).text))
        return;
    json_auto_t *json = log_record_json(record);
    stream = find_stream(space, record, true);
    if (type == LOG_HEADER) {
        json_decref(stream->boot);
        stream->boot = json_incref(json_object_get(json_object_get(json, "stacks"), "boot"));
        stream->user = believe(space, record, user_of(json));
        return;
    }

    struct task *task = make_task(stream, type == LOG_MAP ? record->pid : record->tid);
    task->gone = false;
    if (type == LOG_MAP) {
        take_map(task, json, believe(space, record, stream->user));
        return;
    }
    bool leader = record->pid == record->tid;
    if (type == LOG_FORK) {
        const struct task *parent = find_task(stream, record->ptid);
        const struct task *process = find_task(stream, json_get_u64(json, "ppid"));
        set_comm(task, parent ? parent->comm : NULL);
        set_mappings(task, leader && process ? process->mappings : NULL);
        return;
    }
    set_comm(task, json_object_get(json, "comm"));
    if (type != LOG_RENAME)
        set_mappings(task, NULL);
    space->maps_missing |= json_get_bool(json, "maps_missing");
}

/* A task that is gone may have stacks on the way still, so it is kept for one more round. */
void address_space_prune(struct address_space *space, const struct log_record *record)
{
    struct stream_tasks *stream = find_stream(space, record, false);
    if (!stream || stream->tasks.n < stream->n_kept + TASKS_UNPRUNED)
        return;
    struct map kept = {0};
    struct task *task;
    MAP_FOREACH(task, &stream->tasks) {
        if (task->gone) {
            task_free(task);
            continue;
        }
        task->gone = kill((pid_t)task->tid, 0) < 0 && errno == ESRCH;
        map_put(&kept, OBJECT_KEY(task->tid), task);
    }
    map_free(&stream->tasks, NULL);
    stream->tasks = kept;
    stream->n_kept = kept.n;
}

static struct mapping *find_mapping(struct mapping *mapping, uint64_t address)
{
    while (mapping && (address < mapping->start || address >= mapping->end))
        mapping = mapping->older;
    return mapping;
}

/* Not so for [vdso], or for code that the program made itself. */
static bool is_file(const char *path)
{
    return path[0] == '/' && path[1] != '/';
}

static struct provenance provenance_of(const struct mapping *mapping)
{
    const json_t *record = mapping->record;
    return (struct provenance){json_get_text(record, "path"), json_get_string(record, "build_id"),
                               json_get_u64(record, "inode"), json_get_u64(record, "time_us"),
                               mapping->reader};
}

struct mapping *address_space_mappings(struct address_space *space, const struct log_record *stack)
{
    const struct task *process = find_task(find_stream(space, stack, false), stack->pid);
    return process ? process->mappings : NULL;
}

bool address_space_is_code(struct mapping *mappings, uint64_t address)
{
    return find_mapping(mappings, address);
}

const struct frame_rule *address_space_rule(struct address_space *space, struct mapping *mappings,
                                            uint64_t address)
{
    struct mapping *mapping = find_mapping(mappings, address);
    if (mapping && !mapping->rules) {
        struct provenance provenance = provenance_of(mapping);
        if (is_file(provenance.path) || streq(provenance.path, VDSO))
            mapping->rules = frame_rules_file(&space->rules, &provenance);
    }
    return mapping && mapping->rules ? frame_rules_find(&space->rules, mapping->rules,
                                                        address - mapping->start + mapping->offset)
                                     : NULL;
}

/* `back` is 1 for a return address, which can lie past the end of the function that called. */
static struct frame user_frame(struct address_space *space, uint64_t pid, struct mapping *mapping,
                               uint64_t address, unsigned back)
{
    struct images *images = &space->images;
    mapping = find_mapping(mapping, address - back);
    if (!mapping)
        return (struct frame){0};
    const char *path = json_get_text(mapping->record, "path");
    if (streq(path, VDSO))
        return (struct frame){.function = VDSO, .file = ""};
    if (!is_file(path)) {
        struct symbols *made = images_perf_map(images, pid, mapping->reader);
        const char *name = made ? symbols_find(made, address - back, &images->demangler) : NULL;
        space->scripted |= name && skip_prefix(name, "py::");
        return (struct frame){.function = name
                                              ?: path[0] == '[' ? path
                                                                : "[anonymous]",
                              .file = ""};
    }
    if (!mapping->looked_up) {
        struct provenance provenance = provenance_of(mapping);
        mapping->symbols = images_find(images, &provenance);
    }
    mapping->looked_up = true;
    uint64_t offset = address - mapping->start + mapping->offset;
    const char *name =
        mapping->symbols ? symbols_find(mapping->symbols, offset - back, &images->demangler) : NULL;
    space->interpreted |= name && streq(name, "_PyEval_EvalFrameDefault");
    return (struct frame){name, path, offset, false};
}

static struct frame kernel_frame(struct address_space *space, struct stream_tasks *stream,
                                 uint64_t address)
{
    if (stream && !stream->looked_up) {
        stream->kernel = images_kernel(&space->images, json_string_value(stream->boot) ?: "");
        stream->looked_up = true;
    }
    const char *name = stream && stream->kernel
                           ? symbols_find(stream->kernel, address, &space->images.demangler)
                           : NULL;
    return (struct frame){name ?: "[kernel]", "[kernel]", 0, true};
}

size_t stack_chain(const struct log_record *stack, uint64_t *addresses, size_t limit,
                   size_t *n_kernel)
{
    struct span chain = record_member(stack, SPAN("chain"));
    size_t n = 0;
    for (size_t at = 0; at < chain.size && n < limit; at++) {
        if (chain.text[at] != '"')
            continue;
        addresses[n++] = strtoull(chain.text + ++at, NULL, 16);
        while (at < chain.size && chain.text[at] != '"')
            at++;
    }
    uint64_t claimed;
    *n_kernel = span_u64(record_member(stack, SPAN("kernel")), &claimed) ? MIN(claimed, n) : 0;
    return n;
}

/* Frame pointers lead as far as the C library's call of main(), or of a thread's function. */
static bool seems_whole(const struct frame *frames, size_t n)
{
    static const char *const starts[] = {"main", "_start", "start_thread"};
    for (size_t i = 0; i < n; i++) {
        for (size_t s = 0; frames[i].function && s < ARRAY_SIZE(starts); s++)
            if (streq(frames[i].function, starts[s]))
                return true;
        if (i > 0 && frames[i].file && frames[i - 1].file && !frames[i].function &&
            !streq(frames[i].file, frames[i - 1].file) &&
            skip_prefix(basename(frames[i].file), "libc.so"))
            return true;
    }
    return false;
}

struct named_stack address_space_resolve(struct address_space *space,
                                         const struct log_record *stack)
{
    struct stream_tasks *stream = find_stream(space, stack, false);
    const struct task *thread = find_task(stream, stack->tid);
    struct mapping *mappings = address_space_mappings(space, stack);
    uint64_t chain[FRAMES_MAX];
    size_t n_kernel, n = stack_chain(stack, chain, FRAMES_MAX, &n_kernel);
    struct frame *frames = space->frames;
    for (size_t i = 0; i < n; i++)
        frames[i] = i < n_kernel ? kernel_frame(space, stream, chain[i] - (i > 0))
                                 : user_frame(space, stack->pid, mappings, chain[i], i > n_kernel);

    struct span whole = record_member(stack, SPAN("whole"));
    struct named_stack named = {
        .thread = thread ? json_string_value(thread->comm) : NULL,
        .pid = stack->pid,
        .frames = frames,
        .n = n,
        .cut = span_equal(whole, SPAN("false")),
    };
    if (!span_u64(record_member(stack, SPAN("rank")), &named.rank))
        named.rank = LOG_ABSENT;
    if (!span_u64(record_member(stack, SPAN("period")), &named.weight))
        named.weight = 1;
    named.broken = whole.text
                       ? named.cut
                       : (n == 0 || n > n_kernel) && !seems_whole(frames + n_kernel, n - n_kernel);
    space->n_stacks++;
    space->unmapped += n > n_kernel && !frames[n_kernel].file;
    space->unwound += whole.text != NULL;
    space->broken += named.broken;
    return named;
}

void address_space_describe_chains(const struct address_space *space, struct buffer *out)
{
    buffer_printf(out, "%ju of %s (%.1f%%) %s broken", (uintmax_t)space->broken,
                  label_many(space->n_stacks, "chain").text,
                  100 * (double)space->broken / (double)MAX(space->n_stacks, 1),
                  space->broken == 1 ? "is" : "are");
    if (space->broken > 0)
        buffer_add_text(out, ", so that callers get too little");
    if (space->broken > 0 && space->unwound == 0)
        buffer_add_text(out, "; these stacks were not unwound, and need a program that was built "
                             "with -fno-omit-frame-pointer");
}

void address_space_free(struct address_space *space)
{
    map_free(&space->streams, stream_free);
    images_free(&space->images);
    frame_rules_free(&space->rules);
}
