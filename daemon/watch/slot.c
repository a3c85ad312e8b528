/* An accumulator's slots: their order, and which events apply to each. */
#include "daemon/watch/quick_tick.h"
#include "record/limits.h"

static const struct pending nothing[EVENTS_MAX];

int accumulator_box_key(int socket, size_t box)
{
    return CPUS_MAX + socket * BOXES_MAX + (int)box;
}

static int describe_key(const struct accumulator *accumulator, int key, struct record_row *row)
{
    int socket = (key - CPUS_MAX) / BOXES_MAX, box = (key - CPUS_MAX) % BOXES_MAX;
    if (key < NO_CPU ||
        (key >= CPUS_MAX && (socket >= SOCKETS_MAX || (size_t)box >= accumulator->plan->boxes.n)))
        return -EBADMSG;
    if (key >= CPUS_MAX)
        *row = (struct record_row){NO_CPU, socket, accumulator->plan->boxes.items[box].name, NULL};
    else
        *row = (struct record_row){
            key, accumulator->topology && key >= 0 ? accumulator->topology->socket_of[key] : 0,
            NULL, NULL};
    return 0;
}

static bool is_on(const struct part *part, const struct record_row *row)
{
    if (row->box || part_is_uncore(part))
        return row->box && pmus_index(&part->boxes, row->box) >= 0;
    return !part->cpus || cpuset_has(part->cpus, row->cpu);
}

/* An unavailable event is null wherever there is a CPU, as it is in a plan with no boxes. */
static void find_omitted(const struct plan *plan, const struct record_row *row, bool *omitted)
{
    for (size_t e = 0; e < plan->list.n; e++) {
        omitted[e] = row->box || !plan->list.events[e].unavailable;
        for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++)
            omitted[e] &= part->counter_of[e] < 0 || !is_on(part, row);
    }
}

static int64_t rank_of(const struct accumulator *accumulator, const struct slot *slot)
{
    return (accumulator->topology ? (int64_t)slot->row.socket << 32 : 0) + slot->key;
}

int accumulator_slot(struct accumulator *accumulator, int key)
{
    const struct plan *plan = accumulator->plan;
    struct slot slot = {.key = accumulator->by_cpu || key >= CPUS_MAX ? key : NO_CPU};
    int r = describe_key(accumulator, slot.key, &slot.row);
    if (r < 0)
        return r;
    size_t at = accumulator->n_slots, n_events = plan->list.n;
    for (;
         at > 0 && rank_of(accumulator, &accumulator->slots[at - 1]) >= rank_of(accumulator, &slot);
         at--)
        if (accumulator->slots[at - 1].key == slot.key)
            return (int)at - 1;

    quick_tick_close(accumulator);
    struct slot *slots = reallocarray(accumulator->slots, accumulator->n_slots + 1, sizeof(*slots));
    accumulator->slots = slots;
    slot.pending = array_new(n_events, sizeof(struct pending));
    slot.totals = array_new(n_events, sizeof(struct tally) + sizeof(bool));
    if (plan->hybrid || plan->has_boxes) {
        find_omitted(plan, &slot.row, (bool *)(slot.totals + n_events));
        slot.row.omitted = (bool *)(slot.totals + n_events);
    }
    memmove(&slots[at + 1], &slots[at], (accumulator->n_slots++ - at) * sizeof(*slots));
    slots[at] = slot;

    struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        for (size_t row = 0; at + 1 < accumulator->n_slots && row < cursor->n_rows; row++)
            cursor->slots[row] += cursor->slots[row] >= (int)at;
    return (int)at;
}

void accumulator_add_slots(struct accumulator *accumulator, const struct cpuset *cpus)
{
    if (!accumulator->few_slots) {
        CPUSET_FOREACH(cpu, cpus)
            accumulator_slot(accumulator, cpu);
    } else if (cpuset_next(cpus, -1) >= 0) {
        accumulator_slot(accumulator, NO_CPU);
    }
}

void accumulator_rest(struct accumulator *accumulator)
{
    for (struct slot *slot = accumulator->slots; slot < accumulator->slots + accumulator->n_slots;
         slot++) {
        if (slot->pending != nothing)
            free(slot->pending);
        slot->pending = (struct pending *)nothing;
    }
}

void accumulator_wake(struct accumulator *accumulator)
{
    for (size_t i = 0; i < accumulator->n_slots; i++)
        if (accumulator->slots[i].pending == nothing)
            accumulator->slots[i].pending = array_new(accumulator->plan->list.n, sizeof(*nothing));
}

void accumulator_free_slots(struct accumulator *accumulator)
{
    accumulator_rest(accumulator);
    while (accumulator->n_slots > 0)
        free(accumulator->slots[--accumulator->n_slots].totals);
    free(TAKE(accumulator->slots));
}

size_t accumulator_socket_row(const struct accumulator *accumulator, size_t first,
                              struct record_row *row, bool *omitted)
{
    const struct slot *slots = &accumulator->slots[first];
    *row = (struct record_row){NO_CPU, slots->row.socket, NULL, omitted};
    size_t n = 0;
    for (; first + n < accumulator->n_slots && slots[n].row.socket == row->socket; n++)
        for (size_t e = 0; e < accumulator->plan->list.n; e++)
            omitted[e] = (n == 0 || omitted[e]) && slots[n].row.omitted && slots[n].row.omitted[e];
    return n;
}

bool accumulator_row_has_events(const struct accumulator *accumulator, const struct record_row *row)
{
    for (size_t e = 0; row->omitted && e < accumulator->plan->list.n; e++)
        if (!row->omitted[e] && !accumulator->plan->list.events[e].unavailable)
            return true;
    return !row->omitted;
}
