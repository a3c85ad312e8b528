#include "pmu/probe.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>

#include "util/file.h"

static const struct group_place self = {.kind = PLACE_SELF, .cpu = -1};

static int try_open(struct event_code code, const struct group_place *place)
{
    AUTO_CLOSE int fd = -1;
    return group_open(&code, 1, place, &fd, NULL);
}

static bool opens(uint32_t type, uint64_t config, enum event_mode mode)
{
    return try_open((struct event_code){.type = type, .config = config, .mode = mode}, &self) == 0;
}

static void find_cores(struct machine *machine)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list();
    for (size_t i = 0; i < all.n && machine->n_cores < CORE_PMUS_MAX; i++) {
        struct cpuset cpus;
        if (all.items[i].role == PMU_CORE && sysfs_cpus(&all.items[i], &cpus) == 0 &&
            cpuset_count(&cpus) > 0)
            machine->cores[machine->n_cores++] =
                (struct core){.pmu = all.items[i], .cpu = cpuset_next(&cpus, -1)};
    }
    if (machine->n_cores == 0)
        machine->cores[machine->n_cores++].pmu = (struct pmu){"cpu", PERF_TYPE_RAW, PMU_CORE};
    if (machine->n_cores == 1)
        machine->cores[0].cpu = -1;
    for (size_t i = 0; i < machine->n_cores; i++)
        core_measure(&machine->cores[i]);
}

void probe_machine(struct machine *machine)
{
    /* Held throughout: the kernel waits for a grace period whenever its first counter opens. */
    AUTO_CLOSE int held = -1;
    *machine = (struct machine){.counts = group_open(&clock_code, 1, &self, &held, NULL) == 0};
    machine->counts_kernel = opens(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, MODE_ALL);
    struct group_place here = {.kind = PLACE_CPU, .cpu = sched_getcpu()};
    machine->counts_cpus = try_open(clock_code, &here) == 0;
    machine->has_pmu = opens(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, MODE_USER);
    machine->has_watchdog = sysfs_has_watchdog();
    if (machine->has_pmu)
        find_cores(machine);
}

int probe_explain_denial(const char *what, struct error *error)
{
    int64_t level;
    if (file_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &level) < 0)
        return error_set(error, ERROR_KERNEL_DENIED,
                         "this kernel has no perf events; boot one built with CONFIG_PERF_EVENTS");
    if (geteuid() == 0)
        return error_set(error, ERROR_KERNEL_DENIED,
                         "the kernel does not let even root %s here; in a container, grant "
                         "CAP_PERFMON and CAP_SYS_ADMIN and allow perf_event_open",
                         what);
    /* A service counts with its own rights, so sudo would do nothing for its client. */
    if (getenv("NOTIFY_SOCKET"))
        return error_set(error, ERROR_KERNEL_DENIED,
                         "the kernel does not let hpcd %s (kernel.perf_event_paranoid is %d); its "
                         "unit must grant %s and allow perf_event_open; see 'hpcctl doctor'",
                         what, (int)level, level > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
    return error_set(error, ERROR_KERNEL_DENIED,
                     "the kernel does not let this user %s (kernel.perf_event_paranoid is %d); "
                     "use sudo, or ask an administrator to run hpcd as a service or to lower "
                     "that setting",
                     what, (int)level);
}

int probe_box_place(const struct pmus *boxes, struct group_place *place)
{
    struct cpuset cpus;
    int r = boxes->n > 0 ? sysfs_cpus(boxes->items, &cpus) : -ENODEV;
    if (r == 0)
        *place = (struct group_place){
            .kind = PLACE_CPU, .cpu = cpuset_next(&cpus, -1), .box = boxes->items->type};
    return r;
}

