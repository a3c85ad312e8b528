#include "daemon/jobs/pattern.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "util/buffer.h"
#include "util/cgroupfs.h"

/* Each [ of an id takes three bytes in its job's pattern. */
#define COMPONENT_MAX (3 * NAME_MAX)

struct component {
    char text[COMPONENT_MAX + 1];
};

static const char *skip_slashes(const char *path)
{
    return path + strspn(path, "/");
}

static struct component first_of(const char *path)
{
    struct component component;
    path = skip_slashes(path);
    size_t n = MIN(strcspn(path, "/"), (size_t)COMPONENT_MAX);
    *(char *)mempcpy(component.text, path, n) = '\0';
    return component;
}

const char *pattern_rest(const char *pattern)
{
    pattern = skip_slashes(pattern);
    return skip_slashes(pattern + strcspn(pattern, "/"));
}

int pattern_check(const char *pattern, struct error *error)
{
    const char *mark = strstr(pattern, "%j");
    if (mark && strstr(mark + 1, "%j"))
        return error_set(error, ERROR_PARAMS, "'%.200s' has %%j twice; keep one", pattern);
    size_t depth = 0;
    for (const char *rest = skip_slashes(pattern); *rest; rest = pattern_rest(rest), depth++) {
        struct component part = first_of(rest);
        if (strcspn(rest, "/") > NAME_MAX || streq(part.text, "..") || streq(part.text, "."))
            return error_set(error, ERROR_PARAMS, "'%.80s' cannot be the name of a cgroup",
                             part.text);
        if (strstr(part.text, "**"))
            return error_set(
                error, ERROR_PARAMS,
                "'%.200s' has **, but a pattern has one depth; write a * for each level", pattern);
        if (strstr(part.text, "%j") && strpbrk(part.text, "*?["))
            return error_set(error, ERROR_PARAMS,
                             "'%.200s' has %%j and a wildcard in one name; use one or the other",
                             pattern);
    }
    if (depth == 0)
        return error_set(error, ERROR_PARAMS,
                         "the root cgroup is the whole system, not a job; name one below it");
    if (depth > PATTERN_DEPTH_MAX || strlen(pattern) > CGROUP_NAME_MAX)
        return error_set(error, ERROR_PARAMS, "a pattern may be %d levels deep and %d bytes long",
                         PATTERN_DEPTH_MAX, CGROUP_NAME_MAX);
    return 0;
}

static bool match_component(const char *pattern, const char *entry, char *id)
{
    /* The kernel lets a cgroup have a longer name than a file, and than an id. */
    if (strlen(entry) > NAME_MAX)
        return false;
    const char *mark = strstr(pattern, "%j");
    if (!mark)
        return streq(pattern, entry) ||
               (strpbrk(pattern, "*?[") && fnmatch(pattern, entry, FNM_NOESCAPE) == 0);
    size_t before = (size_t)(mark - pattern), after = strlen(mark + 2), length = strlen(entry);
    if (length <= before + after || strncmp(pattern, entry, before) != 0 ||
        !streq(mark + 2, entry + length - after))
        return false;
    if (id)
        *(char *)mempcpy(id, entry + before, length - before - after) = '\0';
    return true;
}

bool pattern_match_first(const char *pattern, const char *entry)
{
    return match_component(first_of(pattern).text, entry, NULL);
}

bool pattern_match(const char *pattern, const char *name, char id[JOB_ID_MAX + 1])
{
    /* Jobs differ in their last component, so that is the quick way to say no. */
    const char *last = strrchr(name, '/') ?: name, *last_wanted = strrchr(pattern, '/') ?: pattern;
    if (last_wanted[1] && !pattern_match_first(last_wanted, skip_slashes(last)))
        return false;
    if (id)
        snprintf(id, JOB_ID_MAX + 1, "%s", skip_slashes(last));
    for (; *pattern && *name; pattern = pattern_rest(pattern), name = pattern_rest(name))
        if (!match_component(first_of(pattern).text, first_of(name).text, id))
            return false;
    return !*pattern && !*name;
}

size_t pattern_levels_left(const char *pattern, const char *name)
{
    for (; *pattern && *name; pattern = pattern_rest(pattern), name = pattern_rest(name))
        if (!match_component(first_of(pattern).text, first_of(name).text, NULL))
            return 0;
    size_t n = 0;
    for (; *pattern; pattern = pattern_rest(pattern))
        n++;
    return n;
}

int pattern_for_job(const char *pattern, const char *id, char **result)
{
    const char *slash = strrchr(pattern, '/'), *mark = strstr(pattern, "%j");
    const char *start = mark ?: slash ? slash + 1 : pattern;
    /* An id is a name, and must not widen the pattern. */
    if (!*id || strpbrk(id, "/*?") || strstr(id, "%j") || streq(id, ".") || streq(id, "..") ||
        (!mark && !pattern_match_first(start, id)))
        return -ENOENT;
    AUTO_BUFFER struct buffer text = {0};
    buffer_add(&text, pattern, (size_t)(start - pattern));
    /* OpenPBS has ids like 12[3].server, which must not match 123.server. */
    for (const char *c = id; *c; c++)
        buffer_add(&text, *c == '[' ? "[[]" : c, *c == '[' ? 3 : 1);
    buffer_add_text(&text, mark ? mark + 2 : "");
    *result = strdup(buffer_text(&text));
    return 0;
}
