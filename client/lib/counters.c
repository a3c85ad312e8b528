/* A thread's own counters. Reads need no lock: once a handle is open, only single words change. */
#include "client/lib/counters.h"

#include <pthread.h>

#include "client/lib/failure.h"
#include "client/lib/obtain.h"
#include "client/lib/userpage.h"
#include "pmu/bound.h"
#include "pmu/kernel.h"

#define KNOWN_FLAGS (HPCD_GROUP | HPCD_CHILDREN | HPCD_DISABLED | HPCD_SINGLY | HPCD_NO_RDPMC)
#define CHILD_RETRIES 1000
#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)

/* From a group's member to an event. */
struct route {
    uint16_t member;
    uint16_t event;
    bool adds; /* an earlier group has the same event, on another type of core */
};

/* Keeps a stretch in which another tool disturbed the counters (pmu/bound.h) out of one of the
 * kernel's numbers: a member's count, or the group's time running. */
struct guard {
    struct bound bound;
    uint64_t dropped;
    uint64_t last; /* as it was given out */
};

struct own_group {
    int leader;
    size_t n;
    struct userpages *pages; /* or NULL */
    struct buffer routes;
    struct guard *guards; /* by member; NULL unless they are hardware */
    struct guard running;
};

struct hpcd_counters {
    size_t n_events;
    size_t n_groups;
    bool has_unavailable;
    bool from_daemon;
    bool enabled;
    struct own own;
    uint64_t *ids; /* the kernel's, for each descriptor; or NULL */
    struct own_group groups[];
};

/* As read() gives it. */
struct group_data {
    uint64_t n, enabled, running;
    uint64_t values[COUNTERS_OF_PART_MAX];
};

static const json_t *event_at(const struct hpcd_counters *counters, size_t index)
{
    return counters ? json_array_get(json_object_get(counters->own.layout, "events"), index) : NULL;
}

size_t hpcd_counters_size(const struct hpcd_counters *counters)
{
    return counters ? counters->n_events : 0;
}

const char *hpcd_counters_name(const struct hpcd_counters *counters, size_t index)
{
    return json_get_string(event_at(counters, index), "name");
}

const char *hpcd_counters_unavailable(const struct hpcd_counters *counters, size_t index)
{
    const json_t *event = event_at(counters, index);
    return event ? json_get_string(event, "unavailable") : "the list has no event with that index";
}

int counters_highest_descriptor(const struct hpcd_counters *counters)
{
    const int *fds = (const int *)counters->own.fds.data;
    int highest = -1;
    for (size_t i = 0; i < own_descriptors(&counters->own); i++)
        highest = MAX(highest, fds[i]);
    return highest;
}

void hpcd_counters_close(struct hpcd_counters *counters)
{
    if (!counters)
        return;
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    for (size_t g = 0; g < counters->n_groups; g++) {
        userpages_free(counters->groups[g].pages);
        buffer_free(&counters->groups[g].routes);
        free(counters->groups[g].guards);
    }
    /* A child that has closed all that it inherited has other files under those numbers by now. */
    int *fds = (int *)counters->own.fds.data;
    for (size_t i = 0; counters->ids && i < own_descriptors(&counters->own); i++)
        if (kernel_id(fds[i]) != counters->ids[i])
            fds[i] = -1;
    own_free(&counters->own);
    free(counters->ids);
    free(counters);
    pthread_setcancelstate(state, NULL);
}

DEFINE_CLEANUP(struct hpcd_counters *, hpcd_counters_close)

static int bad_layout(struct error *error)
{
    return error_set(error, ERROR_PARSE,
                     "the answer does not describe its counters; check that the socket is hpcd's");
}

static int add_routes(struct hpcd_counters *counters, struct own_group *group,
                      const json_t *members, bool *routed, struct error *error)
{
    for (size_t m = 0; m < group->n; m++) {
        const json_t *events = json_array_get(members, m);
        for (size_t i = 0; i < json_array_size(events); i++) {
            size_t e = (size_t)json_at(events, i);
            if (e >= counters->n_events)
                return bad_layout(error);
            if (hpcd_counters_unavailable(counters, e))
                continue;
            struct route route = {(uint16_t)m, (uint16_t)e, routed[e]};
            buffer_add(&group->routes, &route, sizeof(route));
            routed[e] = true;
        }
    }
    return group->routes.failed ? error_memory(error) : 0;
}

static int add_guards(struct own_group *group, const json_t *rates, struct error *error)
{
    if (json_array_size(rates) != group->n)
        return 0;
    group->guards = array_new(group->n, sizeof(*group->guards));
    for (size_t m = 0; group->guards && m < group->n; m++)
        group->guards[m].bound.shift = (uint8_t)__builtin_ctzll((uint64_t)json_at(rates, m) ?: 1);
    return group->guards ? 0 : error_memory(error);
}

