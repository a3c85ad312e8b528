#include "daemon/jobs/search.h"

#include "daemon/jobs/pattern.h"

#define DIRECTORIES_MAX 16384

struct shared_monitor {
    struct cgroup_monitor monitor;
    struct searches *searches;
    unsigned references;
    LIST_ENTRY(shared_monitor) link;
    char parents[];
};

static void release(struct shared_monitor *shared)
{
    if (--shared->references > 0)
        return;
    cgroup_monitor_stop(&shared->monitor);
    LIST_REMOVE(shared, link);
    free(shared);
}

static int obtain(struct searches *searches, const char *pattern, struct shared_monitor **result)
{
    size_t length = (size_t)(strrchr(pattern, '/') - pattern);
    struct shared_monitor *shared;
    LIST_FOREACH(shared, &searches->monitors, link)
        if (strlen(shared->parents) == length && memcmp(shared->parents, pattern, length) == 0) {
            shared->references++;
            *result = shared;
            return 0;
        }

    shared = calloc(1, sizeof(*shared) + length + 1);
    memcpy(shared->parents, pattern, length);
    shared->monitor = (struct cgroup_monitor){searches->scopes, shared->parents, DIRECTORIES_MAX,
                                              .listener = &searches->listener};
    shared->searches = searches;
    shared->references = 1;
    LIST_INSERT_HEAD(&searches->monitors, shared, link);
    int r = cgroup_monitor_start(&shared->monitor, "/");
    if (r < 0)
        release(shared);
    else
        *result = shared;
    return r;
}

int search_add(struct searches *searches, struct search_list *list, const char *pattern,
               struct error *error)
{
    char name[PATH_MAX];
    int r =
        cgroupfs_name(&searches->scopes->fs, pattern, name, error) ?: pattern_check(name, error);
    if (r < 0)
        return r;
    AUTO_FREE struct search *search = calloc(1, sizeof(*search) + strlen(name) + 1);
    r = obtain(searches, name, &search->shared);
    if (r < 0)
        return error_system(error, r, "cannot wait for %s", name);
    memcpy(search->pattern, name, strlen(name) + 1);

    struct search *last = LIST_FIRST(list);
    while (last && LIST_NEXT(last, link))
        last = LIST_NEXT(last, link);
    if (last)
        LIST_INSERT_AFTER(last, search, link);
    else
        LIST_INSERT_HEAD(list, search, link);
    TAKE(search);
    return 0;
}

/* The searches with an owner whose last component is one plain text. */
struct search_index {
    struct search_list searches;
    char component[];
};

static const char *last_component(const char *path)
{
    return strrchr(path, '/') ?: path;
}

static struct search_index *find_index(const struct searches *searches, const char *path)
{
    return map_get(&searches->plain, TEXT_KEY(last_component(path)));
}

static struct search_list *enter_index(struct searches *searches, const char *pattern)
{
    const char *component = last_component(pattern);
    if (strpbrk(component, "*?[%"))
        return &searches->wild;
    struct search_index *index = find_index(searches, pattern);
    if (!index) {
        index = calloc(1, sizeof(*index) + strlen(component) + 1);
        memcpy(index->component, component, strlen(component) + 1);
        map_put(&searches->plain, TEXT_KEY(index->component), index);
    }
    return &index->searches;
}

void search_list_free(struct search_list *list)
{
    struct search *search;
    LIST_FOREACH_SAFE(search, list, link) {
        struct searches *searches = search->shared->searches;
        struct search_index *index = find_index(searches, search->pattern);
        if (search->owner)
            LIST_REMOVE(search, index_link);
        if (index && LIST_EMPTY(&index->searches))
            free(map_remove(&searches->plain, TEXT_KEY(index->component)));
        release(search->shared);
        free(search);
    }
    LIST_INIT(list);
}

void search_list_move(struct search_list *to, struct search_list *from)
{
    search_list_free(to);
    *to = *from;
    if (LIST_FIRST(to))
        LIST_FIRST(to)->link.le_prev = &LIST_FIRST(to);
    LIST_INIT(from);
}

void search_list_set_owner(struct search_list *list, void *owner)
{
    struct search *search;
    LIST_FOREACH(search, list, link) {
        struct search_list *index = enter_index(search->shared->searches, search->pattern);
        search->owner = owner;
        LIST_INSERT_HEAD(index, search, index_link);
    }
}

static void add_once(struct buffer *owners, void *owner)
{
    for (size_t i = 0; i < owners->size / sizeof(owner); i++)
        if (((void **)owners->data)[i] == owner)
            return;
    buffer_add(owners, &owner, sizeof(owner));
}

void searches_find_owners(struct searches *searches, const char *name, struct buffer *owners)
{
    const struct search_index *index = find_index(searches, name);
    const struct search_list *lists[] = {index ? &index->searches : &(struct search_list){0},
                                         &searches->wild};
    const struct search *search;
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        LIST_FOREACH(search, lists[i], index_link)
            if (pattern_match(search->pattern, name, NULL))
                add_once(owners, search->owner);
}

/* A report can end a job, and with it the last search that has some cgroup monitor. */
void searches_reread(struct searches *searches)
{
    for (struct shared_monitor *shared = LIST_FIRST(&searches->monitors), *next; shared;
         shared = next) {
        shared->references++;
        cgroup_monitor_reread(&shared->monitor);
        next = LIST_NEXT(shared, link);
        release(shared);
    }
}

void search_list_report(const struct search_list *list)
{
    const struct search *search;
    LIST_FOREACH(search, list, link)
        cgroup_monitor_report(&search->shared->monitor, strrchr(search->pattern, '/') + 1);
}

void search_list_visit(const struct search_list *list, cgroup_monitor_visitor *visit, void *context)
{
    const struct search *search;
    LIST_FOREACH(search, list, link)
        cgroup_monitor_visit(&search->shared->monitor, visit, context);
}

size_t search_list_levels_left(const struct search_list *list, const char *name)
{
    size_t least = 0;
    const struct search *search;
    LIST_FOREACH(search, list, link) {
        size_t n = pattern_levels_left(search->pattern, name);
        least = n > 0 && (least == 0 || n < least) ? n : least;
    }
    return least;
}

bool search_list_matches(const struct search_list *list, const char *name, char *id)
{
    const struct search *search;
    LIST_FOREACH(search, list, link)
        if (pattern_match(search->pattern, name, id))
            return true;
    return false;
}
