/* What the collectors read on a node: a job's processes and cgroup, the network's files, and the
 * answers of hpcd-gpu. Also the self-test's file.
 *
 * A line "==NAME" starts the new text of the file that has that name, and "==look" has each
 * collector look. The job's one process is this one, and `comm` is a name that it really takes. */
#include <fcntl.h>
#include <sys/prctl.h>

#include "daemon/base/proc_maps.h"
#include "daemon/base/rank.h"
#include "daemon/collect/counter_files.h"
#include "daemon/collect/gpu_helper.h"
#include "daemon/collect/tasks/process.h"
#include "daemon/collect/time/libraries.h"
#include "pmu/failed.h"
#include "record/ceilings.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/targets.h"
#include "util/file.h"

#define MARK "\n=="
#define SECTIONS_MAX 64
#define CGROUP "node/cgroup/"
#define ETHERNET "node/sys/class/net/eth0/"
#define PORT "node/sys/class/infiniband/mlx5_0/ports/1/counters/"

static const char *const files[] = {
    "node/environ",
    "node/mountinfo",
    "node/mountstats",
    "node/nfs",
    "node/gpu",
    "node/proc/fs/lustre/llite/fs/stats",
    ETHERNET "type",
    ETHERNET "statistics/rx_bytes",
    ETHERNET "statistics/tx_bytes",
    PORT "port_rcv_data",
    PORT "port_xmit_data",
    CGROUP "cpu.stat",
    CGROUP "cpu.pressure",
    CGROUP "memory.events",
    CGROUP "memory.max",
    CGROUP "memory.peak",
    CGROUP "memory.stat",
};

/* Empty in the other targets. */
static struct scratch_path root;

