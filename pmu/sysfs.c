#include "pmu/sysfs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>

#include "pmu/kernel.h"
#include "util/file.h"
#include "util/text.h"

#define DEVICES "/sys/bus/event_source/devices"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:"

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *folder, const char *a, const char *b, const char *c)
{
    struct path path;
    snprintf(path.text, sizeof(path.text), "%s%s/%s%s%s%s%s", kernel_root(folder), folder, a,
             b ? "/" : "", b ?: "", c ? "/" : "", c ?: "");
    return path;
}

static bool is_plain_name(const char *name)
{
    return *name != '.' && !name[strspn(name, NAME_CHARACTERS)];
}

static int is_plain(const struct dirent *entry)
{
    return is_plain_name(entry->d_name);
}

static bool has_file(const char *pmu, const char *name)
{
    return access(path_of(DEVICES, pmu, name, NULL).text, F_OK) == 0;
}

static bool read_pmu(const char *name, struct pmu *pmu)
{
    int64_t type;
    if (strlen(name) > PMU_NAME_MAX ||
        file_read_number(AT_FDCWD, path_of(DEVICES, name, "type", NULL).text, &type) < 0)
        return false;
    *pmu = (struct pmu){.type = (uint32_t)type};
    memcpy(pmu->name, name, strlen(name));
    pmu->role = streq(name, "cpu") || has_file(name, "cpus") ? PMU_CORE
                : has_file(name, "cpumask")                  ? PMU_UNCORE
                                                             : PMU_OTHER;
    return true;
}

size_t pmu_family_length(const char *name)
{
    const char *number = strrchr(name, '_');
    bool numbered = number && number[1] && !number[1 + strspn(number + 1, "0123456789")];
    return numbered ? (size_t)(number - name) : strlen(name);
}

static bool belongs(const char *name, const char *family)
{
    if (!family)
        return true;
    if (strpbrk(family, "*?["))
        return fnmatch(family, name, 0) == 0;
    return skip_prefix(name, family) && pmu_family_length(name) == strlen(family);
}

static bool has_alias(const char *name, const char *alias)
{
    return is_plain_name(alias) && access(path_of(DEVICES, name, "events", alias).text, F_OK) == 0;
}

static int scan(bool (*is_wanted)(const char *name, const char *key), const char *key,
                struct pmus *pmus)
{
    struct dirent **entries = NULL;
    int n = scandir(path_of(DEVICES, "", NULL, NULL).text, &entries, is_plain, versionsort);
    if (n < 0 && is_shortage(-errno))
        return negative_errno();
    *pmus = (struct pmus){.items = array_new((size_t)MAX(n, 0), sizeof(struct pmu))};
    for (int i = 0; i < n; i++) {
        const char *name = entries[i]->d_name;
        if (pmus->items && is_wanted(name, key))
            pmus->n += read_pmu(name, &pmus->items[pmus->n]);
        free(entries[i]);
    }
    free(entries);
    return pmus->items ? 0 : -ENOMEM;
}

int sysfs_find(const char *family, struct pmus *pmus)
{
    struct pmu one;
    if (!family || !is_plain_name(family) || !read_pmu(family, &one))
        return scan(belongs, family, pmus);
    *pmus = (struct pmus){.items = malloc(sizeof(one))};
    if (!pmus->items)
        return -ENOMEM;
    pmus->items[pmus->n++] = one;
    return 0;
}

struct pmus sysfs_list_with_alias(const char *alias)
{
    struct pmus some = {0};
    scan(has_alias, alias, &some);
    return some;
}

/* A server has hundreds of boxes, which need not be read where there is a PMU called cpu. */
int sysfs_find_cores(struct pmus *pmus)
{
    int r = sysfs_find(has_file("cpu", "type") ? "cpu" : NULL, pmus);
    size_t n = 0;
    for (size_t i = 0; r == 0 && i < pmus->n; i++)
        if (pmus->items[i].role == PMU_CORE)
            pmus->items[n++] = pmus->items[i];
    pmus->n = n;
    return r;
}

struct pmus sysfs_list(void)
{
    struct pmus all = {0};
    sysfs_find(NULL, &all);
    return all;
}

void pmus_free(struct pmus *pmus)
{
    free(pmus->items);
    *pmus = (struct pmus){0};
}

