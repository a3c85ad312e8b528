#include "pmu/own.h"

#include <fcntl.h>
#include <sched.h>

#include "util/file.h"

#define ARM_USER_ACCESS 2 /* the term "rdpmc", in config1 */

const char *const own_grouping_names[OWN_GROUPINGS] = {
    [OWN_PACKED] = "packed",
    [OWN_TOGETHER] = "together",
    [OWN_SINGLY] = "singly",
};

struct opener {
    struct plan *plan;
    const struct machine *machine;
    const struct own_options *options;
    struct own *own;
    json_t *groups;
    bool asks_for_rdpmc;
};

void own_free(struct own *own)
{
    group_close((int *)own->fds.data, own_descriptors(own));
    buffer_free(&own->fds);
    json_decref(TAKE(own->layout));
}

static int check_together(const struct plan *plan, struct error *error)
{
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        size_t n = 0;
        for (size_t g = 0; g < part->n_groups; g++)
            n += part->groups[g].kind == GROUP_CORE;
        if (n > 1)
            return error_set(error, ERROR_RESOURCES,
                             "the hardware events do not fit on the free counters all at once; "
                             "count fewer, or do not ask for one group");
    }
    return 0;
}

static bool stays_on(pid_t tid, const struct cpuset *cpus)
{
    cpu_set_t allowed[CPUS_MAX / CPU_SETSIZE];
    if (sched_getaffinity(tid, sizeof(allowed), allowed) < 0)
        return false;
    for (int cpu = 0; cpu < CPUS_MAX; cpu++)
        if (CPU_ISSET_S((size_t)cpu, sizeof(allowed), allowed) && !cpuset_has(cpus, cpu))
            return false;
    return true;
}

/* Time on another type of core cannot be told from time spent waiting for a counter. */
static void drop_partial(struct plan *plan, const struct machine *machine, pid_t tid)
{
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++)
        for (size_t e = 0; e < plan->list.n; e++) {
            struct event *event = &plan->list.events[e];
            if (event->kind == EVENT_HARDWARE && part->counter_of[e] >= 0 &&
                (size_t)__builtin_popcount(event->cores) < machine->n_cores &&
                !stays_on(tid, part->cpus))
                event->unavailable = "only one type of core has it; bind the thread to those first";
        }
}

int own_plan(struct plan *plan, struct event_list *list, const struct own_options *options,
             const struct plan_setup *setup, struct error *error)
{
    for (size_t e = 0; options->grouping == OWN_TOGETHER && e < list->n; e++)
        list->events[e].bundle = 1;
    for (size_t e = 0; e < list->n; e++)
        list->events[e].time = TIME_NONE;
    int r = plan_build(plan, list, REACH_PROCESS, setup, error);
    if (r == 0 && plan->hybrid)
        drop_partial(plan, setup->machine, options->tid);
    return r == 0 && options->grouping == OWN_TOGETHER ? check_together(plan, error) : r;
}

/* x86 needs no asking, and Arm has this setting. */
static bool must_ask_for_rdpmc(void)
{
    int64_t allowed;
    return file_read_number(AT_FDCWD, "/proc/sys/kernel/perf_user_access", &allowed) == 0 &&
           allowed == 1;
}

/* The available events that are on one of the part's counters. */
static json_t *events_on(const struct plan *plan, const struct part *part, size_t counter)
{
    json_t *events = json_array();
    for (size_t e = 0; e < plan->list.n; e++)
        if (part->counter_of[e] == (int)counter && !plan->list.events[e].unavailable)
            json_array_append_new(events, json_u64(e));
    return events;
}

static void give_up(struct plan *plan, const json_t *events, int r)
{
    for (size_t i = 0; i < json_array_size(events); i++)
        plan->list.events[json_at(events, i)].unavailable =
            r == -ENOSPC                  ? "the CPU's debug registers are all in use"
            : r == -EACCES || r == -EPERM ? "the kernel keeps this event for more privileged users"
                                          : "the kernel refuses to open it";
}

