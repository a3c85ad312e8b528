#include "daemon/source/bpf/foreign_probe.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/journal.h"
#include "daemon/base/proc.h"
#include "daemon/source/bpf/foreign_probe_shared.h"
#include "pmu/kernel.h"
#include "util/json.h"

#define ACCOUNT_EVENTS_MIN 1024
#define ACCOUNT_EVENTS_PER_CPU 16
#define FULL_ACCOUNTS 4
#define BATCH 256

_Static_assert(FOREIGN_PMUS_MAX == CORE_PMUS_MAX, "a type for each core");

static const struct fdstore_name store_name = {"Fforeign"};

void foreign_probe_destroy(struct foreign_probe *probe)
{
    mapping_close(&probe->state);
    mapping_close(&probe->consumer);
    mapping_close(&probe->producer);
    for (size_t i = 0; probe->running && i < FOREIGN_FDS; i++)
        fd_close(&probe->fds[i]);
    probe->running = false;
}

/* Takes the descriptors, unless it fails. */
static int take_over(struct foreign_probe *probe, int *fds)
{
    size_t page = (size_t)getpagesize();
    struct bpf_map_info info;
    int r = object_map_info(fds[FOREIGN_FD_EVENTS], BPF_MAP_TYPE_HASH, &info)
                ?: mapping_open_array(&probe->state, fds[FOREIGN_FD_ACCOUNTS], 1,
                                      sizeof(struct foreign_probe_state), true)
                ?: mapping_open(&probe->consumer, fds[FOREIGN_FD_WAKE], 0, page, true)
                ?: mapping_open(&probe->producer, fds[FOREIGN_FD_WAKE], page, page, false);
    if (r < 0 || info.value_size != sizeof(struct foreign_event)) {
        foreign_probe_destroy(probe);
        return r ?: -EINVAL;
    }
    ((struct foreign_probe_state *)probe->state.start)->daemon_pid = (uint32_t)getpid();
    for (size_t i = 0; i < FOREIGN_FDS; i++)
        probe->fds[i] = fd_take(&fds[i]);
    probe->running = true;
    return 0;
}

static bool adopt(UNUSED const struct fdstore_name *name, const char *note, int *fds, size_t n,
                  void *context)
{
    struct foreign_probe *probe = context;
    json_auto_t *about = json_loads(note, 0, NULL);
    return probe && !probe->running && json_get_u64(about, "layout") == FOREIGN_PROBE_LAYOUT &&
           n == FOREIGN_FDS && take_over(probe, fds) == 0;
}

void foreign_probe_adopt(struct foreign_probe *probe, bool wanted)
{
    fdstore_open_marked(*store_name.text, adopt, wanted ? probe : NULL);
    if (probe->running)
        object_count_map(probe->fds[FOREIGN_FD_EVENTS]);
}

/* The program runs on every CPU, whichever the event is on and although that is disabled. */
static int attach(uint32_t kprobe_type, const char *function, int program, int *fd,
                  struct error *error)
{
    struct perf_event_attr attr = {.size = sizeof(attr),
                                   .type = kprobe_type,
                                   .disabled = 1,
                                   .kprobe_func = (uintptr_t)function};
    int r = *fd = kernel_open(&attr, -1, sched_getcpu(), -1, 0);
    if (r >= 0 && ioctl(*fd, PERF_EVENT_IOC_SET_BPF, program) < 0)
        r = negative_errno();
    return r < 0 ? error_system(error, r, "cannot put a kprobe on the kernel's %s()", function) : 0;
}

