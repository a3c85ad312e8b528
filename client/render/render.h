/* Verbs yield data and formats draw it. A format appends text to `out`, and never writes. */
#pragma once

#include "record/parse.h"

/* One field of the things in a listing. */
struct column {
    const char *name;  /* in CSV, or NULL to leave it out there */
    const char *title; /* in a table, likewise */
    /* Appends the value, in a form for people or for programs. NULL shows the member `name`. */
    void (*cell)(const json_t *item, bool human, struct buffer *out);
};

struct renderer {
    struct buffer out;
    struct buffer notes; /* lines for stderr, where the format has no place for them */
    unsigned width;      /* of the terminal, or 0 for no limit */
    unsigned height;
    bool colored;
    /* The stream so far. */
    json_t *header;
    uint64_t lines; /* since the column titles */
    uint64_t elapsed_ns;
    uint64_t time_us;
    uint64_t shape;  /* of the columns under those titles */
    bool hid_inputs; /* and has said so */
    json_t *pauses;  /* those that go on, each with the time elapsed at its last gap */
    /* For `hpcctl run`: one block at the end, with no heading before the command's own output. */
    bool only_summary;
    json_t *report; /* whose bar and findings go with the summary, or NULL */
    bool unsettled; /* a tick is held back, as more of its rows may come */
    void *state;    /* the format's own */
};

struct format {
    const char *name;
    /* `header` is already that of the record's stream. A lone summary has none. */
    void (*record)(struct renderer *renderer, const json_t *record);
    /* `columns` ends with a row that has neither name nor title. */
    void (*list)(struct renderer *renderer, const struct column *columns, const json_t *items);
    void (*item)(struct renderer *renderer, const struct column *columns, const json_t *item);

    /* The rest is optional. A format with no `list` and `item` draws only whole streams. */
    bool per_cpu; /* it needs a row for each CPU */
    bool mixes;   /* it takes the records of many streams as they come, and keeps their headers */
    /* Why it cannot draw the stream that has this header, or NULL. */
    const char *(*refuses)(const json_t *header);
    /* Draws a record as record() would, with no tree; or returns false to be given one. */
    bool (*scanned)(struct renderer *renderer, const struct log_record *record);
    /* The stream has gone quiet, so the tick that is unsettled has all its rows. */
    void (*settle)(struct renderer *renderer);
    void (*release)(struct renderer *renderer);
};

extern const struct format format_table;
extern const struct format format_json;
extern const struct format format_csv;
extern const struct format format_pcm;
extern const struct format format_influx;
extern const struct format format_regions;

/* NULL past the last. */
const struct format *format_at(size_t index);
const struct format *format_find(const char *name);

/* What the formats share. Text comes unescaped. */
void render_cell(const struct column *column, const json_t *item, bool human, struct buffer *out);
/* An array of strings, with a space between them. */
void render_words(const json_t *words, struct buffer *out);
/* "pid 4242" or "make (pid 4242)" for people and "pid:4242" for programs. */
void render_target(const json_t *record, bool human, struct buffer *out);
/* Cells for what a header says. */
void render_interval(const json_t *header, bool human, struct buffer *out);
void render_elapsed(const json_t *header, bool human, struct buffer *out);
void render_events(const json_t *header, bool human, struct buffer *out);
/* "unavailable: a, b (the reason)", a line for each reason; and one if a group had to be split. */
void render_unavailable(const json_t *header, struct buffer *out);
/* A line for each event whose counts must be multiplied to give its unit, and one if events that
 * were given no mode are counted in user mode only. */
void render_scales(const json_t *header, struct buffer *out);
bool render_is_user_mode(const json_t *header);
/* "incomplete: why", a line for each reason; and what a pid watch knows of the work it lost. */
void render_flaws(const json_t *summary, struct buffer *out);
/* A line for each reason why a summary's regions are short, and each event that they lack. */
void render_region_notes(const json_t *summary, struct buffer *out);
/* A line, if the record says that the interval is not the one asked for, or is again. */
void render_interval_change(const struct renderer *renderer, const json_t *record,
                            struct buffer *out);
/* What a `cost` object has beyond CPU time, to follow that in a sentence. */
void render_cost(const json_t *cost, struct buffer *out);
/* Moves the renderer's clock past a sample or gap, and returns whether that starts a tick. Appends
 * a line for a gap, once a tick, and for the start and the end of a pause. */
bool render_advance(struct renderer *renderer, const json_t *record, struct buffer *out);
/* "CPU 3" or "CPUs 0-3". */
void render_cpus(const char *list, struct buffer *out);
/* A line, if the record is of a stretch in which the job was suspended. */
void render_suspension(const json_t *record, struct buffer *out);
/* Lines on a job's CPU time against its CPUs, if its summary has that. */
void render_usage(const json_t *summary, struct buffer *out);
/* `time_us` as local time for people, and as it is for programs. */
void render_time(uint64_t time_us, bool human, struct buffer *out);

/* Appends a cell and its comma. Text that a spreadsheet would run gets an apostrophe. */
void csv_add_text(struct buffer *out, const char *raw);
void csv_add_number(struct buffer *out, const json_t *value);
/* Its last comma becomes the newline. */
void csv_end_row(struct buffer *out);

/* The table's parts. */
#define GUTTER 2
void table_record(struct renderer *renderer, const json_t *record);
void table_steps(struct renderer *renderer, const json_t *summary);
void table_regions(struct renderer *renderer, const json_t *summary);
void table_summary(struct renderer *renderer, const json_t *summary);
/* False for a run that will only be a part of the means. */
bool table_shows_summary(const struct renderer *renderer, const json_t *summary);
/* `records` has one for each enum statistic. */
void table_means(struct renderer *renderer, const json_t *header, json_t *const *records);
void table_finding(struct renderer *renderer, const json_t *finding);
/* A report's `suggest`, under a title, if it has anything to say. */
void table_suggestion(struct renderer *renderer, const json_t *suggest);
/* Appends the text made printable, in at most `width` columns, and pads it to that width: on the
 * left if `right` is set. */
void table_add_cell(struct buffer *out, const char *raw, size_t width, bool right);
size_t table_text_width(const char *text);
/* Drops the blanks at the end of the line, and ends it. */
void table_end_line(struct buffer *out);
/* Appends lines of text, broken at spaces to fit the terminal. */
void table_add_wrapped(struct renderer *renderer, const char *text);
/* The same, with `hang` blanks before what is carried over. */
void table_add_hanging(struct renderer *renderer, const char *text, size_t hang);
