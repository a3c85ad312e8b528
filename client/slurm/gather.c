/* Asks each node of a running job a question, with a step that shares all that the job has. */
#include "client/slurm/command.h"
#include "client/slurm/slurm.h"
#include "util/text.h"
#include "util/units.h"

#define GATHER_NS (15 * NS_PER_S)
#define NODES_MAX 1000000

/* A task that failed would show in the job's derived exit code. Its complaint takes the place of
 * its summary. */
#define SCRIPT "PATH=$PATH:/usr/local/bin:/usr/bin hpcctl $1 \"$0\" -f json 2>&1; exit 0"

/* srun passes output on in pieces of 1 KiB, each on a line with its task's number in front. */
static void sort_pieces(char *text, struct buffer *tasks, size_t n)
{
    for (char *line; (line = strsep(&text, "\n")) && text;) {
        char *piece = strstr(line, ": "), *number = piece;
        if (!piece)
            continue;
        while (number > line && number[-1] >= '0' && number[-1] <= '9')
            number--;
        size_t task = strtoul(number, NULL, 10);
        if (number < piece && task < n)
            buffer_add_text(&tasks[task], piece + 2);
    }
}

static int take_summaries(char *text, size_t nodes, struct buffer *log, struct error *error)
{
    AUTO_FREE struct buffer *tasks = array_new(nodes, sizeof(*tasks));
    AUTO_BUFFER struct buffer complaint = {0};
    sort_pieces(text, tasks, nodes);
    size_t missing = 0;
    for (struct buffer *task = tasks; task < tasks + nodes; task++) {
        if (task->size > 0 && task->data[0] == '{' && task->data[task->size - 1] == '}') {
            buffer_printf(log, "%s\n", buffer_text(task));
        } else {
            missing++;
            if (complaint.size == 0)
                text_add_printable(&complaint, buffer_text(task));
        }
        buffer_free(task);
    }
    return missing == 0 ? 0
                        : error_set(error, ERROR_FAILED, "%zu of its %s gave no figures%s%.300s",
                                    missing, label_many(nodes, "node").text,
                                    complaint.size > 0 ? ": " : "", buffer_text(&complaint));
}

int slurm_gather(const json_t *job, const char *verb, struct buffer *log, struct error *error)
{
    const char *shown = json_get_text(job, "shown"), *id = json_get_text(job, "job");
    size_t nodes = MIN(json_get_u64(job, "nodes"), NODES_MAX);
    if (nodes == 0)
        return error_set(error, ERROR_FAILED, "job %.80s is pending; ask again once it has started",
                         shown);
    if (json_get_bool(job, "suspended"))
        return error_set(error, ERROR_FAILED,
                         "job %.80s is suspended, so its nodes cannot be asked until it resumes",
                         shown);
    const char *leader = json_get_string(job, "het_leader");
    struct label count = label_printf("%zu", nodes);
    struct label group =
        label_printf("--het-group=%ju", (uintmax_t)json_get_u64(job, "het_offset"));
    /* clang-format off */
    const char *common[] = {
        "srun", "--jobid", leader ?: id, "--nodes", count.text, "--ntasks", count.text,
        "--ntasks-per-node=1", "--overlap", "--immediate=5", "--time=1", "--gres=none", "--mem=0",
        "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--job-name=hpcctl", "--chdir=/",
        "--export=PATH,HPCD_TASK_EPILOG=off", "--input=none", "--label", "--quiet"};
    /* clang-format on */
    const char *argv[ARRAY_SIZE(common) + 9], **next = mempcpy(argv, common, sizeof(common));
    if (leader)
        *next++ = group.text;
    if (!json_get_bool(job, "local")) {
        *next++ = "--clusters";
        *next++ = json_get_text(job, "cluster");
    }
    memcpy(next, (const char *[]){"/bin/sh", "-c", SCRIPT, id, verb, NULL}, 6 * sizeof(*next));

    AUTO_SLURM_COMMAND struct slurm_command srun = {.argv = argv};
    slurm_run((struct slurm_command *[]){&srun}, 1, GATHER_NS);
    int r = take_summaries((char *)buffer_text(&srun.out), nodes, log, error);
    if (r == 0)
        return 0;
    if (srun.result < 0)
        *error = srun.error;
    bool foreign = srun.result < 0 && json_get_u64(job, "owner") != getuid();
    error_prefix(error, "job %.80s is running%s", shown,
                 foreign ? ", and only its owner can ask its nodes" : "");
    return r;
}
