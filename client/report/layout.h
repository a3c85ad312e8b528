/* A report laid out for people. The sections say what to show, and a layout draws that as text or
 * as HTML. Every text that a layout is given is raw, and may be anybody's. */
#pragma once

#include "util/json.h"

#define STRIP_MAX 512

struct layout {
    const struct layout_type *type;
    size_t max_bars; /* for CPUs or nodes; more get a strip, and a bar each for three of them */
    size_t max_rows; /* of steps or regions */
};

struct layout_type {
    void (*title)(struct layout *layout, const char *title, const char *detail);
    /* Where `title` is only implied by what follows, `needed` is false. */
    void (*section)(struct layout *layout, const char *title, bool needed);
    void (*fact)(struct layout *layout, const char *label, const char *text);
    void (*bar)(struct layout *layout, const char *label, double share, const char *text);
    /* A mark for each item's `use`. */
    void (*strip)(struct layout *layout, const char *label, const json_t *items);
    /* An array of rows of strings, the titles first. The first column holds names. */
    void (*table)(struct layout *layout, const json_t *rows);
    /* It has `title`, `evidence` and `next`, and may have `command` and `link`. */
    void (*finding)(struct layout *layout, const json_t *finding);
    /* A report's `suggest`, if that has anything to say. */
    void (*suggestion)(struct layout *layout, const json_t *suggest);
    void (*note)(struct layout *layout, const char *text);
    /* Each row is a label and its cells, as in a report's `rank_map`. `all` can stand for them. */
    void (*grid)(struct layout *layout, const json_t *rows, const char *all);
};

void layout_heading(struct layout *layout, const json_t *report);
/* CPUs, other resources and balance. */
void layout_usage(struct layout *layout, const json_t *report);
void layout_ranks(struct layout *layout, const json_t *report);
/* Programs, GPUs, events, metrics, steps and regions. */
void layout_measures(struct layout *layout, const json_t *report);
void layout_findings(struct layout *layout, const json_t *report);
void layout_notes(struct layout *layout, const json_t *report);

/* Parts of those. */
void layout_resources(struct layout *layout, const json_t *report);
void layout_resource_tables(struct layout *layout, const json_t *report);
void layout_unmeasured(struct layout *layout, const json_t *report);
/* Notes what a section's figures rest on, from their `nodes`, `estimate` and `unknown`. */
void layout_basis(struct layout *layout, const json_t *report, const json_t *figures);
/* Leaves out each column that has nothing but its title, and takes the rows. */
void layout_table(struct layout *layout, const char *title, json_t *taken, size_t n_left_out);
