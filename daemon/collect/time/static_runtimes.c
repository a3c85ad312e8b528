#include "daemon/collect/time/static_runtimes.h"

#include <fcntl.h>

#include "daemon/base/proc.h"
#include "daemon/collect/time/code_map.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/units.h"

/* About a quarter of a second. */
#define FIRST_NS (UINT64_C(1) << 28)
#define ENVIRONMENT_MAX ((size_t)1 << 20)

struct hints {
    bool among_ranks;
    bool openmp_set;
};

static bool tells_of_ranks(const char *variable)
{
    static const char *const sizes[] = {
        "OMPI_COMM_WORLD_SIZE=", "PMI_SIZE=", "PALS_LOCAL_SIZE=", "SLURM_STEP_NUM_TASKS="};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        if (strtol(skip_prefix(variable, sizes[i]) ?: "", NULL, 10) > 1)
            return true;
    return false;
}

static struct hints read_hints(pid_t tid)
{
    struct hints hints = {0};
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(AT_FDCWD, label_printf("/proc/%d/environ", tid).text, ENVIRONMENT_MAX, &text) < 0)
        return hints;
    for (const char *first = buffer_text(&text), *at = first; at < first + text.size;
         at += strlen(at) + 1) {
        hints.among_ranks |= tells_of_ranks(at);
        hints.openmp_set |= skip_prefix(at, "OMP_") || skip_prefix(at, "KMP_");
    }
    return hints;
}

static void examine_process(struct static_runtimes *found, const struct user *user,
                            const struct thread_reading *threads, size_t n)
{
    uint64_t cpu_ns = 0, gained_ns = 0;
    size_t n_in_program = 0;
    for (size_t i = 0; i < n; i++) {
        cpu_ns += threads[i].counts[THREAD_CPU_NS];
        gained_ns += threads[i].gained[THREAD_CPU_NS];
        n_in_program += threads[i].in_program;
    }
    uint64_t before_ns = cpu_ns - MIN(gained_ns, cpu_ns);
    bool doubled = (cpu_ns ^ before_ns) > before_ns;
    if (cpu_ns < FIRST_NS || !doubled)
        return;
    pid_t tid = threads[n - 1].tid;
    struct hints hints = read_hints(tid);
    CLEANUP(code_map_free) struct code_map code = {0};
    if (hints.among_ranks || n_in_program > 1)
        code_map_update(&code, threads->pid, tid, user);
    found->examined_ns += cpu_ns / 2;
    if (!code.known)
        return;
    if (hints.among_ranks && !code.has_mpi)
        found->mpi_ns += cpu_ns / 2;
    if (n_in_program > 1 && !code.has[TIME_OPENMP] && (hints.openmp_set || !code.has_libc))
        found->openmp_ns += cpu_ns / 2;
}

void static_runtimes_examine(struct static_runtimes *found, const struct time_reading *reading)
{
    const struct thread_reading *threads = (const struct thread_reading *)reading->threads.data;
    size_t n = reading->threads.size / sizeof(*threads);
    for (size_t first = 0, end = 1; first < n; end++) {
        if (end < n && threads[end].pid == threads[first].pid)
            continue;
        examine_process(found, &reading->look->user, threads + first, end - first);
        first = end;
    }
}

const char *static_runtimes_doubt(const struct static_runtimes *found)
{
    if (found->mpi_ns > found->examined_ns / 4)
        return "its ranks load no MPI library, and time in a statically linked one counts as "
               "computing; hpcctl run --stacks shows such functions by name";
    if (found->openmp_ns > found->examined_ns / 4)
        return "its threads load no OpenMP library, and time in a statically linked one counts as "
               "computing; hpcctl run --stacks shows such functions by name";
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
