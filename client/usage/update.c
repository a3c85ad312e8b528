#include "client/usage/update.h"

#include <stdio.h>

#include "client/archive/layout.h"
#include "client/archive/reading.h"
#include "client/render/output.h"
#include "client/usage/query.h"
#include "client/usage/runs.h"
#include "util/clock.h"
#include "util/units.h"

#define TOP INT64_C(0)
#define SAVE_EVERY_NS (2 * NS_PER_S)
#define PROGRESS_AFTER_NS (500 * NS_PER_MS)
#define PROGRESS_EVERY_NS (100 * NS_PER_MS)
/* A directory that has just changed can change again with the same time. A group also waits for
 * NFS, which can show its jobs' times as they were a minute ago. */
#define JOB_SETTLES_S 2
#define GROUP_SETTLES_S 120
/* The parts and jobs' directories in which each run looks for edits. */
#define EDITS_SOUGHT INT64_C(2000)

struct update {
    struct index *index;
    const struct usage_request *request;
    struct archive_files *files;
    struct archive_reader reader;
    json_t *parsed; /* for each job's catalog */
    size_t n_closed;

    /* Of the job that is being read. */
    struct runs *runs;
    struct buffer problem;
    bool try_again;

    uint64_t save_due_ns, progress_due_ns;
    int shown; /* columns */
    uint64_t n_jobs;
};

/* Between any two steps. The cursor is left at the start of the line. */
static void pause_between(struct update *update, const char *what, int64_t done, int64_t all)
{
    uint64_t now = monotonic_ns();
    if (now >= update->save_due_ns) {
        index_run(update->index, "COMMIT", "");
        index_run(update->index, "BEGIN", "");
        update->save_due_ns = monotonic_ns() + SAVE_EVERY_NS;
    }
    if (now < update->progress_due_ns)
        return;
    update->progress_due_ns = now + PROGRESS_EVERY_NS;
    char line[128];
    int width =
        snprintf(line, sizeof(line), "indexing: %s read; %s %jd of %jd",
                 label_many(update->n_jobs, "job").text, what, (intmax_t)done + 1, (intmax_t)all);
    update->shown = MAX(update->shown, width);
    fprintf(stderr, "%-*s\r", update->shown, line);
}

static int by_version(const void *name, const void *item)
{
    return strverscmp(name, *(char *const *)item);
}

static void forget_missing(struct index *index, int64_t parent,
                           const struct archive_listing *listing)
{
    sqlite3_stmt *known =
        index_start(index, "SELECT id, name FROM folders WHERE parent = ?", "i", parent);
    while (index_step(index, known))
        if (listing->n == 0 || !bsearch(column_text(known, 1) ?: "", listing->names, listing->n,
                                        sizeof(char *), by_version))
            index_run(index, "DELETE FROM folders WHERE id = ?", "i",
                      (int64_t)sqlite3_column_int64(known, 0));
}

/* The change goes by ctime, which an owner cannot put back. */
static void note_folder(struct update *update, int64_t parent, const char *name,
                        const struct stat *status, int64_t settles_s)
{
    int64_t now_s = update->request->now_us / 1000000;
    bool settled = status->st_mtime < now_s - settles_s || status->st_mtime > now_s + 86400;
    index_run(update->index,
              "INSERT INTO folders (parent, name, changed_ns, settled, done) VALUES (?, ?, ?, ?, 0)"
              " ON CONFLICT (parent, name) DO UPDATE"
              " SET changed_ns = excluded.changed_ns, settled = excluded.settled, done = 0"
              " WHERE changed_ns != excluded.changed_ns OR NOT (settled AND excluded.settled)",
              "itii", parent, name, (int64_t)timespec_ns(status->st_ctim), (int64_t)settled);
}

/* Whether a failure is that of one owner's directory, and not of the file system. */
static bool is_owners_doing(int r)
{
    return r == -EACCES || r == -ENOENT || r == -ENOTDIR || r == -E2BIG;
}

