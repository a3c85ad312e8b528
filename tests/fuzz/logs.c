/* A log, through hpcctl's filter, report and compare in every format. A first line of
 * "hpcctl ARGUMENTS" gives one command in their place, and so tests the options too. */
#include "tests/fuzz/commands.h"

static bool has_huge_number(const char *text)
{
    while (*text && strspn(text, "0123456789") < 19)
        text++;
    return *text;
}

/* A stream that is out of order can have what no output can show. With no header, that is a hole
 * which only a repeat marked, so that what fills it seems a repeat too. In pieces, it is a sum that
 * is over 2^63. */
static bool cannot_settle(const char *said_first, const char *log)
{
    if (strstr(buffer_text(fuzz_messages()), "came twice"))
        return strstr(said_first, "came twice") && strstr(said_first, "lack their header");
    return strstr(said_first, "in pieces") && has_huge_number(log);
}

/* What the filter writes is a log, and one that it leaves as it is. */
static void check_filter_settles(const char *command, const char *log)
{
    AUTO_BUFFER struct buffer once = {0}, twice = {0};
    if (!run_command(command, LOG, &once) || once.size == 0)
        return;
    AUTO_FREE char *said = strdup(buffer_text(fuzz_messages()));
    expect_printable(said, fuzz_messages()->size);
    buffer_clear(fuzz_messages());
    scratch_write(LOG, once.data, once.size);
    expect(run_command("filter", LOG, &twice));
    expect(streq(buffer_text(&once), buffer_text(&twice)) || cannot_settle(said, log));
}

static void run(char *text, size_t size)
{
    static const char *const commands[] = {"filter -f table",
                                           "filter -f csv",
                                           "filter -f regions",
                                           "filter -f pcm",
                                           "filter -f influx",
                                           "report",
                                           "report -f json",
                                           "report -f csv",
                                           "report --html -",
                                           "report --folded",
                                           "report --functions",
                                           "report --libraries --per-rank",
                                           "compare",
                                           "filter"};
    char *rest = text;
    const char *end = text + size, *command = next_command(&rest, end);
    scratch_write(LOG, rest, rest < end ? (size_t)(end - rest) : 0);
    AUTO_BUFFER struct buffer out = {0};
    for (size_t i = 0; i < (command ? 1 : ARRAY_SIZE(commands)); i++) {
        const char *one = command ?: commands[i];
        if (skip_prefix(one, "filter") && !strstr(one, " -f") && !strstr(one, " --f"))
            check_filter_settles(one, rest < end ? rest : "");
        else
            run_command(one, LOG, &out);
    }
}

const struct target target_logs = {"logs", run, true};
