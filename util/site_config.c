#include "util/site_config.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "util/file.h"
#include "util/statements.h"
#include "util/text.h"

struct walk {
    setting_visitor *visit;
    void *context;
    const char *path;
};

static int unquote(char **value, struct error *error)
{
    char *text = *value;
    size_t n = strlen(text);
    if (*text != '"' && *text != '\'')
        return 0;
    if (n < 2 || strchr(text + 1, *text) != text + n - 1)
        return error_set(error, ERROR_PARAMS, "put one pair of quotes round the whole value");
    text[n - 1] = '\0';
    *value = text + 1;
    return 0;
}

static int parse_statement(char *statement, unsigned line, void *context, struct error *error)
{
    const struct walk *walk = context;
    char *value = strchr(statement, '=');
    if (!value)
        return error_set(error, ERROR_PARAMS, "expected 'key = value' and found '%.80s'%s",
                         statement, *statement == '[' ? "; the file has no sections" : "");
    *value = '\0';
    value = text_trim(value + 1);
    char *key = text_trim(statement);
    for (char *c = key; *c; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    return unquote(&value, error)
               ?: walk->visit(&(struct setting){key, value, walk->path, line}, walk->context,
                              error);
}

static int walk_file(struct walk *walk, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(AT_FDCWD, path, SITE_CONFIG_SIZE_MAX, &text);
    if (r == -ENOENT && streq(path, SITE_CONFIG))
        return 0;
    if (r == -EFBIG)
        return error_set(error, ERROR_TOO_LARGE, "%s is over 1 MiB; is it the right file?", path);
    if (r < 0)
        return error_system(error, r, "cannot read %s", path);
    walk->path = path;
    return statements_walk((char *)buffer_text(&text), text.size, path, parse_statement, walk,
                           error);
}

/* What editors and package managers leave behind is hidden, or has another ending. */
static int is_drop_in(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0;
}

/* Not alphasort(), by which the order would depend on the locale. */
static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int walk_drop_in(struct walk *walk, const char *directory, const char *name,
                        struct error *error)
{
    char path[PATH_MAX + NAME_MAX + 1];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return error_set(error, ERROR_PARAMS, "%s is a pipe, and not a file; remove it", path);
    return walk_file(walk, path, error);
}

static int walk_drop_ins(struct walk *walk, const char *path, struct error *error)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof(directory), "%s.d", path);
    struct dirent **entries = NULL;
    int n = scandir(directory, &entries, is_drop_in, by_bytes);
    int r = n < 0 && errno != ENOENT ? error_errno(error, "cannot read %s", directory) : 0;
    if (n > SITE_CONFIG_DROP_INS_MAX)
        r = error_set(error, ERROR_TOO_LARGE, "%s has %d files, and may have %d; join some of them",
                      directory, n, SITE_CONFIG_DROP_INS_MAX);
    for (int i = 0; i < n; i++) {
        r = r ?: walk_drop_in(walk, directory, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return r;
}

const char *site_config_path(void)
{
    const char *path = getenv("HPCD_CONFIG");
    return path && *path ? path : SITE_CONFIG;
}

int site_config_walk(const char *path, setting_visitor *visit, void *context, struct error *error)
{
    struct walk walk = {.visit = visit, .context = context};
    return walk_file(&walk, path, error) ?: walk_drop_ins(&walk, path, error);
}

struct search {
    const char *key;
    char *value;
};

static int keep_value(const struct setting *setting, void *context, struct error *error)
{
    struct search *search = context;
    if (!streq(setting->key, search->key))
        return 0;
    free(search->value);
    search->value = *setting->value ? strdup(setting->value) : NULL;
    return *setting->value && !search->value ? error_memory(error) : 0;
}

int site_setting(const char *key, char **value, struct error *error)
{
    struct search search = {.key = key};
    int r = site_config_walk(site_config_path(), keep_value, &search, error);
    if (r == 0)
        *value = TAKE(search.value);
    free(search.value);
    return r;
}
