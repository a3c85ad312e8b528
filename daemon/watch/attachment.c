#include "daemon/watch/attachment.h"

#include "daemon/watch/watch.h"

/* `type` is a variable. */
#define FOREACH_ROW(row, type, watch) \
    for (size_t(row) = 0;             \
         (row) < ATTACHMENTS_MAX && ((type) = (watch)->watches->attachments[row].type); (row)++)

static size_t row_of(const struct watch *watch, const struct attachment_type *wanted)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    if (type == wanted)
        return row;
    abort(); /* the table lacks it */
}

void *attachment_get(const struct watch *watch, const struct attachment_type *type)
{
    return watch->attached[row_of(watch, type)];
}

void attachment_set(struct watch *watch, const struct attachment_type *type, void *state)
{
    watch->attached[row_of(watch, type)] = state;
    watch->has_tick_hooks |= type->before_sample || type->tick;
    watch->tick_driver = type->tick_driver ?: watch->tick_driver;
}

void *attachment_add(struct watch *watch, const struct attachment_type *type)
{
    if (!attachment_get(watch, type))
        attachment_set(watch, type, array_new(type->size, 1));
    return attachment_get(watch, type);
}

void *attachment_context(const struct watch *watch, const struct attachment_type *type)
{
    return watch->watches->attachments[row_of(watch, type)].context;
}

void attachments_attach(struct watch *watch, enum reach reach)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    if (type->attach)
        type->attach(watch, reach);
}

bool attachments_are_ready(struct watch *watch)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    if (watch->attached[row] && type->is_ready && !type->is_ready(watch))
        return false;
    return true;
}

void attachments_offer(struct watch *watch)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    if (type->offer && watch->stream.begun)
        type->offer(watch);
}

void attachments_suspend(struct watch *watch)
{
    ATTACHMENTS_CALL(watch, suspend);
}

int attachments_restore(struct watch *watch, const json_t *saved, struct error *error)
{
    const struct attachment_type *type;
    int r = 0;
    FOREACH_ROW(row, type, watch)
    if (r == 0 && type->restore && json_object_get(saved, type->key))
        r = type->restore(watch, json_object_get(saved, type->key), error);
    return r;
}

bool attachments_replay(struct watch *watch, const json_t *record)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    if (type->replay && type->replay(watch, record))
        return true;
    return false;
}

/* One that is on offer may have been attached since the state was saved. */
uint64_t attachments_most_records(const struct watch *watch, uint64_t ticks, uint64_t ns)
{
    const struct attachment_type *type;
    uint64_t most = 0;
    FOREACH_ROW(row, type, watch)
    if (watch->attached[row] || type->offer)
        most += ticks * type->tick_records + (type->record_ns ? ns / type->record_ns + 1000 : 0);
    return most;
}

void attachments_free(struct watch *watch)
{
    const struct attachment_type *type;
    FOREACH_ROW(row, type, watch)
    {
        if (watch->attached[row] && type->free)
            type->free(watch);
        if (type->size > 0 || !type->free)
            free(watch->attached[row]);
        watch->attached[row] = NULL;
    }
}
