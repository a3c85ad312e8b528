/* One text as hpcd.conf, as a drop-in and as report.conf. Its first lines also go to the parsers of
 * single values: CPU lists, numbers with units, patterns of cgroups, and text that is to be shown.
 */
#include "client/report/thresholds.h"
#include "daemon/config_file.h"
#include "daemon/jobs/pattern.h"
#include "record/limits.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/targets.h"
#include "util/text.h"
#include "util/units.h"

#define VALUES_MAX 4

static bool check_daemons(const char *path)
{
    AUTO_CONFIG struct config *config = NULL;
    struct error error = {0};
    if (!accepted(config_load(path, &config, &error), &error)) {
        expect(!config && strstr(error.text, path));
        return false;
    }
    expect(*config->socket && strlen(config->socket) <= 107 && *config->state_dir &&
           *config->log_dir);
    expect(config->node_interval_ns >= INTERVAL_MIN_NS &&
           config->node_interval_ns <= INTERVAL_MAX_NS);
    expect(config->max_overhead >= 0 && config->max_overhead <= 1);
    for (char **pattern = config->jobs.cgroups; *pattern; pattern++)
        expect(pattern_check(*pattern, &error) == 0);
    return true;
}

/* What --show-thresholds prints is a file that means the same. */
static void check_reports(const char *path)
{
    struct thresholds thresholds;
    struct error error = {0};
    if (!accepted(thresholds_load(path, &thresholds, &error), &error))
        return;
    AUTO_BUFFER struct buffer once = {0}, twice = {0};
    thresholds_format(&thresholds, &once);
    scratch_write("shown.conf", once.data, once.size);
    if (thresholds_load(scratch_path("shown.conf").text, &thresholds, &error) < 0)
        fuzz_fail("%s", error.text);
    thresholds_format(&thresholds, &twice);
    expect(streq(buffer_text(&once), buffer_text(&twice)));
}

static void check_cpus(const char *text)
{
    struct cpuset set, again;
    if (cpuset_parse(text, &set) < 0)
        return;
    AUTO_BUFFER struct buffer written = {0};
    cpuset_format(&set, &written);
    expect(cpuset_parse(buffer_text(&written), &again) == 0);
    expect(memcmp(&set, &again, sizeof(set)) == 0);
}

static void check_units(const char *text)
{
    uint64_t value, again;
    if (parse_count(text, &value) == 0)
        expect(value <= INT64_MAX && parse_size(text, &again) == 0 && again == value);
    if (parse_size(text, &value) == 0)
        expect(value <= INT64_MAX && *label_size(value).text);
    if (parse_duration(text, &value) == 0)
        expect(value <= INT64_MAX && *label_duration(value).text &&
               parse_duration(label_interval(value).text, &again) == 0 && again == value);
}

/* A job's own pattern matches the cgroup that gave it its id. */
static void check_pattern(const char *pattern, const char *name)
{
    struct error error = {0};
    char id[JOB_ID_MAX + 1];
    if (!accepted(pattern_check(pattern, &error), &error) || !pattern_match(pattern, name, id))
        return;
    AUTO_FREE char *own = NULL;
    expect(strstr(name, id));
    if (pattern_for_job(pattern, id, &own) == 0)
        expect(pattern_match(own, name, NULL));
}

static void check_text(const char *text)
{
    AUTO_BUFFER struct buffer shown = {0}, encoded = {0}, guarded = {0};
    text_add_printable(&shown, text);
    text_add_ascii(&shown, text);
    expect(text_is_printable(buffer_text(&shown)));
    json_add_text(&encoded, text);
    text_add_printable_json(&guarded, buffer_text(&encoded));
    expect(text_is_printable(buffer_text(&guarded)));
    json_auto_t *direct = json_text(text);
    json_auto_t *read = json_loads(buffer_text(&guarded), JSON_DECODE_ANY, NULL);
    expect(json_equal(direct, read));
}

static void run(char *text, size_t size)
{
    model_begin();
    scratch_write("any.conf", text, size);
    scratch_write("empty.conf", "", 0);
    scratch_write("empty.conf.d/any.conf", text, size);
    expect(check_daemons(scratch_path("any.conf").text) ==
           check_daemons(scratch_path("empty.conf").text));
    check_reports(scratch_path("any.conf").text);
    const char *end = text + size, *before = "", *line;
    for (size_t i = 0; i < VALUES_MAX && (line = next_line(&text, end, &size)); i++) {
        check_cpus(line);
        check_units(line);
        check_pattern(before, line);
        check_text(line);
        before = line;
    }
}

const struct target target_config = {"config", run, false};
