#include "client/slurm/facts.h"

#include <inttypes.h>

#include "client/slurm/command.h"
#include "util/random.h"
#include "util/units.h"

#define US_PER_S UINT64_C(1000000)
#define MARK_LENGTH 16
#define NUMBER_MAX UINT32_MAX

enum field {
    FIELD_RAW_ID,
    FIELD_ID,
    FIELD_CLUSTER,
    FIELD_UID,
    FIELD_STATE,
    FIELD_EXIT,
    FIELD_SUBMIT,
    FIELD_START,
    FIELD_END,
    FIELD_TIME_LIMIT,
    FIELD_NODES,
    FIELD_NODELIST,
    FIELD_RESOURCES,
    FIELD_ACCOUNT,
    FIELD_PARTITION,
    FIELD_NAME,
    SACCT_FIELDS,
    FIELD_RESTARTS = SACCT_FIELDS,
    SQUEUE_FIELDS
};

static const struct {
    const char *sacct, *squeue;
} titles[SQUEUE_FIELDS] = {
    [FIELD_RAW_ID] = {"JobIDRaw", "JobID"},
    [FIELD_ID] = {"JobID", "JobArrayID"},
    [FIELD_CLUSTER] = {"Cluster", "Cluster"},
    [FIELD_UID] = {"UID", "UserID"},
    [FIELD_STATE] = {"State", "State"},
    [FIELD_EXIT] = {"ExitCode", "exit_code"},
    [FIELD_SUBMIT] = {"Submit", "SubmitTime"},
    [FIELD_START] = {"Start", "StartTime"},
    [FIELD_END] = {"End", "EndTime"},
    [FIELD_TIME_LIMIT] = {"Timelimit", "TimeLimit"},
    [FIELD_NODES] = {"NNodes", "NumNodes"},
    [FIELD_NODELIST] = {"NodeList", "NodeList"},
    [FIELD_RESOURCES] = {"AllocTRES", "tres-alloc"},
    [FIELD_ACCOUNT] = {"Account", "Account"},
    [FIELD_PARTITION] = {"Partition", "Partition"},
    [FIELD_NAME] = {"JobName", "Name"},
    [FIELD_RESTARTS] = {NULL, "RestartCnt"},
};

/* Any other, such as COMPLETING, does not say how the job ended. */
static const char *const states[][2] = {
    {"PENDING", "pending"},     {"CONFIGURING", "pending"},   {"RUNNING", "running"},
    {"SUSPENDED", "running"},   {"STOPPED", "running"},       {"SIGNALING", "running"},
    {"COMPLETED", "completed"}, {"FAILED", "failed"},         {"TIMEOUT", "timeout"},
    {"DEADLINE", "timeout"},    {"CANCELLED", "cancelled"},   {"OUT_OF_MEMORY", "out-of-memory"},
    {"REQUEUE", "requeued"},    {"SPECIAL_EXIT", "requeued"}, {"PREEMPTED", "preempted"},
    {"NODE_FAIL", "node-fail"}, {"BOOT_FAIL", "node-fail"},
};

/* sacct has "CANCELLED by 1000". */
static const char *state_of(const char *text)
{
    for (size_t i = 0; i < ARRAY_SIZE(states); i++)
        if (skip_prefix(text, states[i][0]))
            return states[i][1];
    return NULL;
}

/* Reads the digits at `*text`, and moves past them and one more character. */
static uint64_t next_number(const char **text)
{
    char *end;
    uint64_t number = strtoumax(*text, &end, 10);
    *text = end + (*end != '\0');
    return MIN(number, NUMBER_MAX);
}

static void put_number(json_t *job, const char *key, const char *text, uint64_t unit)
{
    uint64_t number;
    if (parse_count(text, &number) == 0 && number <= INT64_MAX / unit)
        json_object_set_new(job, key, json_u64(number * unit));
}

static void put_text(json_t *job, const char *key, const char *text)
{
    if (*text && !streq(text, "(null)"))
        json_object_set_new(job, key, json_text(text));
}

/* [[DAYS-]HOURS:]MINUTES:SECONDS, or a word such as UNLIMITED. */
static void put_time_limit(json_t *job, const char *text)
{
    uint64_t days = strchr(text, '-') ? next_number(&text) : 0, seconds = 0;
    for (int part = 0; part < 3 && *text; part++)
        seconds = seconds * 60 + next_number(&text);
    seconds += days * 86400;
    if (seconds > 0 && seconds <= INT64_MAX / NS_PER_S)
        json_object_set_new(job, "time_limit_ns", json_u64(seconds * NS_PER_S));
}

