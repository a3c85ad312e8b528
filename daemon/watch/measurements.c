/* How the collectors' readings become a watch's totals, and what its header and summary say. */
#include "daemon/base/cgroup_files.h"
#include "daemon/watch/subject.h"
#include "util/clock.h"
#include "util/json_write.h"
#include "util/units.h"

static const struct measurement_table *const table = &collectors.table;

static uint64_t rows_of(uint64_t those)
{
    uint64_t rows = 0;
    MASK_FOREACH(c, those)
        rows |= collector_rows(c);
    return rows;
}

/* A level is known only at the moments of the looks, so there is nothing that it could lack. */
static void mark_short(struct subject *subject, uint64_t rows)
{
    MASK_FOREACH(row, rows)
        if (table->rows[row]->kind != MEASUREMENT_LEVEL)
            subject->at_least |= ROW_BIT(row);
}

static void raise_to(struct measured *measured, size_t row, uint64_t value)
{
    measured->known |= ROW_BIT(row);
    measured->values[row] = MAX(measured->values[row], value);
}

static uint64_t level_now(const struct subject *subject, size_t row)
{
    uint64_t sum = 0;
    const struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link)
        sum += target->target.gone || !target->scope ? 0 : target->readings.values[row];
    return sum;
}

static void take_value(struct subject *subject, struct subject_target *target, bool whole,
                       size_t row, const struct look_value *reading)
{
    enum measurement_kind kind = table->rows[row]->kind;
    struct measured *totals = &subject->totals;
    uint64_t value = reading->value, before = target->readings.values[row];
    bool set = reading->how == LOOK_SET;
    if (set && !whole && !(target->readings.known & ROW_BIT(row)))
        before = value;
    if (set) {
        target->readings.known |= ROW_BIT(row);
        target->readings.values[row] = value;
    }
    if (kind == MEASUREMENT_SUM) {
        /* After a crash the log can be ahead. What is set catches up with it by itself. */
        raise_to(totals, row, set ? 0 : subject->sent.values[row]);
        totals->values[row] += set ? value - MIN(before, value) : value;
        mark_short(subject, set && value < before ? ROW_BIT(row) : 0);
    } else if (kind == MEASUREMENT_LEVEL) {
        value = set ? MAX(level_now(subject, row), reading->highest) : value;
        raise_to(totals, row, value);
        raise_to(&subject->levels, row, value);
    } else if (!set || whole || value > before) {
        raise_to(totals, row, value);
    } else {
        subject->why[row] = "it was reached before the watch began";
    }
}

static void drop_target(struct subject *subject, struct subject_target *target)
{
    mark_short(subject, target->stale_rows);
    LIST_REMOVE(target, link);
    scope_unref(target->scope);
    free(target);
}

static void finish_target(struct subject *subject, struct subject_target *target, uint64_t those)
{
    target->unfinished &= ~those;
    if (!target->unfinished)
        drop_target(subject, target);
}

/* A sum is counted from its first reading. So that must be saved, and the total lacks whatever came
 * before one that is late. */
static void note_first_reading(struct subject *subject, size_t row, bool late)
{
    if (table->rows[row]->kind != MEASUREMENT_SUM)
        return;
    subject->at_least |= late ? ROW_BIT(row) : 0;
    watch_touch(subject->watch);
}

