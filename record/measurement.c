#include "record/measurement.h"

#include "util/json_write.h"

const struct measurement_unit *measurement_unit(const char *name)
{
    static const struct measurement_unit units[] = {
        {"_ns", "ns", "_seconds", 9},
        {"_bytes", "bytes", "_bytes", 0},
        {"_uj", "uJ", "_joules", 6},
        {"", "count", "", 0},
    };
    const struct measurement_unit *unit = units;
    while (*unit->ending && !streq(strrchr(name, '_') ?: "", unit->ending))
        unit++;
    return unit;
}

void measured_add(const struct measurement_table *table, struct measured *totals,
                  const struct measured *part)
{
    totals->known |= part->known;
    totals->span_ns += part->span_ns;
    MASK_FOREACH(row, part->known)
        totals->values[row] = table->rows[row]->kind == MEASUREMENT_SUM
                                  ? totals->values[row] + part->values[row]
                                  : MAX(totals->values[row], part->values[row]);
}

struct measured measured_since(const struct measurement_table *table, const struct measured *now,
                               const struct measured *before)
{
    struct measured part = {.span_ns = now->span_ns - MIN(before->span_ns, now->span_ns)};
    MASK_FOREACH(row, now->known) {
        enum measurement_kind kind = table->rows[row]->kind;
        if (kind == MEASUREMENT_LEVEL)
            continue;
        uint64_t earlier = kind == MEASUREMENT_SUM ? before->values[row] : 0;
        part.known |= ROW_BIT(row);
        part.values[row] = now->values[row] - MIN(earlier, now->values[row]);
    }
    return part;
}

void measurements_write(struct buffer *out, const struct measurement_table *table, uint64_t rows,
                        bool titles)
{
    static const char *const kinds[] = {"sum", "level", "peak"};
    json_write_open(out, "measurements", '[');
    MASK_FOREACH(row, rows) {
        const struct measurement *measurement = table->rows[row];
        json_write_open(out, NULL, '{');
        json_write_text(out, "name", measurement->name);
        json_write_text(out, "unit", measurement_unit(measurement->name)->name);
        json_write_text(out, "kind", kinds[measurement->kind]);
        if (measurement->of != OF_TARGET)
            json_write_text(out, "of", measurement->of == OF_NODE ? "node" : "device");
        if (measurement->by_node)
            json_write_bool(out, "by_node", true);
        if (titles)
            json_write_text(out, "title", measurement->title);
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
}

void measured_write(struct buffer *out, const struct measurement_table *table,
                    const struct measured *measured, uint64_t nulls)
{
    if (!measured->known)
        return;
    json_write_u64(out, "measured_ns", measured->span_ns);
    json_write_open(out, "measured", '{');
    MASK_FOREACH(row, measured->known | nulls) {
        if (measured->known & ROW_BIT(row))
            json_write_u64(out, table->rows[row]->name, measured->values[row]);
        else
            json_write_raw(out, table->rows[row]->name, "null");
    }
    json_write_close(out, '}');
}

void measurements_write_names(struct buffer *out, const char *key,
                              const struct measurement_table *table, uint64_t rows)
{
    if (!rows)
        return;
    json_write_open(out, key, '[');
    MASK_FOREACH(row, rows)
        json_write_text(out, NULL, table->rows[row]->name);
    json_write_close(out, ']');
}

/* With room to add to it, so that a damaged one cannot make a total overflow. */
static bool is_value(const json_t *value)
{
    return json_is_integer(value) && (uint64_t)json_integer_value(value) <= INT64_MAX / 2;
}

struct measured measured_read(const struct measurement_table *table, const json_t *record)
{
    const json_t *values = json_object_get(record, "measured");
    const json_t *span = json_object_get(record, "measured_ns");
    struct measured measured = {.span_ns = is_value(span) ? (uint64_t)json_integer_value(span) : 0};
    for (size_t row = 0; values && row < table->n; row++) {
        const json_t *value = json_object_get(values, table->rows[row]->name);
        if (!is_value(value))
            continue;
        measured.known |= ROW_BIT(row);
        measured.values[row] = (uint64_t)json_integer_value(value);
    }
    return measured;
}

uint64_t measurement_bit(const struct measurement_table *table, const char *name)
{
    for (size_t row = 0; row < table->n; row++)
        if (streq(table->rows[row]->name, name))
            return ROW_BIT(row);
    return 0;
}

uint64_t measurements_read_names(const struct measurement_table *table, const json_t *names)
{
    uint64_t rows = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        rows |= measurement_bit(table, json_string_value(json_array_get(names, i)) ?: "");
    return rows;
}
