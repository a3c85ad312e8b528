/* The report of a run, as the object that -f json prints and the other forms are drawn from.
 * docs/reference/report.md is its reference. */
#pragma once

#include "client/report/findings.h"
#include "client/report/origin.h"

/* The start of one: what ran, its CPUs, memory and programs, and the findings. */
json_t *report_make_brief(const struct nodes *nodes, const struct thresholds *thresholds);
/* That, with the scheduler's facts and whether the data are complete. */
json_t *report_make_verdict(const struct nodes *counted, const struct thresholds *thresholds,
                            const struct origin *origin);
json_t *report_make(const struct nodes *counted, const struct thresholds *thresholds,
                    const struct origin *origin);
/* The report of a log that has only this summary; NULL if that is no record. */
json_t *report_of_summary(const json_t *summary, const struct thresholds *thresholds);
/* Adds `complete`, `notes`, and what is known to be missing. */
void notes_add(json_t *report, const struct nodes *nodes, const struct origin *origin);
