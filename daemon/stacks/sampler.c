#include "daemon/stacks/sampler.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "daemon/base/quota.h"
#include "daemon/stacks/copy.h"
#include "pmu/kernel.h"
#include "util/file.h"
#include "util/units.h"

#define ATTEMPTS_MAX 8
#define RING_MIN ((size_t)16 << 10)
#define RING_USUAL ((size_t)128 << 10)
#define RING_MAX ((size_t)512 << 10)
/* A quarter of a second, of samples with 60 frames. */
#define RING_BYTES_PER_HZ 128
/* With copies of the stack: one ring, and all together, which also bounds the work of passing the
 * copies on. A ring must last for an eighth of a second. */
#define COPY_RING_MAX ((size_t)4 << 20)
#define COPY_RINGS_MAX ((size_t)32 << 20)
#define COPY_RINGFULS_PER_S 8
#define COPY_SIZE_MIN ((size_t)8 << 10)
#define COPY_RATE_MIN 31
/* PERF_FORMAT_LOST, of Linux 6.0. */
#define FORMAT_LOST (1U << 4)

enum event_mode sampling_mode(const struct sampling *sampling, const struct event *event)
{
    if (event->mode_rule != MODE_IGNORED)
        return event->code.mode;
    char name[EVENT_NAME_MAX + 1];
    snprintf(name, sizeof(name), "%s", event->name);
    struct modifiers modifiers;
    event_cut_modifiers(name, &modifiers, &(struct error){0});
    return modifiers.mode ?: sampling->cached_plan->key.mode;
}

struct demand sampling_demand(const struct sampling *sampling, const struct part *part,
                              const struct core *core)
{
    const struct event_list *list = sampling_events(sampling);
    struct demand demand = {0};
    for (size_t e = 0; e < list->n; e++)
        if (list->events[e].kind == EVENT_HARDWARE && part->counter_of[e] >= 0)
            demand = demand_sum(demand, demand_of(core, &part->counters[part->counter_of[e]], 1));
    return demand;
}

/* Events can share a ring only if they have one clock. */
static struct perf_event_attr idle_attr(void)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .sample_id_all = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

static struct perf_event_attr sampling_attr(const struct sampler *sampler,
                                            const struct event *event,
                                            const struct event_code *code)
{
    const struct sampling *sampling = &sampler->sampling;
    enum event_mode mode = sampling_mode(sampling, event);
    struct perf_event_attr attr = idle_attr();
    attr.type = code->type;
    attr.config = code->config;
    attr.config1 = code->config1;
    attr.config2 = code->config2;
    attr.bp_type = code->breakpoint_type;
    attr.exclude_host = code->side == SIDE_GUEST;
    attr.exclude_guest = code->side == SIDE_HOST;
    attr.freq = sampling->rate > 0;
    attr.sample_period = sampling->rate ?: sampling->period;
    /* Asked for its period, a software event with a fixed one would be sampled every time. */
    attr.sample_type |= PERF_SAMPLE_CALLCHAIN | (attr.freq ? PERF_SAMPLE_PERIOD : 0);
    if (sampling->copy_size > 0)
        copy_request(&attr, sampling->copy_size);
    if (event->precise)
        copy_request_address(&attr);
    /* Level 3 would confine the event to one counter. */
    attr.precise_ip = event->precise == PRECISE_MOST ? 2 : event->precise;
    attr.exclude_user = !(mode & MODE_USER);
    attr.exclude_kernel = !(mode & MODE_KERNEL);
    attr.exclude_hv = mode != MODE_ALL;
    attr.exclude_idle = event->mode_rule == MODE_IGNORED;
    /* An interrupt can come late, and find a user-mode event's task in the kernel. */
    attr.exclude_callchain_kernel = attr.exclude_kernel || !sampling->user.admin;
    return attr;
}

