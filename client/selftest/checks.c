#include "client/selftest/checks.h"

#include <math.h>

#include "util/text.h"

/* The process does a little more than its kernel, and an interrupt can count as an instruction. */
#define EXACTLY(n) .range = {n, (n)*0.999, (n)*1.001}
#define AT_LEAST(n) .range = {n, (n)*0.999, INFINITY}
#define ABOUT(n, low, high) .range = {n, low, high}
#define NONE(high) .range = {0, 0, high}

#define GETPPID "syscalls:sys_enter_getppid"
#define MANY_EVENTS                                                                    \
    "?instructions,instructions:k,instructions:uk,cycles,cycles:k,cycles:uk,branches," \
    "branches:k,branches:uk,branch-misses,branch-misses:k,branch-misses:uk"
#define L1_LOADS "l1d_accesses|L1-dcache-loads"
#define L1_MISSES "l1d_misses|L1-dcache-load-misses"
#define LOAD_WALKS "dtlb_load_walks|dtlb_walks|dTLB-load-misses"

/* clang-format off */
static const struct check table[] = {
    {{"page-faults/pid"}, &kernel_faults, "page-faults", ABOUT(1, 1, 1.05)},
    {{"page-faults/cgroup-perf"}, &kernel_faults, "page-faults", ABOUT(1, 1, 1.05), TARGET_PERF},
    {{"page-faults/cgroup-bpf"}, &kernel_faults, "page-faults", ABOUT(1, 1, 1.05), TARGET_BPF},
    {{"page-faults/cpu"}, &kernel_faults, "page-faults", AT_LEAST(1), TARGET_CPU},
    {{"tracepoint/pid"}, &kernel_calls, GETPPID, ABOUT(1, 1, 1)},
    {{"tracepoint/cgroup-perf"}, &kernel_calls, GETPPID, ABOUT(1, 1, 1), TARGET_PERF},
    {{"tracepoint/cgroup-bpf"}, &kernel_calls, GETPPID, ABOUT(1, 1, 1), TARGET_BPF},
    {{"task-clock"}, &kernel_calls, "task-clock", ABOUT(1, 0.8, 1.02), .flags = LOAD_SKEWS,
     .gauge = &gauge_cpu_time},
    {{"context-switches"}, &kernel_naps, "context-switches", ABOUT(1, 0.95, 1.05),
     .gauge = &gauge_switches},
    {{"cpu-migrations"}, &kernel_hops, "cpu-migrations", ABOUT(1, 1, 1.1)},

    {{"instructions/pid"}, &kernel_loop, "instructions", EXACTLY(4)},
    {{"instructions/cgroup-perf"}, &kernel_loop, "instructions", EXACTLY(4), TARGET_PERF},
    {{"instructions/cgroup-bpf"}, &kernel_loop, "instructions", EXACTLY(4), TARGET_BPF},
    {{"instructions/cpu"}, &kernel_loop, "instructions", AT_LEAST(4), TARGET_CPU},
    {{"instructions/every-cpu"}, &kernel_tour, "instructions", EXACTLY(4)},
    {{"instructions/over-32-bits"}, &kernel_long, "instructions", EXACTLY(4)},
    {{"instructions/user-mode"}, &kernel_calls, "instructions", ABOUT(10, 4, 50)},
    {{"instructions/kernel-mode"}, &kernel_calls, "instructions:k", AT_LEAST(30)},
    {{"slicing"}, &kernel_steady, MANY_EVENTS, "instructions", EXACTLY(4), TARGET_PERF, OF_SLICING},
    {{"cycles/chain"}, &kernel_chain, "cycles", ABOUT(1, 0.95, 1.8), .flags = LOAD_ADDS},
    {{"cycles/reference"}, &kernel_steady, "ref-cycles", ABOUT(1, 0.8, 1.02),
     .flags = LOAD_SKEWS | ROUGH, .gauge = &gauge_reference_ticks},

    {{"branch/count"}, &kernel_loop, "branches", EXACTLY(1)},
    {{"branch/easy"}, &kernel_loop, "branch-misses", NONE(0.01)},
    {{"branch/random"}, &kernel_guess, "branch-misses", ABOUT(0.5, 0.4, 0.9)},
    {{"branch/ratio"}, &kernel_guess, "@branch", "branch_miss_ratio", ABOUT(0.25, 0.15, 0.45),
     .flags = ROUGH},

    {{"flops"}, NULL, "@flops", "flops", ABOUT(1, 0.98, 1.02), .flags = EACH_DOUBLE | EACH_SINGLE},
    {{"flops/integers"}, &kernel_loop, "@flops", "flops", NONE(0.001)},
    {{"flops_dp"}, NULL, "@flops_dp", "flops_dp", ABOUT(1, 0.98, 1.02), .flags = EACH_DOUBLE},
    {{"flops_dp"}, NULL, "@flops_dp", "flops_dp", NONE(0.001), .flags = EACH_SINGLE},
    {{"flops_sp"}, NULL, "@flops_sp", "flops_sp", NONE(0.001), .flags = EACH_DOUBLE},
    {{"flops_sp"}, NULL, "@flops_sp", "flops_sp", ABOUT(1, 0.98, 1.02), .flags = EACH_SINGLE},

    {{"vector"}, NULL, "@vector", "vector_ratio", NONE(0.02), .flags = EACH_SCALAR | ROUGH},
    {{"vector"}, NULL, "@vector", "vector_ratio", ABOUT(1, 0.98, 1.02),
     .flags = EACH_VECTOR | ROUGH},

    {{"cache/loads"}, &kernel_chase_l1, "@cache", L1_LOADS, ABOUT(1, 0.9, 1.5),
     .flags = LOAD_ADDS | ROUGH},
    {{"cache/l1-hits"}, &kernel_chase_l1, "@cache", L1_MISSES, NONE(0.2),
     .flags = LOAD_ADDS | ROUGH},
    {{"cache/l1-misses"}, &kernel_chase_dram, "@cache", L1_MISSES, ABOUT(1, 0.4, 1.8),
     .flags = LOAD_ADDS | ROUGH},
    {{"cache/l2-hits"}, &kernel_chase_l2, "@cache", "l2_miss_ratio", NONE(0.3),
     .flags = LOAD_ADDS | ROUGH},
    {{"cache/l2-misses"}, &kernel_chase_dram, "@cache", "l2_miss_ratio", ABOUT(1, 0.15, 1.5),
     .flags = ROUGH},
    {{"cache/llc-misses"}, &kernel_chase_dram, "@cache", "llc_miss_ratio", ABOUT(1, 0.15, 1.5),
     .flags = ROUGH},
    {{"tlb/hits"}, &kernel_chase_l1, "@tlb", LOAD_WALKS, NONE(0.05), .flags = LOAD_ADDS | ROUGH},
    {{"tlb/loads"}, &kernel_chase_pages, "@tlb", LOAD_WALKS, ABOUT(1, 0.2, 4), .flags = ROUGH},
    {{"tlb/stores"}, &kernel_store_pages, "@tlb", "dtlb_store_walks|dtlb_walks", ABOUT(1, 0.2, 4),
     .flags = ROUGH},
    {{"tlb/code"}, &kernel_code_pages, "@tlb", "itlb_walks|iTLB-load-misses", ABOUT(1, 0.2, 8),
     .flags = ROUGH},

    {{"topdown/retiring"}, &kernel_steady, "@topdown", "topdown_retiring", ABOUT(0.5, 0.1, 1.05),
     .flags = LOAD_SKEWS | ROUGH},
    {{"topdown/speculation"}, &kernel_guess, "@topdown", "topdown_bad_speculation",
     ABOUT(0.4, 0.08, 1), .flags = LOAD_SKEWS | ROUGH},
    {{"topdown/frontend"}, &kernel_code_pages, "@topdown",
     "topdown_frontend_bound|topdown_frontend_stalls", ABOUT(0.9, 0.2, 1.05),
     .flags = LOAD_SKEWS | ROUGH},
    {{"topdown/backend"}, &kernel_chase_dram, "@topdown",
     "topdown_backend_bound|topdown_backend_stalls", ABOUT(1, 0.6, 1.05),
     .flags = LOAD_SKEWS | ROUGH},
    {{"topdown/memory"}, &kernel_chase_dram, "@topdown", "topdown_memory_bound",
     ABOUT(1, 0.5, 1.05), .flags = LOAD_SKEWS | ROUGH},

    {{"memory/read"}, &kernel_read_dram, "@memory", "memory_read|memory_bandwidth",
     ABOUT(1, 0.6, 1.5), TARGET_SYSTEM, LOAD_ADDS | EACH_SOCKET | ROUGH},
    {{"memory/write"}, &kernel_write_dram, "@memory", "memory_write", ABOUT(1, 0.6, 1.5),
     TARGET_SYSTEM, LOAD_ADDS | EACH_SOCKET | ROUGH},
    {{"energy/package"}, &kernel_steady, "@energy", "pkg_energy", ABOUT(1, 0.95, 1.05),
     TARGET_SYSTEM, ROUGH, .gauge = &gauge_package_energy},
    {{"energy/memory"}, &kernel_steady, "@energy", "ram_energy", ABOUT(1, 0.95, 1.05),
     TARGET_SYSTEM, ROUGH, .gauge = &gauge_dram_energy},
};
/* clang-format on */

