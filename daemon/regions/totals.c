#include "daemon/regions/totals.h"

#include "daemon/base/numbers.h"
#include "daemon/watch/cost.h"

#define ALL_EVENTS (REGION_WALL_ONLY - 1)

static void share_free(struct share *share)
{
    LIST_REMOVE(share, program_link);
    TAILQ_REMOVE(&share->totals->shares, share, totals_link);
    free(share->lines);
    free(share);
}

static void release(struct watch *watch)
{
    struct region_totals *totals = attachment_get(watch, &attachment_regions);
    struct share *share;
    TAILQ_FOREACH_SAFE(share, &totals->shares, totals_link)
        share_free(share);
    for (size_t i = 0; i < totals->n; i++)
        free(totals->lines[i].name);
    free(totals->lines);
}

struct region_totals *region_totals_of(struct watch *watch)
{
    struct region_totals *totals = attachment_add(watch, &attachment_regions);
    if (!totals->watch) {
        totals->watch = watch;
        TAILQ_INIT(&totals->shares);
    }
    return totals;
}

void region_totals_add(struct watch *watch, struct program *program)
{
    struct region_totals *totals = region_totals_of(watch);
    struct share *share;
    LIST_FOREACH(share, &program->shares, program_link)
        if (share->totals == totals)
            return;
    share = malloc(sizeof(*share));
    *share = (struct share){.totals = totals, .program = program};
    LIST_INSERT_HEAD(&program->shares, share, program_link);
    TAILQ_INSERT_HEAD(&totals->shares, share, totals_link);
    watch_touch(watch);
}

int region_totals_line(struct region_totals *totals, const char *name)
{
    for (size_t i = 0; i < totals->n; i++)
        if (streq(totals->lines[i].name, name))
            return (int)i;
    if (totals->n == REGIONS_MAX) {
        totals->flaws |= REGIONS_TOO_MANY;
        return -1;
    }
    totals->lines = reallocarray(totals->lines, totals->n + 1, sizeof(*totals->lines));
    totals->lines[totals->n] = (struct region_line){.name = strdup(name)};
    return (int)totals->n++;
}

int region_totals_event(struct region_totals *totals, const struct region_event *event)
{
    size_t e = 0;
    while (e < totals->n_events && !streq(totals->events[e].name, event->name))
        e++;
    if (e == REGION_EVENTS_MAX) {
        totals->flaws |= REGIONS_TOO_MANY;
        return -1;
    }
    if (e == totals->n_events || !*totals->events[e].unavailable)
        totals->events[e] = *event;
    totals->n_events = MAX(totals->n_events, e + 1);
    return (int)e;
}

static void match_names(struct share *share)
{
    const struct region_reader *reader = &share->program->reader;
    for (size_t e = 0; !share->has_events && e < reader->n_events; e++)
        share->events[e] = (int8_t)region_totals_event(share->totals, &reader->events[e]);
    share->has_events = reader->ready;
    if (share->n_lines == reader->n)
        return;
    share->lines = reallocarray(share->lines, reader->n, sizeof(*share->lines));
    for (; share->n_lines < reader->n; share->n_lines++)
        share->lines[share->n_lines] =
            (int16_t)region_totals_line(share->totals, reader->regions[share->n_lines].name);
}

/* An event that a program does not count is unknown in every region that the program has entered.
 */
static void add_region(const struct share *share, const struct region_sum *part,
                       struct region_line *line, struct region_sum *sum)
{
    struct region_times times = part->times;
    if (times.threads == 0)
        return;
    times.lacks |= ALL_EVENTS;
    for (size_t e = 0; !(times.lacks & REGION_WALL_ONLY) && e < share->program->reader.n_events;
         e++) {
        if (share->events[e] < 0)
            continue;
        unsigned bit = 1U << share->events[e];
        line->events |= bit;
        times.lacks &= part->times.lacks & 1U << e ? UINT64_MAX : ~(uint64_t)bit;
        region_count_add(&sum->counts[share->events[e]], &part->counts[e]);
    }
    region_times_add(&sum->times, &times);
}

/* Into `sums`, by line; or if that is NULL, into the retired totals. */
static void add_share(const struct share *share, struct region_sum *sums)
{
    for (size_t i = 0; i < share->n_lines; i++) {
        if (share->lines[i] < 0)
            continue;
        struct region_line *line = &share->totals->lines[share->lines[i]];
        add_region(share, &share->program->reader.regions[i].best, line,
                   sums ? &sums[share->lines[i]] : &line->retired);
    }
}

/* What has been shown beyond the programs that are left was the lost ones'. They may have added
 * more, and the others' work since then hides some of it, so this is a lower bound. */