/* Makes the folder's children those that its directory has now; none if that cannot be listed. */
static int list_folder(struct update *update, int64_t id, const char *path, int64_t settles_s)
{
    AUTO_ARCHIVE_LISTING struct archive_listing listing = {0};
    int r = archive_files_list(update->files, path, &listing);
    if (r < 0 && !is_owners_doing(r))
        return r;
    forget_missing(update->index, id, &listing);
    for (size_t i = 0; i < listing.n; i++) {
        struct stat status;
        int found = archive_files_status(update->files, listing.names[i], &status);
        if (found < 0 && !is_owners_doing(found))
            return found;
        if (found == 0 && !S_ISREG(status.st_mode))
            note_folder(update, id, listing.names[i], &status, settles_s);
        else
            index_run(update->index, "DELETE FROM folders WHERE parent = ? AND name = ?", "it", id,
                      listing.names[i]);
        r = found == -EACCES ? found : r;
    }
    return r;
}

/* One that has just gone has expired, and has no problem. */
static void set_unlisted(struct update *update, int64_t id, const char *path, int r)
{
    AUTO_BUFFER struct buffer problem = {0};
    buffer_printf(&problem, "%s/%s: %s", update->request->archive, path,
                  r == -E2BIG ? "it holds too many files" : strerror(-r));
    index_run(update->index, "UPDATE folders SET problem = ?1 WHERE id = ?2 AND problem IS NOT ?1",
              "ti", r == 0 || r == -ENOENT ? NULL : buffer_text(&problem), id);
}

static int list_owner(struct update *update, const char *name, struct error *error)
{
    struct index *index = update->index;
    index_run(index, "INSERT OR IGNORE INTO folders (parent, name, done) VALUES (?, ?, 1)", "it",
              TOP, name);
    sqlite3_stmt *row =
        index_start(index, "SELECT id FROM folders WHERE parent = ? AND name = ?", "it", TOP, name);
    int64_t id = index_step(index, row) ? sqlite3_column_int64(row, 0) : TOP;
    sqlite3_reset(row);
    int r = index_check(index, error);
    if (r < 0)
        return r;
    r = list_folder(update, id, name, GROUP_SETTLES_S);
    if (r < 0 && !is_owners_doing(r))
        return archive_fail(update->files, r, error);
    update->n_closed += r == -EACCES;
    set_unlisted(update, id, name, r == -EACCES ? 0 : r);
    return 0;
}

static int list_owners(struct update *update, uid_t only, struct error *error)
{
    AUTO_ARCHIVE_FILES struct archive_files *timed =
        archive_files_new(update->request->archive, update->request->timeout_ns, say);
    AUTO_ARCHIVE_LISTING struct archive_listing listing = {0};
    int r = archive_files_list(timed, "", &listing);
    if (r < 0 && r != -EACCES)
        return archive_fail(timed, r, error);
    if (r == -EACCES) {
        /* The caller may still be let into their own. */
        listing.names = array_new(1, sizeof(char *));
        listing.names[listing.n++] =
            strdup(archive_owner_name(only == EVERY_OWNER ? geteuid() : only).text);
    }
    forget_missing(update->index, TOP, &listing);
    r = 0;
    for (size_t i = 0; r == 0 && i < listing.n; i++) {
        uid_t owner;
        if (archive_names_owner(listing.names[i], &owner) && (only == EVERY_OWNER || only == owner))
            r = list_owner(update, listing.names[i], error);
        pause_between(update, "listing owner", (int64_t)i, (int64_t)listing.n);
    }
    return r;
}

/* The last change to a job's directory or its parts, or 0 if it cannot be listed. Each file that
 * is looked at comes off `left`. */
