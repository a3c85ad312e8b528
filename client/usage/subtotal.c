#include "client/usage/subtotal.h"

#include <assert.h>

#include "client/report/findings.h"

static void add_finding(struct subtotal *subtotal, const char *text, size_t size)
{
    const char *name;
    for (size_t i = 0; (name = findings_name(i)); i++)
        if (strncmp(name, text, size) == 0 && !name[size]) {
            assert(i < FINDINGS_MAX);
            subtotal->findings[i]++;
            return;
        }
}

void subtotal_add_job(struct subtotal *subtotal, const struct charge *charge, const char *findings)
{
    subtotal->jobs++;
    subtotal->incomplete += (charge->doubts & INCOMPLETE_BIT) != 0;
    for (size_t i = 0; i < FIGURES; i++)
        if (!isnan(charge->figures[i])) {
            subtotal->figures[i] += charge->figures[i];
            subtotal->known[i]++;
        }
    for (enum resource resource = 0; resource < RESOURCES; resource++)
        for (enum doubt doubt = 0; doubt < DOUBTS; doubt++)
            subtotal->doubts[resource][doubt] += (charge->doubts & DOUBT_BIT(resource, doubt)) != 0;
    for (size_t size; (size = strcspn(findings, " ")) > 0; findings += size + !!findings[size])
        add_finding(subtotal, findings, size);
}

void subtotal_add(struct subtotal *subtotal, const struct subtotal *other)
{
    double *sums = (double *)subtotal;
    const double *more = (const double *)other;
    for (size_t i = 0; i < sizeof(*subtotal) / sizeof(double); i++)
        sums[i] += more[i];
}

struct figure subtotal_figure(const struct subtotal *subtotal, enum resource resource,
                              enum amount amount)
{
    const double *doubts = subtotal->doubts[resource];
    bool of_use = amount == AMOUNT_USED || amount == AMOUNT_WASTED;
    bool use_is_low = doubts[DOUBT_USED_AT_LEAST] > 0;
    struct figure figure = {
        .value = subtotal->figures[FIGURE(resource, amount)],
        .at_least = (amount != AMOUNT_USED && doubts[DOUBT_GIVEN_UNKNOWN] > 0) ||
                    (of_use && doubts[DOUBT_USED_UNKNOWN] > 0) ||
                    (amount == AMOUNT_USED && use_is_low),
        .at_most = amount == AMOUNT_WASTED && use_is_low,
        .estimate = of_use && doubts[DOUBT_USED_ESTIMATE] > 0,
    };
    figure.at_least &= amount != AMOUNT_JUDGED;
    if (figure.at_most && (figure.at_least || figure.estimate))
        figure = (struct figure){figure.value, .estimate = true};
    /* Jobs with no GPU know that they used none, which says nothing of those that had some. */
    bool unknown = resource == RESOURCE_GPU && of_use
                       ? doubts[DOUBT_USED_UNKNOWN] > 0 &&
                             subtotal->figures[FIGURE(resource, AMOUNT_JUDGED)] == 0
                       : subtotal->jobs > 0 && subtotal->known[FIGURE(resource, amount)] == 0;
    return unknown ? (struct figure){.value = NAN} : figure;
}

struct figure subtotal_use(const struct subtotal *subtotal, enum resource resource)
{
    double judged = subtotal->figures[FIGURE(resource, AMOUNT_JUDGED)];
    if (judged <= 0)
        return (struct figure){.value = NAN};
    return (struct figure){1 - subtotal->figures[FIGURE(resource, AMOUNT_WASTED)] / judged,
                           .at_least = subtotal->doubts[resource][DOUBT_USED_AT_LEAST] > 0,
                           .estimate = subtotal->doubts[resource][DOUBT_USED_ESTIMATE] > 0};
}

const char *figure_mark(struct figure figure)
{
    if (figure.at_least)
        return figure.estimate ? ">=~" : ">=";
    return figure.at_most ? "<=" : figure.estimate ? "~" : "";
}

size_t subtotal_rank_findings(const struct subtotal *subtotal, size_t order[FINDINGS_MAX])
{
    size_t n = 0;
    for (size_t i = 0; i < FINDINGS_MAX && findings_name(i); i++) {
        if (!(subtotal->findings[i] > 0))
            continue;
        size_t at = n++;
        for (; at > 0 && subtotal->findings[order[at - 1]] < subtotal->findings[i]; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    return n;
}
