#include "client/render/time_bar.h"

#include <langinfo.h>
#include <math.h>

#include "util/text.h"
#include "util/units.h"

#define WIDTH_MAX 80
#define WIDTH_MIN 10

/* Each has a mark of its own, so that the bar can be read without colour. */
const struct spent_name spent_kinds[SPENT_KINDS] = {
    {"computing", "computing", {"#", "█"}, 32},
    {"kernel", "kernel", {"=", "▓"}, 36},
    {"mpi", "MPI", {"M", "M"}, 33},
    {"openmp", "waiting in OpenMP", {"O", "O"}, 35},
    {"gpu", "waiting for a GPU", {"G", "G"}, 94},
    {"io", "waiting for I/O", {"I", "I"}, 31},
    {"others", "taken by other work", {"x", "x"}, 91},
    {"idle", "idle", {".", "░"}, 2},
    {"unknown", "unknown", {"?", "?"}, 2},
};

void time_bar_round(const json_t *time, unsigned whole, unsigned parts[SPENT_KINDS])
{
    double rests[SPENT_KINDS];
    unsigned given = 0;
    for (size_t i = 0; i < SPENT_KINDS; i++) {
        double exact = whole * json_number_value(json_object_get(time, spent_kinds[i].key));
        given += parts[i] = (unsigned)whole_part(exact, whole);
        rests[i] = exact - parts[i];
    }
    for (; given < whole; given++) {
        size_t most = 0;
        for (size_t i = 0; i < SPENT_KINDS; i++)
            most = rests[i] > rests[most] ? i : most;
        parts[most]++;
        rests[most]--;
    }
}

void time_bar_describe(const json_t *report, struct buffer *out)
{
    const json_t *basis = json_object_get(report, "time_basis");
    const json_t *uncertainty = json_object_get(basis, "uncertainty");
    unsigned percents[SPENT_KINDS];
    time_bar_round(json_object_get(report, "time"), 100, percents);
    buffer_printf(out, "Shares of the time of %s%s",
                  json_get_bool(json_object_get(report, "cpu"), "assumed") ? "the " : "",
                  label_many(json_get_u64(basis, "cpus"), "CPU").text);
    if (json_get_bool(json_object_get(report, "cpu"), "assumed"))
        buffer_add_text(out, " that it could use");
    if (json_get_u64(basis, "nodes") < json_array_size(json_object_get(report, "nodes")))
        buffer_printf(out, " on %s", label_many(json_get_u64(basis, "nodes"), "node").text);
    if (json_is_number(uncertainty))
        buffer_printf(
            out, ", sampled to within %s",
            label_many(MAX(whole_part(ceil(100 * json_number_value(uncertainty)), 100), 1), "point")
                .text);
    buffer_add_text(out, ".");
    if (percents[SPENT_UNKNOWN] > 0)
        buffer_printf(out, " Unknown: %s.", json_get_text(basis, "unknown"));
    if (!json_get_bool(basis, "sampled"))
        buffer_add_text(out, " A thread that spins while it waits looks busy.");
    if (json_get_string(basis, "unchecked"))
        buffer_printf(out, " Some computing may be waiting: %s.",
                      json_get_text(basis, "unchecked"));
}

static void add_marks(struct renderer *renderer, const struct spent_name *kind, unsigned n)
{
    bool unicode = streq(nl_langinfo(CODESET), "UTF-8"), colored = renderer->colored && n > 0;
    if (colored)
        buffer_printf(&renderer->out, "\033[%dm", kind->color);
    while (n-- > 0)
        buffer_add_text(&renderer->out, kind->marks[unicode]);
    buffer_add_text(&renderer->out, colored ? "\033[0m" : "");
}

void time_bar_draw(struct renderer *renderer, const json_t *report)
{
    const json_t *time = json_object_get(report, "time");
    if (!json_is_object(time))
        return;
    unsigned width = MAX(MIN(renderer->width ?: WIDTH_MAX, WIDTH_MAX), WIDTH_MIN);
    unsigned parts[SPENT_KINDS];
    time_bar_round(time, width, parts);
    for (size_t i = 0; i < SPENT_KINDS; i++)
        add_marks(renderer, &spent_kinds[i], parts[i]);
    time_bar_round(time, 100, parts);
    for (size_t i = 0, used = width; i < SPENT_KINDS; i++) {
        if (parts[i] == 0)
            continue;
        struct label entry = label_printf(" %s %u%%", spent_kinds[i].title, parts[i]);
        size_t size = 1 + strlen(entry.text);
        bool fits = used + 3 + size <= width;
        buffer_add_text(&renderer->out, fits ? "   " : "\n");
        used = fits ? used + 3 + size : size;
        add_marks(renderer, &spent_kinds[i], 1);
        buffer_add_text(&renderer->out, entry.text);
    }
    buffer_add_text(&renderer->out, "\n");
    AUTO_BUFFER struct buffer raw = {0}, printable = {0};
    time_bar_describe(report, &raw);
    text_add_printable(&printable, buffer_text(&raw));
    table_add_hanging(renderer, buffer_text(&printable), 0);
}