static int64_t last_change_ns(struct archive_files *files, const char *path, int64_t *left)
{
    AUTO_ARCHIVE_LISTING struct archive_listing listing = {0};
    int r = archive_files_list(files, path, &listing);
    uint64_t last_ns = r < 0 ? 0 : timespec_ns(listing.status.st_ctim);
    struct stat status;
    for (size_t i = 0; i < MIN(listing.n, (size_t)EDITS_SOUGHT); i++)
        if (archive_files_status(files, listing.names[i], &status) == 0)
            last_ns = MAX(last_ns, timespec_ns(status.st_ctim));
    *left -= 1 + (int64_t)listing.n;
    return (int64_t)last_ns;
}

/* A part that its owner edits or deletes changes no group. To look at every part would take
 * minutes in a large archive, so this goes through the jobs with the highest ids. */
static void find_edits(struct update *update, uid_t only)
{
    struct index *index = update->index;
    sqlite3_stmt *jobs = index_start(
        index,
        "SELECT j.id, g.id, g.path || '/' || j.name, max(j.changed_ns, coalesce(j.edited_ns, 0))"
        " FROM (SELECT g.id, o.name || '/' || g.name AS path, CAST(g.name AS INTEGER) AS number"
        "  FROM folders o CROSS JOIN folders g ON g.parent = o.id"
        "  WHERE o.parent = ?1 AND (?2 IS NULL OR o.name = ?2) ORDER BY number DESC LIMIT ?3) g"
        " CROSS JOIN folders j ON j.parent = g.id WHERE j.done"
        " ORDER BY g.number DESC, CAST(j.name AS INTEGER) DESC LIMIT ?3",
        "iti", TOP, only == EVERY_OWNER ? NULL : archive_owner_name(only).text, EDITS_SOUGHT);
    for (int64_t left = EDITS_SOUGHT; left > 0 && index_step(index, jobs);) {
        int64_t job = sqlite3_column_int64(jobs, 0), group = sqlite3_column_int64(jobs, 1);
        int64_t last_ns = last_change_ns(update->files, column_text(jobs, 2) ?: "", &left);
        if (last_ns == sqlite3_column_int64(jobs, 3))
            continue;
        index_run(index, "UPDATE folders SET done = 0, edited_ns = ? WHERE id IN (?, ?)", "iii",
                  last_ns, job, group);
    }
    sqlite3_reset(jobs);
}

static int take(void *context, const struct log_record *record, size_t input, struct error *error)
{
    return runs_take(((struct update *)context)->runs, record, input, error);
}

static void pass_over(void *context, const char *path, const char *why, int unread)
{
    struct update *update = context;
    if (update->problem.size == 0)
        buffer_printf(&update->problem, "%s: %s", path, why);
    update->try_again |= unread != 0;
}

static int read_job(struct update *update, int64_t id, uid_t owner, const char *path,
                    struct error *error)
{
    CLEANUP(runs_free)
    struct runs runs = {.catalog = {.table.limit = CATALOG_EVENTS_MAX, .parsed = update->parsed}};
    update->runs = &runs;
    update->try_again = false;
    buffer_clear(&update->problem);
    int r = archive_read_directory(&update->reader, owner, path, error);
    update->runs = NULL;
    if (r < 0 && !is_owners_doing(r))
        return r;
    runs_settle(&runs);
    index_run(update->index, "DELETE FROM runs WHERE folder = ?", "i", id);
    bool possible = index_add_runs(update->index, id, &runs, &update->request->thresholds,
                                   update->problem.size > 0);
    if (update->problem.size == 0 && (!possible || r == -EACCES))
        buffer_printf(&update->problem, "%s/%s: %s", update->request->archive, path,
                      possible ? strerror(-r) : "its figures are beyond any real node");
    index_run(update->index, "UPDATE folders SET done = 1, problem = ? WHERE id = ?", "ti",
              update->problem.size > 0 ? buffer_text(&update->problem) : NULL, id);
    /* A change of mode shows in no directory above. */
    if (update->try_again || r == -EACCES)
        index_run(update->index,
                  "UPDATE folders SET settled = 0"
                  " WHERE id IN (?1, (SELECT parent FROM folders WHERE id = ?1))",
                  "i", id);
    update->n_jobs++;
    return index_check(update->index, error);
}

