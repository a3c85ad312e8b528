#include "tests/unit/kernel_rig.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "daemon/source/bpf/accounting.h"
#include "util/cgroupfs.h"
#include "util/file.h"

static struct cgroupfs fs = {.fd = -1};
static char subtree_path[64];
static int subtree = -1;
static pid_t children[16];
static cpu_set_t affinity;

void rig_skip(const char *reason)
{
    print_message("skipped: %s\n", reason);
    skip();
}

/* Wrong counts are not among the excuses, so this does not ask the self-check. */
static const char *obstacle(struct error *error)
{
    if (geteuid() != 0)
        return "needs root";
    if ((fs.fd < 0 && cgroupfs_open(&fs) < 0) || !fs.mount || fs.legacy_perf)
        return "needs cgroup2 with the perf_event controller";
    const struct part shape = {&(struct event_code){0}, 1, &(struct part_group){.n = 1},
                               .n_groups = 1};
    CLEANUP(accounting_free_indirect) struct accounting *accounting = NULL;
    return accounting_new(&shape, 1, &accounting, error) < 0 ? error->text : NULL;
}

void rig_begin(void)
{
    static struct error error;
    static const char *reason;
    static bool asked;
    if (!asked)
        reason = obstacle(&error);
    asked = true;
    if (reason && streq(getenv("HPCD_STRICT_SKIPS") ?: "", "1"))
        fail_msg("skipped under HPCD_STRICT_SKIPS=1: %s", reason);
    if (reason)
        rig_skip(reason);

    assert_ok(sched_getaffinity(0, sizeof(affinity), &affinity));
    snprintf(subtree_path, sizeof(subtree_path), "/hpcd-unit-%d", getpid());
    assert_ok(mkdirat(fs.fd, subtree_path + 1, 0755));
    subtree = openat(fs.fd, subtree_path + 1, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(subtree >= 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a test's own cgroups */
static int remove_tree(int parent, const char *name)
{
    AUTO_DIR DIR *directory = directory_open(parent, name);
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            remove_tree(dirfd(directory), entry->d_name);
    return unlinkat(parent, name, AT_REMOVEDIR);
}

int rig_end(UNUSED void **state)
{
    if (subtree < 0)
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(children); i++) {
        if (children[i] > 0 && kill(children[i], SIGKILL) == 0)
            waitpid(children[i], NULL, 0);
        children[i] = 0;
    }
    sched_setaffinity(0, sizeof(affinity), &affinity);
    fd_close(&subtree);
    return remove_tree(fs.fd, subtree_path + 1);
}

const char *rig_path(void)
{
    return subtree_path;
}

int rig_directory(void)
{
    return subtree;
}

uint64_t rig_id(const char *name)
{
    struct stat status;
    assert_ok(fstatat(subtree, name, &status, 0));
    return status.st_ino;
}

uint64_t rig_mkdir(const char *name)
{
    assert_ok(mkdirat(subtree, name, 0755));
    return rig_id(name);
}

void rig_rmdir(const char *name)
{
    assert_ok(unlinkat(subtree, name, AT_REMOVEDIR));
}

bool rig_move(const char *name, pid_t pid)
{
    AUTO_CLOSE int directory = openat(subtree, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int procs = openat(directory, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    char text[16];
    int size = snprintf(text, sizeof(text), "%d", pid);
    return write(procs, text, size) == size;
}

bool rig_pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return sched_setaffinity(0, sizeof(set), &set) == 0;
}

static pid_t *find_child(pid_t pid)
{
    size_t i = 0;
    while (i < ARRAY_SIZE(children) && children[i] != pid)
        i++;
    require(i < ARRAY_SIZE(children));
    return &children[i];
}

pid_t rig_start(const char *name, int cpu, void (*work)(long), long argument)
{
    pid_t *slot = find_child(0);
    pid_t child = fork();
    require(child >= 0);
    if (child > 0)
        return *slot = child;
    if (!rig_pin(cpu) || !rig_move(name, 0))
        _exit(1);
    work(argument);
    _exit(0);
}

void rig_wait(pid_t child)
{
    int status;
    require(waitpid(child, &status, 0) == child);
    *find_child(child) = 0;
    assert_int_equal(status, 0);
}
