#include "tests/fuzz/store.h"

#include <fcntl.h>
#include <pthread.h>

#include "daemon/source/vault.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/model.h"

#define VAULT_FDS_MAX 160

static struct store {
    pthread_mutex_t lock;
    bool present;
    struct vault {
        struct vault_name name;
        char *note; /* NULL if it is free */
        size_t n;
        int fds[VAULT_FDS_MAX];
    } vaults[32];
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define FOREACH_VAULT(v) \
    for (struct vault * (v) = store.vaults; (v) < store.vaults + ARRAY_SIZE(store.vaults); (v)++)

static void empty(struct vault *vault)
{
    free(TAKE(vault->note));
    while (vault->n > 0)
        fd_close(&vault->fds[--vault->n]);
}

static struct vault *add(const char *name, const char *note)
{
    FOREACH_VAULT(vault)
    {
        if (vault->note)
            continue;
        *vault = (struct vault){.note = strdup(note)};
        memccpy(vault->name.text, name, '\0', sizeof(vault->name.text) - 1);
        return vault;
    }
    return NULL;
}

void store_reset(bool present)
{
    FOREACH_VAULT(vault)
    empty(vault);
    store.present = present;
}

void store_take_over(void)
{
    FOREACH_VAULT(vault)
    for (size_t i = 0; i < vault->n; i++)
        script_follow_copy(vault->fds[i]);
}

static void invent_group(struct vault *vault, int cpu, int64_t members)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS};
    for (int leader = -1; members-- > 0 && vault->n < 16;) {
        int fd = kernel_open(&attr, -1, cpu, leader, 0);
        if (fd < 0)
            return;
        vault->fds[vault->n++] = fd;
        leader = leader < 0 ? fd : leader;
    }
}

void store_invent(const json_t *line)
{
    const json_t *note = json_object_get(line, "note"), *row, *group;
    AUTO_FREE char *text = json_dumps(note, JSON_COMPACT);
    struct vault *vault =
        json_object_get(note, "source") ? add(json_get_text(line, "vault"), text) : NULL;
    if (!vault)
        return;
    size_t r, g;
    invent_group(vault, -1, json_get_bool(note, "sentinel"));
    json_array_foreach(json_object_get(note, "rows"), r, row)
        json_array_foreach(json_object_get(note, "groups"), g, group)
            invent_group(vault, (int)json_at(row, 0), json_at(row, 2) ? json_at(group, 0) : 0);
}

void store_describe(struct buffer *out)
{
    FOREACH_VAULT(vault)
    if (vault->note)
        buffer_printf(out, "{\"vault\":\"%s\",\"note\":%s}\n", vault->name.text, vault->note);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(vault_available);
bool __wrap_vault_available(void)
{
    return store.present;
}

WRAPPED(vault_remove);
void __wrap_vault_remove(const struct vault_name *name)
{
    pthread_mutex_lock(&store.lock);
    FOREACH_VAULT(vault)
    if (streq(vault->name.text, name->text))
        empty(vault);
    pthread_mutex_unlock(&store.lock);
}

WRAPPED(vault_store);
int __wrap_vault_store(const struct vault_name *name, const struct buffer *note,
                       const struct buffer *fds)
{
    if (!store.present)
        return 0;
    __wrap_vault_remove(name);
    size_t n = fds->size / sizeof(int);
    AUTO_FREE char *text = strndup(note->data, note->size);
    pthread_mutex_lock(&store.lock);
    struct vault *vault = n <= VAULT_FDS_MAX ? add(name->text, text) : NULL;
    for (; vault && vault->n < n; vault->n++)
        vault->fds[vault->n] = fcntl(((const int *)fds->data)[vault->n], F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&store.lock);
    return vault ? 0 : -ENOBUFS;
}

/* The daemon gets the descriptors that the script knows, and the store keeps copies. */
WRAPPED(vault_open_all);
void __wrap_vault_open_all(vault_visitor *visit, void *context)
{
    FOREACH_VAULT(vault)
    {
        pthread_mutex_lock(&store.lock);
        struct vault given = *vault;
        AUTO_FREE char *note = vault->note ? strdup(vault->note) : NULL;
        for (size_t i = 0; i < vault->n; i++)
            vault->fds[i] = fcntl(given.fds[i], F_DUPFD_CLOEXEC, 0);
        pthread_mutex_unlock(&store.lock);
        if (note && !visit(&given.name, note, given.fds, given.n, context))
            __wrap_vault_remove(&given.name);
        for (size_t i = 0; i < given.n; i++)
            fd_close(&given.fds[i]);
    }
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