struct label checks_topic(size_t row)
{
    const char *name = row < ARRAY_SIZE(table)    ? table[row].name.text
                       : row == ARRAY_SIZE(table) ? CEILINGS
                                                  : "";
    return label_printf("%.*s", (int)strcspn(name, "/"), name);
}

static bool is_named(const char *name, const char *word)
{
    const char *rest = skip_prefix(name, word);
    return rest && (!*rest || *rest == '/');
}

static void add(struct checks *checks, struct check check)
{
    checks->items = reallocarray(checks->items, checks->n + 1, sizeof(check));
    checks->items[checks->n++] = check;
}

static void add_row(struct checks *checks, const struct node *node, const struct check *row)
{
    struct check check = *row;
    check.cpu = node->cpu;
    if (row->flags & EACH_SOCKET) {
        struct cpuset done = {0};
        CPUSET_FOREACH(cpu, &node->cpus) {
            int socket = node->topology.socket_of[cpu];
            check.name = label_printf("%s/socket%d", row->name.text, socket);
            check.cpu = cpu;
            if (!cpuset_has(&done, socket))
                add(checks, check);
            cpuset_add(&done, socket);
        }
    } else if (row->kernel) {
        add(checks, check);
    }
    for (size_t i = 0, n = kernels_of_flops(checks->flop_kernels); i < n; i++) {
        check.kernel = &checks->flop_kernels[i];
        check.name = label_printf("%s/%s", row->name.text, check.kernel->name);
        unsigned kinds = (check.kernel->flops.single ? EACH_SINGLE : EACH_DOUBLE) |
                         (strstr(check.kernel->name, "scalar") ? EACH_SCALAR : EACH_VECTOR);
        if (row->flags & kinds)
            add(checks, check);
    }
}

