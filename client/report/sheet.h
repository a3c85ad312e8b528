/* A report laid out for people. The sections say what to show, and a sheet draws that as text or as
 * HTML. Every text that a sheet is given is raw, and may be anybody's. */
#pragma once

#include "util/json.h"

#define STRIP_MAX 512

struct sheet {
    const struct sheet_type *type;
    size_t max_bars; /* for CPUs or nodes; more get a strip, and a bar each for three of them */
    size_t max_rows; /* of steps or regions */
};

struct sheet_type {
    void (*title)(struct sheet *sheet, const char *title, const char *detail);
    /* Where `title` is only implied by what follows, `needed` is false. */
    void (*section)(struct sheet *sheet, const char *title, bool needed);
    void (*fact)(struct sheet *sheet, const char *label, const char *text);
    void (*bar)(struct sheet *sheet, const char *label, double share, const char *text);
    /* A mark for each item's `use`. */
    void (*strip)(struct sheet *sheet, const char *label, const json_t *items);
    /* An array of rows of strings, the titles first. The first column holds names. */
    void (*table)(struct sheet *sheet, const json_t *rows);
    void (*finding)(struct sheet *sheet, const char *title, const char *evidence, const char *next);
    void (*note)(struct sheet *sheet, const char *text);
};

/* These fail only for want of memory. */
int sheet_heading(struct sheet *sheet, const json_t *report);
/* CPUs, memory and balance. */
int sheet_usage(struct sheet *sheet, const json_t *report);
/* Events, metrics, steps and regions. */
int sheet_measures(struct sheet *sheet, const json_t *report);
int sheet_findings(struct sheet *sheet, const json_t *report);
int sheet_caveats(struct sheet *sheet, const json_t *report);
