#include "gpu/watches.h"

#include <fcntl.h>
#include <stdio.h>
#include <strings.h>

#include "util/json_write.h"
#include "util/units.h"

#define WHY_PAUSED "hpcd was paused"
#define WHY_UNMATCHED "this node has no GPU of a name or number that the job was given"
#define WHY_HIDDEN "/proc hides whose process holds the GPU; see hpcd-gpu(8)"

static const char *given_of(const struct watch *watch)
{
    return json_get_text(watch->asked, "given");
}

static const json_t *cgroups_of(const struct watch *watch)
{
    return json_object_get(watch->asked, "cgroups");
}

bool watch_has_gpus(const struct watch *watch)
{
    return *given_of(watch) || watch->account.n > 0;
}

struct watch *watches_take(struct watches *watches, json_t *asked)
{
    struct watch *watch;
    LIST_FOREACH(watch, &watches->list, link)
        if (streq(watch->account.key, json_get_text(asked, "key")))
            break;
    bool is_new = !watch;
    watch = watch ?: calloc(1, sizeof(*watch));
    if (!watch)
        return NULL;
    json_decref(watch->asked);
    watch->asked = json_incref(asked);
    watch->expires_ns = monotonic_ns() + json_get_u64(asked, "keep_ns");
    if (is_new) {
        gpu_account_read(&watch->account, asked);
        /* Whatever kept it before has ended. */
        watch->account.partial |= watch->account.open && watch_has_gpus(watch);
        watch->paused = json_get_bool(asked, "paused");
        watch->alive = watches->has_new = true;
        LIST_INSERT_HEAD(&watches->list, watch, link);
    }
    watch->account.open = !json_get_bool(asked, "last");
    return watch;
}

void watch_answer(struct watch *watch, bool current, bool stuck, struct buffer *out)
{
    bool fresh = current || (watch->counted && !stuck);
    watch->account.partial |= !current && !watch->account.open && watch_has_gpus(watch);
    gpu_account_write(&watch->account, out);
    if (watch->memory_known && !watch->memory_lacks && fresh)
        json_write_u64(out, "memory_bytes", watch->most_memory_bytes);
    if (watch->why || !fresh)
        json_write_text(out, "why", fresh ? watch->why : WHY_LATE);
    json_write_bool(out, "fresh", fresh);
    watch->answered = fresh;
}

void watches_sweep(struct watches *watches)
{
    struct watch *watch;
    LIST_FOREACH_SAFE(watch, &watches->list, link) {
        if (watch->account.open && monotonic_ns() < watch->expires_ns)
            continue;
        LIST_REMOVE(watch, link);
        json_decref(watch->asked);
        free(watch);
    }
}

void watches_forget(struct watches *watches, const json_t *keys)
{
    size_t i;
    const json_t *key;
    struct watch *watch;
    json_array_foreach(keys, i, key)
        LIST_FOREACH(watch, &watches->list, link)
            watch->account.open &= !streq(watch->account.key, json_string_value(key) ?: "");
    watches_sweep(watches);
}

/* A job can end while hpcd is down. */
static bool is_alive(const struct watches *watches, const struct watch *watch)
{
    size_t i;
    const json_t *name;
    json_array_foreach(cgroups_of(watch), i, name) {
        const char *path = skip_prefix(json_string_value(name) ?: "", "/") ?: "";
        if (faccessat(watches->cgroupfs.fd, *path ? path : ".", F_OK, 0) == 0 || errno != ENOENT)
            return true;
    }
    return !cgroups_of(watch);
}

bool watches_begin_round(struct watches *watches)
{
    struct watch *watch;
    LIST_FOREACH(watch, &watches->list, link) {
        watch->in_round = true;
        watch->pausing = json_get_bool(watch->asked, "paused");
        watch->paused &= watch->pausing;
        watch->alive = !watch_has_gpus(watch) || is_alive(watches, watch);
    }
    bool has_new = watches->has_new;
    watches->has_new = false;
    return has_new;
}

bool watches_need_drivers(const struct watches *watches, bool in_use)
{
    const struct watch *watch;
    LIST_FOREACH(watch, &watches->list, link)
        if (!watch->paused && watch->alive && watch->account.open &&
            (in_use || watch_has_gpus(watch)))
            return true;
    return false;
}

static bool names(const char *word, size_t length, const struct device *device)
{
    struct label number = label_printf("%zu", device->number);
    const char *name = strspn(word, "0123456789") == length ? number.text : device->identity.uuid;
    return strlen(name) == length && strncasecmp(word, name, length) == 0;
}

/* How many words of the list name it; with NULL, how many there are. */
static size_t count_given(const struct watch *watch, const struct device *device)
{
    size_t n = 0;
    for (const char *word = given_of(watch); *word; word += *word == ',') {
        size_t length = strcspn(word, ",");
        n += !device || names(word, length, device);
        word += length;
    }
    return n;
}

void watches_rest_devices(const struct watches *watches, struct devices *devices)
{
    for (size_t i = 0; i < devices->n; i++) {
        bool paused = false, needed = false;
        const struct watch *watch;
        LIST_FOREACH(watch, &watches->list, link)
            if (count_given(watch, devices->items[i]) > 0)
                *(watch->paused ? &paused : &needed) = true;
        devices->items[i]->resting = paused && !needed;
    }
}

static bool encloses(const struct watch *watch, const char *cgroup)
{
    size_t i;
    const json_t *name;
    json_array_foreach(cgroups_of(watch), i, name) {
        const char *own = json_string_value(name), *rest = own ? skip_prefix(cgroup, own) : NULL;
        if (rest && (!*rest || *rest == '/' || streq(own, "/") || streq(rest, " (deleted)")))
            return true;
    }
    return false;
}

