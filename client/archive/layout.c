#include "client/archive/layout.h"

#include <stdio.h>

#include "util/site_config.h"
#include "util/units.h"
#include "util/zstd/zstd.h"

#define DIGITS "0123456789"
#define PLAIN DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_+-."
#define PART_SUFFIX ".jsonl"
/* A longer name is cut here, and ends with a hash of the whole. */
#define ESCAPED_MAX 100
/* Slurm's ids have 32 bits. Longer numbers, such as Flux's, are too sparse to share a group. */
#define NUMBER_DIGITS_MAX 10
#define GROUP_DIGITS 4
#define NOBODY 65534

const char *archive_variable(void)
{
    const char *dir = getenv("HPCD_ARCHIVE");
    return dir && *dir ? dir : NULL;
}

int archive_find(const char *given, char **dir, struct error *error)
{
    given = given ?: archive_variable();
    if (!given)
        return site_setting("archive_dir", dir, error);
    *dir = strdup(given);
    return 0;
}

/* FNV-1a. Archives hold these, so it cannot change. */
static uint64_t hash_of(const char *text)
{
    uint64_t hash = UINT64_C(14695981039346656037);
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(1099511628211);
    return hash;
}

static char *put_escaped(char *start, const char *text)
{
    char *end = start;
    const char *next = text;
    for (; *next && end < start + ESCAPED_MAX; next++) {
        bool plain = strchr(PLAIN, *next) && !(*next == '.' && next == text);
        end += sprintf(end, plain ? "%c" : "%%%02X", (unsigned char)*next);
    }
    if (*next || !*text)
        end += sprintf(end, "~%016jx", (uintmax_t)hash_of(text));
    return end;
}

struct archive_name archive_owner_name(uid_t owner)
{
    struct archive_name name;
    sprintf(name.text, "%u", owner == (uid_t)-1 ? 0 : owner);
    return name;
}

struct archive_name archive_group_name(const char *job)
{
    struct archive_name name = {"0"};
    size_t digits = strspn(job, DIGITS);
    if (job[digits] || digits > NUMBER_DIGITS_MAX)
        sprintf(name.text, "x%02x", (unsigned)(hash_of(job) % 256));
    else if (digits > GROUP_DIGITS)
        memcpy(name.text, job, digits - GROUP_DIGITS);
    return name;
}

struct archive_name archive_job_name(const char *job)
{
    struct archive_name name;
    put_escaped(name.text, job);
    return name;
}

struct archive_name archive_part_name(const char *host, const char *watch)
{
    struct archive_name name;
    char *end = put_escaped(stpcpy(put_escaped(name.text, host), "."), watch);
    stpcpy(end, zstd_available ? PART_SUFFIX ZSTD_SUFFIX : PART_SUFFIX);
    return name;
}

bool archive_names_owner(const char *name, uid_t *owner)
{
    uint64_t number;
    if (parse_count(name, &number) < 0 || !streq(name, archive_owner_name((uid_t)number).text))
        return false;
    *owner = (uid_t)number;
    return true;
}

bool archive_names_group(const char *name)
{
    size_t size = strlen(name);
    return *name == 'x' ? size == 3 && strspn(name + 1, DIGITS "abcdef") == 2
                        : size <= NUMBER_DIGITS_MAX - GROUP_DIGITS && strspn(name, DIGITS) == size;
}

static bool ends_with(const char *text, const char *ending)
{
    size_t size = strlen(text), n = strlen(ending);
    return size > n && streq(text + size - n, ending);
}

bool archive_names_part(const char *name)
{
    return *name != '.' &&
           (ends_with(name, PART_SUFFIX) || ends_with(name, PART_SUFFIX ZSTD_SUFFIX));
}

bool archive_is_owners(uid_t owner, uid_t st_uid)
{
    return st_uid == owner || (owner == 0 && st_uid == NOBODY);
}