static int lay_out(struct hpcd_counters *counters, unsigned flags, struct error *error)
{
    const json_t *groups = json_object_get(counters->own.layout, "groups");
    const int *fds = (const int *)counters->own.fds.data;
    size_t left = own_descriptors(&counters->own);
    counters->ids = array_new(left, sizeof(*counters->ids));
    if (!counters->ids)
        return error_memory(error);
    for (size_t i = 0; i < left; i++)
        counters->ids[i] = kernel_id(fds[i]);
    bool routed[EVENTS_MAX] = {0};
    counters->n_events = json_array_size(json_object_get(counters->own.layout, "events"));
    if (counters->n_events == 0 || counters->n_events > EVENTS_MAX)
        return bad_layout(error);
    for (size_t g = 0; g < counters->n_groups; g++) {
        const json_t *members = json_object_get(json_array_get(groups, g), "members");
        struct own_group *group = &counters->groups[g];
        group->n = json_array_size(members);
        if (group->n == 0 || group->n > MIN(left, COUNTERS_OF_PART_MAX))
            return bad_layout(error);
        group->leader = *fds;
        if (json_get_bool(json_array_get(groups, g), "rdpmc") && !(flags & HPCD_NO_RDPMC))
            group->pages = userpages_map(fds, group->n);
        fds += group->n;
        left -= group->n;
        int r = add_routes(counters, group, members, routed, error)
                    ?: add_guards(group, json_object_get(json_array_get(groups, g), "max_per_ns"),
                                  error);
        if (r < 0)
            return r;
    }
    for (size_t e = 0; e < counters->n_events; e++)
        counters->has_unavailable |= !routed[e];
    return 0;
}

static int open_counters(const char *events, unsigned flags, struct hpcd_counters **result,
                         struct error *error)
{
    struct own_options options = {
        .children = flags & HPCD_CHILDREN,
        .grouping = flags & HPCD_GROUP    ? OWN_TOGETHER
                    : flags & HPCD_SINGLY ? OWN_SINGLY
                                          : OWN_PACKED,
    };
    CLEANUP(own_free) struct own own = {0};
    int r = obtain_counters(events, &options, &own, error);
    if (r < 0)
        return r;
    size_t n = json_array_size(json_object_get(own.layout, "groups"));
    CLEANUP(hpcd_counters_close_indirect)
    struct hpcd_counters *counters = calloc(1, sizeof(*counters) + n * sizeof(struct own_group));
    if (!counters)
        return error_memory(error);
    counters->n_groups = n;
    counters->from_daemon = r > 0;
    counters->own = own;
    own = (struct own){0};
    r = lay_out(counters, flags, error);
    if (r == 0)
        *result = TAKE(counters);
    return r;
}

int hpcd_counters_open(const char *events, unsigned flags, struct hpcd_counters **result)
{
    if (!events || !*events || !result)
        return failure_set(-EINVAL, "hpcd_counters_open() needs a list of events, such as "
                                    "\"cycles,instructions\", and a place for its result");
    if (flags & ~(unsigned)KNOWN_FLAGS)
        return failure_set(-EINVAL, "unknown flags 0x%x; this libhpcd may be older than hpcd.h",
                           flags & ~(unsigned)KNOWN_FLAGS);
    if (flags & HPCD_GROUP && flags & HPCD_SINGLY)
        return failure_set(-EINVAL, "events cannot be both one group and single; choose one");

    struct hpcd_counters *counters = NULL;
    struct error error;
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    int r = open_counters(events, flags, &counters, &error);
    if (r < 0)
        failure_take(r, &error);
    else if (!(flags & HPCD_DISABLED) && (r = hpcd_counters_enable(counters)) < 0)
        hpcd_counters_close(counters);
    else
        *result = counters;
    pthread_setcancelstate(state, NULL);
    return r;
}

static int no_counters(void)
{
    return failure_set(-EINVAL, "the counters are NULL; check what hpcd_counters_open() returned");
}

static int lost(const char *verb, int r)
{
    return failure_set(r, "cannot %s the counters: %s%s", verb, strerror(-r),
                       r == -ECHILD ? "; a child is exiting, so try again"
                                    : "; has the program closed their descriptors?");
}

/* Software groups come first, so the hardware's are on for the shortest time. */
int hpcd_counters_enable(struct hpcd_counters *counters)
{
    if (!counters)
        return no_counters();
    STORE(counters->enabled, true);
    int r = 0;
    for (size_t g = 0; r == 0 && g < counters->n_groups; g++)
        r = group_enable(&counters->groups[g].leader);
    return r < 0 ? lost("enable", r) : 0;
}

int hpcd_counters_disable(struct hpcd_counters *counters)
{
    if (!counters)
        return no_counters();
    STORE(counters->enabled, false);
    int r = 0;
    for (size_t g = counters->n_groups; r == 0 && g > 0; g--)
        r = group_disable(&counters->groups[g - 1].leader);
    return r < 0 ? lost("disable", r) : 0;
}

static void estimate(struct hpcd_value *value)
{
    struct delta delta = scale_advance(
        &(struct reading){0}, &(struct reading){value->raw, value->enabled_ns, value->running_ns});
    value->scaled = delta.count;
    value->running_ns = delta.running;
    value->coverage =
        delta.state == DELTA_EXACT ? 1 : (double)delta.running / (double)delta.enabled;
}

