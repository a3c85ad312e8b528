/* From a job as people name it to the raw ids that the nodes know. */
#include "client/slurm/facts.h"
#include "util/units.h"

#define DIGITS_MAX 10

/* "8_1.batch" is {"8", "8_1", '_'}. */
struct name {
    struct label number, shown;
    char joint; /* '_', '+' or 0 */
};

static const char *skip_number(const char *text)
{
    size_t n = strspn(text, "0123456789");
    return n > 0 && n <= DIGITS_MAX ? text + n : NULL;
}

static bool is_step(const char *text)
{
    const char *end = skip_number(text);
    end = end && *end == '+' ? skip_number(end + 1) : end;
    return (end && !*end) || streq(text, "batch") || streq(text, "extern") ||
           streq(text, "interactive");
}

static bool parse_name(const char *typed, struct name *name)
{
    const char *end = skip_number(typed);
    if (!end)
        return false;
    name->number = label_printf("%.*s", (int)(end - typed), typed);
    name->joint = (char)(*end == '_' || *end == '+' ? *end : '\0');
    end = name->joint ? skip_number(end + 1) : end;
    if (!end)
        return false;
    name->shown = label_printf("%.*s", (int)(end - typed), typed);
    return !*end || (*end == '.' && is_step(end + 1));
}

/* The id of its array or its heterogeneous job, or else its own. */
static const char *whole_of(const json_t *job)
{
    return json_get_string(json_object_get(job, "array"), "job")
               ?: json_get_string(job, "het_leader") ?: json_get_text(job, "job");
}

/* Pending elements that share a record come last. */
static uint64_t place_of(const json_t *job)
{
    const json_t *array = json_object_get(job, "array");
    return json_object_get(array, "pending") ? UINT64_MAX
           : array                           ? json_get_u64(array, "task")
                                             : json_get_u64(job, "het_offset");
}

static int by_place_then_newest(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    uint64_t x = place_of(a), y = place_of(b);
    uint64_t s = json_get_u64(a, "submit_us"), t = json_get_u64(b, "submit_us");
    return (x > y) - (x < y) ?: (s < t) - (s > t);
}

/* Ids are used again, so the name is taken to mean the newest job that answers to it. */
static void choose(const struct name *name, struct slurm_jobs *jobs)
{
    AUTO_FREE const json_t **named = array_new(json_object_size(jobs->facts), sizeof(json_t *));
    const json_t *newest = NULL, *runs;
    const char *id;
    size_t n = 0;
    json_object_foreach(jobs->facts, id, runs) {
        const json_t *job = slurm_latest(jobs->facts, id);
        if (name->joint ? !streq(json_get_text(job, "shown"), name->shown.text)
                        : !streq(id, name->number.text) && !streq(whole_of(job), name->number.text))
            continue;
        named[n++] = job;
        if (json_get_u64(job, "submit_us") >= json_get_u64(newest, "submit_us"))
            newest = job;
    }
    if (!newest)
        return;
    bool in_array = json_object_get(newest, "array");
    if (name->joint || !streq(whole_of(newest), name->number.text) ||
        (!in_array && !json_object_get(newest, "het_leader"))) {
        json_array_append(jobs->ids, json_object_get(newest, "job"));
        return;
    }
    jobs->is_array = in_array;
    qsort(named, n, sizeof(json_t *), by_place_then_newest);
    const json_t *last = NULL;
    for (const json_t **job = named; job < named + n; job++)
        if (json_object_get(*job, in_array ? "array" : "het_leader") &&
            json_get_u64(*job, "owner") == json_get_u64(newest, "owner") &&
            (!last || place_of(*job) != place_of(last))) {
            json_array_append(jobs->ids, json_object_get(*job, "job"));
            last = *job;
        }
}

static int explain_unknown(const struct slurm_jobs *jobs, const char *what, struct error *error)
{
    const char *why = *jobs->trouble.text ? jobs->trouble.text
                      : !jobs->answered   ? "sacct and squeue are not on PATH"
                      : jobs->has_history ? "Slurm knows of none"
                                          : "Slurm knows of none, and without slurmdbd it forgets "
                                            "a job minutes after its end";
    return error_set(error, ERROR_NO_JOB, "cannot find %s: %.400s", what, why);
}

/* The database is asked for a day first, since some people have very many jobs. */
static int find_latest(const char *cluster, struct slurm_jobs *jobs, struct name *name,
                       struct error *error)
{
    static const unsigned periods[] = {1, 90};
    for (size_t p = 0; p < ARRAY_SIZE(periods); p++) {
        facts_ask(&(struct question){.days = periods[p], .cluster = cluster}, jobs);
        const json_t *latest = NULL, *runs, *job;
        const char *id;
        size_t i;
        json_object_foreach(jobs->facts, id, runs)
            json_array_foreach(runs, i, job) {
                uint64_t a = json_get_u64(job, "start_us"), b = json_get_u64(latest, "start_us");
                if (a > b || (a == b && a > 0 && strverscmp(id, json_get_text(latest, "job")) > 0))
                    latest = job;
            }
        if (latest && parse_name(whole_of(latest), name))
            return 0;
        if (!jobs->has_history)
            break;
    }
    return explain_unknown(jobs, "a job of yours that has started", error);
}

/* Slurm's own commands go by $SLURM_CLUSTERS, which may also be a list or "all". */
static const char *cluster_of_environment(void)
{
    const char *name = getenv("SLURM_CLUSTERS") ?: "";
    return *name && !strchr(name, ',') && !streq(name, "all") ? name : NULL;
}

int slurm_find(const char *typed, const char *cluster, struct slurm_jobs *jobs, struct error *error)
{
    *jobs = (struct slurm_jobs){.ids = json_array(), .facts = json_object()};
    cluster = cluster ?: cluster_of_environment();
    struct name name;
    if (typed && !parse_name(typed, &name)) {
        json_array_append_new(jobs->ids, json_text(typed));
        return 0;
    }
    int r = typed ? 0 : find_latest(cluster, jobs, &name, error);
    if (r < 0)
        return r;
    /* squeue takes no "8+1", and gives every component for "8". */
    const char *asked = name.joint == '_' ? name.shown.text : name.number.text;
    facts_ask(&(struct question){.job = asked, .cluster = cluster}, jobs);
    choose(&name, jobs);
    if (json_array_size(jobs->ids) > 0)
        return 0;
    if (name.joint)
        return explain_unknown(jobs, label_printf("job %s", name.shown.text).text, error);
    json_array_append_new(jobs->ids, json_string(name.number.text));
    return 0;
}

void slurm_jobs_free(struct slurm_jobs *jobs)
{
    json_decref(jobs->ids);
    json_decref(jobs->facts);
}
