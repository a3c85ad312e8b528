#include "daemon/base/rank.h"

#include "daemon/base/proc.h"
#include "util/units.h"

#define WRAPPERS_MAX 32
#define PID_BITS 22

/* The first that a process has is taken, since what one launcher starts may be another: srun starts
 * the agents of mpirun, whose ranks inherit Slurm's variables and those of its PMIx. */
static const struct launcher {
    const char *number, *size, *needed;
} launchers[] = {
    {"OMPI_COMM_WORLD_RANK=", "OMPI_COMM_WORLD_SIZE=", NULL},
    {"PMI_RANK=", "PMI_SIZE=", NULL},
    {"PALS_RANKID=", NULL, NULL},
    {"FLUX_TASK_RANK=", "FLUX_JOB_SIZE=", NULL},
    /* A batch script has a number too, but is no step. */
    {"SLURM_PROCID=", "SLURM_STEP_NUM_TASKS=", "SLURM_STEP_ID="},
    {"PMIX_RANK=", NULL, NULL},
};

/* They have the number of their node as that of a rank. The kernel keeps 15 bytes of a name. */
static const char *const agents[] = {"orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_pr",
                                     "pmi_proxy"};

struct marks {
    const struct launcher *launcher; /* NULL if it is no rank */
    uint64_t number, size;
    pid_t parent;
    uint64_t start_ticks;
};

static const char *find_variable(struct buffer *environment, const char *prefix)
{
    const char *at = buffer_text(environment), *end = at + environment->size, *value = NULL;
    for (; prefix && !value && at < end; at += strlen(at) + 1)
        value = skip_prefix(at, prefix);
    return value;
}

static bool is_agent(pid_t pid)
{
    char name[PROGRAM_NAME_SIZE] = "";
    proc_thread_name(pid, pid, name);
    for (size_t i = 0; i < ARRAY_SIZE(agents); i++)
        if (streq(name, agents[i]))
            return true;
    return false;
}

static bool may_be_rank(pid_t pid, const struct user *user)
{
    return !is_agent(pid) && proc_check(pid, user) == TASK_ALLOWED;
}

static struct marks read_marks(pid_t pid, const struct user *user)
{
    AUTO_BUFFER struct buffer text = {0};
    if (proc_read(pid, "stat", &text) < 0)
        return (struct marks){0};
    struct marks marks = {.parent = (pid_t)proc_stat_field(buffer_text(&text), 4),
                          .start_ticks = proc_stat_field(buffer_text(&text), 22)};
    /* The second check is for an exec in between. */
    if (!may_be_rank(pid, user) || proc_read(pid, "environ", &text) < 0 || !may_be_rank(pid, user))
        return marks;
    for (const struct launcher *each = launchers; each < launchers + ARRAY_SIZE(launchers);
         each++) {
        const char *number = find_variable(&text, each->number);
        if (!number || (each->needed && !find_variable(&text, each->needed)))
            continue;
        parse_count(find_variable(&text, each->size) ?: "0", &marks.size);
        if (parse_count(number, &marks.number) == 0 && marks.number <= INT32_MAX && marks.size != 1)
            marks.launcher = each;
        break;
    }
    return marks;
}

/* Its launcher is the nearest ancestor that is not of the same rank. */
bool rank_identify(pid_t pid, const struct user *user, struct rank_identity *identity)
{
    const struct marks own = read_marks(pid, user);
    struct marks marks = own;
    for (size_t i = 0; own.launcher && marks.parent > 0 && i < WRAPPERS_MAX; i++) {
        pid = marks.parent;
        marks = read_marks(pid, user);
        if (marks.launcher == own.launcher && marks.number == own.number && marks.size == own.size)
            continue;
        *identity = (struct rank_identity){marks.start_ticks << PID_BITS | (uint64_t)pid,
                                           (uint32_t)own.number};
        return marks.start_ticks > 0 || pid == 1;
    }
    return false;
}