void subject_take(struct subject *subject, struct subject_target *target, size_t collector,
                  const struct look *look)
{
    bool seen = target->seen & ROW_BIT(collector);
    target->seen |= ROW_BIT(collector);
    bool lacks = look->target.gone && !(target->settled && collectors.rows[collector]->prompt);
    for (size_t i = 0; i < collectors.n_values[collector]; i++) {
        const struct look_value *reading = &look->values[i];
        size_t row = collectors.row_of[collector][i];
        bool assists = i >= collectors.rows[collector]->n;
        if (assists && (reading->how == LOOK_NONE || !(subject->rows & ROW_BIT(row))))
            continue;
        subject->assisted[collector] |= assists ? ROW_BIT(row) : 0;
        subject->at_least |= reading->at_least ? ROW_BIT(row) : 0;
        /* The log, from which totals are made up after a crash, does not tell of estimates. */
        if (reading->estimate && !(subject->estimates & ROW_BIT(row)))
            watch_touch(subject->watch);
        subject->estimates |= reading->estimate ? ROW_BIT(row) : 0;
        if (reading->how == LOOK_SET || reading->how == LOOK_ADDED) {
            if (reading->how == LOOK_SET && !look->target.whole &&
                !(target->readings.known & ROW_BIT(row)))
                note_first_reading(subject, row, seen || target->stale_rows & ROW_BIT(row));
            target->stale_rows &= ~ROW_BIT(row);
            take_value(subject, target, look->target.whole, row, reading);
        } else if (reading->how == LOOK_UNKNOWN || lacks) {
            target->stale_rows |= ROW_BIT(row);
            subject->why[row] = reading->why ?: subject->why[row];
        }
    }
    if (look->target.gone)
        finish_target(subject, target, ROW_BIT(collector));
}

static uint64_t rows_given(const struct subject *subject, uint64_t those)
{
    uint64_t rows = rows_of(those);
    MASK_FOREACH(c, those)
        rows |= subject->assisted[c];
    return rows;
}

void subject_give_up(struct subject *subject, uint64_t those, const char *why)
{
    MASK_FOREACH(c, those)
        if (collectors.rows[c]->give_up)
            collectors.rows[c]->give_up(subject->states[c]);
    MASK_FOREACH(row, LIST_EMPTY(&subject->targets) ? 0 : rows_given(subject, those))
        subject->why[row] = subject->why[row] ?: why;
    struct subject_target *target;
    LIST_FOREACH_SAFE(target, &subject->targets, link) {
        target->stale_rows |=
            rows_given(subject, target->target.gone ? those & target->unfinished : those);
        if (target->target.gone)
            finish_target(subject, target, those);
    }
}

static uint64_t stale_rows(const struct subject *subject)
{
    uint64_t rows = 0;
    const struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link)
        rows |= target->stale_rows;
    return rows;
}

uint64_t subject_age(const struct subject *subject, uint64_t ns)
{
    const struct watch *watch = subject->watch;
    uint64_t sum = watch->stream.place.span_ns + (watch_is_dormant(watch) ? watch->read_ns : ns);
    return sum - MIN(watch->read_ns, sum);
}

static void derive(struct subject *subject, uint64_t ns, bool after_round)
{
    MASK_FOREACH(c, subject->collectors) {
        if (!collectors.rows[c]->derive)
            continue;
        /* After a crash the log can be ahead. */
        MASK_FOREACH(row, collector_rows(c) & subject->sent.known)
            raise_to(&subject->totals, row, subject->sent.values[row]);
        subject->derived |= collectors.rows[c]->derive(subject->states[c], &subject->totals,
                                                       subject_age(subject, ns), after_round);
    }
}

void subject_release(struct subject *subject, uint64_t ns)
{
    struct stream *stream = &subject->watch->stream;
    struct measured *unsent = &subject->unsent;
    if (!stream->begun)
        return;
    derive(subject, ns, true);
    subject->totals.span_ns = MAX(subject->totals.span_ns, subject_age(subject, ns));
    struct measured levels = subject->levels;
    if (stream->unsent)
        MASK_FOREACH(row, unsent->known)
            if (table->rows[row]->kind == MEASUREMENT_LEVEL)
                raise_to(&levels, row, unsent->values[row]);
    /* The last daemon may have read a level's highest value, and never sent it. */
    MASK_FOREACH(row, subject->totals.known)
        if (table->rows[row]->kind == MEASUREMENT_LEVEL &&
            subject->totals.values[row] > subject->sent.values[row])
            raise_to(&levels, row, subject->totals.values[row]);
    *unsent = measured_since(table, &subject->totals, &subject->sent);
    measured_add(table, unsent, &levels);
    subject->levels = (struct measured){0};
    /* For what could not be read, an amount of 0 would be no true 0. */
    uint64_t unread =
        stale_rows(subject) | (LIST_EMPTY(&subject->targets) ? subject->at_least : 0) |
        rows_given(subject, (subject->waiting | subject->looking) & looks_slow_collectors(subject));
    MASK_FOREACH(row, unread)
        unsent->known &= unsent->values[row] == 0 ? ~ROW_BIT(row) : UINT64_MAX;
    stream->unsent = unsent->known ? unsent : NULL;
}