static int add_event(struct sampler *sampler, struct sampler_cpu *percpu,
                     struct perf_event_attr *attr, int target, struct open_event opened)
{
    bool cgroup = !sampler->on_tasks && target >= 0;
    bool held = opened.hardware && !percpu->on;
    attr->inherit = sampler->on_tasks;
    attr->disabled = held || sampler->from_exec;
    attr->enable_on_exec = !held && sampler->from_exec;
    attr->read_format = sampler->counts_losses ? FORMAT_LOST : 0;
    AUTO_CLOSE int fd =
        counter_open(attr, target, percpu->cpu, -1, cgroup ? PERF_FLAG_PID_CGROUP : 0);
    if (fd < 0)
        return fd;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, percpu->fd) < 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &opened.id) < 0)
        return negative_errno();
    opened.fd = fd_take(&fd);
    buffer_add(&percpu->events, &opened, sizeof(opened));
    sampler->descriptors++;
    return 0;
}

/* Tasks and mappings are reported by an event that is never switched off. */
static int follower_of(const struct event_list *list)
{
    for (size_t e = 0; e < list->n; e++)
        if (list->events[e].kind == EVENT_SOFTWARE)
            return (int)e;
    return -1;
}

static void follow_tasks(const struct sampler *sampler, struct perf_event_attr *attr)
{
    attr->task = attr->comm = attr->comm_exec = attr->mmap = attr->mmap2 = 1;
    attr->build_id = sampler->build_ids;
}

static int explain(const struct sampler *sampler, const char *name, int r, struct error *error)
{
    int64_t most;
    if (r == -EACCES || r == -EPERM)
        return probe_explain_denial("sample that target", error);
    if (r == -EINVAL &&
        file_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate", &most) == 0 &&
        sampler->sampling.rate > (uint64_t)most)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the kernel allows %jd samples a second at present; ask for fewer, or "
                         "raise kernel.perf_event_max_sample_rate",
                         (intmax_t)most);
    if (r == -EINVAL || r == -EOPNOTSUPP)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the kernel cannot sample '%s' that way; try cpu-clock", name);
    return error_system(error, r, "cannot sample '%s'", name);
}

/* `target` is a thread, a cgroup's descriptor, or -1 for the whole CPU. */
static int attach_cpu(struct sampler *sampler, struct sampler_cpu *percpu, int target,
                      struct error *error)
{
    const struct plan *plan = &sampler->sampling.cached_plan->plan;
    const struct part *part = plan->parts, *end = part + plan->n_parts;
    while (part < end && part->cpus && !cpuset_has(part->cpus, percpu->cpu))
        part++;
    if (!cpuset_has(&sampler->cpus, percpu->cpu))
        part = end;
    int follower = follower_of(&plan->list), r = 0;
    const char *name = plan->list.events[0].name;
    if (follower < 0 || part == end) {
        struct perf_event_attr attr = idle_attr();
        follow_tasks(sampler, &attr);
        r = add_event(sampler, percpu, &attr, target, (struct open_event){.event = -1});
    }
    for (int e = 0; r == 0 && part < end && (size_t)e < plan->list.n; e++) {
        const struct event *event = &plan->list.events[e];
        if (part->counter_of[e] < 0)
            continue;
        struct perf_event_attr attr =
            sampling_attr(sampler, event, &part->counters[part->counter_of[e]]);
        if (e == follower)
            follow_tasks(sampler, &attr);
        name = event->name;
        struct open_event opened = {.event = e, .hardware = event->kind == EVENT_HARDWARE};
        r = add_event(sampler, percpu, &attr, target, opened);
        while (r < 0 && event->precise == PRECISE_MOST && attr.precise_ip > 0) {
            attr.precise_ip--;
            r = add_event(sampler, percpu, &attr, target, opened);
        }
    }
    /* The task has exited, or the CPU has just gone offline. */
    return r == 0 || r == -ESRCH || r == -ENODEV ? 0 : explain(sampler, name, r, error);
}

static int attach(struct sampler *sampler, int target, struct error *error)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < sampler->n_percpus; i++)
        r = attach_cpu(sampler, &sampler->percpus[i], target, error);
    return r;
}

