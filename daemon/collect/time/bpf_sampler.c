#include "daemon/collect/time/bpf_sampler.h"

#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "daemon/base/bpf/object.h"
#include "daemon/base/journal.h"
#include "daemon/base/proc.h"
#include "daemon/collect/time/bpf_sampler_shared.h"
#include "daemon/collect/time/file_calls.h"
#include "daemon/collect/time/libraries.h"
#include "daemon/collect/time/tickless.h"
#include "util/map.h"

static struct {
    bool running;
    struct error error;
    int tick;
    int walks[2]; /* of cgroups, and of trees */
    int targets;
} sampler;

static int load(struct error *error)
{
    AUTO_CLOSE int tick = -1, of_cgroups = -1, of_trees = -1;
    struct timespec period;
    clock_getres(CLOCK_MONOTONIC_COARSE, &period);
    const struct sampler_settings settings = {(uint32_t)getpagesize(), (uint32_t)period.tv_nsec,
                                              SYS_sched_yield, "%ps"};
    const struct object_map maps[] = {{"hpcd_targets", 0, 0, &sampler.targets}};
    const struct object_program programs[] = {
        {"hpcd_tick", &tick}, {"hpcd_of_cgroups", &of_cgroups}, {"hpcd_of_trees", &of_trees}};
    int r = object_load(&(struct object){OBJECT_SAMPLER, &settings, sizeof(settings), maps,
                                         ARRAY_SIZE(maps), programs, ARRAY_SIZE(programs)},
                        error);
    if (r < 0)
        return r;
    if ((r = sampler.walks[0] = object_attach_iterator(of_cgroups)) < 0 ||
        (r = sampler.walks[1] = object_attach_iterator(of_trees)) < 0 ||
        (r = sampler.tick = object_attach(tick, "hrtimer_expire_exit")) < 0)
        return error_system(error, r, "cannot attach a BPF program");
    return 0;
}

void bpf_sampler_start(void)
{
    sampler.walks[0] = sampler.walks[1] = sampler.targets = -1;
    sampler.running = load(&sampler.error) == 0;
    if (sampler.running) {
        object_count_map(sampler.targets);
        return;
    }
    journal_warning("BPF cannot sample where a job's time goes: %s", sampler.error.text);
    fd_close(&sampler.walks[0]);
    fd_close(&sampler.walks[1]);
    fd_close(&sampler.targets);
}

const char *bpf_sampler_failure(void)
{
    return *sampler.error.text ? sampler.error.text : NULL;
}

static bool serves(UNUSED const struct look *look)
{
    return sampler.running && !tickless_needs_clocks();
}

/* A reading in a walk. Those of one target are in a list. */
struct wanted {
    uint64_t id;
    struct time_reading *reading;
    struct wanted *next;
};

struct walk {
    struct map by_id;
    struct buffer current; /* of struct time_reading *: those that the latest thread is in */
    bool after_thread;
};

#define FOREACH_CURRENT(each, walk)                                                                \
    for (struct time_reading * *(each) = (void *)(walk)->current.data;                             \
         (walk)->current.size > 0 && (char *)(each) < (walk)->current.data + (walk)->current.size; \
         (each)++)

static void take_target(struct walk *walk, const struct sampler_target *target)
{
    if (walk->after_thread)
        buffer_clear(&walk->current);
    walk->after_thread = false;
    for (const struct wanted *wanted = map_get(&walk->by_id, OBJECT_KEY(target->id)); wanted;
         wanted = wanted->next)
        buffer_add(&walk->current, &wanted->reading, sizeof(struct time_reading *));
}

static void take_thread(struct walk *walk, const struct sampler_thread *found)
{
    const struct thread_reading thread = {
        .pid = (pid_t)found->pid,
        .tid = (pid_t)found->tid,
        .start_ns = found->start_ns,
        .state = found->blocked    ? THREAD_BLOCKED
                 : found->runnable ? THREAD_RUNNABLE
                                   : THREAD_ASLEEP,
        .cpu = (int)found->cpu,
        .counts = {found->cpu_ns, found->user_ticks, found->system_ticks, found->queued_ns,
                   found->read_bytes, found->write_bytes, found->read_calls, found->write_calls},
        .file_wait = found->blocked && is_file_wait(found->call) ? found->call_mark : 0,
    };
    walk->after_thread = true;
    FOREACH_CURRENT(reading, walk)
    buffer_add(&(*reading)->threads, &thread, sizeof(thread));
}

