#include "pmu/tables.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <regex.h>
#include <strings.h>
#include <sys/stat.h>

#include "util/file.h"
#include "util/text.h"

#define MAPFILE_MAX ((size_t)64 << 10)
#define PATTERN_MAX 127
#define PATTERN_PLUSES_MAX 4
#define MIDR_VERSION 0xf0000fU /* the variant and the revision */
#define SYSTEM_DEPTH 3         /* VENDOR/SOC/sys */

struct loader {
    struct tables *tables;
    struct buffer entries;
    size_t n_files, n_bytes;
    struct error *error;
};

/* Counted and nested repeats can take regcomp() any amount of memory. */
static bool is_simple(const char *pattern)
{
    size_t pluses = 0;
    for (const char *c = pattern; *c; c++)
        pluses += *c == '+';
    return strlen(pattern) <= PATTERN_MAX && pluses <= PATTERN_PLUSES_MAX &&
           !strpbrk(pattern, "{\\^$");
}

/* Returns whether the expression matches the whole text, or -EINVAL. */
static int match_whole(const char *pattern, const char *text)
{
    char anchored[PATTERN_MAX + 5];
    snprintf(anchored, sizeof(anchored), "^(%.*s)$", PATTERN_MAX, pattern);
    regex_t compiled;
    if (!is_simple(pattern) || regcomp(&compiled, anchored, REG_EXTENDED | REG_NOSUB) != 0)
        return -EINVAL;
    bool matched = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return matched;
}

static bool is_arm(const struct cpu_id *id)
{
    return skip_prefix(id->text, "0x");
}

/* Arm's pattern is a part from some revision on. x86's may leave out the stepping. */
static int match_cpu(const char *pattern, struct cpu_id id)
{
    if (is_arm(&id)) {
        uint64_t least = strtoull(pattern, NULL, 16), midr = strtoull(id.text, NULL, 16);
        return (least | MIDR_VERSION) == (midr | MIDR_VERSION) && midr >= least;
    }
    int r = match_whole(pattern, id.text);
    char *stepping = strrchr(id.text, '-');
    if (r != 0 || !stepping)
        return r;
    *stepping = '\0';
    return match_whole(pattern, id.text);
}

bool tables_cpu_matches(const char *pattern)
{
    return match_cpu(pattern, sysfs_perf_cpu_id()) > 0;
}

void table_entry_pmu(const struct table_entry *entry, char pmu[PMU_NAME_MAX + 1])
{
    static const char *const renamed[][2] = {
        {"", "cpu"},
        {"cbo", "uncore_cbox"},
        {"qpi ll", "uncore_qpi"},
        {"sbo", "uncore_sbox"},
        {"imph-u", "uncore_arb"},
        {"upi ll", "uncore_upi"},
        {"l3pmc", "amd_l3"},
        {"dfpmc", "amd_df"},
        {"umcpmc", "amd_umc"},
    };
    char unit[48] = "";
    for (size_t i = 0; i < MIN(entry->unit.n, sizeof(unit) - 1); i++)
        unit[i] = (char)tolower((unsigned char)entry->unit.text[i]);
    const char *name = unit;
    for (size_t i = 0; i < ARRAY_SIZE(renamed); i++)
        if (streq(unit, renamed[i][0]))
            name = renamed[i][1];
    /* hisi_sccl,ddrc stands for hisi_sccl1_ddrc0 and the like. */
    int first = (int)strcspn(unit, ",");
    if (unit[first])
        snprintf(pmu, PMU_NAME_MAX + 1, "%.*s*_%s*", MIN(first, 12), unit, unit + first + 1);
    else if (entry->compat.n > 0)
        snprintf(pmu, PMU_NAME_MAX + 1, "%s*", unit);
    else if (fnmatch("@(cpu|cpu_*|uncore_*|amd_*|arm_*|nvidia_*)", name, FNM_EXTMATCH) == 0)
        snprintf(pmu, PMU_NAME_MAX + 1, "%s", name);
    else
        snprintf(pmu, PMU_NAME_MAX + 1, "uncore_%s", unit);
}