int pmus_index(const struct pmus *pmus, const char *name)
{
    for (size_t i = 0; i < pmus->n; i++)
        if (streq(pmus->items[i].name, name))
            return (int)i;
    return -1;
}

bool pmus_equal(const struct pmus *a, const struct pmus *b)
{
    for (size_t i = 0; a->n == b->n && i < a->n; i++)
        if (!streq(a->items[i].name, b->items[i].name))
            return false;
    return a->n == b->n;
}

size_t pmus_count(const struct pmus *pmus, enum pmu_role role)
{
    size_t n = 0;
    for (size_t i = 0; i < pmus->n; i++)
        n += pmus->items[i].role == role;
    return n;
}

const char *sysfs_read(const struct pmu *pmu, const char *folder, const char *name,
                       struct buffer *text)
{
    if (!is_plain_name(name) ||
        file_read(AT_FDCWD, path_of(DEVICES, pmu->name, folder, name).text, 4096, text) < 0)
        return NULL;
    return text->size > 0 ? text_trim((char *)buffer_text(text)) : "";
}

static int is_listed(const struct dirent *entry)
{
    static const char *const notes[] = {".scale", ".unit", ".per-pkg", ".snapshot"};
    for (size_t i = 0; i < ARRAY_SIZE(notes); i++)
        if (streq(strrchr(entry->d_name, '.') ?: "", notes[i]))
            return false;
    return is_plain(entry);
}

void sysfs_walk(const struct pmu *pmu, const char *folder, sysfs_visitor *visit, void *context)
{
    struct dirent **entries = NULL;
    int n = scandir(path_of(DEVICES, pmu->name, folder, NULL).text, &entries, is_listed, alphasort);
    for (int i = 0; i < n; i++) {
        visit(entries[i]->d_name, context);
        free(entries[i]);
    }
    free(entries);
}

int sysfs_cpus(const struct pmu *pmu, struct cpuset *cpus)
{
    const char *file = pmu->role == PMU_UNCORE ? "cpumask" : "cpus";
    int r = cpuset_read(AT_FDCWD, path_of(DEVICES, pmu->name, file, NULL).text, cpus);
    return r == -ENOENT && pmu->role != PMU_UNCORE ? sysfs_online(cpus) : r;
}

int sysfs_online(struct cpuset *cpus)
{
    return cpuset_read(AT_FDCWD, path_of("/sys/devices/system/cpu", "online", NULL, NULL).text,
                       cpus);
}

int sysfs_present(struct cpuset *cpus)
{
    return cpuset_read(AT_FDCWD, path_of("/sys/devices/system/cpu", "present", NULL, NULL).text,
                       cpus);
}

struct cpuset sysfs_isolated(void)
{
    static const char *const files[] = {"isolated", "nohz_full"};
    struct cpuset all = {0}, cpus;
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (cpuset_read(AT_FDCWD, path_of("/sys/devices/system/cpu", files[i], NULL, NULL).text,
                        &cpus) == 0)
            cpuset_unite(&all, &cpus);
    return all;
}

bool sysfs_has_watchdog(void)
{
    int64_t on = 0;
    file_read_number(AT_FDCWD, path_of("/proc/sys/kernel", "nmi_watchdog", NULL, NULL).text, &on);
    return on != 0;
}

static const char *cpuinfo_field(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        const char *rest = skip_prefix(line, key);
        if (rest && rest[strspn(rest, " \t")] == ':')
            return rest + strspn(rest, " \t:");
    }
    return NULL;
}

static unsigned long cpuinfo_number(const char *text, const char *key)
{
    return strtoul(cpuinfo_field(text, key) ?: "0", NULL, 0);
}

