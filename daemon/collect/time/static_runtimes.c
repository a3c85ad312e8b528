#include "daemon/collect/time/static_runtimes.h"

#include <fcntl.h>

#include "daemon/base/proc.h"
#include "daemon/base/rank.h"
#include "daemon/base/side_call.h"
#include "daemon/collect/time/code_map.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/units.h"

/* About a quarter of a second. */
#define FIRST_NS (UINT64_C(1) << 28)
#define ENVIRONMENT_MAX ((size_t)1 << 20)
#define DUE_MAX 1024

struct suspect {
    pid_t pid, tid;
    uint64_t cpu_ns; /* that the result stands for */
    bool has_team;   /* several threads that work in the program's own code */
};

struct examination {
    struct user user;
    struct static_runtimes found;
    size_t n;
    struct suspect suspects[];
};

static bool sets_openmp(pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(AT_FDCWD, label_printf("/proc/%d/environ", tid).text, ENVIRONMENT_MAX, &text) < 0)
        return false;
    const char *at = buffer_text(&text), *end = at + text.size;
    while (at < end && !skip_prefix(at, "OMP_") && !skip_prefix(at, "KMP_"))
        at += strlen(at) + 1;
    return at < end;
}

static void examine_one(struct examination *all, const struct suspect *suspect)
{
    bool is_rank = rank_identify(suspect->pid, &all->user, &(struct rank_identity){0});
    CLEANUP(code_map_free) struct code_map code = {0};
    if (is_rank || suspect->has_team)
        code = code_map_read(suspect->pid, suspect->tid, &all->user);
    if (code.known && is_rank && !code.has_mpi)
        all->found.mpi_ns += suspect->cpu_ns;
    if (code.known && suspect->has_team && !code.has[TIME_OPENMP] &&
        (!code.has_libc || sets_openmp(suspect->tid)))
        all->found.openmp_ns += suspect->cpu_ns;
    /* Of one that has gone, nothing has been learnt. */
    if (proc_status_number(suspect->tid, "VmSize:") > 0)
        all->found.examined_ns += suspect->cpu_ns;
}

static void examine(void *argument)
{
    struct examination *all = argument;
    for (size_t i = 0; i < all->n; i++)
        examine_one(all, &all->suspects[i]);
}

static void add_process(struct static_search *search, const struct thread_reading *threads,
                        size_t n)
{
    uint64_t cpu_ns = 0, gained_ns = 0;
    size_t n_in_program = 0;
    for (size_t i = 0; i < n; i++) {
        cpu_ns += threads[i].watched_ns;
        gained_ns += threads[i].gained[THREAD_CPU_NS];
        n_in_program += threads[i].in_program;
    }
    uint64_t before_ns = cpu_ns - MIN(gained_ns, cpu_ns);
    bool passed_power_of_2 = (cpu_ns ^ before_ns) > before_ns;
    struct suspect suspect = {threads->pid, threads->tid, cpu_ns / 2, n_in_program > 1};
    if (cpu_ns >= FIRST_NS && passed_power_of_2 && search->due.size < DUE_MAX * sizeof(suspect))
        buffer_add(&search->due, &suspect, sizeof(suspect));
}

void static_search_add(struct static_search *search, const struct time_reading *reading)
{
    const struct thread_reading *threads = (const struct thread_reading *)reading->threads.data;
    size_t n = reading->threads.size / sizeof(*threads);
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && threads[end].pid == threads[first].pid)
            end++;
        add_process(search, threads + first, end - first);
    }
}

void static_search_end_look(struct static_search *search, const struct user *user,
                            struct static_runtimes *found)
{
    const struct examination *done = side_call_wait(search->call, 0);
    if (done) {
        found->examined_ns += done->found.examined_ns;
        found->mpi_ns += done->found.mpi_ns;
        found->openmp_ns += done->found.openmp_ns;
        side_call_free(TAKE(search->call));
    }
    if (search->call || search->due.size == 0)
        return;
    struct examination *next = malloc(sizeof(*next) + search->due.size);
    *next = (struct examination){*user, .n = search->due.size / sizeof(struct suspect)};
    memcpy(next->suspects, search->due.data, search->due.size);
    search->call = side_call_start(user, examine, next, free);
    if (search->call)
        buffer_free(&search->due);
}

void static_search_free(struct static_search *search)
{
    side_call_free(search->call);
    buffer_free(&search->due);
}

const char *static_runtimes_doubt(const struct static_runtimes *found)
{
    if (found->mpi_ns > found->examined_ns / 4)
        return "its ranks load no MPI library, and time in a statically linked one counts as "
               "computing; hpcctl run --stacks cpu-clock shows such functions by name";
    if (found->openmp_ns > found->examined_ns / 4)
        return "its threads load no OpenMP library, and time in a statically linked one counts as "
               "computing; hpcctl run --stacks cpu-clock shows such functions by name";
    return NULL;
}

void static_runtimes_save(const struct static_runtimes *found, struct buffer *out)
{
    json_write_u64(out, "examined_ns", found->examined_ns);
    json_write_u64(out, "static_mpi_ns", found->mpi_ns);
    json_write_u64(out, "static_openmp_ns", found->openmp_ns);
}

void static_runtimes_restore(struct static_runtimes *found, const json_t *saved)
{
    found->examined_ns = json_get_u64(saved, "examined_ns");
    found->mpi_ns = json_get_u64(saved, "static_mpi_ns");
    found->openmp_ns = json_get_u64(saved, "static_openmp_ns");
}
