/* Whether a job had the memory that it needed. */
#include "client/report/check.h"
#include "client/report/memory.h"
#include "util/clock.h"

#define MIB 1048576.0
#define SAVING_MIN (128 * MIB)
#define GROWTH_MIN (16 * MIB)
#define GROWTH_HORIZON_NS (7.0 * NS_PER_DAY)
/* What a program keeps for a byte that it reads can be this much, as in a compressor's index. */
#define BYTES_PER_BYTE_READ 16

static struct node_memory memory_of(const struct checking *checking, const struct node *node)
{
    return node_memory(checking->nodes, node);
}

static struct label label_bytes(double bytes)
{
    return label_size(whole_part(bytes, INT64_MAX));
}

static const char *about(struct measured_figure figure)
{
    return figure.at_least ? "at least " : figure.estimate ? "about " : "";
}

/* Each node's numbers are weighed by the check itself. */
static const char *lacks_nothing(UNUSED const struct checking *checking,
                                 UNUSED const struct node *node)
{
    return NULL;
}

static double kills(const struct checking *checking, const struct node *node)
{
    return memory_of(checking, node).kills.value;
}

static bool tells_of_kills(const struct checking *checking)
{
    return !isnan(nodes_measured(checking->nodes, "memory.oom_kills").value) ||
           memory_of(checking, checking->nodes->items).facts;
}

static const char *doubts_kills(const struct checking *checking, const struct node *node)
{
    struct measured_figure own = memory_of(checking, node).kills;
    return isnan(own.value) ? own.why ?: "its OOM kills are not in the data"
           : own.at_least   ? "it was not measured to its end"
                            : NULL;
}

static void advise_after_kill(struct checking *checking, const struct node *node,
                              const struct node_memory *memory)
{
    struct buffer *evidence = &checking->evidence, *advice = &checking->advice;
    double limit = memory->limit.value;
    bool at_limit = memory->limit_ooms.value > 0;
    if (at_limit && !node->usage_is_stale && node->memory_peak < 0.9 * limit &&
        streq(memory->limit_from, "cgroup")) {
        buffer_printf(evidence, " A part of it reached a limit that is below the job's %s.",
                      label_bytes(limit).text);
        buffer_printf(advice, "Raise the limit of that step, up to the job's (srun --mem=%.0fM).",
                      (double)whole_part(limit / MIB, INT64_MAX));
    } else if (at_limit && !isnan(limit)) {
        buffer_printf(evidence, " It reached %s of %s.",
                      streq(memory->limit_from, "above") ? "the limit of the cgroup around it,"
                                                         : "its limit",
                      label_bytes(limit).text);
        buffer_add_text(advice,
                        "Ask for more memory, and for twice as much if you know no better" ASK_HERE
                        ". The report of a run that finishes will say what it needs.");
        checking->ask[ASK_MEMORY] = size_more_memory(limit);
    } else if (at_limit) {
        buffer_add_text(evidence, " It reached a limit on its memory.");
        buffer_add_text(advice, "Ask for more memory (sbatch --mem, srun --mem).");
    } else if (memory->limit_ooms.value == 0) {
        buffer_add_text(evidence, " The node ran out, or a cgroup that it shares with other work; "
                                  "it did not reach a limit of its own.");
        buffer_add_text(advice, "If other work had the memory, show this report to the admins. "
                                "Otherwise use a node with more, or fewer ranks on a node.");
    } else {
        buffer_add_text(evidence, " The data do not say whether a limit was reached, or the node "
                                  "ran out.");
        buffer_add_text(advice, "Ask for more memory" ASK_HERE
                                ", or run fewer ranks on a node. The kernel's "
                                "log says which ran out.");
        checking->ask[ASK_MEMORY] = size_more_memory(limit);
    }
    checking->next = buffer_text(advice);
}

static bool find_killed(struct checking *checking)
{
    const struct node *node = NULL;
    struct measured_figure all = nodes_measured(checking->nodes, "memory.oom_kills");
    size_t n = count_over(checking, kills, 1, &node);
    checking->short_of_memory |= n > 0;
    if (n == 0 || all.value < checking->thresholds->out_of_memory)
        return false;
    struct node_memory memory = memory_of(checking, node);
    say_where(checking, n, node);
    buffer_printf(&checking->evidence, "The kernel %skilled %s of its processes for lack of memory",
                  memory.kills.estimate ? "seems to have " : "",
                  label_exact(whole_part(memory.kills.value, INT64_MAX)).text);
    if (memory.needed.value > 0)
        buffer_printf(&checking->evidence, ", when it had needed %s%s", about(memory.needed),
                      label_bytes(memory.needed.value).text);
    buffer_add_text(&checking->evidence, ".");
    advise_after_kill(checking, node, &memory);
    checking->killed = true;
    return true;
}

