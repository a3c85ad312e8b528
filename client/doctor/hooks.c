/* Whether Slurm calls the hooks. Its settings and the scripts that they name show what should
 * happen, and the latest job shows what did. A site's wrapper may do anything, so the job counts
 * for more. */
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "client/doctor/slurm_config.h"
#include "client/doctor/topics.h"
#include "util/file.h"

#define SCRIPT_MAX ((size_t)256 << 10)
#define PATTERNS_MAX 64
#define BETWEEN_WORDS " \t\"'`;|&<>(){}="

struct hook {
    const char *key;
    const char *name; /* of the shipped one */
    const char *verb; /* that it gives to hpcctl */
    const char *remedy;
};

#define ADD_HOOK(key, name)                                           \
    key "=" SYSCONFDIR "/hpcd/hooks/" name                            \
        " in slurm.conf, or have your own scripts call hpcd's; then " \
        "run 'scontrol reconfigure' and a job"

static const struct hook prolog = {"Prolog", "slurm-prolog", "job start",
                                   "set " ADD_HOOK("Prolog", "slurm-prolog")};
static const struct hook epilog = {"Epilog", "slurm-epilog", "job stop",
                                   "set " ADD_HOOK("Epilog", "slurm-epilog")};

struct search {
    const struct hook *hook;
    json_t *patterns; /* of the files to look in; it grows as they are read */
    bool unreadable;  /* some file was */
};

static bool names_hook(const struct hook *hook, const char *text)
{
    return (strstr(text, "hpcd") && strstr(text, hook->name)) ||
           (strstr(text, "hpcctl") && strstr(text, hook->verb));
}

/* It notes the paths that look like more of the same, such as /etc/slurm/prolog.d. */
static bool script_calls(struct search *search, char *text)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        line += strspn(line, " \t");
        if (*line == '#')
            continue;
        if (names_hook(search->hook, line))
            return true;
        for (const char *word; (word = strsep(&line, BETWEEN_WORDS));)
            if (*word == '/' && strcasestr(word, search->hook->key))
                json_append_once(search->patterns, word, PATTERNS_MAX);
    }
    return false;
}

static bool file_calls(struct search *search, const char *path)
{
    struct stat status;
    AUTO_BUFFER struct buffer text = {0};
    if (stat(path, &status) < 0)
        return false;
    if (S_ISDIR(status.st_mode)) {
        buffer_printf(&text, "%s/*", path);
        json_append_once(search->patterns, buffer_text(&text), PATTERNS_MAX);
    }
    int r = S_ISREG(status.st_mode) ? file_read(AT_FDCWD, path, SCRIPT_MAX, &text) : -EINVAL;
    search->unreadable |= r == -EACCES;
    return r == 0 && script_calls(search, (char *)buffer_text(&text));
}

static bool any_file_calls(struct search *search)
{
    for (size_t p = 0; p < json_array_size(search->patterns); p++) {
        const char *pattern = json_string_value(json_array_get(search->patterns, p));
        if (names_hook(search->hook, pattern))
            return true;
        CLEANUP(globfree) glob_t found = {0};
        int r = glob(pattern, GLOB_ERR, NULL, &found);
        search->unreadable |= r == GLOB_ABORTED && errno == EACCES;
        for (size_t i = 0; r == 0 && i < found.gl_pathc; i++)
            if (file_calls(search, found.gl_pathv[i]))
                return true;
    }
    return false;
}

/* A job that hpcd had to find by itself is root's, and has no labels. */
static bool had_prolog(const json_t *job)
{
    return json_get_u64(job, "owner") > 0 || json_object_size(json_object_get(job, "labels")) > 0;
}

/* The latest finished job that had a prolog or, with `any`, of all. A name with a slash in front is
 * for time that was no job's. */
static const json_t *latest_job(const struct node_facts *node, bool any)
{
    size_t i;
    const json_t *job;
    json_array_foreach(json_object_get(node->history, "summaries"), i, job)
        if (*json_get_text(job, "job") != '/' && (any || had_prolog(job)))
            return job;
    return NULL;
}