static inline int read_group(const struct own_group *group, struct group_data *data)
{
    if (group->pages && userpages_read(group->pages, data->values, &data->enabled, &data->running))
        return 0;
    size_t size = offsetof(struct group_data, values) + group->n * sizeof(uint64_t);
    ssize_t got = kernel_read(group->leader, data, size);
    /* A child is exiting, and has half of its group left. */
    for (int tries = 0; got == -ECHILD && tries < CHILD_RETRIES; tries++) {
        sched_yield();
        got = kernel_read(group->leader, data, size);
    }
    return got == (ssize_t)size && data->n == group->n ? 0 : got < 0 ? (int)got : -ENODATA;
}

static void drop_news(struct guard *guard, uint64_t *number)
{
    uint64_t last = MIN(LOAD(guard->last), *number);
    STORE(guard->dropped, *number - last);
    *number = last;
}

/* Has the kernel program the counters afresh, and makes all since the last reading time missed. It
 * does no harm if several threads do so for one jump. */
static int recover(const struct hpcd_counters *counters, struct own_group *group,
                   struct group_data *data)
{
    if (LOAD(counters->enabled) && group_disable(&group->leader) == 0)
        group_enable(&group->leader);
    int r = read_group(group, data);
    if (r < 0)
        return r;
    for (size_t m = 0; m < group->n; m++)
        drop_news(&group->guards[m], &data->values[m]);
    drop_news(&group->running, &data->running);
    return 0;
}

/* What is dropped is fetched first, so that it is never newer than the reading. */
static inline int read_guarded(const struct hpcd_counters *counters, struct own_group *group,
                               struct group_data *data)
{
    uint64_t dropped[COUNTERS_OF_PART_MAX], dropped_ns = LOAD(group->running.dropped);
    size_t n = group->n;
    for (size_t m = 0; m < n; m++)
        dropped[m] = LOAD(group->guards[m].dropped);
    int r = read_group(group, data);
    if (r < 0)
        return r;
    data->running -= MIN(dropped_ns, data->running);
    struct reading before = {.running = LOAD(group->running.last)},
                   now = {.running = data->running};
    for (size_t m = 0; m < n; m++) {
        before.value = LOAD(group->guards[m].last);
        now.value = data->values[m] -= dropped[m];
        if (bound_is_broken(group->guards[m].bound, &before, &now))
            return recover(counters, group, data);
    }
    for (size_t m = 0; m < n; m++)
        STORE(group->guards[m].last, data->values[m]);
    STORE(group->running.last, data->running);
    return 0;
}

int hpcd_counters_read(struct hpcd_counters *counters, struct hpcd_value *values, size_t n)
{
    if (!counters)
        return no_counters();
    if (!values || n < counters->n_events)
        return failure_set(-ERANGE,
                           "there are %zu events and room for %zu values; see "
                           "hpcd_counters_size()",
                           counters->n_events, values ? n : 0);
    if (counters->has_unavailable)
        memset(values, 0, counters->n_events * sizeof(*values));
    for (size_t g = 0; g < counters->n_groups; g++) {
        struct own_group *group = &counters->groups[g];
        struct group_data data;
        int r = group->guards ? read_guarded(counters, group, &data) : read_group(group, &data);
        if (r < 0)
            return lost("read", r);
        const struct route *routes = (const struct route *)group->routes.data;
        for (size_t i = 0; i < group->routes.size / sizeof(*routes); i++) {
            struct hpcd_value *value = &values[routes[i].event];
            uint64_t raw = data.values[routes[i].member];
            uint64_t enabled = data.enabled, running = data.running;
            if (routes[i].adds) {
                raw += value->raw;
                running += value->running_ns;
                enabled = MIN(enabled, value->enabled_ns);
            }
            *value = (struct hpcd_value){raw, raw, enabled, running, 1};
            if (running != enabled)
                estimate(value);
        }
    }
    return 0;
}

unsigned hpcd_counters_access(const struct hpcd_counters *counters)
{
    unsigned access = counters && counters->from_daemon ? HPCD_BY_DAEMON : 0;
    for (size_t g = 0; counters && g < counters->n_groups; g++) {
        struct group_data data;
        const struct userpages *pages = counters->groups[g].pages;
        if (pages && userpages_read(pages, data.values, &data.enabled, &data.running))
            access |= HPCD_BY_RDPMC;
    }
    return access;
}

struct hpcd_value hpcd_value_between(const struct hpcd_value *before,
                                     const struct hpcd_value *after)
{
    if (!before || !after || (after->coverage == 0 && after->enabled_ns == 0))
        return (struct hpcd_value){0};
    struct hpcd_value from = *before, value = {0};
    value.raw = scale_step(&from.raw, after->raw);
    value.enabled_ns = scale_step(&from.enabled_ns, after->enabled_ns);
    value.running_ns = scale_step(&from.running_ns, after->running_ns);
    estimate(&value);
    return value;
}