static bool owns(const struct watch *watch, const struct process *process)
{
    if (process->hidden || cgroups_of(watch))
        return !process->hidden && encloses(watch, process->cgroup ?: "");
    if (json_object_get(watch->asked, "uid") && json_get_u64(watch->asked, "uid") != process->uid)
        return false;
    for (size_t i = 0; i < ANCESTORS_MAX && process->ancestors[i] > 0; i++)
        if ((uint64_t)process->ancestors[i] == json_get_u64(watch->asked, "pid"))
            return true;
    return false;
}

/* Two watches of one job have the same cgroups, and a watch within a job has its processes. */
static bool given_to_another(const struct watches *watches, const struct watch *watch,
                             const struct device *device)
{
    const struct watch *other;
    LIST_FOREACH(other, &watches->list, link) {
        if (other == watch || !other->alive || count_given(other, device) == 0)
            continue;
        bool same = false;
        size_t i;
        const json_t *name;
        json_array_foreach(cgroups_of(other), i, name)
            same |= encloses(watch, json_string_value(name) ?: "");
        for (size_t h = 0; h < device->n_holders; h++) {
            const struct process *process = device->holders[h].process;
            same |= process && owns(watch, process) && owns(other, process);
        }
        if (!same)
            return true;
    }
    return false;
}

static struct gpu_use *find_use(struct gpu_account *account, const struct device *device, bool add)
{
    for (size_t i = 0; i < account->n; i++)
        if (streq(account->uses[i].identity.uuid, device->identity.uuid))
            return &account->uses[i];
    account->partial |= add && account->n == GPU_ACCOUNT_DEVICES_MAX;
    if (!add || account->n == GPU_ACCOUNT_DEVICES_MAX)
        return NULL;
    account->uses[account->n] = (struct gpu_use){.identity = device->identity};
    return &account->uses[account->n++];
}

static void add_span(struct gpu_use *use, const struct device *device, bool shared)
{
    use->watched_ns += device->span_ns;
    for (size_t f = 0; f < GPU_FIGURES; f++) {
        struct gpu_sum *sum = &use->sums[f];
        double value = device->figures[f].value;
        if (shared || device->span_ns == 0 || isnan(value)) {
            sum->partial |= shared || !device->figures[f].early;
            continue;
        }
        sum->amount += (uint64_t)(f == GPU_ENERGY ? value : value * (double)device->span_ns);
        sum->ns += device->span_ns;
        /* When a process took the device and left it is known only to within a span. */
        sum->estimate |= device->figures[f].estimate || !use->given;
    }
}

static void take_device(const struct watches *watches, struct watch *watch,
                        const struct device *device)
{
    bool given = count_given(watch, device) > 0, own = false, others = false, hidden = false;
    bool memory_known = device->listed;
    uint64_t bytes = 0;
    for (const struct holder *holder = device->holders;
         holder < device->holders + device->n_holders; holder++) {
        if (!holder->process)
            continue;
        bool is_own = owns(watch, holder->process);
        *(is_own ? &own : &others) = true;
        hidden |= holder->process->hidden;
        memory_known &= !is_own || holder->bytes != BYTES_UNKNOWN;
        bytes += is_own && holder->bytes != BYTES_UNKNOWN ? holder->bytes : 0;
    }
    struct gpu_use *use = find_use(&watch->account, device, given || own);
    if (!use)
        return;
    __auto_type held = &watch->held[use - watch->account.uses];
    bool has = given || own || held->own;
    others |= (given || own) && given_to_another(watches, watch, device);
    bool shared = others || held->others;
    held->own = own;
    held->others = others;
    if (has && hidden) {
        watch->why = WHY_HIDDEN;
        memory_known &= own;
    }
    use->given |= given;
    use->used |= own;
    use->shared |= has && shared;
    use->listed |= device->listed && !hidden;
    use->memory_known |= memory_known;
    use->memory_bytes = MAX(use->memory_bytes, bytes);
    watch->memory_known |= memory_known;
    watch->memory_lacks |= has && !memory_known;
    watch->memory_bytes += bytes;
    if (has && watch->follows)
        add_span(use, device, shared);
    /* By a process that was too brief to be seen, or that only draws. */
    use->used |= use->sums[GPU_BUSY].amount > use->sums[GPU_BUSY].ns / 100;
}

void watches_end_round(struct watches *watches, const struct devices *devices, bool late)
{
    snprintf(watches->why, sizeof(watches->why), "%s", devices->why ?: "");
    struct watch *watch;
    LIST_FOREACH(watch, &watches->list, link) {
        if (!watch->in_round)
            continue;
        bool counts = !watch->paused && (watch->alive || watch->follows);
        size_t n_given = 0;
        watch->memory_known = watch->memory_lacks = false;
        watch->memory_bytes = 0;
        watch->why = watch->paused ? WHY_PAUSED : NULL;
        for (size_t i = 0; counts && i < devices->n; i++) {
            take_device(watches, watch, devices->items[i]);
            n_given += count_given(watch, devices->items[i]);
        }
        bool unmatched = counts && n_given < count_given(watch, NULL);
        if (counts && (unmatched || devices->n == 0))
            watch->why = devices->why                     ? watches->why
                         : unmatched && devices->attached ? WHY_UNMATCHED
                                                          : NULL;
        watch->account.partial |= unmatched || ((late || watch->pausing) && watch_has_gpus(watch));
        watch->most_memory_bytes =
            MAX(watch->answered ? 0 : watch->most_memory_bytes, watch->memory_bytes);
        watch->answered = false;
        watch->counted = true;
        watch->paused = watch->pausing;
        watch->follows = counts && watch->alive && !watch->paused && devices->attached;
        watch->in_round = false;
    }
}