const struct check oom_checks[] = {
    {"out-of-memory", "Out of memory", THRESHOLD(out_of_memory), lacks_nothing, find_killed,
     .doubts = doubts_kills, .applies = tells_of_kills, .any_length = true},
    {0},
};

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
    checking->explains = "io-wait";
    checking->short_of_memory = true;
    return true;
}

struct growth {
    double span_ns, from, to;
    double ceiling; /* the limit, or else the node's memory */
    double left_ns;
};

static struct growth growth_of(const struct node_memory *memory)
{
    const json_t *told = json_object_get(memory->facts, "growth");
    struct growth growth = {json_get_figure(told, "span_ns"), json_get_figure(told, "from_bytes"),
                            json_get_figure(told, "to_bytes"),
                            .ceiling = json_get_figure(memory->facts, "node_bytes")};
    growth.ceiling = MIN(memory->limit.value, growth.ceiling);
    growth.left_ns =
        MAX(growth.ceiling - growth.to, 0) / (growth.to - growth.from) * growth.span_ns;
    return growth;
}

/* A run that is too brief for the finding needs no word about it. */
static bool may_have_grown(const struct checking *checking)
{
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++)
        if (node->active_ns >= checking->thresholds->memory_growth_time &&
            json_object_get(memory_of(checking, node).facts, "growth"))
            return true;
    return false;
}

static const char *doubts_growth(const struct checking *checking, const struct node *node)
{
    struct node_memory memory = memory_of(checking, node);
    return isnan(growth_of(&memory).span_ns) ? "its memory was read too few times" : NULL;
}

/* How much it read in that much time before its end. */
static double bytes_read_in(const struct node *node, double ns)
{
    struct spent late = node->phases ? (struct spent){0} : *node->spent;
    for (size_t i = node->phases ? node->phases->n : 0; i-- > 0 && late.length_ns < ns;)
        spent_add(&late, &node->phases->stretches[i], 1);
    return late.bytes[TRANSFER_READ] * MIN(ns / late.length_ns, 1);
}

/* Above 1 if it holds, and the more so the sooner the memory runs out. */
static double growth_urgency(const struct checking *checking, const struct node *node)
{
    struct node_memory memory = memory_of(checking, node);
    struct growth growth = growth_of(&memory);
    double gained = growth.to - growth.from, base = MIN(growth.from, growth.ceiling - growth.to);
    /* Memory that fills with its input is no leak, and matters only if the room is about to end. */
    bool fills = gained <= BYTES_PER_BYTE_READ * bytes_read_in(node, growth.span_ns);
    double horizon_ns = fills ? node->active_ns : GROWTH_HORIZON_NS;
    return growth.span_ns >= checking->thresholds->memory_growth_time && gained >= GROWTH_MIN &&
                   gained >= checking->thresholds->memory_growth * base
               ? horizon_ns / (growth.left_ns + 1)
               : 0;
}

static bool find_growth(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, growth_urgency, 1, &node);
    if (n == 0)
        return false;
    struct node_memory memory = memory_of(checking, node);
    struct growth growth = growth_of(&memory);
    double rate = (growth.to - growth.from) / growth.span_ns;
    bool slow = rate * 60 * NS_PER_S < 10 * MIB;
    say_where(checking, n, node);
    buffer_printf(
        &checking->evidence,
        "Its need of memory grew steadily from %s to %s in its last %s, by %s %s.",
        label_bytes(growth.from).text, label_bytes(growth.to).text, label_time(growth.span_ns).text,
        label_bytes(rate * NS_PER_S * (slow ? 3600 : 60)).text, slow ? "an hour" : "a minute");
    if (!(memory.kills.value > 0))
        buffer_printf(&checking->evidence, " At that rate it %s %s of %s in another %s.",
                      memory.running ? "will reach" : "would have reached",
                      growth.ceiling == memory.limit.value ? "its limit" : "the node's memory",
                      label_bytes(growth.ceiling).text, label_time(growth.left_ns).text);
    double twice = growth.to + rate * node->active_ns;
    buffer_printf(&checking->advice,
                  "Unless it is meant to grow, look for a leak (heaptrack, valgrind "
                  "--leak-check=full). To run twice as long, it would need %s" ASK_HERE ".",
                  label_bytes(twice).text);
    if (size_memory(twice) > memory.limit.value)
        checking->ask[ASK_MEMORY] = size_memory(twice);
    checking->next = buffer_text(&checking->advice);
    checking->short_of_memory = true;
    return true;
}