/* "cpu=4,mem=1.50G,node=2". */
static void put_memory(json_t *job, char *resources)
{
    uint64_t bytes;
    for (const char *item; (item = strsep(&resources, ","));)
        if (skip_prefix(item, "mem=") && parse_size(skip_prefix(item, "mem="), &bytes) == 0)
            json_object_set_new(job, "memory_bytes", json_u64(bytes));
}

/* CODE:SIGNAL. Older releases of squeue print a status as wait() gives it. */
static void put_exit(json_t *job, const char *text)
{
    if (!*text)
        return;
    bool is_pair = strchr(text, ':');
    uint64_t first = next_number(&text);
    uint64_t code = is_pair ? first : (first >> 8) & 0xff;
    uint64_t signal = is_pair ? next_number(&text) : first & 0x7f;
    json_object_set_new(job, signal ? "exit_signal" : "exit_code", json_u64(signal ?: code));
}

/* "2-5,7,9-15:2%4]", where 2 is a stride and 4 is how many may run at once. */
static uint64_t count_tasks(const char *list)
{
    uint64_t n = 0;
    do {
        uint64_t first = next_number(&list), last = list[-1] == '-' ? next_number(&list) : first;
        uint64_t stride = list[-1] == ':' ? next_number(&list) : 1;
        n += (MAX(last, first) - first) / MAX(stride, 1) + 1;
    } while (list[-1] == ',' && *list);
    return n;
}

static void put_membership(json_t *job, const char *shown)
{
    size_t n = strspn(shown, "0123456789");
    const char *rest = shown + n + 1;
    if (shown[n] == '+') {
        json_object_set_new(job, "het_leader", json_stringn(shown, n));
        json_object_set_new(job, "het_offset", json_u64(next_number(&rest)));
    } else if (shown[n] == '_') {
        bool several = *rest == '[';
        json_t *number = json_u64(several ? count_tasks(rest + 1) : next_number(&rest));
        json_object_set_new(
            job, "array",
            json_pack("{s:s%, s:o}", "job", shown, n, several ? "pending" : "task", number));
    }
}

/* squeue gives a pending job the start that it expects, and a running one the end. */
static json_t *describe(char **fields, bool from_controller)
{
    const char *state = state_of(fields[FIELD_STATE]) ?: "", *nodelist = fields[FIELD_NODELIST];
    json_t *job = json_pack("{s:s}", "job", fields[FIELD_RAW_ID]);
    put_text(job, "shown", fields[FIELD_ID]);
    put_membership(job, fields[FIELD_ID]);
    put_text(job, "cluster", fields[FIELD_CLUSTER]);
    put_text(job, "name", fields[FIELD_NAME]);
    put_text(job, "account", fields[FIELD_ACCOUNT]);
    put_text(job, "partition", fields[FIELD_PARTITION]);
    put_text(job, "state", state);
    put_number(job, "owner", fields[FIELD_UID], 1);
    put_number(job, "submit_us", fields[FIELD_SUBMIT], US_PER_S);
    put_time_limit(job, fields[FIELD_TIME_LIMIT]);
    if (from_controller) {
        put_number(job, "restarts", fields[FIELD_RESTARTS], 1);
        json_object_set(job, "local", json_true());
    }
    bool completing = streq(fields[FIELD_STATE], "COMPLETING");
    if (streq(state, "pending") || !*nodelist || streq(nodelist, "None assigned"))
        return job;
    put_number(job, "start_us", fields[FIELD_START], US_PER_S);
    /* Those of a job that is completing are the nodes that have not finished. */
    if (!completing) {
        put_text(job, "nodelist", nodelist);
        put_number(job, "nodes", fields[FIELD_NODES], 1);
    }
    put_memory(job, fields[FIELD_RESOURCES]);
    if (streq(fields[FIELD_STATE], "SUSPENDED"))
        json_object_set(job, "suspended", json_true());
    if (streq(state, "running"))
        return job;
    put_number(job, "end_us", fields[FIELD_END], US_PER_S);
    put_exit(job, fields[FIELD_EXIT]);
    return job;
}

/* A requeue counts as a new submission, so that time tells one run from another. */
static void add_run(json_t *facts, json_t *job)
{
    const char *id = json_get_text(job, "job");
    if (!json_object_get(facts, id))
        json_object_set_new(facts, id, json_array());
    json_t *runs = json_object_get(facts, id);
    uint64_t submit_us = json_get_u64(job, "submit_us");
    size_t at = json_array_size(runs);
    while (at > 0 && json_get_u64(json_array_get(runs, at - 1), "submit_us") > submit_us)
        at--;
    json_t *before = at > 0 ? json_array_get(runs, at - 1) : NULL;
    if (!before || json_get_u64(before, "submit_us") != submit_us) {
        json_array_insert(runs, at, job);
        return;
    }
    /* The controller's word is the newer, but the database may have the end of a job that is still
     * completing, or may not have it yet. */
    if (!json_object_get(job, "state") && !json_object_get(before, "end_us"))
        json_object_del(before, "state");
    json_object_del(before, "exit_code");
    json_object_del(before, "exit_signal");
    json_object_update(before, job);
}