static int load(struct foreign_probe *probe, const struct machine *machine, uint32_t kprobe_type,
                struct error *error)
{
    struct foreign_probe_settings settings = {
        .account_max =
            (uint32_t)MAX(ACCOUNT_EVENTS_MIN, ACCOUNT_EVENTS_PER_CPU * get_nprocs_conf())};
    for (size_t i = 0; i < machine->n_cores; i++)
        settings.pmu_types[i] = machine->cores[i].pmu.type;
    int fds[FOREIGN_FDS] = {[0 ... FOREIGN_FDS - 1] = -1};
    AUTO_CLOSE int on_open = -1;
    AUTO_CLOSE int on_close = -1;
    const struct object_map maps[] = {
        {"hpcd_foreign", FULL_ACCOUNTS * settings.account_max, 0, &fds[FOREIGN_FD_EVENTS]},
        {"hpcd_accounts", 0, 0, &fds[FOREIGN_FD_ACCOUNTS]},
        {"hpcd_wake", (uint32_t)getpagesize(), 0, &fds[FOREIGN_FD_WAKE]},
    };
    const struct object_program programs[] = {{"hpcd_opened", &on_open},
                                              {"hpcd_closed", &on_close}};
    int r = object_load(&(struct object){OBJECT_FOREIGN_PROBE, &settings, sizeof(settings), maps,
                                         ARRAY_SIZE(maps), programs, ARRAY_SIZE(programs)},
                        error);
    if (r == 0 && (r = take_over(probe, fds)) < 0)
        error_system(error, r, "cannot map a BPF program's memory");
    for (size_t i = 0; i < FOREIGN_FDS; i++)
        fd_close(&fds[i]);
    /* In this order, so that nothing is seen to open and then closes unseen. */
    return r ?: attach(kprobe_type, "perf_event_release_kernel", on_close,
                       &probe->fds[FOREIGN_FD_CLOSED], error)
             ?: attach(kprobe_type, "perf_install_in_context", on_open,
                       &probe->fds[FOREIGN_FD_OPENED], error);
}

int foreign_probe_start(struct foreign_probe *probe, const struct machine *machine,
                        struct error *error)
{
    if (probe->running)
        return 0;
    CLEANUP(pmus_free) struct pmus kprobe = {0};
    if (sysfs_find("kprobe", &kprobe) < 0 || kprobe.n == 0)
        return error_set(error, ERROR_UNAVAILABLE,
                         "this kernel has no kprobes; use one built with CONFIG_KPROBE_EVENTS");
    if (!proc_in_first_pid_namespace())
        return error_set(error, ERROR_UNAVAILABLE, "hpcd is in a pid namespace");
    int r = load(probe, machine, kprobe.items->type, error);
    if (r < 0) {
        foreign_probe_destroy(probe);
        return r;
    }
    object_count_map(probe->fds[FOREIGN_FD_EVENTS]);
    AUTO_BUFFER struct buffer note = {0}, fds = {0};
    buffer_printf(&note, "{\"layout\":%d}", FOREIGN_PROBE_LAYOUT);
    buffer_add(&fds, probe->fds, sizeof(probe->fds));
    r = fdstore_add(&store_name, &note, &fds);
    if (r < 0)
        journal_warning("a restart will take back the counters that jobs' programs use: %s",
                        strerror(-r));
    return 0;
}

int foreign_probe_list(struct foreign_probe *probe, struct buffer *events)
{
    /* First, so that any change that the listing misses wakes the reader again. */
    __atomic_store_n((uint64_t *)probe->consumer.start,
                     __atomic_load_n((uint64_t *)probe->producer.start, __ATOMIC_ACQUIRE),
                     __ATOMIC_SEQ_CST);
    uint64_t keys[BATCH];
    uint32_t position = 0;
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.batch.map_fd = (uint32_t)probe->fds[FOREIGN_FD_EVENTS];
    attr.batch.keys = (uintptr_t)keys;
    attr.batch.in_batch = attr.batch.out_batch = (uintptr_t)&position;
    int r = 0;
    while (r == 0) {
        attr.batch.values = (uintptr_t)buffer_reserve(events, BATCH * sizeof(struct foreign_event));
        attr.batch.count = BATCH;
        r = object_call(BPF_MAP_LOOKUP_BATCH, &attr);
        if (r == 0 || r == -ENOENT)
            events->size += attr.batch.count * sizeof(struct foreign_event);
    }
    return r == -ENOENT ? 0 : r;
}