static int check_descriptors(const struct sampler *sampler, size_t n_targets, struct error *error)
{
    const struct event_list *list = sampling_events(&sampler->sampling);
    size_t more = cpuset_count(&sampler->cpus) * (list->n - (follower_of(list) >= 0));
    size_t needed = sampler->n_percpus + n_targets * (sampler->n_percpus + more);
    /* Following more CPUs than are sampled must leave room for the watch's counters. */
    bool wide = sampler->n_percpus > cpuset_count(&sampler->cpus);
    if (needed <= sampler->max_descriptors / (wide ? 2 : 1))
        return 0;
    return error_set(error, ERROR_QUOTA,
                     "these stacks need %zu descriptors and your quota has %zu left; sample fewer "
                     "CPUs with -C, stop a watch, or ask for a higher user_max_descriptors",
                     needed, sampler->max_descriptors);
}

static int open_rings(struct sampler *sampler, size_t size)
{
    sampler->percpus = array_new(cpuset_count(&sampler->followed), sizeof(*sampler->percpus));
    sampler->counts_losses = true;
    CPUSET_FOREACH(cpu, &sampler->followed) {
        struct perf_event_attr attr = idle_attr();
        attr.disabled = 1;
        attr.read_format = FORMAT_LOST;
        int fd = kernel_open(&attr, getpid(), cpu, -1, 0);
        if (fd == -EINVAL) {
            sampler->counts_losses = false;
            attr.read_format = 0;
            fd = kernel_open(&attr, getpid(), cpu, -1, 0);
        }
        if (fd < 0)
            return fd;
        struct sampler_cpu *percpu = &sampler->percpus[sampler->n_percpus++];
        *percpu = (struct sampler_cpu){
            .cpu = cpu, .fd = fd, .on = sampler->on_tasks && !cpuset_has(&sampler->paused, cpu)};
        sampler->descriptors++;
        int r = ring_map(&percpu->ring, fd,
                         cpuset_has(&sampler->cpus, cpu) ? size : MIN(size, RING_USUAL));
        if (r < 0)
            return r;
        sampler->memory += percpu->ring.size + (size_t)getpagesize();
    }
    return 0;
}

/* The most samples that a CPU can take in a second, or 0 if that is not known. */
static uint64_t most_samples(const struct sampling *sampling)
{
    const struct event_list *list = sampling_events(sampling);
    for (size_t e = 0; !sampling->rate && e < list->n; e++)
        if (list->events[e].mode_rule != MODE_IGNORED)
            return 0;
    return list->n * (sampling->rate ?: NS_PER_S / sampling->period + 1);
}

/* Returns whether copies fit rings of that size. A default rate gives way first. */
static bool fit_copies(struct sampling *sampling, size_t ring_size)
{
    uint64_t room = ring_size * COPY_RINGFULS_PER_S, rate = sampling->rate;
    if (sampling->copy_size > 0 && sampling->rate_is_open) {
        uint64_t fitting = room / sampling->copy_size / sampling_events(sampling)->n;
        sampling->rate = MIN(rate, MAX(fitting, COPY_RATE_MIN + 1) - 1);
    }
    uint64_t samples = most_samples(sampling);
    while (sampling->copy_size >= COPY_SIZE_MIN &&
           (samples == 0 || samples * sampling->copy_size > room))
        sampling->copy_size /= 2;
    if (sampling->copy_size >= COPY_SIZE_MIN)
        return true;
    sampling->copy_size = 0;
    sampling->rate = rate;
    return false;
}

static size_t memory_of_rings(const struct sampler *sampler, size_t size)
{
    size_t n = cpuset_count(&sampler->followed), sampled = MIN(cpuset_count(&sampler->cpus), n);
    return sampled * size + (n - sampled) * MIN(size, RING_USUAL) + n * (size_t)getpagesize();
}