static void make_up(struct region_totals *totals, struct region_line *line, struct region_sum *sum)
{
    totals->flaws |= line->shown.times.calls > sum->times.calls ? REGIONS_RESTART : 0;
    const struct region_times *shown = &line->shown.times, *now = &sum->times;
    struct region_sum lost = {.times = {excess(shown->calls, now->calls), 0,
                                        excess(shown->threads, now->threads),
                                        excess(shown->wall_ns, now->wall_ns), shown->max_wall_ns,
                                        excess(shown->cpu_ns, now->cpu_ns), shown->lacks}};
    for (size_t e = 0; e < REGION_EVENTS_MAX; e++) {
        const struct region_count *was = &line->shown.counts[e], *is = &sum->counts[e];
        lost.counts[e] = (struct region_count){
            excess(was->raw, is->raw), excess(was->scaled, is->scaled),
            excess(was->enabled, is->enabled), excess(was->missed, is->missed)};
    }
    region_sum_add(&line->retired, &lost, REGION_EVENTS_MAX);
    region_sum_add(sum, &lost, REGION_EVENTS_MAX);
}

static void read_programs(struct region_totals *totals, bool last)
{
    struct share *share, *end = NULL;
    /* Where a user's time runs out, those that were left out come first the next time. */
    TAILQ_FOREACH_SAFE(share, &totals->shares, totals_link) {
        if (share == end)
            break;
        if (program_read(share->program, last)) {
            TAILQ_REMOVE(&totals->shares, share, totals_link);
            TAILQ_INSERT_TAIL(&totals->shares, share, totals_link);
            end = end ?: share;
        }
        match_names(share);
    }
}

void region_totals_refresh(struct region_totals *totals, bool last)
{
    read_programs(totals, last || totals->lost);
    AUTO_FREE struct region_sum *sums = array_new(totals->n, sizeof(*sums));
    for (size_t i = 0; i < totals->n; i++)
        sums[i] = totals->lines[i].retired;
    const struct share *share;
    TAILQ_FOREACH(share, &totals->shares, totals_link)
        add_share(share, sums);
    for (size_t i = 0; i < totals->n; i++) {
        struct region_line *line = &totals->lines[i];
        if (totals->lost)
            make_up(totals, line, &sums[i]);
        struct region_sum before = line->shown;
        region_sum_raise(&line->shown, &sums[i], totals->n_events);
        line->news |= memcmp(&before, &line->shown, sizeof(before)) != 0;
    }
    totals->lost = false;
}

void region_totals_retire(struct program *program)
{
    struct share *share;
    LIST_FOREACH_SAFE(share, &program->shares, program_link) {
        struct region_totals *totals = share->totals;
        match_names(share);
        add_share(share, NULL);
        totals->flaws |= program_flaws(program);
        region_reader_add_cost(&program->reader, &totals->retired_calls, &totals->retired_cost_ns);
        share_free(share);
        watch_touch(totals->watch);
    }
}

void region_totals_inherit(struct watch *follower, const struct watch *job)
{
    const struct region_totals *leader = attachment_get(job, &attachment_regions);
    if (!leader || attachment_get(follower, &attachment_regions))
        return;
    struct region_totals *totals = region_totals_of(follower);
    totals->flaws = leader->flaws;
    totals->n_events = leader->n_events;
    memcpy(totals->events, leader->events, sizeof(totals->events));
    for (size_t i = 0; i < leader->n; i++) {
        int at = region_totals_line(totals, leader->lines[i].name);
        totals->lines[at].events = leader->lines[i].events;
        totals->lines[at].retired = leader->lines[i].retired;
    }
}

unsigned region_totals_flaws(const struct region_totals *totals)
{
    unsigned flaws = totals->flaws;
    const struct share *share;
    TAILQ_FOREACH(share, &totals->shares, totals_link)
        flaws |= program_flaws(share->program);
    return flaws;
}

static void add_cost(const struct watch *watch, struct cost *cost)
{
    const struct region_totals *totals = attachment_get(watch, &attachment_regions);
    cost->region_calls = region_add(cost->region_calls, totals->retired_calls);
    cost->region_ns = region_add(cost->region_ns, totals->retired_cost_ns);
    const struct share *share;
    TAILQ_FOREACH(share, &totals->shares, totals_link)
        region_reader_add_cost(&share->program->reader, &cost->region_calls, &cost->region_ns);
}

static void refresh(struct watch *watch, bool last)
{
    region_totals_refresh(region_totals_of(watch), last);
    if (last)
        region_totals_tick(watch, 0);
}

const struct attachment_type attachment_regions = {
    .size = sizeof(struct region_totals),
    .offer = programs_offer,
    .key = "regions",
    .restore = region_totals_restore,
    .replay = region_totals_replay,
    .tick = region_totals_tick,
    .conclude = region_totals_conclude,
    .save = region_totals_save,
    .add_cost = add_cost,
    .refresh = refresh,
    .free = release,
    .tick_records = REGIONS_MAX,
};
