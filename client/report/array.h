/* The report of a whole job array, from its elements' own. A heterogeneous job gets the same, with
 * its components for elements. Only a few figures of each are kept.
 * docs/reference/report.md has the fields. */
#pragma once

#include "client/report/layout.h"
#include "client/report/nodes.h"
#include "client/report/origin.h"

struct array;

/* `all_known` is false if it may have elements that nobody has named. */
struct array *array_begin(const char *job, bool heterogeneous, bool all_known);
void array_free(struct array *array);
DEFINE_CLEANUP(struct array *, array_free)

/* Each run of an element counts towards the hours. */
void array_add_hours(struct array *array, const struct nodes *nodes);
/* `report` is that of its last run and `facts` are the scheduler's; either may be NULL. Returns
 * what is kept of it. */
const json_t *array_add_element(struct array *array, const char *id, const json_t *facts,
                                const json_t *report);
/* A new report. `origin` has what was passed over of all the elements. */
json_t *array_report(struct array *array, const struct origin *origin);

static inline const char *array_noun(const json_t *report)
{
    return streq(json_get_text(report, "type"), "array") ? "element" : "component";
}

/* With `charts`, it also draws each figure across the elements. */
void layout_array(struct layout *layout, const json_t *report, bool charts);
