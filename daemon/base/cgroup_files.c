#include "daemon/base/cgroup_files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "daemon/base/proc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/map.h"

#define FILE_SIZE_MAX 65536
/* Each open file takes a page of the kernel's memory. */
#define KEPT_MAX 2048
#define KEPT_SIZE 4095
/* These keep a look at a job's threads to a few milliseconds. */
#define THREADS_SIZE_MAX 16384
#define CGROUPS_MAX 10000
#define DEPTH_MAX 32
#define AFFINITY_READS_MAX 2048

/* The open files of one cgroup. */
struct kept {
    int cgroup_fd;
    size_t n;
    struct {
        char name[24];
        int fd;
    } files[12];
};

static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;
static struct map kept_by_fd;
static size_t n_kept, kept_max;

void cgroup_keep_files(int cgroup_fd)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    pthread_mutex_lock(&kept_lock);
    kept_max = MIN(limit.rlim_cur / 16, KEPT_MAX);
    if (cgroup_fd >= 0 && n_kept < kept_max && !map_get(&kept_by_fd, OBJECT_KEY(cgroup_fd))) {
        struct kept *kept = calloc(1, sizeof(*kept));
        kept->cgroup_fd = cgroup_fd;
        map_put(&kept_by_fd, OBJECT_KEY(kept->cgroup_fd), kept);
    }
    pthread_mutex_unlock(&kept_lock);
}

void cgroup_close_files(int cgroup_fd)
{
    pthread_mutex_lock(&kept_lock);
    AUTO_FREE struct kept *kept = map_remove(&kept_by_fd, OBJECT_KEY(cgroup_fd));
    n_kept -= kept ? kept->n : 0;
    pthread_mutex_unlock(&kept_lock);
    for (size_t i = 0; kept && i < kept->n; i++)
        close(kept->files[i].fd);
}

/* A descriptor that stays open, or a negative errno. -ENOSPC if none may be kept. */
static int find_kept(int cgroup_fd, const char *name)
{
    pthread_mutex_lock(&kept_lock);
    struct kept *kept = map_get(&kept_by_fd, OBJECT_KEY(cgroup_fd));
    size_t i = 0;
    while (kept && i < kept->n && !streq(kept->files[i].name, name))
        i++;
    int fd = kept && i < kept->n ? kept->files[i].fd : -ENOSPC;
    if (kept && fd < 0 && i < ARRAY_SIZE(kept->files) && n_kept < kept_max &&
        memccpy(kept->files[i].name, name, '\0', sizeof(kept->files[i].name))) {
        fd = openat(cgroup_fd, name, O_RDONLY | O_CLOEXEC);
        kept->files[i].fd = fd = fd < 0 ? negative_errno() : fd;
        kept->n += fd >= 0;
        n_kept += fd >= 0;
    }
    pthread_mutex_unlock(&kept_lock);
    return fd;
}

/* A file that was kept is dead once its controller has been disabled, though a new one may be
 * there. */
bool cgroup_read(int cgroup_fd, const char *file, struct buffer *text)
{
    buffer_clear(text);
    int fd = find_kept(cgroup_fd, file);
    ssize_t n = fd < 0 ? -1 : pread(fd, buffer_reserve(text, KEPT_SIZE), KEPT_SIZE, 0);
    if (n >= 0 && n < KEPT_SIZE) {
        text->size = (size_t)n;
        return true;
    }
    bool read = fd != -ENOENT && file_read(cgroup_fd, file, FILE_SIZE_MAX, text) == 0;
    if (!read)
        buffer_clear(text);
    return read;
}

bool cgroup_field(struct buffer *text, const char *key, uint64_t *value)
{
    const char *field = file_field(buffer_text(text), key);
    if (field)
        *value = strtoull(field, NULL, 10);
    return field;
}

bool cgroup_is_removed(int cgroup_fd)
{
    return faccessat(cgroup_fd, "cgroup.events", F_OK, 0) < 0;
}

int cgroup_read_cpu(int cgroup_fd, uint64_t *cpu_ns)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t us;
    int r = file_read(cgroup_fd, "cpu.stat", FILE_SIZE_MAX, &text);
    if (r < 0 || !cgroup_field(&text, "usage_usec", &us))
        return r ?: -ENODATA;
    *cpu_ns = us * NS_PER_US;
    return 0;
}

