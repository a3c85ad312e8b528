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

static bool grow(void *array, size_t n, size_t size)
{
    char *more = reallocarray(*(void **)array, n + 1, size);
    if (!more)
        return false;
    memset(more + n * size, 0, size);
    *(void **)array = more;
    return true;
}

static void add_row(struct source *source, uint32_t cell)
{
    const struct part *part = source->part;
    size_t n = source->n_rows;
    bool resting = n > 0 && !source->readings;
    if (!grow(&source->rows, n, sizeof(struct source_row)) ||
        (!resting && !grow(&source->readings, n, part->n_counters * sizeof(struct reading))) ||
        (part->n_groups > 1 && !grow(&source->turns, n, part->n_groups * sizeof(struct turn)))) {
        source->flaws |= FLAW_UNREADABLE;
        return;
    }
    source->rows[source->n_rows++] =
        (struct source_row){.cpu = (int)meter_cell(source->bank->meter, cell)->cpu, .cell = cell};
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
    free(source->rows);
    free(source->readings);
    free(source->turns);
    free(view);
}

void view_rest(struct source *source)
{
    free(TAKE(source->readings));
}

int view_wake(struct source *source)
{
    if (source->readings || source->n_rows == 0)
        return 0;
    source->readings = array_new(source->n_rows * source->part->n_counters, sizeof(struct reading));
    return source->readings ? 0 : -ENOMEM;
}

/* A view's turn keeps in `off_ns` the time that the group had missed when it last ran. */
void view_note_turn(struct source *source, size_t row, size_t group, const struct reading *now)
{
    struct turn *turn = group > 0 ? source_turn(source, row, group) : NULL;
    if (!turn || now->running <= turn->last_ran_ns - turn->off_ns)
        return;
    turn->last_ran_ns = now->enabled;
    turn->off_ns = now->enabled - now->running;
}

static void read_row(struct source *source, size_t index)
{
    const struct part *part = source->part;
    struct reading *readings = &source->readings[index * part->n_counters];
    meter_read(source->bank->meter, source->rows[index].cell, readings);
    for (size_t g = 1; g < part->n_groups; g++)
        view_note_turn(source, index, g, &readings[part->groups[g].first]);
}

uint64_t view_new_loss(const struct source *source)
{
    uint64_t since_ns = view_of(source)->since_ns;
    if (source->bank->loss_ns <= since_ns)
        return 0;
    uint64_t loss_ns = bank_loss_time(source->bank, view_of(source)->resident);
    return loss_ns > since_ns ? loss_ns : 0;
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

    uint64_t loss_ns = view_new_loss(source);
    if (loss_ns) {
        view_of(source)->since_ns = loss_ns;
        source->short_by |= FLAW_MAP_FULL;
    }
}
