#include "client/gather/sources.h"

#include <sys/mman.h>

#include "client/archive/layout.h"
#include "client/archive/search.h"
#include "client/gather/cluster.h"
#include "client/render/output.h"
#include "util/clock.h"
#include "util/file.h"

static bool has_archive(const struct sources *sources)
{
    return sources->archive.files && !*sources->archive_failure.text;
}

/* After any failure that is not of one job, the archive is left alone. */
static void check_archive(struct sources *sources, int r)
{
    if (r < 0)
        archive_fail(sources->archive.files, r, &sources->archive_failure);
}

static uid_t caller_or_user(const struct sources *sources)
{
    return sources->wanted.owner == ANY_OWNER ? geteuid() : sources->wanted.owner;
}

static uid_t owner_at(const struct sources *sources, size_t index)
{
    return ((const uid_t *)sources->owners.data)[index];
}

static void set_ids(struct sources *sources, json_t *ids)
{
    json_decref(sources->jobs.ids);
    sources->jobs.ids = ids;
}

/* The user's word, Slurm's or the daemon's; or else whoever has the job in the archive. */
static void find_owners(struct sources *sources, const char *id)
{
    const json_t *told = json_object_get(slurm_latest(sources->jobs.facts, id), "owner");
    if (!json_is_integer(told) && sources->wanted.owner == ANY_OWNER)
        told = json_object_get(json_array_get(local_summaries(&sources->local, id), 0), "owner");
    uid_t owner = caller_or_user(sources);
    buffer_clear(&sources->owners);
    if (sources->wanted.owner == ANY_OWNER && json_is_integer(told))
        owner = (uid_t)json_integer_value(told);
    else if (sources->wanted.owner == ANY_OWNER && has_archive(sources))
        check_archive(sources, archive_search_owners(sources->archive.files, id, &sources->owners));
    if (sources->owners.size == 0)
        buffer_add(&sources->owners, &owner, sizeof(owner));
}

static json_t *search_members(struct sources *sources, const char *leader)
{
    json_t *members = json_object();
    if (has_archive(sources) && sources_n_owners(sources) == 1)
        check_archive(sources, archive_search_members(sources->archive.files, owner_at(sources, 0),
                                                      leader, sources->cluster, members));
    return members;
}

