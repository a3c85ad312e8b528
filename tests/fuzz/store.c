#include "tests/fuzz/store.h"

#include <fcntl.h>
#include <pthread.h>

#include "daemon/base/fdstore.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/model.h"

#define FDSTORE_FDS_MAX 160

static struct store {
    pthread_mutex_t lock;
    bool present;
    struct stored {
        struct fdstore_name name;
        char *note; /* NULL if it is free */
        size_t n;
        int fds[FDSTORE_FDS_MAX];
    } entries[32];
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define FOREACH_STORED(v)                                                                      \
    for (struct stored * (v) = store.entries; (v) < store.entries + ARRAY_SIZE(store.entries); \
         (v)++)

static void empty(struct stored *entry)
{
    free(TAKE(entry->note));
    while (entry->n > 0)
        fd_close(&entry->fds[--entry->n]);
}

static struct stored *add(const char *name, const char *note)
{
    FOREACH_STORED(entry)
    {
        if (entry->note)
            continue;
        *entry = (struct stored){.note = strdup(note)};
        memccpy(entry->name.text, name, '\0', sizeof(entry->name.text) - 1);
        return entry;
    }
    return NULL;
}

void store_reset(bool present)
{
    FOREACH_STORED(entry)
    empty(entry);
    store.present = present;
}

void store_take_over(void)
{
    FOREACH_STORED(entry)
    for (size_t i = 0; i < entry->n; i++)
        script_follow_copy(entry->fds[i]);
}

static void invent_group(struct stored *entry, int cpu, int64_t members)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS};
    for (int leader = -1; members-- > 0 && entry->n < 16;) {
        int fd = kernel_open(&attr, -1, cpu, leader, 0);
        if (fd < 0)
            return;
        entry->fds[entry->n++] = fd;
        leader = leader < 0 ? fd : leader;
    }
}

void store_invent(const json_t *line)
{
    const json_t *note = json_object_get(line, "note"), *row, *group;
    AUTO_FREE char *text = json_dumps(note, JSON_COMPACT);
    struct stored *entry =
        json_object_get(note, "source") ? add(json_get_text(line, "vault"), text) : NULL;
    if (!entry)
        return;
    size_t r, g;
    invent_group(entry, -1, json_get_bool(note, "sentinel"));
    json_array_foreach(json_object_get(note, "rows"), r, row)
        json_array_foreach(json_object_get(note, "groups"), g, group)
            invent_group(entry, (int)json_at(row, 0), json_at(row, 2) ? json_at(group, 0) : 0);
}

void store_describe(struct buffer *out)
{
    FOREACH_STORED(entry)
    if (entry->note)
        buffer_printf(out, "{\"vault\":\"%s\",\"note\":%s}\n", entry->name.text, entry->note);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(fdstore_available);
bool __wrap_fdstore_available(void)
{
    return store.present;
}

WRAPPED(fdstore_remove);
void __wrap_fdstore_remove(const struct fdstore_name *name)
{
    pthread_mutex_lock(&store.lock);
    FOREACH_STORED(entry)
    if (streq(entry->name.text, name->text))
        empty(entry);
    pthread_mutex_unlock(&store.lock);
}

WRAPPED(fdstore_add);
int __wrap_fdstore_add(const struct fdstore_name *name, const struct buffer *note,
                       const struct buffer *fds)
{
    if (!store.present)
        return 0;
    __wrap_fdstore_remove(name);
    size_t n = fds->size / sizeof(int);
    AUTO_FREE char *text = strndup(note->data, note->size);
    pthread_mutex_lock(&store.lock);
    struct stored *entry = n <= FDSTORE_FDS_MAX ? add(name->text, text) : NULL;
    for (; entry && entry->n < n; entry->n++)
        entry->fds[entry->n] = fcntl(((const int *)fds->data)[entry->n], F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&store.lock);
    return entry ? 0 : -ENOBUFS;
}

/* The daemon gets the descriptors that the script knows, and the store keeps copies. */
WRAPPED(fdstore_open_all);
void __wrap_fdstore_open_all(fdstore_visitor *visit, void *context)
{
    FOREACH_STORED(entry)
    {
        pthread_mutex_lock(&store.lock);
        struct stored given = *entry;
        AUTO_FREE char *note = entry->note ? strdup(entry->note) : NULL;
        for (size_t i = 0; i < entry->n; i++)
            entry->fds[i] = fcntl(given.fds[i], F_DUPFD_CLOEXEC, 0);
        pthread_mutex_unlock(&store.lock);
        if (note && !visit(&given.name, note, given.fds, given.n, context))
            __wrap_fdstore_remove(&given.name);
        for (size_t i = 0; i < given.n; i++)
            fd_close(&given.fds[i]);
    }
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
