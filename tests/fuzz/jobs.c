/* What is known of jobs on a login node, through report, compare and usage: the archive's parts,
 * and the answers of Slurm's commands. A first line of "hpcctl ARGUMENTS" gives the command, and
 * otherwise the size of the input chooses.
 *
 * A part ends at each summary, and is put where that says. These lines are in no part:
 *   {"sacct":[FIELD,...]}, {"squeue":[...]}   a row of that command's output
 *   {"srun":...}, {"scontrol":...}            a line of it as text, or a record from the next task
 *   !compressed                               the rest is a compressed part of job 7 */
#include <math.h>

#include "client/archive/reading.h"
#include "client/archive/thinning.h"
#include "client/slurm/command.h"
#include "tests/fuzz/commands.h"
#include "util/units.h"

#define USAGE "usage --since 2020-01 --until 2040-01 --limit 1000 "

/* Another user's job, which has used 2 CPU hours. */
#define BYSTANDER 4242
static const char bystanders_part[] =
    "{\"type\":\"summary\",\"watch\":\"bbbbbbbbbbbbbbbb\",\"seq\":1,\"job\":\"9\",\"owner\":4242,"
    "\"host\":\"n1\",\"start_us\":1798600000000000,\"time_us\":1798603600000000,\"end\":"
    "\"stopped\","
    "\"elapsed_ns\":3600000000000,\"complete\":true,\"totals\":{\"task-clock\":7200000000000},"
    "\"events\":[{\"name\":\"task-clock\",\"unit\":\"ns\",\"scale\":1,\"mode\":\"all\"}]}\n";

static json_t *slurms_lines;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(slurm_run);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void answer(struct slurm_command *command)
{
    const char *mark = "";
    for (const char *const *word = command->argv; *word; word++)
        mark = strrchr(*word, '|') ?: mark;
    command->result = -ENOENT;
    error_format(&command->error, ERROR_FAILED, "%s is not on PATH", *command->argv);
    size_t i, j, task = 0;
    const json_t *line, *field;
    json_array_foreach(slurms_lines, i, line) {
        const json_t *row = json_object_get(line, *command->argv);
        if (!row)
            continue;
        command->result = 0;
        json_array_foreach(row, j, field)
            buffer_printf(&command->out, "%s%s", json_string_value(field) ?: "", mark);
        if (json_is_object(row)) {
            buffer_printf(&command->out, "%zu: ", task++);
            json_add(&command->out, row);
        }
        buffer_printf(&command->out, "%s\n", json_string_value(row) ?: "");
    }
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void __wrap_slurm_run(struct slurm_command *const *commands, size_t n, UNUSED uint64_t limit_ns)
{
    for (size_t i = 0; i < n; i++)
        answer(commands[i]);
}

static void put_part(uid_t owner, const char *job, const char *name, const char *data, size_t size)
{
    AUTO_BUFFER struct buffer folder = {0}, path = {0};
    buffer_printf(&path, ARCHIVE "/%s/%s", archive_job_path(owner, job, &folder), name);
    scratch_write(buffer_text(&path), data, size);
}

/* As the archive's writer does to a long stream. */
static void check_thinning(struct buffer *part, const json_t *summary)
{
    CLEANUP(log_parser_free) struct log_parser parser = {0};
    AUTO_BUFFER struct buffer thinned = {0};
    struct thinning *thinning = thinning_new();
    for (const char *line = buffer_text(part); *line; line = strchr(line, '\n') + 1) {
        const struct log_record *record = log_parse(&parser, line);
        if (record)
            thinning_take(thinning, record);
    }
    size_t n = 1 + part->size % 3;
    thinning_merge(thinning, n);
    expect(thinning_stretches(thinning) <= n);
    thinning_write(thinning, summary, &thinned);
    expect_json_lines(buffer_text(&thinned), thinned.size);
    thinning_free(thinning);
}

static void spread(char *rest, const char *end)
{
    AUTO_BUFFER struct buffer part = {0};
    size_t size, n_parts = 0;
    for (const char *line; (line = next_line(&rest, end, &size));) {
        if (streq(line, "!compressed") && rest < end) {
            put_part(1000, "7", "n1.jsonl.zst", rest, (size_t)(end - rest));
            return;
        }
        json_auto_t *record = json_loadb(line, size, 0, NULL);
        if (json_object_size(record) == 1) {
            json_array_append(slurms_lines, record);
            continue;
        }
        buffer_add(&part, line, size);
        buffer_add_text(&part, "\n");
        uid_t owner = (uid_t)json_get_u64(record, "owner");
        const char *job = json_get_string(record, "job");
        if (!streq(json_get_text(record, "type"), "summary") || !job || owner == BYSTANDER)
            continue;
        put_part(owner, job, label_printf("%zu.jsonl", n_parts++).text, part.data, part.size);
        if (json_object_get(record, "watch") && strlen(buffer_text(&part)) == part.size)
            check_thinning(&part, record);
        buffer_clear(&part);
    }
}

/* No part makes it fail or changes another user's row, and the rows add up to the total. */
static void check_usage(const char *by)
{
    static const char *const keys[] = {"cpu_given_hours", "cpu_used_hours", "gpu_used_hours",
                                       "memory_used_gib_hours", "energy_kwh"};
    char command[128];
    snprintf(command, sizeof(command), USAGE "-f json --by %s", by);
    AUTO_BUFFER struct buffer out = {0};
    if (!run_command(command, ARCHIVE, &out)) {
        expect(strstr(buffer_text(&out), "built without SQLite"));
        return;
    }
    json_auto_t *usage = expect_json(out.data, out.size);
    const json_t *rows = json_object_get(usage, "rows"), *row;
    size_t i, n_sound = 0;
    json_array_foreach(rows, i, row)
        n_sound += json_get_u64(row, "uid") == BYSTANDER &&
                   json_number_value(json_object_get(row, "cpu_used_hours")) == 2;
    expect(n_sound == (streq(by, "user") || streq(by, "job")));
    for (const char *const *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
        double sum = 0,
               total = json_number_value(json_object_get(json_object_get(usage, "total"), *key));
        json_array_foreach(rows, i, row)
            sum += json_number_value(json_object_get(row, *key));
        expect(fabs(sum - total) <= 1e-5 * total + 1e-6);
    }
}

static void run(char *text, size_t size)
{
    static const char *const commands[] = {
        "report --job 7",  "report --job 7 -f json", "report --job 7 --html -", "compare",
        USAGE "--by node", USAGE "--by job -f csv",  USAGE "--html -"};
    static const char *const groupings[] = {"user", "program", "node", "job"};
    const char *end = text + size, *command = next_command(&text, end);
    slurms_lines = json_array();
    scratch_remove(ARCHIVE);
    scratch_remove(INDEX);
    put_part(BYSTANDER, "9", "n1.jsonl", bystanders_part, strlen(bystanders_part));
    spread(text, end);
    AUTO_BUFFER struct buffer out = {0};
    run_command(command ?: commands[size % ARRAY_SIZE(commands)], ARCHIVE, &out);
    if (!command)
        check_usage(groupings[size % ARRAY_SIZE(groupings)]);
    json_decref(slurms_lines);
}

const struct target target_jobs = {"jobs", run, true};
