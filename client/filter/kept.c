#include "client/filter/kept.h"

void kept_free(struct kept *kept)
{
    event_table_free(&kept->table);
    sums_free(&kept->sums);
    free(kept->events);
}

/* Gives each event that is new in the table its entries. */
static void grow(struct kept *kept, struct selection *selection)
{
    kept->events = reallocarray(kept->events, kept->table.n, sizeof(*kept->events));
    for (size_t e = kept->sums.n; e < kept->table.n; e++)
        kept->events[e] = (struct kept_event){
            .matches = word_list_holds(&selection->events, kept->table.events[e].key)};
    sums_grow(&kept->sums, kept->table.n);
}

static inline size_t number_of(struct kept *kept, struct selection *selection, struct span key)
{
    size_t e = event_table_number(&kept->table, key);
    if (e >= kept->sums.n && e != NO_EVENT)
        grow(kept, selection);
    return e;
}

struct kept_event *kept_event(struct kept *kept, struct selection *selection, struct span key)
{
    size_t e = number_of(kept, selection, key);
    return e == NO_EVENT ? NULL : &kept->events[e];
}

int kept_add(struct kept *kept, struct selection *selection, const struct log_record *record,
             struct decision decision, bool stays, struct outcome *outcome)
{
    *outcome = (struct outcome){0};
    if (!record->counts)
        return 0;
    /* A count that is left out is a hole, if its record stays. So is one that a pause took. */
    bool pause = record->cpus.text && span_equal(record->reason, SPAN("paused"));
    uint16_t holes[EVENTS_MAX];
    size_t n_holes = 0;
    INNER_FOREACH(cell, record->counts) {
        size_t e = number_of(kept, selection, cell->key);
        if (e == NO_EVENT)
            return -ENOSPC;
        bool known = cell->number != NOT_WHOLE;
        kept->events[e].read += or_zero(cell->number);
        enum verdict keep = decision.keep[kept->events[e].matches];
        if (keep == VERDICT_YES)
            sum_add(&kept->sums.events[e], record, cell);
        bool hole = keep == VERDICT_YES ? pause && !known : pause || !record->cpus.text;
        if (hole && n_holes < EVENTS_MAX)
            holes[n_holes++] = (uint16_t)e;
        outcome->kept += keep != VERDICT_NO;
        outcome->nulled += keep == VERDICT_PARTLY && known;
        outcome->dropped += keep == VERDICT_NO;
    }
    if (outcome->kept == 0 && !stays)
        return 0;
    sums_advance(&kept->sums, record);
    kept->any |= !record->cpus.text;
    for (size_t i = 0; i < n_holes; i++)
        kept->sums.events[holes[i]].holes++;
    return 0;
}

int kept_reconcile(struct kept *kept, struct selection *selection, const struct log_record *record)
{
    uint64_t totals[EVENTS_MAX] = {0};
    /* A header says nothing of an event for which it has no total. */
    for (size_t e = 0; record->type == LOG_HEADER && e < kept->sums.n; e++)
        totals[e] = kept->events[e].read;
    if (record->totals)
        INNER_FOREACH(total, record->totals) {
            size_t e = number_of(kept, selection, total->key);
            if (e == NO_EVENT)
                return -ENOSPC;
            totals[e] = or_zero(total->number);
        }
    bool agree = true;
    for (size_t e = 0; e < kept->sums.n; e++) {
        agree &= kept->events[e].read == totals[e];
        kept->events[e].read = totals[e];
    }
    return agree;
}

void kept_adopt(struct kept *kept, const struct log_record *header)
{
    INNER_FOREACH(total, header->totals) {
        struct sum *sum = &kept->sums.events[event_table_number(&kept->table, total->key)];
        *sum = (struct sum){.holes = sum->holes};
        sum_add(sum, header, total);
    }
    kept->sums.elapsed_ns = header->elapsed_ns;
    kept->any = true;
}