/* Smaller rings will do where memory is short. */
static size_t largest_ring(const struct sampler *sampler)
{
    struct sampling sampling = sampler->sampling;
    size_t wanted = sampling.rate * sampling_events(&sampling)->n * RING_BYTES_PER_HZ ?: RING_MAX;
    size_t size = RING_USUAL;
    while (size < MIN(wanted, RING_MAX))
        size *= 2;
    if (fit_copies(&sampling, COPY_RING_MAX))
        while (size < COPY_RING_MAX && 2 * size * cpuset_count(&sampler->cpus) <= COPY_RINGS_MAX)
            size *= 2;
    while (size > 0 && memory_of_rings(sampler, size) > sampler->max_memory)
        size /= 2;
    return size;
}

static int make_rings(struct sampler *sampler, struct error *error)
{
    struct sampling *sampling = &sampler->sampling;
    size_t page = (size_t)getpagesize();
    int r = 0;
    for (size_t size = largest_ring(sampler); size >= MAX(RING_MIN, page); size /= 2) {
        r = open_rings(sampler, size);
        if (r == 0) {
            fit_copies(sampling, size);
            return 0;
        }
        if (r != -ENOBUFS)
            return explain(sampler, sampling_events(sampling)->events[0].name, r, error);
        sampler_close(sampler);
    }
    if (r == -ENOBUFS)
        return error_set(error, ERROR_RESOURCES,
                         "no locked memory is left for stacks; stop a watch, or raise hpcd's limit "
                         "(LimitMEMLOCK, ulimit -l)");
    return error_set(error, ERROR_QUOTA,
                     "these stacks need %s of memory and your quota has %s left for it; sample "
                     "fewer CPUs with -C, stop a watch, or ask for a higher user_max_stack_memory",
                     label_size(memory_of_rings(sampler, MAX(RING_MIN, page))).text,
                     label_size(sampler->max_memory).text);
}

static int list_tasks(const struct sampler *sampler, struct task_list *tasks, struct error *error)
{
    int r = task_scan_list(sampler->scopes, sampler->n_scopes, &sampler->sampling.user, tasks);
    if (r == -E2BIG)
        return error_set(error, ERROR_TOO_LARGE, "the target has more than %d threads", TASKS_MAX);
    return r < 0 ? error_system(error, r, "cannot list the target's threads") : 0;
}

/* A member of admin_group may sample anybody, but may not read their memory. */
static bool may_copy_any(const struct user *user)
{
    return user->uid == 0 || user->uid == geteuid();
}

static bool are_all_allowed(const struct task_list *tasks, const struct user *user)
{
    for (size_t i = 0; i < tasks->n; i++) {
        int access = proc_check(tasks->tids[i], user);
        if (access != TASK_ALLOWED && access != TASK_GONE)
            return false;
    }
    return true;
}

/* As in tasks.c, only tasks of the first scan get events, so none is sampled twice; and an attempt
 * holds if the second finds nobody new. Returns 1 if a task has ceased to be the user's. */
static int attach_tasks(struct sampler *sampler, struct error *error)
{
    CLEANUP(task_list_free) struct task_list before = {0}, after = {0};
    int r = list_tasks(sampler, &before, error) ?: check_descriptors(sampler, before.n, error);
    struct sampling *sampling = &sampler->sampling;
    struct user reader = sampling->user;
    reader.admin &= may_copy_any(&reader);
    if (sampling->user.admin && !reader.admin && !are_all_allowed(&before, &reader))
        sampling->copy_size = 0;
    for (size_t i = 0; r == 0 && i < before.n; i++)
        r = attach(sampler, before.tids[i], error);
    r = r ?: !are_all_allowed(&before, sampling->copy_size > 0 ? &reader : &sampling->user);
    r = r ?: list_tasks(sampler, &after, error);
    sampler->raced = false;
    for (size_t i = 0; i < after.n; i++)
        sampler->raced |= !task_list_has(&before, after.tids[i]);
    sampler->denied = after.denied > 0 && sampler->scopes[0]->kind == SCOPE_PROCESS;
    if (r == 0)
        task_scan_tasks(&sampler->task_scan, &after, &sampler->sampling.user);
    return r;
}

/* Tasks are scanned as they turn up, so those that never run cost nothing. */
static int attach_cpus(struct sampler *sampler, struct error *error)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < sampler->n_scopes; i++) {
        const struct scope *scope = sampler->scopes[i];
        r = attach(sampler, scope->kind == SCOPE_CGROUP ? scope->fd : -1, error);
        if (r < 0 && !scope_exists(scope))
            r = 0;
    }
    return r;
}

