#include "client/report/address_space.h"

#include <pwd.h>

/* The service runs as this user, who owns its logs. */
#define DAEMON_USER "hpcd"

/* Newest first, so that a later one hides what it overlaps. A child shares its parent's. */
struct mapping {
    unsigned references;
    struct mapping *older;
    uint64_t start, end, offset;
    json_t *record;
    uid_t reader;
    bool looked_up;
    struct symbols *symbols;
};

/* The thread whose tid is its pid holds the process's mappings. */
struct task {
    uint64_t tid;
    json_t *comm;
    struct mapping *mappings;
};

struct stream_tasks {
    char *watch;
    json_t *boot;
    uid_t user; /* whose stacks they are */
    bool looked_up;
    struct symbols *kernel;
    struct map tasks; /* by tid */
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

/* `back` is 1 for a return address, which can lie past the end of the function that called. */
static struct frame user_frame(struct address_space *space, struct mapping *mapping,
                               uint64_t address, unsigned back)
{
    while (mapping && (address - back < mapping->start || address - back >= mapping->end))
        mapping = mapping->older;
    if (!mapping)
        return (struct frame){0};
    const char *path = json_get_text(mapping->record, "path");
    /* Such as [vdso], or code that the program made itself. */
    if (path[0] != '/' || path[1] == '/')
        return (struct frame){.function = path[0] == '[' ? path : "[anonymous]", .file = ""};
    if (!mapping->looked_up)
        mapping->symbols = images_find(
            &space->images,
            &(struct provenance){path, json_get_string(mapping->record, "build_id"),
                                 json_get_u64(mapping->record, "inode"),
                                 json_get_u64(mapping->record, "time_us"), mapping->reader});
    mapping->looked_up = true;
    uint64_t offset = address - mapping->start + mapping->offset;
    return (struct frame){
        mapping->symbols ? symbols_find(mapping->symbols, offset - back, &space->images.demangler)
                         : NULL,
        path, offset, false};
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

size_t address_space_resolve(struct address_space *space, const struct log_record *stack,
                             const char **name)
{
    struct stream_tasks *stream = find_stream(space, stack, false);
    const struct task *thread = find_task(stream, stack->tid);
    const struct task *process = find_task(stream, stack->pid);
    *name = thread ? json_string_value(thread->comm) : NULL;
    uint64_t n_kernel;
    if (!span_u64(record_member(stack, SPAN("kernel")), &n_kernel))
        n_kernel = 0;

    struct span chain = record_member(stack, SPAN("chain"));
    struct frame *frames = space->frames;
    size_t n = 0;
    for (size_t at = 0; at < chain.size && n < FRAMES_MAX; at++) {
        if (chain.text[at] != '"')
            continue;
        uint64_t address = strtoull(chain.text + ++at, NULL, 16);
        while (at < chain.size && chain.text[at] != '"')
            at++;
        frames[n] = n < n_kernel ? kernel_frame(space, stream, address - (n > 0))
                                 : user_frame(space, process ? process->mappings : NULL, address,
                                              n > n_kernel);
        n++;
    }
    space->unmapped += n > n_kernel && !frames[n_kernel].file;
    return n;
}

void address_space_free(struct address_space *space)
{
    map_free(&space->streams, stream_free);
    images_free(&space->images);
}
