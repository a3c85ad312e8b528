/* A ledger's slots: their order, and which events apply to each. */
#include "daemon/source/view.h"
#include "daemon/watch/shortcut.h"
#include "proto/limits.h"

static const struct pending nothing[EVENTS_MAX];

int ledger_box_key(int socket, size_t box)
{
    return CPUS_MAX + socket * BOXES_MAX + (int)box;
}

static int describe_key(const struct ledger *ledger, int key, struct record_row *row)
{
    int socket = (key - CPUS_MAX) / BOXES_MAX, box = (key - CPUS_MAX) % BOXES_MAX;
    if (key < NO_CPU ||
        (key >= CPUS_MAX && (socket >= SOCKETS_MAX || (size_t)box >= ledger->plan->boxes.n)))
        return -EBADMSG;
    if (key >= CPUS_MAX)
        *row = (struct record_row){NO_CPU, socket, ledger->plan->boxes.items[box].name, NULL};
    else
        *row = (struct record_row){
            key, ledger->topology && key >= 0 ? ledger->topology->socket_of[key] : 0, NULL, NULL};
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

static int64_t rank_of(const struct ledger *ledger, const struct slot *slot)
{
    return (ledger->topology ? (int64_t)slot->row.socket << 32 : 0) + slot->key;
}

int ledger_slot(struct ledger *ledger, int key)
{
    const struct plan *plan = ledger->plan;
    struct slot slot = {.key = ledger->by_cpu || key >= CPUS_MAX ? key : NO_CPU};
    int r = describe_key(ledger, slot.key, &slot.row);
    if (r < 0)
        return r;
    size_t at = ledger->n_slots, n_events = plan->list.n;
    for (; at > 0 && rank_of(ledger, &ledger->slots[at - 1]) >= rank_of(ledger, &slot); at--)
        if (ledger->slots[at - 1].key == slot.key)
            return (int)at - 1;

    shortcut_close(ledger);
    struct slot *slots = reallocarray(ledger->slots, ledger->n_slots + 1, sizeof(*slots));
    if (!slots)
        return -ENOMEM;
    ledger->slots = slots;
    slot.pending = array_new(n_events, sizeof(struct pending));
    slot.totals = array_new(n_events, sizeof(struct tally) + sizeof(bool));
    if (!slot.pending || !slot.totals) {
        free(slot.pending);
        free(slot.totals);
        return -ENOMEM;
    }
    if (plan->hybrid || plan->has_boxes) {
        find_omitted(plan, &slot.row, (bool *)(slot.totals + n_events));
        slot.row.omitted = (bool *)(slot.totals + n_events);
    }
    memmove(&slots[at + 1], &slots[at], (ledger->n_slots++ - at) * sizeof(*slots));
    slots[at] = slot;

    struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        for (size_t row = 0; at + 1 < ledger->n_slots && row < tap->n_rows; row++)
            tap->slots[row] += tap->slots[row] >= (int)at;
    return (int)at;
}

int ledger_add_slots(struct ledger *ledger, const struct cpuset *cpus)
{
    int r = 0;
    CPUSET_FOREACH(cpu, cpus)
        r = r < 0 ? r : ledger_slot(ledger, cpu);
    return MIN(r, 0);
}

void ledger_rest(struct ledger *ledger)
{
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        if (tap->source->bank)
            view_rest(tap->source);
    for (struct slot *slot = ledger->slots; slot < ledger->slots + ledger->n_slots; slot++) {
        if (slot->pending != nothing)
            free(slot->pending);
        slot->pending = (struct pending *)nothing;
    }
}

int ledger_wake(struct ledger *ledger)
{
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        if (tap->source->bank && view_wake(tap->source) < 0)
            return -ENOMEM;
    for (struct slot *slot = ledger->slots; slot < ledger->slots + ledger->n_slots; slot++) {
        if (slot->pending != nothing)
            continue;
        struct pending *pending = array_new(ledger->plan->list.n, sizeof(*pending));
        if (!pending)
            return -ENOMEM;
        slot->pending = pending;
    }
    return 0;
}

void ledger_free_slots(struct ledger *ledger)
{
    ledger_rest(ledger);
    while (ledger->n_slots > 0)
        free(ledger->slots[--ledger->n_slots].totals);
    free(TAKE(ledger->slots));
}

size_t ledger_socket_row(const struct ledger *ledger, size_t first, struct record_row *row,
                         bool *omitted)
{
    const struct slot *slots = &ledger->slots[first];
    *row = (struct record_row){NO_CPU, slots->row.socket, NULL, omitted};
    size_t n = 0;
    for (; first + n < ledger->n_slots && slots[n].row.socket == row->socket; n++)
        for (size_t e = 0; e < ledger->plan->list.n; e++)
            omitted[e] = (n == 0 || omitted[e]) && slots[n].row.omitted && slots[n].row.omitted[e];
    return n;
}

bool ledger_row_has_events(const struct ledger *ledger, const struct record_row *row)
{
    for (size_t e = 0; row->omitted && e < ledger->plan->list.n; e++)
        if (!row->omitted[e] && !ledger->plan->list.events[e].unavailable)
            return true;
    return !row->omitted;
}