/* The job that shows whether the hook ran, if any does. */
static const char *find_evidence(const struct node_facts *node, const struct hook *hook, bool *ran)
{
    const json_t *job = latest_job(node, hook == &prolog);
    const char *end = json_get_text(job, "end");
    *ran = hook == &prolog ? had_prolog(job) : streq(end, "stopped");
    bool tells = hook == &prolog || *ran || streq(end, "expired") || streq(end, "superseded");
    return tells ? json_get_string(job, "job") : NULL;
}

/* A pattern may match nothing, but Slurm drains a node that cannot run a file which is named. */
static bool cannot_run(const char *path)
{
    struct stat status;
    if (strpbrk(path, "*?["))
        return false;
    return stat(path, &status) < 0 ? errno == ENOENT : !(status.st_mode & 0111);
}

static enum verdict check_hook(const struct node_facts *node, const struct hook *hook,
                               struct finding *finding)
{
    struct buffer *text = &finding->text;
    const json_t *paths = slurm_settings(node->slurm, hook->key), *item;
    size_t i;
    json_array_foreach(paths, i, item) {
        const char *path = json_string_value(item);
        if (!node->login && cannot_run(path)) {
            buffer_printf(text, "%s=%s is missing here, or not executable", hook->key, path);
            return conclude(finding, VERDICT_FAILURE,
                            "put it in place with mode 755, or Slurm will drain this node");
        }
    }
    if (!paths && slurm_config_known(node->slurm)) {
        buffer_printf(text, "Slurm has no %s", hook->key);
        return conclude(finding, VERDICT_WARNING, hook->remedy);
    }
    json_auto_t *patterns = json_deep_copy(paths);
    struct search search = {hook, patterns, false};
    bool called = any_file_calls(&search), ran;
    const char *job = find_evidence(node, hook, &ran);
    if (job) {
        buffer_printf(text, "%s %s for the latest job, %s", hook->name, ran ? "ran" : "did not run",
                      job);
        return ran ? VERDICT_OK
                   : conclude(finding, VERDICT_WARNING,
                              called ? "see 'journalctl -t hpcd-hook'; if the setting is new, run "
                                       "'scontrol reconfigure' and a job"
                                     : hook->remedy);
    }
    if (called) {
        buffer_printf(text, "%s calls %s", hook->key, hook->name);
        return VERDICT_OK;
    }
    if (!paths || node->login || search.unreadable) {
        buffer_printf(text, "whether %s calls %s cannot be seen", hook->key, hook->name);
        return conclude(finding, VERDICT_UNKNOWN, USE_SUDO " on a compute node that has run a job");
    }
    buffer_printf(text, "%s=%s does not seem to call %s", hook->key,
                  slurm_setting(node->slurm, hook->key), hook->name);
    return conclude(finding, VERDICT_WARNING, hook->remedy);
}

enum verdict check_hooks(const struct node_facts *node, struct finding *finding)
{
    if (!slurm_config_found(node->slurm) ||
        (!slurm_config_known(node->slurm) && !latest_job(node, true)))
        return without_slurm_settings(node, finding);
    enum verdict first = check_hook(node, &prolog, finding);
    const char *first_remedy = finding->remedy;
    buffer_add_text(&finding->text, "; ");
    enum verdict second = check_hook(node, &epilog, finding);
    if (!*slurm_setting(node->slurm, "TaskEpilog") && slurm_config_known(node->slurm))
        buffer_add_text(&finding->text, "; no TaskEpilog shows users their findings");
    if (first_remedy == prolog.remedy && finding->remedy == epilog.remedy)
        first_remedy = "set Prolog=" SYSCONFDIR
                       "/hpcd/hooks/slurm-prolog and " ADD_HOOK("Epilog", "slurm-epilog");
    return second > first ? second : conclude(finding, first, first_remedy);
}