static const char *find_file(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (streq(basename(files[i]), name))
            return files[i];
    return NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(node_root);
const char *__wrap_node_root(void)
{
    return *root.text ? root.text : __real_node_root();
}

WRAPPED(file_read);
int __wrap_file_read(int dirfd, const char *path, size_t limit, struct buffer *out)
{
    const char *own = *root.text && skip_prefix(path, "/proc/") ? find_file(basename(path)) : NULL;
    if (own && streq(basename(path), "environ") &&
        !streq(path, label_printf("/proc/%d/environ", getpid()).text))
        return -EACCES;
    return __real_file_read(dirfd, own ? scratch_path(own).text : path, limit, out);
}

WRAPPED(gpu_helper_ask);
json_t *__wrap_gpu_helper_ask(const struct buffer *request, const char **why)
{
    expect_json_lines(request->data, request->size);
    json_t *answer = json_load_file(scratch_path("node/gpu").text, 0, NULL);
    *why = answer ? NULL : "hpcd-gpu has ended";
    return answer;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* A name changes nothing else that is read of a process. */
static void check_name(const char *name)
{
    struct process process;
    expect(prctl(PR_SET_NAME, name) == 0);
    expect(process_read(getpid(), true, &(size_t){0}, NULL, &process) == 0);
    expect(strncmp(process.name, name, TASK_NAME_SIZE - 1) == 0);
    expect(process.memory.parent == getppid() &&
           proc_status_number(getpid(), "Tgid:") == (uint64_t)getpid());
}

static void check_maps(char *text, const char *end)
{
    size_t size;
    struct proc_map map;
    for (char *line; (line = next_line(&text, end, &size));)
        if (proc_maps_parse(line, &map))
            expect(map.path >= line && map.path <= line + size &&
                   library_class(basename(map.path)) < TIME_CLASSES);
}

static void check_selftest(const char *text, size_t size)
{
    json_auto_t *record = json_loadb(text, size, 0, NULL);
    struct failed_events failed;
    struct error error = {0};
    struct ceilings ceilings;
    if (!accepted(failed_events_read(record, &failed, &error), &error))
        return;
    expect(failed.n <= json_array_size(json_object_get(record, "failed")));
    if (!ceilings_read(record, &ceilings))
        return;
    json_auto_t *header = json_pack("{s:o}", "ceilings", ceilings_describe(&ceilings));
    expect(ceilings_read(header, &ceilings));
}

static json_t *members_of(void (*write)(const void *, struct buffer *), const void *state)
{
    AUTO_BUFFER struct buffer out = {0};
    buffer_add_text(&out, "{\"\":0");
    if (write)
        write(state, &out);
    buffer_add_text(&out, "}\n");
    fuzz_trace(out.data, out.size);
    return expect_json(out.data, out.size);
}

/* The collectors of time and of energy go by the clock, and by nothing that is in the input. */
static bool is_fuzzed(const struct collector *collector)
{
    return !collector->pace && !collector->stands_in && !streq(collector->name, "energy");
}

static void look_once(const struct collector *collector, struct look *look)
{
    for (struct look_value *value = look->values; value < look->values + ARRAY_SIZE(look->values);
         value++)
        *value =
            (struct look_value){.before = value->how == LOOK_SET ? value->value : value->before};
    if (collector->prepare)
        collector->prepare(look, 1);
    if (collector->read_all)
        collector->read_all(look, 1);
    else
        collector->read(look);
    look->first = false;
    for (size_t i = 0; i < collector->n; i++)
        expect(look->values[i].how != LOOK_UNKNOWN || look->values[i].why);
}

static void clear_state(const struct collector *collector, void *state)
{
    if (collector->discard)
        collector->discard(state);
    memset(state, 0, collector->size);
}

/* Files that stay the same give no traffic, and the summary and the state are JSON. */
static void finish(const struct collector *collector, struct look *look)
{
    look_once(collector, look);
    look->last = true;
    look_once(collector, look);
    for (size_t i = 0; i < collector->n; i++)
        expect(collector->measurements[i].of != OF_NODE || look->values[i].value == 0);
    if (!collector->save)
        return;
    json_decref(members_of(collector->conclude, look->state));
    json_decref(members_of(collector->conclude_memory, look->state));
    json_auto_t *saved = members_of(collector->save, look->state);
    clear_state(collector, look->state);
    collector->restore(look->state, saved);
    json_decref(members_of(collector->save, look->state));
    clear_state(collector, look->state);
}

static void take_section(char *name, char *end, struct look *looks)
{
    char *text = name;
    next_line(&text, end, &(size_t){0});
    text = MIN(text, end);
    *end = '\0';
    size_t size = (size_t)(end - text);
    if (find_file(name))
        scratch_write(find_file(name), text, size);
    else if (streq(name, "comm"))
        check_name(text);
    else if (streq(name, "maps"))
        check_maps(text, end);
    else if (streq(name, "selftest"))
        check_selftest(text, size);
    for (size_t c = 0; streq(name, "look") && c < collectors.n; c++)
        if (is_fuzzed(collectors.rows[c]))
            look_once(collectors.rows[c], &looks[c]);
}

static void begin(void)
{
    model_begin();
    collectors_init();
    root = scratch_path("node");
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        unlink(scratch_path(files[i]).text);
    struct label pid = label_printf("%d\n", getpid());
    scratch_write(CGROUP "cgroup.procs", pid.text, strlen(pid.text));
    scratch_write(CGROUP "cgroup.events", "", 0);
    scratch_write(ETHERNET "device", "", 0);
}

static void run(char *text, size_t size)
{
    char name[TASK_NAME_SIZE];
    expect(prctl(PR_GET_NAME, name) == 0);
    begin();
    AUTO_CLOSE int cgroup = open(scratch_path(CGROUP).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct look looks[COLLECTORS_MAX] = {0};
    for (size_t c = 0; c < collectors.n; c++)
        looks[c] = (struct look){
            .target = {.id = 1, .fd = cgroup, .name = "/job_1", .whole = true},
            .watch = "wwwwwwwwwwwwwwww",
            .job.exists = true,
            .tenancy = {.in_job = true, .alone = true, .goes_on = true},
            .user = user_self(),
            .first = true,
            .state = calloc(1, 1 + collectors.rows[c]->size),
        };
    char *end = text + size, *at = skip_prefix(text, "==") ? text + 2 : NULL;
    for (size_t i = 0; at && i < SECTIONS_MAX; i++) {
        char *next = memmem(at, (size_t)(end - at), MARK, strlen(MARK));
        take_section(at, next ?: end, looks);
        at = next ? next + strlen(MARK) : NULL;
    }
    struct rank_identity rank;
    if (rank_identify(getpid(), &looks->user, &rank))
        expect(rank.number <= INT32_MAX);
    for (size_t c = 0; c < collectors.n; c++) {
        if (is_fuzzed(collectors.rows[c]))
            finish(collectors.rows[c], &looks[c]);
        free(looks[c].state);
    }
    expect(prctl(PR_SET_NAME, name) == 0);
}

const struct target target_node = {"node", run, false};