/* A system PMU's entry is for the boxes whose identifier its Compat matches. */
static bool is_compatible(const struct table_entry *entry)
{
    char pmu[PMU_NAME_MAX + 1], compat[PATTERN_MAX + 2];
    table_entry_pmu(entry, pmu);
    snprintf(compat, sizeof(compat), "%.*s", (int)entry->compat.n, entry->compat.text);
    CLEANUP(pmus_free) struct pmus boxes = {0};
    AUTO_BUFFER struct buffer file = {0};
    sysfs_find(pmu, &boxes);
    for (const struct pmu *box = boxes.items; box < boxes.items + boxes.n; box++)
        if (match_whole(compat, sysfs_read(box, ".", "identifier", &file) ?: "") <= 0)
            return false;
    return boxes.n > 0;
}

static bool span_equal(struct table_span a, struct table_span b)
{
    return a.n == b.n && (a.n == 0 || strncasecmp(a.text, b.text, a.n) == 0);
}

static const struct table_entry *find_standard(const struct tables *tables, struct table_span name)
{
    const struct table_entry *entries = (const struct table_entry *)tables->standard.data;
    for (size_t i = 0; i < tables->standard.size / sizeof(*entries); i++)
        if (span_equal(entries[i].name, name))
            return &entries[i];
    return NULL;
}

static int inherit(const struct tables *tables, struct table_entry *entry, struct error *error)
{
    const struct table_entry *standard = find_standard(tables, entry->standard);
    if (!standard) {
        int r = error_set(error, ERROR_EVENT,
                          "no file beside mapfile.csv defines the ArchStdEvent '%.*s'; copy the "
                          "architecture's files there",
                          (int)MIN(entry->standard.n, 80), entry->standard.text);
        table_entry_blame(entry, error);
        return r;
    }
    entry->role = standard->role;
    entry->name = entry->name.n > 0 ? entry->name : standard->name;
    entry->description = entry->description.n > 0 ? entry->description : standard->description;
    return 0;
}

/* Completes the entries, and keeps those that are for this machine. */
static int finish(struct loader *loader)
{
    struct tables *tables = loader->tables;
    size_t n = loader->entries.size / sizeof(*tables->entries);
    tables->entries = (struct table_entry *)TAKE(loader->entries.data);
    struct table_entry tried = {.unit.text = "", .compat.text = ""};
    bool compatible = false;
    for (size_t i = 0; i < n; i++) {
        struct table_entry entry = tables->entries[i];
        int r = entry.standard.n > 0 ? inherit(tables, &entry, loader->error) : 0;
        if (r < 0)
            return r;
        if (entry.compat.n > 0 &&
            !(span_equal(entry.compat, tried.compat) && span_equal(entry.unit, tried.unit))) {
            compatible = is_compatible(&entry);
            tried = entry;
        }
        if (entry.compat.n == 0 || compatible)
            tables->entries[tables->n++] = entry;
    }
    return 0;
}

static int unreadable(const char *path, int r, struct error *error)
{
    r = error_system(error, r, "cannot read the event tables at %s", path);
    if (!is_shortage(r))
        error->kind = ERROR_EVENT;
    return is_shortage(r) ? r : -EINVAL;
}

/* Leaves a terminator after the text. A pipe in a file's place would block the reader for good. */
static int read_regular(const char *path, size_t limit, struct buffer *text)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    if ((size_t)status.st_size > limit)
        return -EFBIG;
    buffer_reserve(text, (size_t)status.st_size + 4096);
    int r = file_read(AT_FDCWD, path, limit, text);
    buffer_text(text);
    return r ?: text->failed ? -ENOMEM : 0;
}

static bool describes_groups(const char *path)
{
    return fnmatch("*metricgroups.json", path, 0) == 0;
}

static int add_file(struct loader *loader, const char *path, struct buffer *entries)
{
    struct table_file *file = malloc(sizeof(*file));
    if (!file)
        return error_memory(loader->error);
    *file = (struct table_file){.next = loader->tables->files, .path = strdup(path)};
    loader->tables->files = file;
    int r = !file->path ? -ENOMEM
            : ++loader->n_files > TABLES_FILES_MAX
                ? -EFBIG
                : read_regular(path, TABLES_BYTES_MAX - loader->n_bytes, &file->text);
    if (r == -EFBIG)
        return error_set(loader->error, ERROR_EVENT,
                         "%s: the tables for one CPU may have %d files and %zu MiB; remove some",
                         path, TABLES_FILES_MAX, TABLES_BYTES_MAX >> 20);
    if (r < 0)
        return unreadable(path, r, loader->error);
    loader->n_bytes += file->text.size;
    return describes_groups(path) ? 0 : table_file_scan(file, entries, loader->error);
}

