#include "client/render/outcome.h"

#include <signal.h>

#include "util/clock.h"

#define SLURM_SIGNAL_OOM 125
/* The prolog comes a little after the scheduler's clock has started. */
#define EARLY_NS (5 * NS_PER_S)
/* Slurm looks at limits twice a minute, and gives a job time to die. One that goes on for longer
 * than this has had its limit raised. */
#define LATE_NS (300 * NS_PER_S)

static bool ended_at_limit(const json_t *summary)
{
    uint64_t limit_ns = json_get_u64(json_object_get(summary, "allocated"), "time_limit_ns");
    uint64_t ran_ns = json_get_u64(summary, "elapsed_ns");
    ran_ns -= MIN(json_get_u64(summary, "suspended_ns"), ran_ns);
    return limit_ns > 0 && ran_ns >= limit_ns - MIN(limit_ns / 20, EARLY_NS) &&
           ran_ns <= limit_ns + LATE_NS;
}

const char *outcome_of(const json_t *summary)
{
    if (!streq(json_get_text(summary, "end"), "stopped"))
        return NULL;
    uint64_t code = json_get_u64(summary, "exit_code");
    uint64_t signal = json_get_u64(summary, "exit_signal");
    bool survived = json_object_get(summary, "exit_code") && code == 0 && signal == 0;
    if (signal == SLURM_SIGNAL_OOM ||
        (json_get_u64(json_object_get(summary, "measured"), "memory.oom_kills") > 0 && !survived))
        return "out-of-memory";
    /* Anybody may have sent these, for any reason. A shell reports a signal as 128 more. */
    bool from_outside = signal == SIGTERM || signal == SIGKILL || signal == SIGINT ||
                        signal > SIGNAL_MAX || code == 128 + SIGTERM || code == 128 + SIGKILL;
    if ((from_outside || code + signal == 0) && ended_at_limit(summary))
        return "timeout";
    return code > 0 || (signal > 0 && !from_outside) ? "failed" : NULL;
}

void render_outcome(const char *outcome, const json_t *job, struct buffer *out)
{
    static const char *const phrases[][2] = {
        {"timeout", "reached its time limit"},
        {"out-of-memory", "ran out of memory"},
        {"node-fail", "ended when a node failed"},
    };
    const char *phrase = outcome;
    for (size_t i = 0; outcome && i < ARRAY_SIZE(phrases); i++)
        phrase = streq(outcome, phrases[i][0]) ? phrases[i][1] : phrase;
    buffer_add_text(out, phrase ?: "");
    uint64_t code = json_get_u64(job, "exit_code"), signal = json_get_u64(job, "exit_signal");
    if (signal > 0 && signal <= SIGNAL_MAX)
        buffer_printf(out, "%skilled by signal %ju", phrase ? ", " : "", (uintmax_t)signal);
    else if (code > 0 || (!phrase && json_is_integer(json_object_get(job, "exit_code"))))
        buffer_printf(out, "%sexit code %ju", phrase ? ", with " : "", (uintmax_t)code);
}
