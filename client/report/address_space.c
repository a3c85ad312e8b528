#include "client/report/address_space.h"

#include <pwd.h>

/* The service runs as this user, who owns its logs. */
#define DAEMON_USER "hpcd"

/* Newest first, so that a later one hides what it overlaps. A child shares its parent's. */
struct region {
    unsigned references;
    struct region *older;
    uint64_t start, end, offset;
    json_t *record;
    uid_t reader;
    bool looked_up;
    struct symbols *symbols;
};

/* The thread whose tid is its pid holds the process's regions. */
struct actor {
    uint64_t tid;
    json_t *comm;
    struct region *regions;
};

struct stage {
    char *watch;
    json_t *boot;
    uid_t user; /* whose stacks they are */
    bool looked_up;
    struct symbols *kernel;
    struct map actors; /* by tid */
};

static void region_unref(struct region *region)
{
    while (region && --region->references == 0) {
        struct region *older = region->older;
        json_decref(region->record);
        free(region);
        region = older;
    }
}

static void set_regions(struct actor *actor, struct region *regions)
{
    if (regions)
        regions->references++;
    region_unref(actor->regions);
    actor->regions = regions;
}

static void set_comm(struct actor *actor, json_t *comm)
{
    json_incref(comm);
    json_decref(actor->comm);
    actor->comm = comm;
}

static void actor_free(void *actor)
{
    set_regions(actor, NULL);
    set_comm(actor, NULL);
    free(actor);
}

static void stage_free(void *item)
{
    struct stage *stage = item;
    map_free(&stage->actors, actor_free);
    json_decref(stage->boot);
    free(stage->watch);
    free(stage);
}

static struct stage *find_stage(struct address_space *space, const struct log_record *record,
                                bool make)
{
    struct span watch = record->watch.text ? record->watch : SPAN("");
    struct stage *stage = map_get(&space->streams, watch.text, watch.size);
    if (stage || !make || !(stage = calloc(1, sizeof(*stage))))
        return stage;
    stage->watch = strndup(watch.text, watch.size);
    stage->user = SANDBOX_NOBODY;
    if (stage->watch && map_put(&space->streams, stage->watch, watch.size, stage) == 0)
        return stage;
    stage_free(stage);
    return NULL;
}

static struct actor *find_actor(const struct stage *stage, uint64_t tid)
{
    return stage ? map_get(&stage->actors, OBJECT_KEY(tid)) : NULL;
}

