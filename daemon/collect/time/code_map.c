#include "daemon/collect/time/code_map.h"

#include "daemon/base/proc.h"
#include "daemon/base/proc_maps.h"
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

void code_map_update(struct code_map *map, pid_t pid, pid_t tid, const struct user *user)
{
    struct code_map new = {.signature = signature_of(tid), .known = true};
    if (new.signature == map->signature)
        return;
    AUTO_FILE FILE *file = proc_maps_open(pid, tid, user);
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; file && new.known &&getline(&line, &capacity, file) > 0;) {
        struct proc_map mapped;
        if (proc_maps_parse(line, &mapped) && *mapped.path)
            add_range(&new, &mapped);
        new.known = new.ranges.size <= RANGES_MAX * sizeof(struct range);
    }
    /* One that is exiting has none, and its last samples need those that it had. */
    if (new.ranges.size == 0 && proc_status_number(tid, "VmSize:") == 0)
        return;
    new.known &= new.ranges.size > 0;
    code_map_free(map);
    *map = new;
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
    buffer_free(&map->ranges);
    *map = (struct code_map){0};
}
