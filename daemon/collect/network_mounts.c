/* The node's NFS and Lustre clients. Their counters are in the kernel's memory, so neither a
 * mounted file system nor its server is touched. */
#include "daemon/collect/counter_files.h"
#include "daemon/collect/traffic.h"
#include "util/clock.h"
#include "util/file.h"

enum {
    READ,
    WRITE,
    CALLS
};

static const struct measurement nfs_measurements[] = {
    [READ] = {"network.nfs_read_bytes", MEASUREMENT_SUM, "Read from NFS servers", .of = OF_NODE},
    [WRITE] = {"network.nfs_write_bytes", MEASUREMENT_SUM, "Written to NFS servers", .of = OF_NODE},
    [CALLS] = {"network.nfs_calls", MEASUREMENT_SUM, "Calls to NFS servers", .of = OF_NODE},
};

/* Cuts the line into its words, and returns how many it has, up to `most`. */
static size_t split(char *line, const char **words, size_t most)
{
    size_t n = 0;
    for (char *word; n < most && (word = strsep(&line, " \t"));)
        if (*word)
            words[n++] = word;
    return n;
}

static bool is_nfs(const char *type)
{
    return streq(type, "nfs") || streq(type, "nfs4");
}

/* Moves on in mountinfo, which has the order of mountstats, to the next NFS mount at that place, or
 * with NULL at any. Returns its device number. Mounts that have the same one share their counters.
 */
static const char *find_device(char **mountinfo, const char *place)
{
    for (char *line; (line = strsep(mountinfo, "\n"));) {
        const char *words[5];
        bool nfs = strstr(line, " - nfs ") || strstr(line, " - nfs4 ");
        if (nfs && split(line, words, 5) == 5 && (!place || streq(words[4], place)))
            return words[2];
    }
    return NULL;
}

/* Of the numbers after "bytes:", the fifth and sixth are what went over the network. */
static void note_mount(struct traffic *traffic, const char *device, const char *age,
                       const char *bytes)
{
    uint64_t age_s, numbers[6];
    bool sound = device && counter_parse(&age, &age_s) && age_s < UINT32_MAX;
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sound = sound && counter_parse(&bytes, &numbers[i]);
    if (sound)
        traffic_note(traffic, device, (uint64_t[]){numbers[4], numbers[5], 0}, age_s * NS_PER_S);
    else
        traffic_fail(traffic, NULL);
}

static void scan_mounts(struct traffic *traffic, const char *process, struct buffer *stats)
{
    AUTO_BUFFER struct buffer info = {0};
    if (!strstr(buffer_text(stats), " with fstype nfs"))
        return;
    counter_read_text(process, "mountinfo", &info);
    char *mountinfo = (char *)buffer_text(&info);
    for (char *mount = (char *)buffer_text(stats), *next; mount; mount = next) {
        if ((next = strstr(mount, "\ndevice ")))
            *next++ = '\0';
        /* device SOURCE mounted on PLACE with fstype TYPE */
        const char *words[8];
        if (split(strsep(&mount, "\n"), words, 8) == 8 && is_nfs(words[7]))
            note_mount(traffic, find_device(&mountinfo, words[4]),
                       file_field(mount ?: "", "\tage:"), file_field(mount ?: "", "\tbytes:"));
    }
}

/* Only root may read the mountstats of pid 1. A process's own may lack some of the node's mounts,
 * as the service's lack those below /home. */
static void scan_own_mounts(struct traffic *traffic)
{
    AUTO_BUFFER struct buffer text = {0};
    if (counter_read_text("/proc/self", "mountstats", &text) < 0)
        traffic_fail(traffic, NULL);
    scan_mounts(traffic, "/proc/self", &text);
    counter_read_text("/proc/1", "mountinfo", &text);
    char *mountinfo = (char *)buffer_text(&text);
    for (const char *device; (device = find_device(&mountinfo, NULL));)
        if (!map_get(&traffic->devices, TEXT_KEY(device)))
            traffic_fail(traffic, "some NFS mounts are hidden; hpcd needs CAP_DAC_READ_SEARCH");
}

