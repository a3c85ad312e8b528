#include "client/cmd/run_repeat.h"

#include <poll.h>
#include <sys/stat.h>

#include "client/render/statistics.h"
#include "util/units.h"

/* An empty pipe whose writer has gone is the same to every run. */
static bool input_is_used_up_by_reading(void)
{
    struct stat status;
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return fstat(STDIN_FILENO, &status) == 0 && S_ISFIFO(status.st_mode) &&
           poll(&input, 1, 0) >= 0 && input.revents != POLLHUP;
}

int run_repeat_init(struct run_repeat *repeat, const struct args *args, struct error *error)
{
    *repeat = (struct run_repeat){
        .asked = json_get_u64(args->params, "repeat"),
        .input_start = lseek(STDIN_FILENO, 0, SEEK_CUR),
        .about = json_object(),
        .sums = json_object(),
    };
    if (json_object_get(args->params, "repeat") &&
        (repeat->asked == 0 || repeat->asked > REPEATS_MAX))
        return error_usage(error, "--repeat takes a number of runs from 1 to %d", REPEATS_MAX);
    if (repeat->asked > 1 && input_is_used_up_by_reading())
        say("standard input is a pipe, so what one run reads the next will lack; give it as "
            "'< FILE', or '< /dev/null' if there is none");
    return 0;
}

void run_repeat_free(struct run_repeat *repeat)
{
    json_decref(repeat->about);
    json_decref(repeat->sums);
}

bool run_repeat_is_last(const struct run_repeat *repeat)
{
    return repeat->number >= MAX(repeat->asked, 1);
}

bool run_repeat_next(struct run_repeat *repeat)
{
    if (repeat->counted < repeat->number || run_repeat_is_last(repeat))
        return false;
    if (repeat->number++ > 0 && repeat->input_start >= 0)
        lseek(STDIN_FILENO, repeat->input_start, SEEK_SET);
    return true;
}

static void copy_members(json_t *to, const json_t *from, const char *const *keys)
{
    for (; *keys; keys++)
        json_object_set(to, *keys, json_object_get(from, *keys));
}

/* Regions go by name, since their order can differ from run to run. The colon before it keeps one
 * that is called "coverage" from being taken for that member. */
static json_t *figures_of(const json_t *summary)
{
    json_t *figures = json_pack("{s:{}}", "regions"), *region;
    copy_members(figures, summary,
                 (const char *[]){"elapsed_ns", "totals", "coverage", "metrics", "measured_ns",
                                  "measured", NULL});
    size_t i;
    json_array_foreach(json_object_get(summary, "regions"), i, region) {
        json_auto_t *key = json_sprintf(":%s", json_get_text(region, "region"));
        json_object_set(json_object_get(figures, "regions"), json_string_value(key), region);
    }
    return figures;
}

/* What makes a figure an estimate or a lower bound in one run makes its statistics so. */
static void add_marks(json_t *about, const json_t *summary)
{
    static const char *const lists[] = {"incomplete", "regions_incomplete", "measured_estimates",
                                        "measured_at_least"};
    for (const char *const *key = lists; key < lists + ARRAY_SIZE(lists); key++) {
        size_t i;
        const json_t *word;
        json_array_foreach(json_object_get(summary, *key), i, word) {
            if (!json_object_get(about, *key))
                json_object_set_new(about, *key, json_array());
            json_append_once(json_object_get(about, *key), json_string_value(word), SIZE_MAX);
        }
    }
    json_object_set(about, "complete", json_boolean(!json_object_get(about, "incomplete")));
}

void run_repeat_take(struct run_repeat *repeat, json_t *summary, bool cut_short)
{
    if (repeat->asked == 0)
        return;
    if (!json_object_get(repeat->about, "repeat"))
        json_object_set_new(repeat->about, "repeat",
                            json_pack("{s:s, s:o, s:O*}", "id", json_get_text(summary, "watch"),
                                      "asked", json_u64(repeat->asked), "exit_status",
                                      json_object_get(summary, "exit_status")));
    json_t *series = json_object_get(repeat->about, "repeat");
    if (cut_short)
        repeat->why_stopped = "was cut short";
    else if (json_get_u64(summary, "exit_status") != json_get_u64(series, "exit_status"))
        repeat->why_stopped = "exited with another status than the first";
    json_object_set_new(summary, "repeat",
                        json_pack("{s:O, s:o, s:o, s:b}", "id", json_object_get(series, "id"),
                                  "asked", json_u64(repeat->asked), "run", json_u64(repeat->number),
                                  "counted", !repeat->why_stopped));
    if (repeat->why_stopped)
        return;
    json_auto_t *figures = figures_of(summary);
    statistics_add(repeat->sums, figures);
    json_object_set_new(series, "runs", json_u64(++repeat->counted));
    copy_members(repeat->about, summary,
                 (const char *[]){"command", "system", "host", "time_us", NULL});
    add_marks(repeat->about, summary);
}

static json_t *make_record(const struct run_repeat *repeat, enum statistic which)
{
    json_t *record = json_pack("{s:s}", "type", statistic_names[which]), *region;
    json_object_update(record, repeat->about);
    json_object_update_new(record, statistics_get(repeat->sums, which));
    json_auto_t *regions = json_array();
    const char *name;
    json_object_foreach(json_object_get(record, "regions"), name, region) {
        json_object_set_new(region, "region", json_string(name + 1));
        json_array_append(regions, region);
    }
    json_object_del(record, "regions");
    if (json_array_size(regions) > 0)
        json_object_set(record, "regions", regions);
    return record;
}

int run_repeat_show(const struct run_repeat *repeat, struct output *output, struct error *error)
{
    if (repeat->why_stopped)
        say("run %s of %s %s, so it is left out%s", label_exact(repeat->number).text,
            label_exact(repeat->asked).text, repeat->why_stopped,
            run_repeat_is_last(repeat) ? "" : " and no more are made");
    if (repeat->counted == 0)
        return 0;
    struct renderer *renderer = &output->renderer;
    json_t *records[STATISTICS];
    for (enum statistic which = 0; which < STATISTICS; which++)
        records[which] = make_record(repeat, which);
    if (output->format == &format_table) {
        buffer_add_text(&renderer->out, renderer->only_summary && !repeat->why_stopped ? "" : "\n");
        table_means(renderer, renderer->header, records);
    } else if (output->format == &format_pcm) { /* which has no place for totals */
        struct renderer notes = {.out = renderer->notes};
        table_means(&notes, renderer->header, records);
        renderer->notes = notes.out;
    }
    for (enum statistic which = 0; which < STATISTICS; which++) {
        output_record(output, records[which]);
        json_decref(records[which]);
    }
    return output_flush(output, error);
}
