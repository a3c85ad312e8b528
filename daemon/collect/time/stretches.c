#include "daemon/collect/time/stretches.h"

#include "util/clock.h"
#include "util/json_write.h"

#define STRETCH_MIN_NS (250 * NS_PER_MS)
#define SPAN_MAX_NS (UINT64_C(1) << 62)
#define VALUE_MAX 9999
/* Beside a stretch in which threads came and went throughout. */
#define STEADY_WEIGHT 0.001

const char *const column_names[COLUMNS] = {
    "time.computing_ns", "time.kernel_ns", "time.mpi_ns",        "time.openmp_ns", "time.gpu_ns",
    "time.unknown_ns",   "time.queued_ns", "time.gpu_asleep_ns", "io.blocked_ns",  "io.read_bytes",
    "io.write_bytes",    "io.read_calls",  "io.write_calls",
};

static uint64_t length_of(const struct stretches *all)
{
    return STRETCH_MIN_NS << all->n_doublings;
}

static size_t count_of(const struct stretches *all)
{
    return (all->span_ns + length_of(all) - 1) / length_of(all);
}

static void halve(float values[static STRETCHES_MAX])
{
    for (size_t i = 0; i < STRETCHES_MAX; i++)
        values[i] = 2 * i < STRETCHES_MAX ? values[2 * i] + values[2 * i + 1] : 0;
}

static void extend(struct stretches *all, uint64_t to_ns)
{
    all->span_ns = MAX(all->span_ns, MIN(to_ns, SPAN_MAX_NS));
    for (; count_of(all) > STRETCHES_MAX; all->n_doublings++) {
        for (size_t i = 0; i < COLUMNS; i++) {
            if (!all->columns[i].amounts)
                continue;
            halve(all->columns[i].amounts->settled);
            halve(all->columns[i].amounts->pending);
        }
        halve(all->changing_ns);
    }
}

static struct stretch_amounts *amounts_of(struct stretch_column *column)
{
    return column->amounts = column->amounts ?: calloc(1, sizeof(*column->amounts));
}

void stretches_free(struct stretches *all)
{
    for (size_t i = 0; i < COLUMNS; i++)
        free(TAKE(all->columns[i].amounts));
}

/* `values` may be NULL if there is no amount. */
static void spread(struct stretches *all, float *values, double amount, uint64_t from_ns,
                   uint64_t to_ns, bool by_change)
{
    to_ns = MIN(MAX(to_ns, 1), SPAN_MAX_NS);
    from_ns = MIN(from_ns, to_ns - 1);
    extend(all, to_ns);
    if (!values || amount <= 0)
        return;
    uint64_t length_ns = length_of(all);
    size_t first = from_ns / length_ns, last = (to_ns - 1) / length_ns;
    double weights[STRETCHES_MAX], sum = 0;
    for (size_t i = first; i <= last; i++) {
        uint64_t start_ns = i * length_ns, end_ns = MIN(start_ns + length_ns, all->span_ns);
        weights[i] = (double)(MIN(end_ns, to_ns) - MAX(start_ns, from_ns));
        if (by_change)
            weights[i] *= STEADY_WEIGHT + (double)all->changing_ns[i] / (double)(end_ns - start_ns);
        sum += weights[i];
    }
    for (size_t i = first; i <= last; i++)
        values[i] += (float)(amount * weights[i] / sum);
}

void stretches_add(struct stretches *all, enum column column, double amount, uint64_t from_ns,
                   uint64_t to_ns)
{
    spread(all, amount > 0 ? amounts_of(&all->columns[column])->pending : NULL, amount, from_ns,
           to_ns, false);
}

void stretches_note_change(struct stretches *all, uint64_t from_ns, uint64_t to_ns)
{
    spread(all, all->changing_ns, (double)(to_ns - from_ns), from_ns, to_ns, false);
}

void stretches_settle(struct stretches *all, enum column column, uint64_t total, uint64_t now_ns)
{
    struct stretch_column *own = &all->columns[column];
    size_t n = count_of(all);
    double gain = (double)(total - MIN(own->total, total)), pending = 0;
    struct stretch_amounts *amounts = gain > 0 ? amounts_of(own) : own->amounts;
    for (size_t i = 0; amounts && i < n; i++)
        pending += (double)amounts->pending[i];
    for (size_t i = 0; amounts && pending > 0 && i < n; i++) {
        amounts->settled[i] += amounts->pending[i] * (float)MIN(gain / pending, 1);
        amounts->pending[i] = 0;
    }
    spread(all, amounts ? amounts->settled : NULL, gain - pending, own->settled_ns, now_ns, true);
    own->total = MAX(own->total, total);
    own->settled_ns = now_ns;
}

static void write_column(const struct stretch_column *column, const char *name, size_t n,
                         bool to_save, struct buffer *out)
{
    double values[STRETCHES_MAX], highest = 0;
    const struct stretch_amounts *amounts = column->amounts;
    if (!amounts)
        return;
    for (size_t i = 0; i < n; i++) {
        values[i] = (double)amounts->settled[i] + (to_save ? 0 : (double)amounts->pending[i]);
        highest = MAX(highest, values[i]);
    }
    if (highest <= 0)
        return;
    uint64_t unit = 1;
    while (highest / (double)unit > VALUE_MAX && unit < UINT64_MAX / 100)
        unit *= 10;
    json_write_open(out, name, '{');
    json_write_u64(out, "unit", unit);
    json_write_open(out, "values", '[');
    for (size_t i = 0; i < n; i++) {
        double rounded = MIN(values[i] / (double)unit + 0.5, VALUE_MAX);
        json_write_u64(out, NULL, MAX((uint64_t)rounded, values[i] >= 0.5));
    }
    json_write_close(out, ']');
    if (to_save)
        json_write_u64(out, "total", column->total);
    json_write_close(out, '}');
}

void stretches_write(const struct stretches *all, bool to_save, struct buffer *out)
{
    json_write_open(out, "phases", '{');
    json_write_u64(out, "stretch_ns", length_of(all));
    json_write_u64(out, "span_ns", all->span_ns);
    if (to_save)
        json_write_u64(out, "settled_ns", all->columns[COLUMNS - 1].settled_ns);
    json_write_open(out, "measured", '{');
    for (size_t i = 0; i < COLUMNS; i++)
        write_column(&all->columns[i], column_names[i], count_of(all), to_save, out);
    json_write_close(out, '}');
    json_write_close(out, '}');
}

void stretches_restore(struct stretches *all, const json_t *saved)
{
    const json_t *phases = json_object_get(saved, "phases");
    extend(all, json_get_u64(phases, "span_ns"));
    for (size_t c = 0; c < COLUMNS; c++) {
        const json_t *column =
            json_object_get(json_object_get(phases, "measured"), column_names[c]);
        all->columns[c].total = json_get_u64(column, "total");
        all->columns[c].settled_ns = json_get_u64(phases, "settled_ns");
        for (size_t i = 0; column && i < count_of(all); i++)
            amounts_of(&all->columns[c])->settled[i] =
                (float)json_at(json_object_get(column, "values"), i) *
                (float)json_get_u64(column, "unit");
    }
}