int sampler_open(struct sampler *sampler, struct error *error)
{
    enum scope_kind kind = sampler->n_scopes > 0 ? sampler->scopes[0]->kind : SCOPE_CGROUP;
    sampler->on_tasks = kind == SCOPE_PROCESS || !sampler->sampling.user.admin;
    /* The flag that marks a build id leaks into the records of whoever is served next, and perf
     * then misreads them. CPU-wide events are served first, and for everybody's processes. */
    sampler->build_ids = sampler->on_tasks;
    if (!sampler->on_tasks && !may_copy_any(&sampler->sampling.user))
        sampler->sampling.copy_size = 0;
    if (sampler->n_scopes == 0) {
        fit_copies(&sampler->sampling, largest_ring(sampler));
        return 0;
    }
    uint64_t deadline = monotonic_ns() + NS_PER_S;
    for (int attempts = 1;; attempts++) {
        int r = make_rings(sampler, error)
                    ?: (sampler->on_tasks ? attach_tasks : attach_cpus)(sampler, error);
        if (r < 0 && error->kind == ERROR_QUOTA &&
            cpuset_count(&sampler->followed) > cpuset_count(&sampler->cpus)) {
            sampler_close(sampler);
            sampler->followed = sampler->cpus;
            sampler->narrowed = true;
            attempts--;
            continue;
        }
        bool last = attempts == ATTEMPTS_MAX || monotonic_ns() > deadline;
        if (r < 0 || (r == 0 && (last || !sampler->raced)))
            return r;
        if (last)
            return error_set(error, ERROR_DENIED,
                             "the target's tasks gained privileges as they were being attached; "
                             "try again, or ask an administrator");
        sampler_close(sampler);
    }
}

static struct open_event *events_of(const struct sampler_cpu *percpu, size_t *n)
{
    *n = percpu->events.size / sizeof(struct open_event);
    return (struct open_event *)percpu->events.data;
}

void sampler_close(struct sampler *sampler)
{
    while (sampler->n_percpus > 0) {
        struct sampler_cpu *percpu = &sampler->percpus[--sampler->n_percpus];
        size_t n;
        struct open_event *events = events_of(percpu, &n);
        while (n > 0)
            fd_close(&events[--n].fd);
        buffer_free(&percpu->events);
        ring_unmap(&percpu->ring);
        fd_close(&percpu->fd);
    }
    free(TAKE(sampler->percpus));
    buffer_free(&sampler->task_scan);
    sampler->descriptors = sampler->memory = 0;
}

static int compare_id(const void *id, const void *item)
{
    uint64_t a = *(const uint64_t *)id, b = ((const struct open_event *)item)->id;
    return (a > b) - (a < b);
}

int sampler_cpu_event(const struct sampler_cpu *percpu, uint64_t id)
{
    size_t n;
    const struct open_event *events = events_of(percpu, &n);
    const struct open_event *found =
        n ? bsearch(&id, events, n, sizeof(*events), compare_id) : NULL;
    return found ? found->event : -1;
}

void sampler_cpu_switch(struct sampler_cpu *percpu, bool on)
{
    size_t n;
    const struct open_event *events = events_of(percpu, &n);
    for (size_t i = 0; on != percpu->on && i < n; i++)
        if (events[i].hardware)
            (on ? kernel_enable : kernel_disable)(events[i].fd);
    percpu->on = on;
}

int64_t sampler_cpu_read_losses(const struct sampler *sampler, const struct sampler_cpu *percpu)
{
    if (!sampler->counts_losses)
        return -EOPNOTSUPP;
    size_t n;
    const struct open_event *events = events_of(percpu, &n);
    int64_t lost = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t values[2];
        if (kernel_read(events[i].fd, values, sizeof(values)) != sizeof(values))
            return -EIO;
        lost += (int64_t)values[1];
    }
    return lost;
}
