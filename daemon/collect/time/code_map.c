#include "daemon/collect/time/code_map.h"

#include "daemon/base/proc.h"
#include "daemon/base/proc_maps.h"
#include "daemon/base/side_call.h"
#include "daemon/collect/time/libraries.h"
#include "util/file.h"

#define RANGES_MAX 4096
#define STAT_STACK_START 28

struct range {
    struct code_place start;
    uint64_t end;
};

/* An exec moves the stack, and a library adds to the code. It costs far less than the list. */
static uint64_t signature_of(pid_t tid)
{
    AUTO_BUFFER struct buffer stat = {0};
    uint64_t code_kb = proc_status_number(tid, "VmLib:");
    if (proc_read(tid, "stat", &stat) < 0)
        return 0;
    return proc_stat_field(buffer_text(&stat), STAT_STACK_START) ^ code_kb << 40;
}

static void add_range(struct code_map *map, const struct proc_map *mapped)
{
    struct range range = {{mapped->start, mapped->offset, mapped->inode, mapped->device, ""},
                          mapped->end};
    const char *slash = strrchr(mapped->path, '/');
    snprintf(range.start.name, sizeof(range.start.name), "%s", slash ? slash + 1 : mapped->path);
    buffer_add(&map->ranges, &range, sizeof(range));
    map->has[library_class(range.start.name)] = true;
    map->has_libc |= code_serves_caller(range.start.name);
    map->has_mpi |= library_is_mpi(range.start.name);
}

struct code_map code_map_read(pid_t pid, pid_t tid, const struct user *user)
{
    struct code_map map = {0};
    AUTO_FILE FILE *file = proc_maps_open(pid, tid, user);
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; file && !map.unreadable && getline(&line, &capacity, file) > 0;) {
        struct proc_map mapped;
        if (proc_maps_parse(line, &mapped) && *mapped.path)
            add_range(&map, &mapped);
        map.unreadable = map.ranges.size > RANGES_MAX * sizeof(struct range);
    }
    /* The list of one that exits meanwhile is empty or cut short. */
    bool lives = proc_status_number(tid, "VmSize:") > 0;
    map.unreadable |= !file && lives;
    map.known = !map.unreadable && lives;
    return map;
}

struct request {
    pid_t pid, tid;
    struct user user;
    uint64_t signature;
    struct code_map result;
};

static void serve(void *argument)
{
    struct request *request = argument;
    request->result = code_map_read(request->pid, request->tid, &request->user);
}

static void request_free(void *argument)
{
    struct request *request = argument;
    code_map_free(&request->result);
    free(request);
}

void code_map_update(struct code_map *map, pid_t pid, pid_t tid, const struct user *user,
                     uint64_t *patience_ns)
{
    bool is_new = !map->reading;
    if (is_new) {
        struct request wanted = {pid, tid, *user, .signature = signature_of(tid)};
        if (wanted.signature == map->signature)
            return;
        void *copy = memcpy(malloc(sizeof(wanted)), &wanted, sizeof(wanted));
        map->reading = side_call_start(user, serve, copy, request_free);
    }
    struct request *request = side_call_wait(map->reading, is_new ? *patience_ns : 0);
    if (!request) {
        *patience_ns = is_new ? 0 : *patience_ns;
        return;
    }
    /* The last samples of one that is exiting need the map that it had. */
    struct side_call *call = TAKE(map->reading);
    if (request->result.known || request->result.unreadable) {
        struct code_map old = *map;
        *map = request->result;
        map->signature = request->signature;
        request->result = old;
    }
    side_call_free(call);
}

static int compare_address(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct range *range = item;
    return (address >= range->end) - (address < range->start.address);
}

bool code_map_find(const struct code_map *map, uint64_t address, struct code_place *place)
{
    size_t n = map->ranges.size / sizeof(struct range);
    const struct range *range =
        n > 0 ? bsearch(&address, map->ranges.data, n, sizeof(*range), compare_address) : NULL;
    *place = range ? range->start : (struct code_place){.address = address};
    place->offset += address - place->address;
    place->address = address;
    return range;
}

void code_map_free(struct code_map *map)
{
    side_call_free(map->reading);
    buffer_free(&map->ranges);
    *map = (struct code_map){0};
}
