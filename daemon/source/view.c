#include "daemon/source/view.h"

#include "daemon/source/scheduler.h"
#include "util/clock.h"

static size_t depth_of(const struct scope *scope)
{
    size_t depth = 0;
    for (const char *c = scope->name; *c; c++)
        depth += *c == '/';
    return depth;
}

bool view_is_possible(const struct scope *scope)
{
    return depth_of(scope) <= METER_DEPTH_MAX;
}

bool view_has_steps(const struct scope *scope)
{
    return depth_of(scope) < METER_DEPTH_MAX;
}

/* One block, because a tick's cost is mostly cache misses. */
static void add_row(struct source *source, uint32_t cell)
{
    size_t n = source->n_rows, width = source->part->n_counters, groups = source->part->n_groups;
    size_t turns = groups > 1 ? groups : 0;
    char *block = calloc(n + 1, sizeof(struct source_row) + width * sizeof(struct reading) +
                                    turns * sizeof(struct turn));
    if (!block) {
        source->flaws |= FLAW_UNREADABLE;
        return;
    }
    struct reading *readings = (struct reading *)block;
    struct turn *all_turns = (struct turn *)(readings + (n + 1) * width);
    struct source_row *rows = (struct source_row *)(all_turns + (n + 1) * turns);
    if (n > 0) {
        memcpy(readings, source->readings, n * width * sizeof(*readings));
        memcpy(rows, source->rows, n * sizeof(*rows));
    }
    if (n > 0 && turns > 0)
        memcpy(all_turns, source->turns, n * turns * sizeof(*all_turns));
    rows[n] =
        (struct source_row){.cpu = (int)meter_cell(source->bank->meter, cell)->cpu, .cell = cell};
    free(source->readings);
    source->readings = readings;
    source->turns = turns > 0 ? all_turns : NULL;
    source->rows = rows;
    source->n_rows++;
}

void views_add_cell(struct resident *resident, struct bank *bank, uint32_t cell)
{
    struct view *view;
    LIST_FOREACH(view, &resident->views, link)
        if (view->source.bank == bank)
            add_row(&view->source, cell);
}

struct source *view_new(struct bank *bank, struct scope *scope, uint64_t since_ns, bool *whole)
{
    struct census *census = &bank->scheduler->engine.census;
    census_learn(census);
    bank_learn(bank);
    struct resident *resident = census_enter(census, scope->id);
    struct view *view = resident ? malloc(sizeof(*view)) : NULL;
    if (!view)
        return NULL;
    *whole = resident->born_ns >= MAX(since_ns, bank->since_ns);
    *view = (struct view){
        .source = {.scope = scope_ref(scope),
                   .part = bank->part,
                   .bank = bank,
                   .scheduler = bank->scheduler,
                   .name = bank->name,
                   .references = 1},
        .since_ns = *whole ? 0 : monotonic_ns(),
        .resident = resident,
    };
    bank->references++;
    bank->scheduler->engine.n_views++;
    LIST_INSERT_HEAD(&resident->views, view, link);
    const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
    for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++)
        if (refs[i].meter == bank->meter)
            add_row(&view->source, refs[i].cell);
    view->source.prior_activity = !*whole && view->source.n_rows > 0;
    return &view->source;
}

void view_free(struct source *source)
{
    struct view *view = view_of(source);
    LIST_REMOVE(view, link);
    source->scheduler->engine.n_views--;
    bank_unref(source->bank);
    scope_unref(source->scope);
    free(source->readings);
    free(view);
}

static void read_row(struct source *source, size_t index)
{
    const struct part *part = source->part;
    struct reading *readings = &source->readings[index * part->n_counters];
    uint64_t ran[METER_GROUPS_MAX];
    for (size_t g = 1; g < part->n_groups; g++)
        ran[g] = readings[part->groups[g].first].running;
    meter_read(source->bank->meter, source->rows[index].cell, readings);
    for (size_t g = 1; g < part->n_groups; g++) {
        const struct reading *now = &readings[part->groups[g].first];
        if (now->running > ran[g])
            source_turn(source, index, g)->last_ran_ns = now->enabled;
    }
}

void view_ran_until(struct source *source, size_t row, uint64_t time_ns)
{
    const struct part *part = source->part;
    for (size_t g = 1; g < part->n_groups; g++) {
        struct reading *leader = &source->readings[row * part->n_counters + part->groups[g].first];
        if (time_ns <= leader->enabled)
            continue;
        leader->running += time_ns - leader->enabled;
        leader->enabled = source_turn(source, row, g)->last_ran_ns = time_ns;
    }
}

void view_refresh(struct source *source, uint64_t round)
{
    struct bank *bank = source->bank;
    const struct meter *meter = bank->meter;
    if (bank->round != round)
        bank_refresh(bank, round);
    for (size_t i = 0; i < source->n_rows; i++) {
        const struct meter_cell *cell = meter_cell(meter, source->rows[i].cell);
        bank_flush_cell(bank, cell);
        if (meter_cell_time(cell) != source->readings[i * source->part->n_counters].enabled)
            read_row(source, i);
    }
    source->read_ns = bank->read_ns;

    struct view *view = view_of(source);
    uint64_t loss_ns = bank->loss_ns && bank->loss_ns > view->since_ns
                           ? meter_loss_time(meter, source->scope->id)
                           : 0;
    if (loss_ns && loss_ns > view->since_ns) {
        view->since_ns = loss_ns;
        source->short_by |= FLAW_MAP_FULL;
    }
}
