/* Measurements across a restart.
 *
 * The totals are saved with the readings that they were made from. So however old the state is, the
 * next look adds all that the kernel has counted since. The log tells how much of that has been
 * sent already. */
#include "daemon/watch/subject.h"
#include "util/json_write.h"

static const struct measurement_table *const table = &collectors.table;

void subject_save(const struct watch *watch, struct buffer *out)
{
    const struct subject *subject = subject_of(watch);
    json_write_open(out, "measurements", '{');
    measured_write(out, table, &subject->totals, 0);
    measurements_write_names(out, "at_least", table, subject->at_least);
    measurements_write_names(out, "estimates", table, subject->estimates);
    json_write_open(out, "sent", '{');
    measured_write(out, table, &subject->sent, 0);
    json_write_close(out, '}');
    json_write_open(out, "collectors", '{');
    MASK_FOREACH(c, subject->collectors) {
        if (!collectors.rows[c]->save)
            continue;
        json_write_open(out, collectors.rows[c]->name, '{');
        collectors.rows[c]->save(subject->states[c], out);
        json_write_close(out, '}');
    }
    json_write_close(out, '}');
    json_write_open(out, "targets", '[');
    const struct subject_target *target;
    LIST_FOREACH(target, &subject->targets, link) {
        json_write_open(out, NULL, '{');
        json_write_u64(out, "id", target->target.id);
        json_write_bool(out, "whole", target->target.whole);
        json_write_bool(out, "seen", target->seen);
        measured_write(out, table, &target->readings, 0);
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
    json_write_close(out, '}');
}

int subject_restore(struct watch *watch, const json_t *saved, UNUSED struct error *error)
{
    struct subject *subject = subject_of(watch);
    if (!subject)
        return 0;
    subject->totals = measured_read(table, saved);
    subject->sent = measured_read(table, json_object_get(saved, "sent"));
    subject->at_least = measurements_read_names(table, json_object_get(saved, "at_least"));
    subject->estimates = measurements_read_names(table, json_object_get(saved, "estimates"));
    MASK_FOREACH(c, subject->collectors) {
        const json_t *own =
            json_object_get(json_object_get(saved, "collectors"), collectors.rows[c]->name);
        if (own && collectors.rows[c]->restore)
            collectors.rows[c]->restore(subject->states[c], own);
    }
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "targets"), i, item) {
        struct subject_target *target = subject_add_target(subject, json_get_u64(item, "id"));
        target->target.whole = json_get_bool(item, "whole");
        target->seen = json_get_bool(item, "seen") ? subject->collectors : 0;
        target->readings = measured_read(table, item);
    }
    return 0;
}

bool subject_replay(struct watch *watch, const json_t *record)
{
    struct subject *subject = subject_of(watch);
    const char *type = json_get_text(record, "type");
    struct measured logged = measured_read(table, record);
    if (subject && streq(type, "header"))
        subject->sent = logged;
    else if (subject && !streq(type, "summary"))
        measured_add(table, &subject->sent, &logged);
    return streq(type, "measured");
}

void measurements_import(struct watch *watch, const struct scope *scope, const char *name,
                         uint64_t value, bool at_least)
{
    struct subject *subject = subject_of(watch);
    struct measured part = {.known = measurement_bit(table, name)};
    MASK_FOREACH(row, part.known)
        part.values[row] = value;
    measured_add(table, &subject->totals, &part);
    /* Of the cgroups that had gone, nothing is known but what is imported. */
    MASK_FOREACH(row, scope ? 0 : subject->rows & ~subject->totals.known)
        subject->at_least |= table->rows[row]->kind == MEASUREMENT_LEVEL ? 0 : ROW_BIT(row);
    subject->at_least &= scope ? UINT64_MAX : ~part.known;
    subject->at_least |= at_least ? part.known : 0;
    /* What the node counted until now cannot be divided among its jobs any more. */
    MASK_FOREACH(c, subject->collectors)
        subject->at_least |= collectors.rows[c]->needs_tenancy ? collector_rows(c) : 0;
    if (scope)
        measured_add(table, &subject_add_target(subject, scope->id)->readings, &part);
}

void measurements_trust(struct watch *watch, const struct measured *received)
{
    struct subject *subject = subject_of(watch);
    if (!subject)
        return;
    subject->sent = *received;
    subject_release(subject, 0);
}
