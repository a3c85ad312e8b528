#include "client/archive/search.h"

#include "client/archive/layout.h"
#include "client/archive/reading.h"
#include "util/clock.h"
#include "util/units.h"

/* Of an owner's other jobs that may have started between two elements of an array. */
#define STRANGERS_MAX 64

/* Of a failure to list what is one owner's, these say nothing of the archive as a whole. */
static int unless_absent(int r)
{
    return r == -ENOENT || r == -EACCES || r == -ENOTDIR || r == -E2BIG ? 0 : r;
}

int archive_search_owners(struct archive_files *files, const char *job, struct buffer *owners)
{
    AUTO_ARCHIVE_LISTING struct archive_listing listing = {0};
    AUTO_BUFFER struct buffer path = {0};
    uid_t owner = geteuid();
    archive_job_path(owner, job, &path);
    if (owner != 0 && archive_files_list(files, path.data, &listing) == 0) {
        buffer_add(owners, &owner, sizeof(owner));
        return 0;
    }
    int r = archive_files_holders(files, strchr(path.data, '/') + 1, &listing);
    for (size_t i = 0; i < listing.n; i++)
        if (archive_names_owner(listing.names[i], &owner))
            buffer_add(owners, &owner, sizeof(owner));
    return unless_absent(r);
}

static int list_below(struct archive_files *files, uid_t owner, const char *group,
                      struct archive_listing *listing)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s%s%s", archive_owner_name(owner).text, group ? "/" : "", group ?: "");
    return unless_absent(archive_files_list(files, buffer_text(&path), listing));
}

/* When a name in the directory that was listed last was changed; 0 unless it is a directory. */
static uint64_t changed_ns(struct archive_files *files, const char *name)
{
    struct stat status;
    return archive_files_status(files, name, &status) == 0 && S_ISDIR(status.st_mode)
               ? timespec_ns(status.st_mtim)
               : 0;
}

static int keep_summary(void *context, const struct log_record *record, UNUSED size_t input,
                        UNUSED struct error *error)
{
    json_t *about = context;
    if (record->type == LOG_SUMMARY) {
        json_object_set_new(about, "job", span_json(record_member(record, SPAN("job"))));
        json_object_set_new(about, "labels", span_json(record_member(record, SPAN("labels"))));
    }
    return 0;
}

/* Leaves its `job` and `labels` in the reader's context, if it has a sound part. */
static int read_about(struct archive_reader *reader, uid_t owner, const char *group,
                      const char *name)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/%s/%s", archive_owner_name(owner).text, group, name);
    json_object_clear(reader->context);
    struct error ignored;
    return unless_absent(archive_read_directory(reader, owner, buffer_text(&path), &ignored));
}

int archive_search_latest(struct archive_files *files, uid_t owner, json_t **latest)
{
    AUTO_ARCHIVE_LISTING struct archive_listing groups = {0}, jobs = {0};
    int r = list_below(files, owner, NULL, &groups);
    AUTO_FREE uint64_t *group_ns = array_new(groups.n, sizeof(uint64_t));
    for (size_t g = 0; g < groups.n; g++)
        group_ns[g] = changed_ns(files, groups.names[g]);
    const char *group = NULL;
    AUTO_FREE char *name = NULL;
    uint64_t best_ns = 0;
    /* A group changes with each of its jobs. Of two that changed at once the higher id wins. */
    for (size_t g = groups.n; r == 0 && g-- > 0;) {
        if (group_ns[g] <= best_ns)
            continue;
        r = list_below(files, owner, groups.names[g], &jobs);
        for (size_t j = jobs.n; j-- > 0 && best_ns < group_ns[g];) {
            uint64_t ns = changed_ns(files, jobs.names[j]);
            if (ns <= best_ns)
                continue;
            best_ns = ns;
            group = groups.names[g];
            free(name);
            name = strdup(jobs.names[j]);
        }
    }
    *latest = NULL;
    if (r < 0 || !name)
        return r;
    /* The name of a directory is the id, unless that had to be escaped. */
    json_auto_t *about = json_object();
    AUTO_ARCHIVE_READER struct archive_reader reader = {files, keep_summary, .context = about};
    r = strpbrk(name, "%~") ? read_about(&reader, owner, group, name) : 0;
    *latest = json_pack("{s:o, s:o}", "job", json_text(json_get_string(about, "job") ?: name),
                        "time_us", json_u64(best_ns / NS_PER_US));
    return r;
}

int archive_search_recent(struct archive_files *files, uid_t owner, size_t most, json_t *names)
{
    AUTO_ARCHIVE_LISTING struct archive_listing groups = {0}, jobs = {0};
    int r = list_below(files, owner, NULL, &groups);
    for (size_t g = groups.n; r == 0 && g-- > 0 && json_array_size(names) < most;) {
        r = list_below(files, owner, groups.names[g], &jobs);
        for (size_t j = jobs.n; j-- > 0 && json_array_size(names) < most;)
            if (!strpbrk(jobs.names[j], "%~"))
                json_array_append_new(names, json_text(jobs.names[j]));
    }
    return r;
}

static bool add_member(const json_t *about, const char *leader, const char *cluster,
                       json_t *members)
{
    const json_t *labels = json_object_get(about, "labels");
    uint64_t first, id, task;
    if (parse_count(leader, &first) < 0 || parse_count(json_get_text(about, "job"), &id) < 0 ||
        (cluster && !streq(json_get_string(labels, "cluster") ?: cluster, cluster)))
        return false;
    struct label name;
    if (streq(json_get_text(labels, "array_job"), leader) &&
        parse_count(json_get_text(labels, "array_task"), &task) == 0)
        name = label_printf("%ju_%ju", (uintmax_t)first, (uintmax_t)task);
    else if (streq(json_get_text(labels, "het_leader"), leader))
        name = label_printf("%ju+%ju", (uintmax_t)first, (uintmax_t)(id - first));
    else
        return false;
    json_object_set(members, name.text, json_object_get(about, "job"));
    return true;
}

int archive_search_members(struct archive_files *files, uid_t owner, const char *leader,
                           const char *cluster, json_t *members)
{
    AUTO_ARCHIVE_LISTING struct archive_listing groups = {0}, jobs = {0};
    json_auto_t *about = json_object();
    AUTO_ARCHIVE_READER struct archive_reader reader = {files, keep_summary, .context = about};
    struct archive_name first = archive_group_name(leader);
    size_t strangers = 0;
    int r = parse_count(leader, &(uint64_t){0}) == 0 ? list_below(files, owner, NULL, &groups) : 0;
    for (size_t g = 0; r == 0 && g < groups.n && strangers < STRANGERS_MAX; g++) {
        if (strverscmp(groups.names[g], first.text) < 0)
            continue;
        r = list_below(files, owner, groups.names[g], &jobs);
        for (size_t j = 0; r == 0 && j < jobs.n && strangers < STRANGERS_MAX; j++) {
            if (strverscmp(jobs.names[j], leader) < 0)
                continue;
            r = read_about(&reader, owner, groups.names[g], jobs.names[j]);
            strangers = add_member(about, leader, cluster, members) ? 0 : strangers + 1;
        }
    }
    return r;
}