struct subject_target *subject_add_target(struct subject *subject, uint64_t id)
{
    struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link)
        if (target->target.id == id)
            return target;
    target = calloc(1, sizeof(*target));
    target->target.id = id;
    LIST_INSERT_HEAD(&subject->targets, target, link);
    return target;
}

static struct subject_target *find_target(const struct subject *subject, const struct scope *scope)
{
    struct subject_target *target = subject ? LIST_FIRST(&subject->targets) : NULL;
    while (target && target->scope != scope)
        target = LIST_NEXT(target, link);
    return target;
}

void measurements_add_cgroup(struct watch *watch, struct scope *scope, bool whole)
{
    struct subject *subject = subject_of(watch);
    struct subject_target *target =
        subject && subject->collectors ? subject_add_target(subject, scope->id) : NULL;
    if (!target || target->scope)
        return;
    target->scope = scope_ref(scope);
    if (scope->kind == SCOPE_CGROUP && !watch->quota)
        cgroup_keep_files(scope->fd);
    target->target = (struct look_target){
        scope->kind == SCOPE_PROCESS,          scope->id, scope->fd, scope->io_fd, scope->name,
        .whole = whole || target->target.whole};
    if (!watch->stream.begun || scope->gone)
        return;
    /* What it did before its first look is missing. */
    if (!target->target.whole && !target->readings.known &&
        (subject->begun || watch->stream.place.seq > 0))
        mark_short(subject, rows_of(subject->collectors));
    looks_begin(subject);
}

void measurements_read_cgroup(struct watch *watch, struct scope *scope)
{
    struct subject_target *target = find_target(subject_of(watch), scope);
    if (target && watch->stream.begun)
        looks_take_prompt(subject_of(watch), target);
}

void measurements_lose_cgroup(struct watch *watch, struct scope *scope, bool settled)
{
    struct subject *subject = subject_of(watch);
    struct subject_target *target = find_target(subject, scope);
    if (!target || target->target.gone)
        return;
    struct cgroup_table *cgroups = &watch->watches->scheduler->engine.cgroup_table;
    cgroup_table_learn(cgroups);
    const struct cgroup_entry *entry = cgroup_table_find(cgroups, scope->id);
    target->target.has_last = scope->kind == SCOPE_CGROUP && entry && entry->has_usage;
    if (target->target.has_last)
        target->target.last = entry->usage;
    target->target.gone = true;
    target->settled = settled;
    MASK_FOREACH(c, subject->collectors)
        target->unfinished |= looks_skip(target, c) ? 0 : ROW_BIT(c);
    looks_take(subject);
}

static void attach(struct watch *watch, enum reach reach)
{
    uint64_t those = 0;
    for (size_t c = 0; c < collectors.n && reach != REACH_SYSTEM; c++)
        if (reach == REACH_PROCESS ? collectors.rows[c]->of_processes
                                   : !collectors.rows[c]->stands_in)
            those |= ROW_BIT(c);
    if (!those)
        return;
    struct subject *subject = attachment_add(watch, &attachment_measurements);
    subject->watch = watch;
    subject->rows = rows_of(those);
    MASK_FOREACH(c, those) {
        const struct collector *collector = collectors.rows[c];
        const char *why = collector->absent ? collector->absent() : NULL;
        MASK_FOREACH(row, collector_rows(c))
            subject->why[row] = why;
        subject->collectors |= why ? 0 : ROW_BIT(c);
        if (!why && collector->size > 0)
            subject->states[c] = calloc(1, collector->size + collector->loop_size);
        if (!why && collector->scratch_size > 0)
            subject->places[c].scratch = calloc(1, collector->scratch_size);
    }
    watch->stream.measurements = table;
    watch->stream.measured = &subject->sent;
}

