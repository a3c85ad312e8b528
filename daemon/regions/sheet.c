#include "daemon/regions/sheet.h"

#define ALL_EVENTS (REGION_WALL_ONLY - 1)

static void share_free(struct share *share)
{
    LIST_REMOVE(share, program_link);
    TAILQ_REMOVE(&share->sheet->shares, share, sheet_link);
    free(share->lines);
    free(share);
}

void sheet_free(struct sheet *sheet)
{
    if (!sheet)
        return;
    struct share *share;
    TAILQ_FOREACH_SAFE(share, &sheet->shares, sheet_link)
        share_free(share);
    for (size_t i = 0; i < sheet->n; i++)
        free(sheet->lines[i].name);
    free(sheet->lines);
    free(sheet);
}

struct sheet *sheet_of(struct watch *watch)
{
    if (!watch->sheet && (watch->sheet = calloc(1, sizeof(*watch->sheet)))) {
        watch->sheet->watch = watch;
        TAILQ_INIT(&watch->sheet->shares);
    }
    return watch->sheet;
}

void sheet_add(struct watch *watch, struct program *program)
{
    struct sheet *sheet = sheet_of(watch);
    if (!sheet)
        return;
    struct share *share;
    LIST_FOREACH(share, &program->shares, program_link)
        if (share->sheet == sheet)
            return;
    share = malloc(sizeof(*share));
    if (!share) {
        sheet->flaws |= REGIONS_TOO_MANY;
        return;
    }
    *share = (struct share){.sheet = sheet, .program = program};
    LIST_INSERT_HEAD(&program->shares, share, program_link);
    TAILQ_INSERT_HEAD(&sheet->shares, share, sheet_link);
    watch_touch(watch);
}

int sheet_line(struct sheet *sheet, const char *name)
{
    for (size_t i = 0; i < sheet->n; i++)
        if (streq(sheet->lines[i].name, name))
            return (int)i;
    AUTO_FREE char *copy = sheet->n < REGIONS_MAX ? strdup(name) : NULL;
    struct sheet_line *lines =
        copy ? reallocarray(sheet->lines, sheet->n + 1, sizeof(*lines)) : NULL;
    if (!lines) {
        sheet->flaws |= REGIONS_TOO_MANY;
        return -1;
    }
    sheet->lines = lines;
    lines[sheet->n] = (struct sheet_line){.name = TAKE(copy)};
    return (int)sheet->n++;
}

int sheet_event(struct sheet *sheet, const struct region_event *event)
{
    size_t e = 0;
    while (e < sheet->n_events && !streq(sheet->events[e].name, event->name))
        e++;
    if (e == REGION_EVENTS_MAX) {
        sheet->flaws |= REGIONS_TOO_MANY;
        return -1;
    }
    if (e == sheet->n_events || !*sheet->events[e].unavailable)
        sheet->events[e] = *event;
    sheet->n_events = MAX(sheet->n_events, e + 1);
    return (int)e;
}

static void match_names(struct share *share)
{
    const struct region_reader *reader = &share->program->reader;
    for (size_t e = 0; !share->has_events && e < reader->n_events; e++)
        share->events[e] = (int8_t)sheet_event(share->sheet, &reader->events[e]);
    share->has_events = reader->ready;
    if (share->n_lines == reader->n)
        return;
    int16_t *lines = reallocarray(share->lines, reader->n, sizeof(*lines));
    share->lines = lines ?: share->lines;
    share->sheet->flaws |= lines ? 0 : REGIONS_TOO_MANY;
    for (; lines && share->n_lines < reader->n; share->n_lines++)
        lines[share->n_lines] =
            (int16_t)sheet_line(share->sheet, reader->regions[share->n_lines].name);
}

/* An event that a program does not count is unknown in every region that the program has entered.
 */
static void add_region(const struct share *share, const struct region_sum *part,
                       struct sheet_line *line, struct region_sum *sum)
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
        struct sheet_line *line = &share->sheet->lines[share->lines[i]];
        add_region(share, &share->program->reader.regions[i].best, line,
                   sums ? &sums[share->lines[i]] : &line->retired);
    }
}

static uint64_t shortfall(uint64_t shown, uint64_t now)
{
    return shown - MIN(shown, now);
}

/* What has been shown beyond the programs that are left was the lost ones'. They may have added
 * more, and the others' work since then hides some of it, so this is a lower bound. */