static int is_visible(const struct dirent *entry)
{
    return *entry->d_name != '.';
}

/* Adds the folder's files; or with a depth, those of the folders called sys within that depth. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth bounds it */
static int add_folder(struct loader *loader, const char *folder, int depth, struct buffer *entries)
{
    struct dirent **names = NULL;
    int n = scandir(folder, &names, is_visible, alphasort);
    int r =
        n < 0 && (depth == 0 || errno != ENOTDIR) ? unreadable(folder, -errno, loader->error) : 0;
    for (int i = 0; i < n; i++) {
        AUTO_FREE struct dirent *name = names[i];
        AUTO_FREE char *path = NULL;
        if (r < 0)
            continue;
        if (asprintf(&path, "%s/%s", folder, name->d_name) < 0) {
            path = NULL;
            r = error_memory(loader->error);
        } else if (depth == 0 && fnmatch("*.json", name->d_name, 0) == 0) {
            r = add_file(loader, path, entries);
        } else if (depth > 0 && streq(name->d_name, "sys")) {
            r = add_folder(loader, path, 0, entries);
        } else if (depth > 1) {
            r = add_folder(loader, path, depth - 1, entries);
        }
    }
    free(names);
    return r;
}

/* A row is PATTERN,VERSION,FOLDER,TYPE, and the first that matches holds. */
static int find_row(char *text, const char *path, const struct cpu_id *id, const char **folder,
                    struct error *error)
{
    unsigned number = 0;
    for (char *row; !*folder && (row = strsep(&text, "\n"));) {
        number++;
        row = text_trim(row);
        if (!*row || *row == '#')
            continue;
        const char *pattern = strsep(&row, ",");
        strsep(&row, ",");
        char *name = strsep(&row, ",");
        int r = name && *(name = text_trim(name)) ? match_cpu(pattern, *id) : -EINVAL;
        if (r < 0)
            return error_set(error, ERROR_EVENT,
                             "%s:%u: write PATTERN,VERSION,FOLDER,core, with a regular expression "
                             "of at most %d bytes and %d plus signs, and none of { \\ ^ $",
                             path, number, PATTERN_MAX, PATTERN_PLUSES_MAX);
        *folder = r > 0 ? name : NULL;
    }
    return 0;
}

/* Sets the tables' directory if the mapfile in that folder has this CPU. */
static int load_from(struct loader *loader, const char *root, const char *within)
{
    struct tables *tables = loader->tables;
    struct cpu_id id = sysfs_perf_cpu_id();
    char arch[PATH_MAX - 16], path[PATH_MAX];
    snprintf(arch, sizeof(arch), "%.4000s/%s%s", root, within, is_arm(&id) ? "arm64" : "x86");
    snprintf(path, sizeof(path), "%s/mapfile.csv", arch);
    AUTO_BUFFER struct buffer text = {0};
    int r = read_regular(path, MAPFILE_MAX, &text);
    if (r == -EFBIG)
        return error_set(loader->error, ERROR_EVENT, "%s is larger than %zu KiB; shorten it", path,
                         MAPFILE_MAX >> 10);
    if (r < 0)
        return r == -ENOENT || r == -ENOTDIR ? 0 : unreadable(path, r, loader->error);
    const char *folder = NULL;
    r = find_row(text.data, path, &id, &folder, loader->error);
    if (r < 0 || !folder)
        return r;
    if (asprintf(&tables->directory, "%s/%s", arch, folder) < 0) {
        tables->directory = NULL;
        return error_memory(loader->error);
    }
    return add_folder(loader, arch, 0, &tables->standard)
               ?: add_folder(loader, tables->directory, 0, &loader->entries)
               ?: is_arm(&id) ? add_folder(loader, arch, SYSTEM_DEPTH, &loader->entries)
                              : 0;
}