static void offer(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    const struct binding *binding = LIST_FIRST(&watch->bindings);
    if (!subject || subject->begun || (!binding && !watch->outlives_scopes))
        return;
    if (!watch->outlives_scopes)
        measurements_add_cgroup(watch, binding->spec.scope, watch->options.from_exec);
    else if (!subject->due_ns && !LIST_EMPTY(&subject->targets))
        looks_begin(subject);
    subject->begun = true;
}

void measurements_close(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    if (!subject || subject->closed)
        return;
    struct subject_target *target = LIST_FIRST(&subject->targets);
    if (!watch->outlives_scopes && target && target->scope && target->scope->gone)
        measurements_lose_cgroup(watch, target->scope, false);
    subject->ending = true;
    looks_take_prompt(subject, NULL);
    bool withdrawn = watch->accumulator.flaws & FLAW_WITHDRAWN;
    subject_give_up(subject, withdrawn ? subject->collectors : looks_slow_collectors(subject),
                    "the watch ended before it was read");
    subject->closed = true;
    subject_release(subject, watch->until_ns ?: monotonic_ns());
}

static void stop(struct watch *watch)
{
    if (!measurements_are_awaited(watch))
        measurements_close(watch);
}

static void refresh(struct watch *watch, bool last)
{
    if (!last) {
        looks_take_prompt(subject_of(watch), NULL);
        derive(subject_of(watch), monotonic_ns(), false);
        return;
    }
    measurements_close(watch);
    stream_send_measured(&watch->stream);
}

static void release_states(const struct subject *subject)
{
    MASK_FOREACH(c, subject->collectors)
        if (collectors.rows[c]->release)
            collectors.rows[c]->release(subject->states[c]);
}

static void renew(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    release_states(subject);
    subject->totals = subject->sent = (struct measured){0};
    subject->at_least = subject->estimates = subject->excused = 0;
    subject->closed = subject->ending = false;
    MASK_FOREACH(c, subject->collectors)
        if (collectors.rows[c]->loop_size > 0)
            memset((char *)subject->states[c] + collectors.rows[c]->size, 0,
                   collectors.rows[c]->loop_size);
    struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link)
        target->target.whole = false;
}

static struct measured_now totals_of(const struct subject *subject)
{
    struct measured_now now = {subject->totals, subject->at_least,
                               subject->estimates | subject->derived};
    MASK_FOREACH(row, subject->sent.known)
        raise_to(&now.measured, row, subject->sent.values[row]);
    const struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link)
        MASK_FOREACH(row, target->scope ? target->stale_rows : now.measured.known)
            now.at_least |= table->rows[row]->kind == MEASUREMENT_LEVEL ? 0 : ROW_BIT(row);
    now.at_least &= ~subject->derived;
    /* "At least 0" says nothing. */
    MASK_FOREACH(row, now.at_least)
        now.measured.known &= now.measured.values[row] == 0 ? ~ROW_BIT(row) : UINT64_MAX;
    now.at_least |= now.at_least & measurement_bit(table, "cpu.user_ns") ? subject->derived : 0;
    now.at_least &= now.measured.known;
    now.estimates &= now.measured.known;
    return now;
}

struct measured_now measurements_now(const struct watch *watch)
{
    const struct subject *subject = subject_of(watch);
    struct measured_now now = subject ? totals_of(subject) : (struct measured_now){0};
    MASK_FOREACH(row, now.measured.known) {
        if (table->rows[row]->kind != MEASUREMENT_LEVEL)
            continue;
        now.measured.values[row] = level_now(subject, row);
        now.measured.known &= stale_rows(subject) & ROW_BIT(row) ? ~ROW_BIT(row) : UINT64_MAX;
    }
    return now;
}