static void scan_nfs(struct traffic *traffic)
{
    AUTO_BUFFER struct buffer text = {0};
    if (counter_read_text("/proc/1", "mountstats", &text) == 0)
        scan_mounts(traffic, "/proc/1", &text);
    else
        scan_own_mounts(traffic);
    uint64_t values[TRAFFIC_COUNTERS] = {0};
    counter_read_text(access("/proc/1/net", F_OK) == 0 ? "/proc/1" : "/proc/self", "net/rpc/nfs",
                      &text);
    if (counter_parse(&(const char *){file_field(buffer_text(&text), "rpc")}, &values[CALLS]))
        traffic_note(traffic, "calls", values, UINT64_MAX);
    else
        traffic_fail(traffic, NULL);
}

static const char *nfs_absent(void)
{
    return node_has("/sys/fs/nfs") ? NULL : "the node had no NFS client";
}

static struct traffic nfs = {3, scan_nfs, .none = NULL};
TRAFFIC_COLLECTOR(nfs, .absent = nfs_absent);

static const struct measurement lustre_measurements[] = {
    [READ] = {"network.lustre_read_bytes", MEASUREMENT_SUM, "Read from Lustre", .of = OF_NODE},
    [WRITE] = {"network.lustre_write_bytes", MEASUREMENT_SUM, "Written to Lustre", .of = OF_NODE},
    [CALLS] = {"network.lustre_calls", MEASUREMENT_SUM, "Calls on Lustre", .of = OF_NODE},
};

/* The lines that count a call once. Others count it again, or count what the client does inside. */
static const char *const lustre_calls[] = {
    [READ] = "read_bytes",
    [WRITE] = "write_bytes",
    "open",
    "close",
    "fsync",
    "readdir",
    "getattr",
    "setattr",
    "truncate",
    "flock",
    "create",
    "mknod",
    "link",
    "unlink",
    "symlink",
    "mkdir",
    "rmdir",
    "rename",
    "statfs",
    "getxattr",
    "setxattr",
    "listxattr",
    "removexattr",
};

/* NAME COUNT samples [UNIT] MIN MAX SUM. A line whose count is 0 is left out. */
static bool parse_lustre(const char *text, uint64_t values[static TRAFFIC_COUNTERS])
{
    bool sound = file_field(text, "snapshot_time");
    for (size_t i = 0; sound && i < ARRAY_SIZE(lustre_calls); i++) {
        const char *rest = file_field(text, lustre_calls[i]);
        uint64_t count = 0;
        sound = !rest || counter_parse(&rest, &count);
        values[CALLS] += count;
        if (!rest || i > WRITE)
            continue;
        rest = skip_prefix(rest, " samples [bytes]");
        for (size_t column = 0; column < 3; column++)
            sound = sound && counter_parse(&rest, &values[i]);
    }
    return sound;
}

/* Lustre 2.12 moved the files to debugfs. */
static void scan_lustre(struct traffic *traffic)
{
    static const char *const patterns[] = {"/sys/kernel/debug/lustre/llite/*/stats",
                                           "/proc/fs/lustre/llite/*/stats"};
    for (size_t p = 0; p < ARRAY_SIZE(patterns); p++) {
        AUTO_GLOB glob_t found = counter_glob(node_root(), patterns[p]);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            AUTO_BUFFER struct buffer text = {0};
            uint64_t values[TRAFFIC_COUNTERS] = {0};
            char *folder = found.gl_pathv[i];
            *strrchr(folder, '/') = '\0';
            counter_read_text(folder, "stats", &text);
            if (parse_lustre(buffer_text(&text), values))
                traffic_note(traffic, strrchr(folder, '/'), values, UINT64_MAX);
            else
                traffic_fail(traffic, NULL);
        }
    }
}

static const char *lustre_absent(void)
{
    return node_has("/sys/fs/lustre") ? NULL : "the node has no Lustre client";
}

static const char *lustre_limitation(UNUSED int cgroups, const char **remedy)
{
    *remedy = "mount debugfs on /sys/kernel/debug, and leave hpcd its CAP_DAC_READ_SEARCH";
    bool hidden = node_has("/sys/fs/lustre/llite") && !node_has("/sys/kernel/debug/lustre/llite") &&
                  !node_has("/proc/fs/lustre/llite");
    return hidden ? "the Lustre client's counters cannot be seen" : NULL;
}

static struct traffic lustre = {
    3, scan_lustre, "no Lustre mount is seen; that needs debugfs, and the service or root",
    .private = true};
TRAFFIC_COLLECTOR(lustre, .absent = lustre_absent, .limitation = lustre_limitation);
