#include "client/cmd/report_find.h"

#include <pwd.h>
#include <sys/stat.h>

#include "util/units.h"

int report_check_shared_options(const struct args *args, struct error *error)
{
    bool brief = json_get_bool(args->params, "brief");
    if ((brief || json_get_bool(args->params, "local")) && json_object_get(args->params, "archive"))
        return error_usage(error, "--%s reads no archive; leave out one or the other",
                           brief ? "brief" : "local");
    if (json_get_u64(args->params, "given") > CPUS_MAX)
        return error_usage(error, "--given is the CPUs on one node, so at most %d", CPUS_MAX);
    return 0;
}

/* "report --html *.jsonl" would write the page over the first log. */
int report_check_destination(const struct args *args, const struct log_inputs *inputs,
                             struct error *error)
{
    const char *path = json_get_string(args->params, "html") ?: args->output;
    struct stat out, in;
    if (!path || streq(path, "-") || stat(path, &out) < 0 || !S_ISREG(out.st_mode))
        return 0;
    bool is_log = json_get_string(args->params, "html") && strstr(basename(path), ".json") &&
                  !strstr(basename(path), ".htm");
    for (size_t i = 0; !is_log && i < inputs->n; i++) {
        const char *name = inputs->items[i].path;
        is_log = (streq(name, "-") ? fstat(STDIN_FILENO, &in) : stat(name, &in)) == 0 &&
                 in.st_dev == out.st_dev && in.st_ino == out.st_ino;
    }
    return is_log
               ? error_usage(error,
                             "the report would be written over the log %s; name another file", path)
               : 0;
}

int report_open_sources(const struct args *args, const char *job, bool for_stacks,
                        struct sources *sources, struct error *error)
{
    const json_t *params = args->params;
    const char *user = json_get_string(params, "user");
    uint64_t owner = ANY_OWNER;
    const struct passwd *entry = user ? getpwnam(user) : NULL;
    if (user && !entry && (parse_count(user, &owner) < 0 || owner >= ANY_OWNER))
        return error_usage(error, "there is no user '%.100s'; give a name or a uid", user);
    struct wanted wanted = {
        .job = job,
        .watch = json_get_string(params, "watch"),
        .cluster = json_get_string(params, "cluster"),
        .owner = entry ? entry->pw_uid : (uid_t)owner,
        .archive = json_get_string(params, "archive"),
        .socket = args->socket,
        .timeout_ns = args->timeout_ns,
        .local = json_get_bool(params, "local") || json_get_bool(params, "brief") || for_stacks,
        .samples = json_object_get(params, "html") || for_stacks,
    };
    return sources_open(sources, &wanted, error);
}

int report_find_job(struct sources *sources, bool widen, struct found_job *found,
                    struct error *error)
{
    if (sources->several)
        return 0;
    found->n_owners = sources_n_owners(sources);
    found->owners = array_new(found->n_owners, sizeof(*found->owners));
    /* Of those that have no runs, only the latest is kept. */
    for (size_t owner = 0; owner < found->n_owners; owner++) {
        struct gathered *next = &found->owners[found->n];
        gathered_free(next);
        *next = (struct gathered){0};
        int r = sources_gather(sources, owner, next, error);
        if (r < 0)
            return r;
        found->n += next->runs.n > 0;
    }
    if (widen)
        sources_widen(sources, found->owners);
    return sources->several || found->n > 0
               ? 0
               : sources_explain_absence(sources, found->owners, error);
}

void found_job_free(struct found_job *found)
{
    for (size_t i = 0; i < found->n_owners; i++)
        gathered_free(&found->owners[i]);
    free(found->owners);
}
