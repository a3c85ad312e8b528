/* What a daemon finds when it starts: state.jsonl, and after a line "!log", the log. model.h says
 * which numbers stand for this process, its cgroups and the boot. Lines that start with "vault"
 * go to the descriptor store instead. Each other line that ends with a brace is given its checksum.
 *
 * The daemon must start or say why not, answer in JSON, and leave a state that the next one reads.
 */
#include "tests/fuzz/model.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/store.h"
#include "tests/fuzz/targets.h"

#define LOG_MARK "!log\n"
#define STORE_MARK "{\"vault\":"

struct session {
    struct rig rig;
    size_t n_steps;
    bool second;
};

static bool step(struct rig *rig)
{
    static const char *const calls[][2] = {
        {"status", ""},
        {"watch.list", ""},
        {"job.list", ""},
        {"job.counts", ""},
        {"job.history", ""},
        {"job.show", "'job':'1'"},
        {"job.stop", "'job':'1'"},
    };
    struct session *session = CONTAINER_OF(rig, struct session, rig);
    size_t n = session->n_steps++;
    if (n == 0 && !session->second)
        rig_count(rig);
    else if (n > 0 && n <= ARRAY_SIZE(calls))
        rig_call(&rig->admin, calls[n - 1][0], calls[n - 1][1]);
    return n <= (session->second ? 0 : ARRAY_SIZE(calls));
}

static void write_state(const char *text, size_t size)
{
    AUTO_BUFFER struct buffer out = {0};
    for (const char *line = text, *end; line < text + size; line = end) {
        const char *newline = memchr(line, '\n', (size_t)(text + size - line));
        end = newline ? newline + 1 : text + size;
        if (skip_prefix(line, STORE_MARK))
            continue;
        if (newline && newline > line && newline[-1] == '}')
            statefile_seal(&out, line, (size_t)(newline - line));
        else
            buffer_add(&out, line, (size_t)(end - line));
    }
    scratch_write(RIG_STATE, buffer_text(&out), out.size);
}

static void run(char *text, size_t size)
{
    rig_begin(true);
    AUTO_BUFFER struct buffer input = {0}, written = {0};
    model_expand(text, size, &input);
    const char *state = buffer_text(&input);
    const char *mark = memmem(state, input.size, LOG_MARK, strlen(LOG_MARK));
    size_t log_size = mark ? input.size - (size_t)(mark - state) - strlen(LOG_MARK) : 0;
    write_state(state, mark ? (size_t)(mark - state) : input.size);
    if (mark)
        scratch_write(RIG_LOG, mark + strlen(LOG_MARK), log_size);

    struct session session = {
        .rig = {.step = step, .config = strstr(text, "discovered") ? "job_discovery = yes" : ""}};
    for (const char *at = state; (at = strstr(at, STORE_MARK)); at++) {
        json_auto_t *line = json_loads(at, JSON_DISABLE_EOF_CHECK, NULL);
        store_invent(line);
    }
    if (!rig_run(&session.rig)) {
        rig_end();
        return;
    }
    scratch_read(RIG_STATE, &written);
    expect_json_lines(buffer_text(&written), written.size);
    scratch_read(RIG_LOG, &written);
    if (written.size != log_size)
        expect_json_lines(buffer_text(&written), written.size);

    model_state_was_refused();
    session.second = true;
    session.n_steps = 0;
    expect(rig_run(&session.rig));
    expect(!model_state_was_refused());
    rig_end();
}

const struct target target_state = {"state", run, true};