static int by_name(const void *left, const void *right)
{
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

/* Those that Slurm does not know go before those that it does, as they have ended. */
static void add_members(struct sources *sources)
{
    json_auto_t *members = search_members(sources, sources->job), *ids = json_array();
    AUTO_FREE const char **names = array_new(json_object_size(members), sizeof(char *));
    size_t n = 0;
    const char *name;
    json_t *id;
    json_object_foreach(members, name, id)
        if (!slurm_latest(sources->jobs.facts, json_string_value(id)))
            names[n++] = name;
    if (n == 0)
        return;
    qsort(names, n, sizeof(char *), by_name);
    for (size_t i = 0; i < n; i++)
        json_array_append(ids, json_object_get(members, names[i]));
    json_array_extend(ids, sources->several ? sources->jobs.ids : NULL);
    set_ids(sources, TAKE(ids));
    sources->jobs.is_array = strchr(names[0], '_');
    sources->several = true;
    sources->all_known = false;
}

/* "8_1" or "8+1", by the labels in the archive. */
static bool find_member(struct sources *sources, const char *typed)
{
    AUTO_FREE char *leader = strndup(typed, strcspn(typed, "_+"));
    AUTO_FREE char *name = strndup(typed, strcspn(typed, "."));
    find_owners(sources, leader);
    json_auto_t *members = search_members(sources, leader);
    json_t *id = json_object_get(members, name);
    if (id)
        set_ids(sources, json_pack("[O]", id));
    else
        buffer_clear(&sources->owners);
    return id;
}

/* Another scheduler's ids may look like Slurm's names for elements and steps. */
static bool is_an_id(struct sources *sources, const char *typed)
{
    AUTO_BUFFER struct buffer owners = {0};
    if (json_array_size(local_summaries(&sources->local, typed)) > 0)
        return true;
    if (has_archive(sources))
        check_archive(sources, archive_search_owners(sources->archive.files, typed, &owners));
    return owners.size > 0;
}

static int find_latest(struct sources *sources, struct error *error)
{
    uid_t owner = caller_or_user(sources);
    json_auto_t *here = local_latest(&sources->local, owner), *archived = NULL;
    if (has_archive(sources))
        check_archive(sources, archive_search_latest(sources->archive.files, owner, &archived));
    json_t *latest =
        json_get_u64(archived, "time_us") > json_get_u64(here, "time_us") ? archived : here;
    if (!latest && *sources->archive_failure.text)
        return error_set(error, ERROR_FAILED, "%s", sources->archive_failure.text);
    if (!latest)
        return error_set(error, ERROR_FAILED,
                         "found no job of %s to report on; name one with --job, or name some logs",
                         owner == geteuid() ? "yours" : "that user's");
    set_ids(sources, json_pack("[O]", json_object_get(latest, "job")));
    sources->wanted.owner = owner;
    return 0;
}

static void find_cluster(struct sources *sources, const json_t *facts)
{
    const json_t *summary = json_array_get(sources->local.summaries, 0);
    const char *name = sources->wanted.cluster ?: json_get_string(facts, "cluster")
                           ?: json_get_string(json_object_get(summary, "labels"), "cluster")
                           ?: getenv("SLURM_CLUSTER_NAME");
    if (!sources->cluster && name && *name)
        sources->cluster = strdup(name);
    else if (!sources->cluster && sources->jobs.answered && has_archive(sources))
        sources->cluster = slurm_cluster();
}

static int find_jobs(struct sources *sources, struct error *error)
{
    const struct wanted *wanted = &sources->wanted;
    const char *typed = wanted->job;
    bool asks = !wanted->local && (typed || caller_or_user(sources) == geteuid());
    int r = asks ? slurm_find(typed, wanted->cluster, &sources->jobs, error) : -ENOENT;
    if (*sources->jobs.trouble.text && (r == 0 || !typed))
        say("%s", sources->jobs.trouble.text);
    if (!typed)
        return r < 0 ? find_latest(sources, error) : 0;
    if (r < 0 && asks) {
        find_cluster(sources, NULL);
        if (find_member(sources, typed))
            return 0;
    }
    bool known = r == 0 && (slurm_latest(sources->jobs.facts, sources_id(sources, 0)) ||
                            streq(sources_id(sources, 0), typed));
    /* In the script of an array's last element, its own id is also the array's. */
    sources->alone = getenv("SLURM_ARRAY_TASK_ID") && streq(getenv("SLURM_JOB_ID") ?: "", typed);
    if (asks && !sources->alone && (known || !is_an_id(sources, typed)))
        return r;
    set_ids(sources, json_pack("[o]", json_text(typed)));
    sources->jobs.is_array = false;
    return 0;
}

int sources_open(struct sources *sources, const struct wanted *wanted, struct error *error)
{
    *sources = (struct sources){.wanted = *wanted};
    local_init(&sources->local, wanted->socket, wanted->timeout_ns);
    AUTO_FREE char *directory = NULL;
    int r = wanted->local ? 0 : archive_find(wanted->archive, &directory, error);
    /* A site may keep hpcd.conf from its users, who can still ask the daemon. */
    if (r == -EACCES) {
        say("%s, so no archive is looked in", error->text);
        r = 0;
    }
    if (directory)
        sources->archive.files = archive_files_new(directory, wanted->timeout_ns, say);
    if ((r = r ?: find_jobs(sources, error)) < 0)
        return r;
    const char *id = sources_id(sources, 0);
    const json_t *facts = slurm_latest(sources->jobs.facts, id);
    sources->several = sources->jobs.is_array || json_array_size(sources->jobs.ids) > 1;
    const char *leader = json_get_string(json_object_get(facts, "array"), "job")
                             ?: json_get_string(facts, "het_leader");
    sources->job = strdup((sources->several ? leader : NULL) ?: wanted->job
                          ?: json_get_string(facts, "shown") ?: id);
    if (sources->owners.size == 0)
        find_owners(sources, id);
    find_cluster(sources, facts);
    sources->all_known = sources->jobs.has_history || !sources->jobs.is_array;
    if (!sources->all_known)
        add_members(sources);
    return 0;
}

void sources_close(struct sources *sources)
{
    slurm_jobs_free(&sources->jobs);
    local_free(&sources->local);
    archive_reader_free(&sources->archive);
    archive_files_free(sources->archive.files);
    buffer_free(&sources->owners);
    free(sources->job);
    free(sources->cluster);
}

void sources_widen(struct sources *sources, const struct gathered *gathered)
{
    const char *id = sources_id(sources, 0);
    const struct runs *runs = &gathered->runs;
    const json_t *labels =
        runs->n > 0 ? json_object_get(runs->items[runs->n - 1].streams[0]->about, "labels") : NULL;
    bool leads = streq(json_get_text(labels, "array_job"), id) ||
                 streq(json_get_text(labels, "het_leader"), id);
    if (!sources->alone && !slurm_latest(sources->jobs.facts, id) && streq(sources->job, id) &&
        (runs->n == 0 || leads))
        add_members(sources);
}

/* What the daemon and Slurm give is kept as a log. Only samples are too much for memory. */
static int spool(const struct sources *sources, int *fd, struct error *error)
{
    if (*fd < 0)
        *fd = sources->wanted.samples ? temporary_open() : memfd_create("summaries", MFD_CLOEXEC);
    return *fd < 0 ? temporary_fail(negative_errno(), "leave out --html", error) : 0;
}

static bool is_another_owners(const struct sources *sources, const json_t *summary, uid_t owner)
{
    /* With nothing else to go by, an admin gets every run that has the id. */
    return (sources->archive.files || sources->wanted.owner != ANY_OWNER) &&
           json_is_integer(json_object_get(summary, "owner")) &&
           json_get_u64(summary, "owner") != owner;
}

/* Returns whether the job is running on this node. */
static int add_local(struct sources *sources, struct gathered *gathered, int *fd,
                     struct error *error)
{
    size_t i;
    const json_t *summary;
    bool running = false;
    json_array_foreach(local_summaries(&sources->local, gathered->runs.job), i, summary) {
        if (is_another_owners(sources, summary, gathered->owner) ||
            runs_find(&gathered->runs, span_of_text(json_get_text(summary, "watch"))))
            continue;
        int r = spool(sources, fd, error);
        if (r < 0)
            return r;
        r = local_write_run(&sources->local, summary, sources->wanted.samples && !sources->several,
                            *fd);
        if (r < 0)
            return temporary_fail(r, "leave out --html", error);
        running |= json_object_get(summary, "running") != NULL;
    }
    return running;
}

static int add_running(struct sources *sources, const json_t *facts, struct gathered *gathered,
                       int *fd, struct error *error)
{
    AUTO_BUFFER struct buffer log = {0};
    if (gathered->owner != geteuid() && geteuid() != 0)
        error_format(&gathered->ungiven, ERROR_FAILED,
                     "job %.100s is running, and only its owner can ask its nodes", sources->job);
    else if (slurm_gather(facts, "job show", &log, &gathered->ungiven) == 0)
        *gathered->ungiven.text = '\0';
    gathered->origin.whole_job |= log.size > 0;
    int r = log.size > 0 ? spool(sources, fd, error) : 0;
    if (r == 0 && log.size > 0 && (r = fd_write(*fd, log.data, log.size, NULL)) < 0)
        return temporary_fail(r, "leave out --html", error);
    return r;
}

static int read_nodes(struct sources *sources, const json_t *facts, struct gathered *gathered,
                      struct error *error)
{
    const char *state = json_get_text(facts, "state");
    AUTO_CLOSE int fd = -1;
    int r = add_local(sources, gathered, &fd, error);
    bool all_here = r > 0 && json_get_u64(facts, "nodes") == 1;
    /* An array would take a step for each element. */
    if (r >= 0 && streq(state, "running") && !all_here && !sources->jobs.is_array)
        r = add_running(sources, facts, gathered, &fd, error);
    if (r < 0 || fd < 0)
        return MIN(r, 0);
    gathered->inputs.warn = say;
    return log_inputs_adopt(&gathered->inputs, "the nodes' answer", fd_take(&fd), error)
               ?: gathered_read_inputs(gathered, error);
}

static void note_shortfalls(const struct sources *sources, const json_t *facts,
                            struct gathered *gathered)
{
    const struct runs *runs = &gathered->runs;
    struct origin *origin = &gathered->origin;
    if (*sources->archive_failure.text)
        origin_note(origin, "Not read: %s.", sources->archive_failure.text);
    if (sources->local.failed)
        origin_note(origin, "Not read: %s.", sources->local.refusal.text);
    if (*gathered->ungiven.text)
        origin_note(origin, "Not gathered: %s.", gathered->ungiven.text);
    if (sources->several)
        return;
    if (streq(json_get_text(facts, "state"), "pending"))
        origin_note(origin, "The job is pending again, and this is an earlier run.");
    else if (runs->n > 0 && json_get_u64(facts, "start_us") > runs->items[runs->n - 1].end_us)
        origin_note(origin, "Slurm has a later run of the job, which no node has reported.");
}

/* NULL also where Slurm's job of that id is not the one that --user names. */
static const json_t *facts_of(const struct sources *sources, const struct gathered *gathered)
{
    const json_t *facts = slurm_latest(sources->jobs.facts, gathered->runs.job);
    bool other = json_is_integer(json_object_get(facts, "owner")) &&
                 json_get_u64(facts, "owner") != gathered->owner;
    return other ? NULL : facts;
}

bool sources_begin(const struct sources *sources, struct archive_reader *reader, size_t id,
                   size_t owner, struct gathered *gathered)
{
    struct runs *runs = &gathered->runs;
    gathered->owner = owner_at(sources, owner);
    gathered->origin = (struct origin){.asked = true, .scheduler = sources->jobs.facts};
    runs->job = sources_id(sources, id);
    runs->watch = sources->wanted.watch;
    runs->cluster = sources->cluster;
    runs->unlabelled_too = !sources->wanted.cluster || facts_of(sources, gathered);
    bool read =
        has_archive(sources) && gathered_read_archive(gathered, reader, &gathered->unread) == 0;
    if (read)
        *gathered->unread.text = '\0';
    gathered->origin.whole_job = gathered->files || (read && !gathered->denied);
    if (!read || !gathered->files || !sources->jobs.is_array)
        return false;
    runs_settle(runs);
    return true;
}

int sources_finish(struct sources *sources, struct gathered *gathered, struct error *error)
{
    const json_t *facts = facts_of(sources, gathered);
    if (*gathered->unread.text)
        sources->archive_failure = gathered->unread;
    int r = read_nodes(sources, facts, gathered, error);
    if (r < 0)
        return r;
    runs_settle(&gathered->runs);
    note_shortfalls(sources, facts, gathered);
    return 0;
}

int sources_gather(struct sources *sources, size_t owner, struct gathered *gathered,
                   struct error *error)
{
    return sources_begin(sources, &sources->archive, 0, owner, gathered)
               ? 0
               : sources_finish(sources, gathered, error);
}