/* Only a job's own summary covers all of its life, and a limit above it was not asked for. */
static bool has_own_limit(const struct checking *checking, const struct node *node)
{
    struct node_memory memory = memory_of(checking, node);
    return stream_totals_detail(*node->streams, "usage") && node_memory_is_given(&memory);
}

static bool may_ask_for_less(const struct checking *checking)
{
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++)
        if (has_own_limit(checking, node))
            return !checking->short_of_memory;
    return false;
}

static const char *lacks_limit(const struct checking *checking, const struct node *node)
{
    struct measured_figure needed = memory_of(checking, node).needed;
    return !has_own_limit(checking, node) ? "it had no limit of its own"
           : isnan(needed.value)          ? needed.why ?: "its need of memory is not in the data"
                                          : NULL;
}

/* Memory is asked for by node, so the node that needed most decides. */
static bool find_unused(struct checking *checking)
{
    const struct node *neediest = *checking->checked;
    const char *doubt = why_not_lower(checking->report, checking->nodes);
    double need = 0;
    for (size_t i = 0; i < checking->n; i++) {
        struct node_memory memory = memory_of(checking, checking->checked[i]);
        if (memory.needed.value + known_or_zero(memory.swap.value) >=
            checking->thresholds->memory_unused * memory.limit.value)
            return false;
        double most;
        const char *why = bound_need(checking->nodes, checking->checked[i], &most);
        bool loose = most >= checking->thresholds->memory_unused * memory.limit.value;
        doubt = doubt ?: why ?: loose ? NEED_IS_LOW : NULL;
        neediest = most > need ? checking->checked[i] : neediest;
        need = MAX(most, need);
    }
    struct node_memory memory = memory_of(checking, neediest);
    double ask = checking->ask[ASK_MEMORY] = size_memory(need);
    if (ask > memory.limit.value - SAVING_MIN && !doubt)
        return false;
    checking->doubt = doubt;
    if (doubt || checking->n < MAX(checking->nodes->n, checking->nodes->expected))
        return false;
    buffer_printf(&checking->evidence, "It needed %s%s%s, which is %s of the %s that it was given.",
                  about(memory.needed), label_bytes(memory.needed.value).text,
                  checking->n > 1 ? " on the node that needed most" : "",
                  label_percent(memory.needed.value / memory.limit.value).text,
                  label_bytes(memory.limit.value).text);
    if (memory.needed.at_least)
        buffer_printf(&checking->evidence, " It never held over %s, even with its cache.",
                      label_bytes(need).text);
    if (memory.swap.value > 0)
        buffer_printf(&checking->evidence, " Up to %s more was in swap.",
                      label_bytes(memory.swap.value).text);
    buffer_add_text(&checking->advice, "Ask for less, so that it starts sooner" ASK_HERE ".");
    if (neediest->memory_peak > ask)
        buffer_printf(&checking->advice,
                      " With its cache it held %s, so leave room for any files that it reads more "
                      "than once.",
                      label_bytes(neediest->memory_peak).text);
    checking->next = buffer_text(&checking->advice);
    return true;
}

const struct check memory_checks[] = {
    {"paging", "Heavy paging", THRESHOLD(paging_wait), lacks_paging, find_paging,
     .doubts = doubts_paging, .other_threshold = THRESHOLD(paging_faults), .for_system = true},
    {"memory-growth", "Growing memory", THRESHOLD(memory_growth), lacks_nothing, find_growth,
     .doubts = doubts_growth, .applies = may_have_grown},
    {"memory-unused", "Unused memory", THRESHOLD(memory_unused), lacks_limit, find_unused,
     .applies = may_ask_for_less},
    {0},
};