bool measured_get(const struct measured_now *now, const char *name, uint64_t *value, bool *at_least)
{
    uint64_t bit = measurement_bit(table, name) & now->measured.known;
    *value = bit ? now->measured.values[__builtin_ctzll(bit)] : 0;
    if (at_least)
        *at_least |= now->at_least & bit;
    return bit;
}

static void describe(const struct watch *watch, struct buffer *out)
{
    measurements_write(out, table, rows_of(subject_of(watch)->collectors), true);
}

/* The rows whose names start alike, up to the dot. */
static uint64_t group_of(size_t row, struct label *name)
{
    size_t length = strcspn(table->rows[row]->name, ".");
    uint64_t rows = 0;
    for (size_t other = row; other < table->n; other++)
        rows |= strncmp(table->rows[other]->name, table->rows[row]->name, length + 1)
                    ? 0
                    : ROW_BIT(other);
    *name = label_printf("%.*s", (int)length, table->rows[row]->name);
    return rows;
}

void measurements_lack_processes(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    for (size_t row = 0; row < table->n; row++)
        if (skip_prefix(table->rows[row]->name, "io.") ||
            skip_prefix(table->rows[row]->name, "cpu."))
            mark_short(subject, ROW_BIT(row));
}

/* A group of which nothing is known is named once, in place of its measurements. */
static void conclude(const struct watch *watch, struct buffer *out)
{
    const struct subject *subject = subject_of(watch);
    struct measured_now now = totals_of(subject);
    uint64_t known = now.measured.known, shown = 0;
    AUTO_BUFFER struct buffer reasons = {0};
    for (uint64_t left = subject->rows, rows; left; left &= ~rows) {
        struct label group;
        rows = left & group_of(__builtin_ctzll(left), &group);
        shown |= known & rows ? rows : 0;
        MASK_FOREACH(row, known & rows ? rows & ~known : rows & -rows)
            json_write_text(&reasons, known & rows ? table->rows[row]->name : group.text,
                            subject->why[row] ?: "it was never read, or not after anything ran");
    }
    size_t before = out->size;
    MASK_FOREACH(c, subject->collectors)
        if (collectors.rows[c]->conclude_memory && out->size == before)
            collectors.rows[c]->conclude_memory(subject->states[c], out);
    MASK_FOREACH(c, subject->collectors)
        if (collectors.rows[c]->conclude)
            collectors.rows[c]->conclude(subject->states[c], out);
    if (known)
        measurements_write(out, table, shown, false);
    now.measured.span_ns =
        subject->closed ? subject->sent.span_ns : subject_age(subject, monotonic_ns());
    measured_write(out, table, &now.measured, shown);
    measurements_write_names(out, "measured_at_least", table, now.at_least);
    measurements_write_names(out, "measured_estimates", table, now.estimates);
    if (reasons.size > 0)
        buffer_printf(out, ",\"unmeasured\":{%s}", buffer_text(&reasons) + 1);
}

static void free_subject(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    looks_forget(subject);
    release_states(subject);
    MASK_FOREACH(c, subject->collectors) {
        if (collectors.rows[c]->discard)
            collectors.rows[c]->discard(subject->states[c]);
        free(subject->states[c]);
    }
    while (!LIST_EMPTY(&subject->targets))
        drop_target(subject, LIST_FIRST(&subject->targets));
}

static void suspend(struct watch *watch)
{
    looks_take_prompt(subject_of(watch), NULL);
}

const struct attachment_type attachment_measurements = {
    .size = sizeof(struct subject),
    .attach = attach,
    .offer = offer,
    .key = "measurements",
    .restore = subject_restore,
    .replay = subject_replay,
    .renew = renew,
    .describe = describe,
    .conclude = conclude,
    .save = subject_save,
    .refresh = refresh,
    .stop = stop,
    .suspend = suspend,
    .free = free_subject,
    .tick_records = 1,
};