static struct actor *make_actor(struct stage *stage, uint64_t tid)
{
    struct actor *actor = find_actor(stage, tid);
    if (actor || !(actor = calloc(1, sizeof(*actor))))
        return actor;
    actor->tid = tid;
    if (map_put(&stage->actors, OBJECT_KEY(actor->tid), actor) < 0)
        free(TAKE(actor));
    return actor;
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

static int take_map(struct actor *process, json_t *record, uid_t reader)
{
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return -ENOMEM;
    *region = (struct region){
        .references = 1,
        .older = process->regions,
        .start = address_of(record, "start"),
        .end = address_of(record, "end"),
        .offset = address_of(record, "offset"),
        .record = json_incref(record),
        .reader = reader,
    };
    process->regions = region;
    return 0;
}

int address_space_take(struct address_space *space, const struct log_record *record)
{
    enum log_type type = record->type;
    struct stage *stage = type == LOG_SUMMARY ? find_stage(space, record, false) : NULL;
    if (stage) {
        map_remove(&space->streams, TEXT_KEY(stage->watch));
        stage_free(stage);
    }
    if (type != LOG_FORK && type != LOG_EXEC && type != LOG_RENAME && type != LOG_TASK &&
        type != LOG_MAP && (type != LOG_HEADER || !record_member(record, SPAN("stacks")).text))
        return 0;
    json_auto_t *json = log_record_json(record);
    stage = find_stage(space, record, true);
    if (!json || !stage)
        return -ENOMEM;
    if (type == LOG_HEADER) {
        json_decref(stage->boot);
        stage->boot = json_incref(json_object_get(json_object_get(json, "stacks"), "boot"));
        stage->user = believe(space, record, user_of(json));
        return 0;
    }

    struct actor *actor = make_actor(stage, type == LOG_MAP ? record->pid : record->tid);
    if (!actor)
        return -ENOMEM;
    if (type == LOG_MAP)
        return take_map(actor, json, believe(space, record, stage->user));
    bool leader = record->pid == record->tid;
    if (type == LOG_FORK) {
        const struct actor *parent = find_actor(stage, record->ptid);
        const struct actor *process = find_actor(stage, json_get_u64(json, "ppid"));
        set_comm(actor, parent ? parent->comm : NULL);
        set_regions(actor, leader && process ? process->regions : NULL);
        return 0;
    }
    set_comm(actor, json_object_get(json, "comm"));
    if (type != LOG_RENAME)
        set_regions(actor, NULL);
    space->maps_missing |= json_get_bool(json, "maps_missing");
    return 0;
}

/* `back` is 1 for a return address, which can lie past the end of the function that called. */
static struct frame user_frame(struct address_space *space, struct region *region, uint64_t address,
                               unsigned back)
{
    while (region && (address - back < region->start || address - back >= region->end))
        region = region->older;
    if (!region)
        return (struct frame){0};
    const char *path = json_get_text(region->record, "path");
    /* Such as [vdso], or code that the program made itself. */
    if (path[0] != '/' || path[1] == '/')
        return (struct frame){.function = path[0] == '[' ? path : "[anonymous]", .file = ""};
    if (!region->looked_up)
        region->symbols = images_find(
            &space->images,
            &(struct provenance){path, json_get_string(region->record, "build_id"),
                                 json_get_u64(region->record, "inode"),
                                 json_get_u64(region->record, "time_us"), region->reader});
    region->looked_up = true;
    uint64_t offset = address - region->start + region->offset;
    return (struct frame){
        region->symbols ? symbols_find(region->symbols, offset - back, &space->images.demangler)
                        : NULL,
        path, offset, false};
}

static struct frame kernel_frame(struct address_space *space, struct stage *stage, uint64_t address)
{
    if (stage && !stage->looked_up) {
        stage->kernel = images_kernel(&space->images, json_string_value(stage->boot) ?: "");
        stage->looked_up = true;
    }
    const char *name = stage && stage->kernel
                           ? symbols_find(stage->kernel, address, &space->images.demangler)
                           : NULL;
    return (struct frame){name ?: "[kernel]", "[kernel]", 0, true};
}

size_t address_space_resolve(struct address_space *space, const struct log_record *stack,
                             struct frame *frames, const char **name)
{
    struct stage *stage = find_stage(space, stack, false);
    const struct actor *thread = find_actor(stage, stack->tid);
    const struct actor *process = find_actor(stage, stack->pid);
    *name = thread ? json_string_value(thread->comm) : NULL;
    uint64_t n_kernel;
    if (!span_u64(record_member(stack, SPAN("kernel")), &n_kernel))
        n_kernel = 0;

    struct span chain = record_member(stack, SPAN("chain"));
    size_t n = 0;
    for (size_t at = 0; at < chain.size && n < FRAMES_MAX; at++) {
        if (chain.text[at] != '"')
            continue;
        uint64_t address = strtoull(chain.text + ++at, NULL, 16);
        while (at < chain.size && chain.text[at] != '"')
            at++;
        frames[n] = n < n_kernel ? kernel_frame(space, stage, address - (n > 0))
                                 : user_frame(space, process ? process->regions : NULL, address,
                                              n > n_kernel);
        n++;
    }
    space->unmapped += n > n_kernel && !frames[n_kernel].file;
    return n;
}

void address_space_free(struct address_space *space)
{
    map_free(&space->streams, stage_free);
    images_free(&space->images);
}