static bool is_led_by_slots(const struct opener *opener, const struct part *part,
                            const struct part_group *group)
{
    return group->kind == GROUP_CORE &&
           core_needs_slots(&opener->machine->cores[part->core],
                            &part->counters[group->first + group->n - 1]);
}

static int open_group(struct opener *opener, const struct part *part,
                      const struct part_group *group, struct error *error)
{
    bool slots = is_led_by_slots(opener, part, group);
    /* An inherited counter has no page, and a topdown event's register does not hold a count. */
    bool rdpmc = group->kind == GROUP_CORE && !opener->options->children && !slots;
    struct event_code codes[COUNTERS_OF_PART_MAX];
    json_auto_t *members = json_array(), *rates = group->kind == GROUP_CORE ? json_array() : NULL;
    size_t n = 0;
    for (size_t c = group->first; c < group->first + group->n; c++) {
        json_auto_t *events = events_on(opener->plan, part, c);
        if (json_array_size(events) == 0 && !(slots && c == group->first))
            continue;
        if (json_array_append(members, events) < 0)
            return error_memory(error);
        json_array_append_new(rates, json_integer(1 << part_bound(part, c).shift));
        codes[n] = part->counters[c];
        /* Arm would refuse that for a chained counter, which is bit 0. */
        if (rdpmc && opener->asks_for_rdpmc && !(codes[n].config1 & 1))
            codes[n].config1 |= ARM_USER_ACCESS;
        n++;
    }

    struct group_place place = {.kind = opener->options->children ? PLACE_TASK : PLACE_SELF,
                                .id = opener->options->tid,
                                .cpu = -1};
    int *fds = (int *)buffer_reserve(&opener->own->fds, n * sizeof(int));
    if (!fds)
        return error_memory(error);
    size_t culprit;
    for (int r; n > 0 && (r = group_open(codes, n, &place, fds, &culprit)) < 0;) {
        if (r == -ESRCH)
            return error_set(error, ERROR_NO_PROCESS, "the thread has exited");
        if (is_shortage(r))
            return error_system(error, r, "cannot open counters");
        give_up(opener->plan, json_array_get(members, culprit), r);
        json_array_remove(members, culprit);
        json_array_remove(rates, culprit);
        memmove(&codes[culprit], &codes[culprit + 1], (--n - culprit) * sizeof(*codes));
    }
    opener->own->fds.size += n * sizeof(int);
    return n > 0 && json_array_append_new(opener->groups,
                                          json_pack("{s:O, s:b, s:O*}", "members", members, "rdpmc",
                                                    rdpmc, "max_per_ns", rates)) < 0
               ? error_memory(error)
               : 0;
}

static int open_part(struct opener *opener, const struct part *part, struct error *error)
{
    int r = 0;
    for (const struct part_group *group = part->groups;
         r == 0 && group < part->groups + part->n_groups; group++) {
        /* Each type of core has the same software events, which follow the thread to all. */
        if (group->kind != GROUP_CORE && part != opener->plan->parts)
            continue;
        bool split = opener->options->grouping == OWN_SINGLY && group->kind == GROUP_CORE &&
                     !is_led_by_slots(opener, part, group);
        for (size_t i = 0; r == 0 && i < group->n; i += split ? 1 : group->n)
            r = open_group(
                opener, part,
                &(struct part_group){group->first + i, split ? 1 : group->n, group->kind}, error);
    }
    return r;
}

int own_open(struct plan *plan, const struct machine *machine, const struct own_options *options,
             struct own *own, struct error *error)
{
    json_auto_t *groups = json_array();
    struct opener opener = {plan, machine, options, own, groups, must_ask_for_rdpmc()};
    int r = 0;
    for (size_t p = 0; r == 0 && p < plan->n_parts; p++)
        r = open_part(&opener, &plan->parts[p], error);
    r = r ?: plan_check_useful(plan, error);
    if (r < 0)
        return r;
    json_t *events = plan_describe_events(plan, false), *event;
    size_t i;
    json_array_foreach(events, i, event)
        json_object_del(event, "group");
    own->layout = json_pack("{s:o, s:O}", "events", events, "groups", groups);
    return own->layout ? 0 : error_memory(error);
}
