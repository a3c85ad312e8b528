#include "client/usage/wording.h"

const char *const resource_titles[RESOURCES] = {"CPU", "Memory", "GPU", "Energy"};
const char *const resource_units[RESOURCES] = {"hours", "GiB-hours", "hours", "kWh"};

struct label label_jobs(double n)
{
    return label_many(whole_part(n, UINT64_MAX), "job");
}

struct label label_amount(double value)
{
    if (isnan(value))
        return (struct label){"?"};
    return value >= 99.5 || value == 0 ? label_exact(whole_part(value + 0.5, UINT64_MAX))
                                       : label_significant(value, false);
}

struct label label_marked(struct figure figure)
{
    return label_printf("%s%.40s", figure_mark(figure), label_amount(figure.value).text);
}

void row_name(const struct answer *answer, const struct row *row, struct buffer *out)
{
    enum grouping by = answer->request->by;
    buffer_add_text(out, json_get_string(row->about, grouping_names[by]) ?: "(unknown)");
    if (json_get_u64(row->about, "run") > 1)
        buffer_printf(out, " (run %ju)", (uintmax_t)json_get_u64(row->about, "run"));
}

bool answer_has(const struct answer *answer, enum resource resource)
{
    const double *amounts = &answer->total.figures[FIGURE(resource, 0)];
    return resource == RESOURCE_CPU || amounts[AMOUNT_USED] > 0 ||
           (resource != RESOURCE_ENERGY && amounts[AMOUNT_GIVEN] > 0);
}
