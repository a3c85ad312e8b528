/* Whether a job had the memory that it needed. */
#include "client/report/check.h"
#include "util/clock.h"

static const char *lacks_paging(const struct checking *checking, const struct node *node)
{
    return isnan(node->wait_memory + checking->thresholds->paging_wait) &&
                   isnan(node->major_faults + checking->thresholds->paging_faults)
               ? why_unread(node, "neither major faults nor stall times are in the data")
               : NULL;
}

static const char *doubts_paging(const struct checking *checking, const struct node *node)
{
    bool has_wait = !isnan(node->wait_memory + checking->thresholds->paging_wait);
    bool has_faults = !isnan(node->major_faults + checking->thresholds->paging_faults);
    return (has_wait && !node->usage_is_stale) || (has_faults && !node->faults_are_stale)
               ? doubts_time(checking, node)
               : why_unread(node, "some of the major faults were not counted");
}

static double fault_rate(const struct node *node)
{
    return node->major_faults * (double)NS_PER_S / node->active_ns;
}

/* As a multiple of whichever threshold it passes most. */
static double paging(const struct checking *checking, const struct node *node)
{
    double wait = known_or_zero(node->wait_memory / checking->thresholds->paging_wait);
    double faults = known_or_zero(fault_rate(node) / checking->thresholds->paging_faults);
    return MAX(wait, faults);
}

static bool find_paging(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, paging, 1, &node);
    if (n == 0)
        return false;
    say_where(checking, n, node);
    if (!isnan(node->major_faults))
        buffer_printf(&checking->evidence, "%s%s page faults a second had to read from storage.%s",
                      node->faults_are_low ? "At least " : "", label_figure(fault_rate(node)).text,
                      isnan(node->wait_memory) ? "" : " ");
    if (!isnan(node->wait_memory))
        buffer_printf(&checking->evidence, "Tasks waited for memory for %s%s of the time.",
                      at_least(node->usage_is_low), label_percent(node->wait_memory).text);
    checking->next = "Ask for more memory, or run fewer ranks on a node. If the program maps large "
                     "files, read them in order or from local storage.";
    return true;
}

const struct check memory_checks[] = {
    {"paging", "Heavy paging", THRESHOLD(paging_wait), lacks_paging, find_paging,
     .doubts = doubts_paging, .other_threshold = THRESHOLD(paging_faults), .for_system = true},
    {0},
};
