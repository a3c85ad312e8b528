/* Verbs yield data and formats draw it. A format appends text to `out`, and never writes. */
#pragma once

#include "util/json.h"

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
    /* The stream so far. */
    json_t *header;
    uint64_t lines; /* since the column titles */
    uint64_t elapsed_ns;
    uint64_t time_us;
};

struct format {
    const char *name;
    /* `header` is already that of the record's stream. A lone summary has none. */
    void (*record)(struct renderer *renderer, const json_t *record);
    /* `columns` ends with a row that has neither name nor title. */
    void (*list)(struct renderer *renderer, const struct column *columns, const json_t *items);
    void (*item)(struct renderer *renderer, const struct column *columns, const json_t *item);
};

extern const struct format format_table;
extern const struct format format_json;
extern const struct format format_csv;

const struct format *format_find(const char *name);

/* What the formats share. Text comes unescaped. */
void render_cell(const struct column *column, const json_t *item, bool human, struct buffer *out);
/* "pid 4242" for people and "pid:4242" for programs. */
void render_target(const json_t *record, bool human, struct buffer *out);
/* Cells for what a header says. */
void render_interval(const json_t *header, bool human, struct buffer *out);
void render_elapsed(const json_t *header, bool human, struct buffer *out);
void render_events(const json_t *header, bool human, struct buffer *out);
/* "unavailable: a, b (the reason)", a line for each reason. */
void render_unavailable(const json_t *header, struct buffer *out);
/* Whether an input to the record's IPC is an estimate. */
bool render_ipc_is_estimate(const json_t *record);
/* `time_us` as local time for people, and as it is for programs. */
void render_time(uint64_t time_us, bool human, struct buffer *out);

/* The table's parts. */
void table_record(struct renderer *renderer, const json_t *record);
void table_summary(struct renderer *renderer, const json_t *summary);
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