/* Each field ends with the mark. The first follows a newline, and whatever else was printed. */
static void read_jobs(char *text, const char *mark, bool from_controller, const char *cluster,
                      json_t *facts)
{
    for (;;) {
        char *fields[SQUEUE_FIELDS] = {0};
        for (size_t i = 0; i < (from_controller ? SQUEUE_FIELDS : SACCT_FIELDS); i++) {
            char *end = strstr(text, mark);
            if (!end)
                return;
            *end = '\0';
            fields[i] = text;
            text = end + strlen(mark);
        }
        char *newline = strrchr(fields[FIELD_RAW_ID], '\n');
        fields[FIELD_RAW_ID] = newline ? newline + 1 : fields[FIELD_RAW_ID];
        if (parse_count(fields[FIELD_RAW_ID], &(uint64_t){0}) < 0 ||
            (cluster && !streq(cluster, fields[FIELD_CLUSTER])))
            continue;
        json_auto_t *job = describe(fields, from_controller);
        add_run(facts, job);
    }
}

/* A command that failed with `harmless` has no trouble to report. */
static bool take_answer(struct slurm_command *command, const char *harmless, struct error *trouble)
{
    if (command->result < 0 && command->result != -ENOENT && !*trouble->text &&
        !strstr(command->error.text, harmless))
        *trouble = command->error;
    return command->result == 0;
}

void facts_ask(const struct question *question, struct slurm_jobs *jobs)
{
    /* A job's name may hold any text, but not one that its owner cannot know. */
    char mark[MARK_LENGTH + 2] = "|";
    random_name(mark + 1, MARK_LENGTH);
    AUTO_BUFFER struct buffer of_sacct = {0}, of_squeue = {0};
    for (size_t i = 0; i < SACCT_FIELDS; i++)
        buffer_printf(&of_sacct, "%s%s", i > 0 ? "," : "", titles[i].sacct);
    for (size_t i = 0; i < SQUEUE_FIELDS; i++)
        buffer_printf(&of_squeue, "%s%s:0%s", i > 0 ? "," : "", titles[i].squeue, mark);

    struct label uid = label_printf("%u", getuid());
    struct label since = label_printf("--starttime=now-%udays", question->days);
    const char *by = question->job ? "--jobs" : "--user", *whose = question->job ?: uid.text;
    /* clang-format off */
    AUTO_SLURM_COMMAND struct slurm_command sacct = {.argv = (const char *[]){
        "sacct", "--noheader", "--parsable", "--delimiter", mark, "--noconvert", "--allocations",
        "--duplicates", "--local", "--format", buffer_text(&of_sacct), by, whose,
        question->job ? "--allusers" : since.text,
        question->cluster ? "--clusters" : NULL, question->cluster, NULL}};
    /* Without a database it takes no --clusters, even for its own. */
    AUTO_SLURM_COMMAND struct slurm_command squeue = {.argv = (const char *[]){
        "squeue", "--noheader", "--all", "--local", "--states", "all",
        "--Format", buffer_text(&of_squeue), by, whose, NULL}};
    /* clang-format on */
    slurm_run((struct slurm_command *[]){&sacct, &squeue}, 2, SLURM_QUERY_NS);

    static const char unknown[] = "Invalid job id";
    *jobs->trouble.text = '\0';
    bool has_queue = take_answer(&squeue, unknown, &jobs->trouble);
    jobs->has_history = take_answer(&sacct, "accounting storage is disabled", &jobs->trouble);
    jobs->answered = jobs->has_history || has_queue || strstr(squeue.error.text, unknown);
    json_decref(jobs->facts);
    jobs->facts = json_object();
    if (jobs->has_history)
        read_jobs((char *)buffer_text(&sacct.out), mark, false, question->cluster, jobs->facts);
    if (has_queue)
        read_jobs((char *)buffer_text(&squeue.out), mark, true, question->cluster, jobs->facts);
}

const json_t *slurm_latest(const json_t *facts, const char *id)
{
    const json_t *runs = json_object_get(facts, id);
    return json_array_get(runs, json_array_size(runs) - 1);
}
