#include "client/doctor/slurm_config.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <strings.h>

#include "client/doctor/apart.h"
#include "client/slurm/command.h"
#include "util/file.h"
#include "util/statements.h"
#include "util/text.h"
#include "util/units.h"

#define SCONTROL_NS (4 * NS_PER_S)
#define FILE_MAX ((size_t)16 << 20)
#define INCLUDES_MAX 64

static const char *const keys[] = {
    "Prolog",     "Epilog",       "TaskEpilog",     "PrologFlags",       "ProctrackType",
    "TaskPlugin", "CgroupPlugin", "ConstrainCores", "ConstrainRAMSpace",
};

struct reading {
    json_t *settings;
    const char *directory; /* slurm.conf's */
    unsigned n_files;
};

static statement_visitor take_line;

static int take_text(struct reading *reading, struct buffer *text)
{
    return statements_walk((char *)buffer_text(text), text->size, "", take_line, reading,
                           &(struct error){0});
}

static int take_file(struct reading *reading, const char *name)
{
    AUTO_BUFFER struct buffer path = {0}, text = {0};
    buffer_printf(&path, "%s/%s", *name == '/' ? "" : reading->directory, name);
    return reading->n_files++ >= INCLUDES_MAX
               ? -ELOOP
               : file_read(AT_FDCWD, buffer_text(&path), FILE_MAX, &text) ?: take_text(reading, &text);
}

/* Files have Key=Value. scontrol pads the key, numbers one that repeats, and shows (null). */
static int take_line(char *statement, UNUSED unsigned line, void *context,
                     UNUSED struct error *error)
{
    struct reading *reading = context;
    size_t n = strcspn(statement, " \t=[");
    char *value = strchr(statement, '=');
    if (!value && n == strlen("include") && strncasecmp(statement, "include", n) == 0)
        take_file(reading, text_trim(statement + n));
    if (!value)
        return 0;
    value += strspn(value, "= \t\"");
    value[strcspn(value, " \t\"#")] = '\0';
    statement[n] = '\0';
    for (const char *const *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
        if (strcasecmp(*key, statement) != 0 || !*value || streq(value, "(null)"))
            continue;
        if (!json_object_get(reading->settings, *key))
            json_object_set_new(reading->settings, *key, json_array());
        json_array_append_new(json_object_get(reading->settings, *key), json_text(value));
    }
    return 0;
}

/* The last is where slurmd keeps what the controller has sent to a node with no files. */
static const char *find_file(void)
{
    static const char *const usual[] = {"/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"};
    const char *path = getenv("SLURM_CONF");
    for (size_t i = 0; !path && i < ARRAY_SIZE(usual); i++)
        path = access(usual[i], F_OK) == 0 ? usual[i] : NULL;
    return path;
}

static json_t *gather(UNUSED const void *context)
{
    AUTO_SLURM_COMMAND struct slurm_command scontrol = {
        .argv = (const char *const[]){"scontrol", "show", "config", NULL}};
    slurm_run((struct slurm_command *[]){&scontrol}, 1, SCONTROL_NS);
    const char *path = find_file();
    json_t *config = json_object();
    if (scontrol.result == -ENOENT && !path)
        return config;

    AUTO_FREE char *copy = strdup(path ?: "");
    json_auto_t *settings = json_object();
    struct reading reading = {.settings = settings, .directory = dirname(copy)};
    bool known = scontrol.result == 0 && take_text(&reading, &scontrol.out) == 0;
    if (scontrol.result < 0) {
        json_object_set_new(config, "trouble",
                            json_text(scontrol.result == -ENOENT ? "scontrol is not on PATH"
                                                                 : scontrol.error.text));
        known =
            path && take_file(&reading, strrchr(path, '/') ? strrchr(path, '/') + 1 : path) == 0;
        if (known)
            json_object_set_new(config, "file", json_text(path));
    }
    reading.n_files = 0;
    if (path)
        take_file(&reading, "cgroup.conf");
    if (known)
        json_object_set(config, "settings", settings);
    return config;
}

/* Slurm's programs and files may be on a server too. */
json_t *slurm_config_read(void)
{
    uint64_t limit_ns = SCONTROL_NS;
    parse_duration(getenv("HPCD_SLURM_TIMEOUT") ?: "", &limit_ns);
    struct error error;
    json_t *config = run_apart(gather, NULL, limit_ns + 2 * SCONTROL_NS, &error);
    if (config)
        return config;
    error_prefix(&error, "its programs or files");
    return json_pack("{s:o}", "trouble", json_text(error.text));
}

bool slurm_config_found(const json_t *config)
{
    return json_object_size(config) > 0;
}

bool slurm_config_known(const json_t *config)
{
    return json_object_get(config, "settings");
}

const json_t *slurm_settings(const json_t *config, const char *key)
{
    return json_object_get(json_object_get(config, "settings"), key);
}

const char *slurm_setting(const json_t *config, const char *key)
{
    const json_t *values = slurm_settings(config, key);
    return json_string_value(json_array_get(values, json_array_size(values) - 1)) ?: "";
}