static int check_word(const struct checks *all, const char *word, struct error *error)
{
    struct suggestions nearest = {.typed = word};
    for (size_t i = 0; i < all->n; i++) {
        if (is_named(all->items[i].name.text, word))
            return 0;
        suggestions_offer(&nearest, all->items[i].name.text);
    }
    for (size_t row = 0; *checks_topic(row).text; row++)
        if (row == 0 || !streq(checks_topic(row).text, checks_topic(row - 1).text))
            suggestions_offer(&nearest, checks_topic(row).text);
    return streq(word, CEILINGS)
               ? 0
               : error_set(error, ERROR_PARAMS, "there is no check '%.80s'%s", word,
                           suggestions_advice(&nearest, "; give none to run them all"));
}

static bool is_chosen(const char *name, char *const *words)
{
    bool chosen = !*words;
    for (; *words; words++)
        chosen |= is_named(name, *words);
    return chosen;
}

int checks_choose(const struct node *node, char *const *words, struct checks *checks,
                  struct error *error)
{
    *checks = (struct checks){.ceilings = is_chosen(CEILINGS, words)};
    for (size_t row = 0; row < ARRAY_SIZE(table); row++)
        add_row(checks, node, &table[row]);
    for (char *const *word = words; *word; word++) {
        int r = check_word(checks, *word, error);
        if (r < 0)
            return r;
    }
    size_t kept = 0;
    for (size_t i = 0; i < checks->n; i++)
        if (is_chosen(checks->items[i].name.text, words))
            checks->items[kept++] = checks->items[i];
    checks->n = kept;
    return 0;
}

void checks_free(struct checks *checks)
{
    free(TAKE(checks->items));
}