/* Only the start of the file: the kernel would ask every CPU for the rest. */
static struct cpu_id read_cpu_id(bool as_perf)
{
    struct cpu_id id = {"unknown", "unknown"};
    char text[2048] = "";
    AUTO_CLOSE int fd = open(path_of("/proc", "cpuinfo", NULL, NULL).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return id;
    const char *vendor = cpuinfo_field(text, "vendor_id");
    unsigned long implementer = cpuinfo_number(text, "CPU implementer");
    unsigned long part = cpuinfo_number(text, "CPU part");
    if (vendor)
        snprintf(id.text, sizeof(id.text), "%.*s-%lu-%0*lX-%lX",
                 (int)MIN(strspn(vendor, NAME_CHARACTERS), 16), vendor,
                 cpuinfo_number(text, "cpu family"), as_perf ? 1 : 2, cpuinfo_number(text, "model"),
                 cpuinfo_number(text, "stepping"));
    else if (cpuinfo_field(text, "CPU part") && as_perf)
        snprintf(id.text, sizeof(id.text), "0x%016lx",
                 implementer << 24 | cpuinfo_number(text, "CPU variant") << 20 | 0xfUL << 16 |
                     part << 4 | cpuinfo_number(text, "CPU revision"));
    else if (cpuinfo_field(text, "CPU part"))
        snprintf(id.text, sizeof(id.text), "ARM-%02lX-%03lX", implementer, part);
    int64_t smt = 0;
    file_read_number(AT_FDCWD, path_of("/sys/devices/system/cpu", "smt", "active", NULL).text,
                     &smt);
    if (vendor)
        snprintf(id.detailed, sizeof(id.detailed), "%s%s", id.text, smt ? "-smt" : "");
    else
        snprintf(id.detailed, sizeof(id.detailed), "%s-r%lup%lu", id.text,
                 cpuinfo_number(text, "CPU variant") % 16,
                 cpuinfo_number(text, "CPU revision") % 16);
    return id;
}

struct cpu_id sysfs_cpu_id(void)
{
    return read_cpu_id(false);
}

struct cpu_id sysfs_perf_cpu_id(void)
{
    return read_cpu_id(true);
}

bool sysfs_is_amd(void)
{
    struct cpu_id id = sysfs_cpu_id();
    return skip_prefix(id.text, "AuthenticAMD-") || skip_prefix(id.text, "Hygon");
}

/* Some kernels list a CPU for each of AMD's dies, which all read the package's one meter. Where
 * Intel has several dies in a package, each has a meter of its own. */
bool sysfs_is_per_socket(const struct pmu *box)
{
    return streq(box->name, "power") && has_file(box->name, "events/energy-pkg") && sysfs_is_amd();
}

/* Arm's firmware gives packages arbitrary numbers, so those are counted off from 0. */
static uint8_t number_package(struct topology *topology, int64_t package)
{
    size_t at = 0;
    while (at < topology->n_packages && topology->packages[at] != package)
        at++;
    if (at == topology->n_packages && at < SOCKETS_MAX)
        topology->packages[topology->n_packages++] = package;
    bool plain = topology->packages[0] == 0 && package >= 0 && package < SOCKETS_MAX;
    return (uint8_t)(plain ? (size_t)package : at);
}

/* The list has only the threads that are online, so a later one corrects those before it. */
static void learn_threads(struct topology *topology, const char *name)
{
    struct path path = path_of("/sys/devices/system/cpu", name, "topology", "thread_siblings_list");
    struct cpuset threads;
    int first = cpuset_read(AT_FDCWD, path.text, &threads) == 0 ? cpuset_next(&threads, -1) : -1;
    if (first < 0)
        return;
    cpuset_remove(&threads, first);
    CPUSET_FOREACH(cpu, &threads) {
        cpuset_add(&topology->later_threads, cpu);
        topology->first_thread[cpu] = (uint16_t)first;
    }
}

void topology_learn(struct topology *topology, const struct cpuset *cpus)
{
    CPUSET_FOREACH(cpu, cpus) {
        if (cpuset_has(&topology->known, cpu))
            continue;
        char name[16];
        snprintf(name, sizeof(name), "cpu%d", cpu);
        struct path path =
            path_of("/sys/devices/system/cpu", name, "topology", "physical_package_id");
        int64_t package;
        if (file_read_number(AT_FDCWD, path.text, &package) < 0)
            continue;
        topology->socket_of[cpu] = number_package(topology, package);
        learn_threads(topology, name);
        cpuset_add(&topology->known, cpu);
    }
}

struct cpuset topology_sockets(const struct topology *topology, const struct cpuset *cpus)
{
    struct cpuset sockets = {0};
    CPUSET_FOREACH(cpu, cpus)
        cpuset_add(&sockets, topology->socket_of[cpu]);
    return sockets;
}

size_t topology_count_cores(const struct topology *topology, const struct cpuset *cpus)
{
    struct cpuset cores = {0};
    CPUSET_FOREACH(cpu, cpus)
        cpuset_add(&cores,
                   cpuset_has(&topology->later_threads, cpu) ? topology->first_thread[cpu] : cpu);
    return cpuset_count(&cores);
}