bool cgroup_is_populated(int cgroup_fd)
{
    AUTO_BUFFER struct buffer text = {0};
    return file_read(cgroup_fd, "cgroup.events", FILE_SIZE_MAX, &text) < 0 ||
           *(file_field(buffer_text(&text), "populated") ?: "1") != '0';
}

bool cgroup_is_frozen(int dirfd, const char *path)
{
    AUTO_BUFFER struct buffer file = {0}, text = {0};
    buffer_printf(&file, "%s/cgroup.events", path);
    return file_read(dirfd, buffer_text(&file), FILE_SIZE_MAX, &text) == 0 &&
           *(file_field(buffer_text(&text), "populated") ?: "0") == '1' &&
           *(file_field(buffer_text(&text), "frozen") ?: "0") == '1';
}

int cgroup_read_cpuset(int cgroup_fd, struct cpuset *cpus, bool *own)
{
    struct cpuset asked;
    int r = cpuset_read(cgroup_fd, "cpuset.cpus.effective", cpus)
                ?: cpuset_read(cgroup_fd, "cpuset.cpus", &asked);
    if (r < 0)
        return r;
    *own = cpuset_count(&asked) > 0;
    return cpuset_count(cpus) == 0 ? -ENOENT : 0;
}

bool cgroup_is_child(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

/* Each directory and each question to /proc takes 1 from `budget`. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the budget */
static int add_affinities(int parent_fd, const char *name, struct cpuset *cpus, int *budget)
{
    AUTO_DIR DIR *directory = directory_open(parent_fd, name);
    AUTO_BUFFER struct buffer threads = {0};
    if (!directory)
        return errno == ENOENT ? 0 : -errno;
    int r = file_read(dirfd(directory), "cgroup.threads", THREADS_SIZE_MAX, &threads);
    if (r < 0)
        return r == -ENOENT || r == -ENODEV ? 0 : r;
    char *next = (char *)buffer_text(&threads);
    for (pid_t tid; *budget >= 0 && (tid = (pid_t)strtol(next, &next, 10)) > 0;) {
        struct cpuset more = {0};
        if (sched_getaffinity(tid, sizeof(more.words), (cpu_set_t *)more.words) < 0)
            continue;
        cpuset_subtract(&more, cpus);
        if (cpuset_next(&more, -1) >= 0 && --*budget >= 0 && proc_busy_ns(tid))
            cpuset_unite(cpus, &more);
    }
    r = --*budget < 0 ? -E2BIG : 0;
    for (struct dirent *entry; r == 0 && (entry = readdir(directory));)
        if (cgroup_is_child(entry))
            r = add_affinities(dirfd(directory), entry->d_name, cpus, budget);
    return r;
}

int cgroup_read_affinity(int cgroup_fd, struct cpuset *cpus)
{
    return add_affinities(cgroup_fd, ".", cpus, &(int){AFFINITY_READS_MAX});
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by the depth */
static int add_processes(int parent_fd, const char *name, size_t depth, size_t max, int *budget,
                         struct buffer *pids)
{
    AUTO_DIR DIR *directory = directory_open(parent_fd, name);
    if (!directory)
        return is_shortage(-errno) ? negative_errno() : 0;
    /* A threaded cgroup has no list: its processes are on that of an ancestor. */
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(dirfd(directory), "cgroup.procs", max * 8, &text);
    if (r < 0)
        return r == -EFBIG ? -E2BIG : is_shortage(r) ? r : 0;
    char *next = (char *)buffer_text(&text);
    for (const char *line; (line = strsep(&next, "\n"));) {
        pid_t pid = (pid_t)strtol(line, NULL, 10); /* 0 for one outside our pid namespace */
        buffer_add(pids, &pid, pid > 0 ? sizeof(pid) : 0);
    }
    r = --*budget < 0 || depth > DEPTH_MAX || pids->size > max * sizeof(pid_t) ? -E2BIG : 0;
    for (struct dirent *entry; r == 0 && (entry = readdir(directory));)
        if (cgroup_is_child(entry))
            r = add_processes(dirfd(directory), entry->d_name, depth + 1, max, budget, pids);
    return r;
}

int cgroup_read_processes(int cgroup_fd, size_t max, struct buffer *pids)
{
    return add_processes(cgroup_fd, ".", 0, max, &(int){CGROUPS_MAX}, pids);
}