static int try_core(const struct core *core, const struct event *event)
{
    /* Any CPU would open pcm-raw's TopDownSlots, as a general event that counts nothing. */
    if (event->fixed && event->code.config == INTEL_SLOTS && !core->has_slots)
        return -ENOENT;
    if (core_lacks(core, &event->code))
        return -ENOENT;
    struct event_code codes[] = {core_slots(core, event->code.mode), core_code(core, event->code)};
    struct group_place place = {.kind = PLACE_SELF, .cpu = core_trial_cpu(core)};
    if (!core_needs_slots(core, &codes[1]))
        return try_open(codes[1], &place);
    int r = probe_group(codes, ARRAY_SIZE(codes), &place, false);
    return r == 0 ? -EINVAL : MIN(r, 0);
}

static int try_cores(const struct machine *machine, struct event *event)
{
    int result = -ENOENT;
    for (size_t i = 0; i < machine->n_cores && !is_shortage(result); i++) {
        const struct core *core = &machine->cores[i];
        if (*event->pmu && !streq(event->pmu, core->pmu.name))
            continue;
        result = try_core(core, event);
        event->cores |= (unsigned)(result == 0) << i;
    }
    return event->cores && !is_shortage(result) ? 0 : result;
}

static int try_event(const struct machine *machine, struct event *event)
{
    if (event->kind == EVENT_HARDWARE)
        return try_cores(machine, event);
    if (event->kind != EVENT_UNCORE)
        return try_open(event->code, &self);
    CLEANUP(pmus_free) struct pmus boxes = {0};
    struct group_place place;
    return sysfs_find(event->pmu, &boxes) ?: probe_box_place(&boxes, &place)
               ?: try_open(event->code, &place);
}

int probe_event(const struct machine *machine, struct event *event, struct error *error)
{
    if (!machine->counts)
        return probe_explain_denial("count any event", error);
    if (event->kind == EVENT_HARDWARE && !machine->has_pmu)
        event->unavailable = NO_PMU;
    if (!event->unavailable && failed_events_has(machine->failed, event))
        event->unavailable = FAILED_SELFTEST;
    if (event->unavailable)
        return 0;
    if (event->code.mode & MODE_KERNEL && !machine->counts_kernel) {
        if (event->mode_rule == MODE_OBEYED)
            return probe_explain_denial("count in kernel mode", error);
        if (event->mode_rule == MODE_FORCED) {
            event->unavailable = "it occurs in the kernel, where perf_event_paranoid does not let "
                                 "this user count";
            return 0;
        }
        event->code.mode = MODE_USER;
    }
    /* Its number proves that a tracepoint exists, and closing one takes tens of milliseconds. */
    if (event->kind == EVENT_TRACEPOINT)
        return 0;

    int r = try_event(machine, event);
    if (is_shortage(r))
        return error_system(error, r, "cannot open '%s'", event->name);
    if (r == -EACCES || r == -EPERM)
        event->unavailable = "the kernel keeps this event for more privileged users";
    else if (r < 0 && event->kind == EVENT_HARDWARE)
        event->unavailable = "this CPU's PMU has no such event";
    else if (r < 0 && event->kind == EVENT_UNCORE)
        event->unavailable = "its PMU refuses that code";
    else if (r < 0 && !(r == -ENOSPC && event->kind == EVENT_BREAKPOINT))
        event->unavailable = "this kernel or CPU does not support it";
    return 0;
}

int probe_group(const struct event_code *codes, size_t n, const struct group_place *place, bool run)
{
    /* Arm's driver leaves a disabled leader out of its check, unless an exec would enable it. */
    struct group_place checked = *place;
    checked.from_exec = place->kind == PLACE_SELF;
    int fds[EVENTS_MAX];
    int r = group_open(codes, n, &checked, fds, NULL);
    if (r < 0)
        return is_shortage(r) ? r : 0;
    struct reading readings[EVENTS_MAX] = {0};
    bool ran = !run ||
               (group_enable(fds) == 0 && group_read(fds, n, readings) == 0 && readings[0].running);
    group_close(fds, n);
    return ran;
}