static void make_up(struct sheet *sheet, struct sheet_line *line, struct region_sum *sum)
{
    sheet->flaws |= line->shown.times.calls > sum->times.calls ? REGIONS_RESTART : 0;
    const struct region_times *shown = &line->shown.times, *now = &sum->times;
    struct region_sum lost = {.times = {shortfall(shown->calls, now->calls), 0,
                                        shortfall(shown->threads, now->threads),
                                        shortfall(shown->wall_ns, now->wall_ns), shown->max_wall_ns,
                                        shortfall(shown->cpu_ns, now->cpu_ns), shown->lacks}};
    for (size_t e = 0; e < REGION_EVENTS_MAX; e++) {
        const struct region_count *was = &line->shown.counts[e], *is = &sum->counts[e];
        lost.counts[e] = (struct region_count){
            shortfall(was->raw, is->raw), shortfall(was->scaled, is->scaled),
            shortfall(was->enabled, is->enabled), shortfall(was->missed, is->missed)};
    }
    region_sum_add(&line->retired, &lost, REGION_EVENTS_MAX);
    region_sum_add(sum, &lost, REGION_EVENTS_MAX);
}

static void read_programs(struct sheet *sheet, bool last)
{
    struct share *share, *end = NULL;
    /* Where a user's time runs out, those that were left out come first the next time. */
    TAILQ_FOREACH_SAFE(share, &sheet->shares, sheet_link) {
        if (share == end)
            break;
        if (program_read(share->program, last)) {
            TAILQ_REMOVE(&sheet->shares, share, sheet_link);
            TAILQ_INSERT_TAIL(&sheet->shares, share, sheet_link);
            end = end ?: share;
        }
        match_names(share);
    }
}

void sheet_refresh(struct sheet *sheet, bool last)
{
    if (!sheet)
        return;
    read_programs(sheet, last || sheet->lost);
    AUTO_FREE struct region_sum *sums = array_new(sheet->n, sizeof(*sums));
    if (!sums)
        return;
    for (size_t i = 0; i < sheet->n; i++)
        sums[i] = sheet->lines[i].retired;
    const struct share *share;
    TAILQ_FOREACH(share, &sheet->shares, sheet_link)
        add_share(share, sums);
    for (size_t i = 0; i < sheet->n; i++) {
        struct sheet_line *line = &sheet->lines[i];
        if (sheet->lost)
            make_up(sheet, line, &sums[i]);
        struct region_sum before = line->shown;
        region_sum_raise(&line->shown, &sums[i], sheet->n_events);
        line->news |= memcmp(&before, &line->shown, sizeof(before)) != 0;
    }
    sheet->lost = false;
}

void sheets_retire(struct program *program)
{
    struct share *share;
    LIST_FOREACH_SAFE(share, &program->shares, program_link) {
        struct sheet *sheet = share->sheet;
        match_names(share);
        add_share(share, NULL);
        sheet->flaws |= program_flaws(program);
        region_reader_add_cost(&program->reader, &sheet->retired_calls, &sheet->retired_cost_ns);
        share_free(share);
        watch_touch(sheet->watch);
    }
}

void sheet_inherit(struct watch *follower, const struct sheet *leader)
{
    struct sheet *sheet = leader && !follower->sheet ? sheet_of(follower) : NULL;
    if (!sheet)
        return;
    sheet->flaws = leader->flaws;
    sheet->n_events = leader->n_events;
    memcpy(sheet->events, leader->events, sizeof(sheet->events));
    for (size_t i = 0; i < leader->n; i++) {
        int at = sheet_line(sheet, leader->lines[i].name);
        if (at < 0)
            continue;
        sheet->lines[at].events = leader->lines[i].events;
        sheet->lines[at].retired = leader->lines[i].retired;
    }
}

unsigned sheet_flaws(const struct sheet *sheet)
{
    unsigned flaws = sheet->flaws;
    const struct share *share;
    TAILQ_FOREACH(share, &sheet->shares, sheet_link)
        flaws |= program_flaws(share->program);
    return flaws;
}

void sheet_add_cost(const struct sheet *sheet, uint64_t *calls, uint64_t *cost_ns)
{
    if (!sheet)
        return;
    *calls = region_add(*calls, sheet->retired_calls);
    *cost_ns = region_add(*cost_ns, sheet->retired_cost_ns);
    const struct share *share;
    TAILQ_FOREACH(share, &sheet->shares, sheet_link)
        region_reader_add_cost(&share->program->reader, calls, cost_ns);
}