static void take_sample(const struct walk *walk, const struct sampler_sample *sample)
{
    struct code_place place = sample->place;
    place.device = makedev(place.device >> 20, place.device & 0xfffff);
    FOREACH_CURRENT(reading, walk)
    {
        const struct buffer *threads = &(*reading)->threads;
        struct thread_reading *thread =
            (struct thread_reading *)(threads->data + threads->size) - 1;
        if (sample->ns <= (*reading)->before_ns)
            continue;
        thread_add_sample(thread, sample->mode, &place, sample->yields);
        thread->file_samples += (float)is_file_call(sample->new_call);
    }
}

static void take_records(struct buffer *input, void *walk)
{
    static const size_t sizes[] = {
        [SAMPLER_TARGET] = sizeof(struct sampler_target),
        [SAMPLER_THREAD] = sizeof(struct sampler_thread),
        [SAMPLER_SAMPLE] = sizeof(struct sampler_sample),
    };
    size_t at = 0;
    while (input->size - at >= sizeof(uint64_t)) {
        const void *record = input->data + at;
        uint64_t kind = *(const uint64_t *)record;
        if (input->size - at < sizes[kind])
            break;
        at += sizes[kind];
        if (kind == SAMPLER_TARGET)
            take_target(walk, record);
        else if (kind == SAMPLER_THREAD)
            take_thread(walk, record);
        else
            take_sample(walk, record);
    }
    buffer_consume(input, at);
}

static int call_on_targets(enum bpf_cmd command, const uint64_t *ids, const uint64_t *after_ns,
                           size_t n)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.batch.map_fd = (uint32_t)sampler.targets;
    attr.batch.keys = (uintptr_t)ids;
    attr.batch.values = (uintptr_t)after_ns;
    attr.batch.count = (uint32_t)n;
    return object_call(command, &attr);
}

/* The kernel has asked neither who is looking, nor whether the pid is still the target's. */
static void hide_forbidden(struct time_reading *reading)
{
    struct thread_reading *threads = (struct thread_reading *)reading->threads.data;
    size_t n =
        proc_holds_pid(reading->look->target.fd) ? reading->threads.size / sizeof(*threads) : 0;
    size_t n_left = 0;
    pid_t checked = 0;
    bool allowed = false;
    for (size_t i = 0; i < n; i++) {
        if (threads[i].pid != checked)
            allowed = proc_check(threads[i].tid, &reading->look->user) == TASK_ALLOWED;
        checked = threads[i].pid;
        if (allowed)
            threads[n_left++] = threads[i];
    }
    reading->threads.size = n_left * sizeof(*threads);
}

static void read_some(struct time_reading *readings, size_t n)
{
    bool of_trees = readings->look->target.is_process;
    AUTO_FREE struct wanted *all = array_new(n, sizeof(*all));
    AUTO_FREE uint64_t *ids = array_new(2 * n, sizeof(*ids));
    uint64_t *after_ns = ids + n;
    struct walk walk = {0};
    for (size_t i = 0; i < n; i++) {
        uint64_t id = readings[i].look->target.id | (of_trees ? SAMPLER_TREE_BIT : 0);
        all[i] = (struct wanted){id, &readings[i], map_get(&walk.by_id, OBJECT_KEY(id))};
        map_put(&walk.by_id, OBJECT_KEY(all[i].id), &all[i]);
    }
    size_t n_ids = 0;
    const struct wanted *first;
    MAP_FOREACH(first, &walk.by_id) {
        after_ns[n_ids] = UINT64_MAX;
        for (const struct wanted *wanted = first; wanted; wanted = wanted->next)
            after_ns[n_ids] = MIN(after_ns[n_ids], wanted->reading->before_ns);
        ids[n_ids++] = first->id;
    }
    bool walked = call_on_targets(BPF_MAP_UPDATE_BATCH, ids, after_ns, n_ids) == 0 &&
                  object_iterate(sampler.walks[of_trees], take_records, &walk);
    call_on_targets(BPF_MAP_DELETE_BATCH, ids, NULL, n_ids);
    map_free(&walk.by_id, NULL);
    buffer_free(&walk.current);
    for (size_t i = 0; i < n; i++) {
        readings[i].failure = walked ? NULL : "hpcd could not walk the tasks";
        if (of_trees)
            hide_forbidden(&readings[i]);
    }
}

static void read_all(struct time_reading *readings, size_t n)
{
    for (size_t done = 0; done < n; done += SAMPLER_TARGETS_MAX)
        read_some(readings + done, MIN(n - done, SAMPLER_TARGETS_MAX));
}

const struct time_sampler bpf_sampler = {.serves = serves, .read = read_all};
