#include "client/render/plain_sample.h"

/* json_add() gives so many, and goes over to an exponent for what is smaller than this. */
#define DIGITS_MAX 15
#define TOO_SMALL "0.0000"

static uint64_t whole_member(const struct log_record *record, struct span key)
{
    uint64_t number;
    return span_u64(record_member(record, key), &number) ? number : LOG_ABSENT;
}

bool plain_sample_read(const struct log_record *r, struct plain_sample *sample)
{
    if ((r->type != LOG_SAMPLE && r->type != LOG_STEP) || !r->counts ||
        memchr(r->text.text, '\\', r->text.size))
        return false;
    /* A member that is null, repeated or of another kind is left over from this count. */
    int left = -2; /* the type and the counts */
    MEMBER_FOREACH(member, r->scan)
        left++;
    left -= !!r->watch.text + !!r->job.text + !!r->comm.text + !!r->coverage + !!r->metrics +
            !!r->measured;
    const uint64_t numbers[] = {r->seq, r->time_us, r->dt_ns, r->pid, r->tid, r->cpu, r->socket};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        left -= numbers[i] != LOG_ABSENT;

    *sample = (struct plain_sample){.target_pid = LOG_ABSENT, .measured_ns = LOG_ABSENT};
    if (left > 0)
        left -= sample->system = span_equal(record_member(r, SPAN("system")), SPAN("true"));
    if (left > 0 && r->measured)
        left -= (sample->measured_ns = whole_member(r, SPAN("measured_ns"))) != LOG_ABSENT;
    if (left > 0)
        left -= !!(sample->cgroup = span_unquote(record_member(r, SPAN("cgroup")))).text;
    if (left > 0)
        left -= (sample->target_pid = whole_member(r, SPAN("target_pid"))) != LOG_ABSENT;
    if (left > 0)
        left -= !!(sample->box = span_unquote(record_member(r, SPAN("box")))).text;
    if (left > 0)
        left -= !!(sample->step = span_unquote(record_member(r, SPAN("step")))).text;
    return left == 0;
}

double span_number(struct span value)
{
    return span_is_number(value) && !span_equal(value, SPAN("-0")) ? strtod(value.text, NULL) : 0;
}

bool plain_fraction(struct span value)
{
    const char *point = memchr(value.text, '.', value.size), *last = value.text + value.size - 1;
    if (!point || !span_is_number(value) || *value.text == '-' || value.size > DIGITS_MAX + 1 ||
        (*last == '0' && last > point + 1) || skip_prefix(value.text, TOO_SMALL))
        return false;
    return !memchr(point, 'e', (size_t)(last - point)) &&
           !memchr(point, 'E', (size_t)(last - point));
}