/* In the order of the jobs' ids, so that runs of one time lie together in the index. */
static int read_groups(struct update *update, uid_t only, struct error *error)
{
    struct index *index = update->index;
    sqlite3_stmt *groups =
        index_start(index,
                    "SELECT g.id, o.name, o.name || '/' || g.name, count(*) OVER ()"
                    " FROM folders o CROSS JOIN folders g ON g.parent = o.id"
                    " WHERE o.parent = ?1 AND NOT g.done AND (?2 IS NULL OR o.name = ?2)"
                    " ORDER BY CAST(g.name AS INTEGER), g.id",
                    "it", TOP, only == EVERY_OWNER ? NULL : archive_owner_name(only).text);
    AUTO_BUFFER struct buffer path = {0};
    for (int64_t done = 0; index_step(index, groups); done++) {
        int64_t id = sqlite3_column_int64(groups, 0);
        const char *group = column_text(groups, 2) ?: "";
        int r = list_folder(update, id, group, JOB_SETTLES_S);
        if (r < 0 && !is_owners_doing(r))
            return archive_fail(update->files, r, error);
        set_unlisted(update, id, group, r);
        sqlite3_stmt *jobs = index_start(
            index, "SELECT id, name FROM folders WHERE parent = ? AND NOT done", "i", id);
        while (index_step(index, jobs)) {
            buffer_clear(&path);
            buffer_printf(&path, "%s/%s", group, column_text(jobs, 1) ?: "");
            r = read_job(update, sqlite3_column_int64(jobs, 0),
                         (uid_t)sqlite3_column_int64(groups, 1), buffer_text(&path), error);
            if (r < 0)
                return r;
            pause_between(update, "directory", done, sqlite3_column_int64(groups, 3));
        }
        index_run(index, "UPDATE folders SET done = 1 WHERE id = ?", "i", id);
    }
    return 0;
}

/* Today is still changing, so queries take it from the runs themselves. */
static void sum_days(struct update *update)
{
    struct index *index = update->index;
    sqlite3_stmt *days =
        index_start(index, "SELECT day, count(*) OVER () FROM stale_days WHERE day < ?", "i",
                    update->request->now_us / US_PER_DAY);
    for (int64_t done = 0; index_step(index, days); done++) {
        int64_t day = sqlite3_column_int64(days, 0);
        query_sum_day(index, day);
        index_run(index, "DELETE FROM stale_days WHERE day = ?", "i", day);
        pause_between(update, "adding up day", done, sqlite3_column_int64(days, 1));
    }
}

int index_update(struct index *index, const struct usage_request *request, uid_t owner,
                 size_t *n_closed, struct error *error)
{
    AUTO_ARCHIVE_FILES struct archive_files *files = archive_files_new(request->archive, 0, NULL);
    struct update update = {
        .index = index,
        .request = request,
        .files = files,
        .reader = {files, take, pass_over, .context = &update},
        .parsed = json_object(),
        .save_due_ns = monotonic_ns() + SAVE_EVERY_NS,
        .progress_due_ns = isatty(STDERR_FILENO) ? monotonic_ns() + PROGRESS_AFTER_NS : UINT64_MAX,
    };
    index_run(index, "BEGIN", "");
    int r = list_owners(&update, owner, error);
    if (r == 0) {
        find_edits(&update, owner);
        r = read_groups(&update, owner, error);
    }
    if (r == 0) {
        sum_days(&update);
        index_run(index, "COMMIT", "");
    }
    if (update.shown > 0)
        fprintf(stderr, "%*s\r", update.shown, "");
    *n_closed = update.n_closed;
    archive_reader_free(&update.reader);
    json_decref(update.parsed);
    buffer_free(&update.problem);
    return r ?: index_check(index, error);
}