/* An hpcd that runs where it was built has its tables beside it. */
static const char *beside_daemon(char path[PATH_MAX])
{
    ssize_t n = readlink("/proc/self/exe", path, PATH_MAX - sizeof("pmu-events"));
    path[MAX(n, 0)] = '\0';
    char *name = strrchr(path, '/');
    if (!name || (!streq(name, "/hpcd") && !streq(name, "/hpcd (deleted)")))
        return "";
    memcpy(name + 1, "pmu-events", sizeof("pmu-events"));
    return path;
}

int tables_load(struct tables *tables, struct error *error)
{
    if (tables->loaded)
        return 0;
    char beside[PATH_MAX];
    const char *chosen = secure_getenv("HPCD_PMU_EVENTS");
    const char *roots[] = {chosen ?: SYSCONFDIR "/hpcd/pmu-events", beside_daemon(beside),
                           DATADIR "/hpcd/pmu-events"};
    struct loader loader = {.tables = tables, .error = error};
    int r = 0;
    for (size_t i = 0; i < (chosen ? 1 : ARRAY_SIZE(roots)) * 2; i++)
        if (r == 0 && !tables->directory && *roots[i / 2])
            r = load_from(&loader, roots[i / 2], i % 2 ? "" : "arch/");
    r = r ?: finish(&loader);
    free(loader.entries.data);
    if (r < 0)
        tables_free(tables);
    tables->loaded = r == 0;
    return r;
}

void tables_free(struct tables *tables)
{
    while (tables->files) {
        AUTO_FREE struct table_file *file = tables->files;
        tables->files = file->next;
        free(file->path);
        buffer_free(&file->text);
    }
    free(tables->directory);
    free(tables->entries);
    buffer_free(&tables->standard);
    *tables = (struct tables){0};
}

const struct table_entry *tables_find(const struct tables *tables, enum table_role role,
                                      const char *name, const struct table_entry *after)
{
    struct table_span wanted = {name, strlen(name)};
    for (size_t i = after ? (size_t)(after - tables->entries) + 1 : 0; i < tables->n; i++)
        if (tables->entries[i].role == role && span_equal(tables->entries[i].name, wanted))
            return &tables->entries[i];
    return NULL;
}

static int parse_entry(const struct table_entry *entry, json_t **fields, struct error *error)
{
    json_error_t fault;
    *fields = json_loadb(entry->whole.text, entry->whole.n, 0, &fault);
    if (*fields)
        return 0;
    int r = error_set(error, ERROR_EVENT, "the entry is not JSON: %s; mend it", fault.text);
    table_entry_blame(entry, error);
    return r;
}

int tables_read(const struct tables *tables, const struct table_entry *entry, json_t **fields,
                struct error *error)
{
    json_auto_t *own = NULL, *inherited = NULL;
    int r = parse_entry(entry, &own, error);
    if (r == 0 && entry->standard.n > 0)
        r = parse_entry(find_standard(tables, entry->standard), &inherited, error);
    if (r == 0 && inherited && json_object_update_missing(own, inherited) < 0)
        r = error_memory(error);
    if (r == 0)
        *fields = TAKE(own);
    return r;
}

int tables_metrics(struct tables *tables, json_t **metrics, struct error *error)
{
    json_auto_t *all = json_array();
    int r = all ? tables_load(tables, error) : error_memory(error);
    for (size_t i = 0; r == 0 && i < tables->n; i++) {
        json_t *fields = NULL;
        if (tables->entries[i].role == TABLE_METRIC)
            r = tables_read(tables, &tables->entries[i], &fields, error);
        if (fields && json_array_append_new(all, fields) < 0)
            r = error_memory(error);
    }
    if (r == 0)
        *metrics = TAKE(all);
    return r;
}

json_t *tables_metric_groups(const struct tables *tables)
{
    json_t *groups = json_object();
    for (const struct table_file *file = tables->files; file; file = file->next) {
        json_auto_t *some = describes_groups(file->path)
                                ? json_loadb(file->text.data, file->text.size, 0, NULL)
                                : NULL;
        json_object_update(groups, some);
    }
    return groups;
}
