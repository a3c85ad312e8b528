#include "daemon/collect/tasks/program_table.h"

#include <stdio.h>

#include "util/json_write.h"

static const char *const keys[PROGRAM_COUNTS] = {
    [COUNT_CPU_NS] = "cpu_ns",           [COUNT_PROCESSES] = "processes",
    [COUNT_THREADS] = "threads",         [COUNT_READ_BYTES] = "read_bytes",
    [COUNT_WRITE_BYTES] = "write_bytes",
};

static uint64_t growth(uint64_t now, uint64_t before)
{
    return now - MIN(before, now);
}

struct program_reading *program_reading(struct map *round, const char *name)
{
    char key[TASK_NAME_SIZE] = {0};
    if (name)
        snprintf(key, sizeof(key), "%.*s", TASK_NAME_SIZE - 1, *name ? name : "?");
    struct program_reading *reading = map_get(round, OBJECT_KEY(key));
    if (!reading) {
        reading = calloc(1, sizeof(*reading));
        memcpy(reading->name, key, sizeof(key));
        map_put(round, OBJECT_KEY(reading->name), reading);
    }
    return reading;
}

void program_counts_add(uint64_t *sums, const uint64_t *counts)
{
    for (size_t i = 0; i < PROGRAM_COUNTS; i++)
        sums[i] += counts[i];
}

static void update(struct program_row *row, const struct program_reading *reading)
{
    for (size_t i = 0; i < PROGRAM_COUNTS; i++) {
        row->counts[i] +=
            growth(reading->staying[i] + reading->leaving[i], row->read[i] + reading->earlier[i]);
        row->read[i] = reading->staying[i];
    }
    row->memory_bytes = MAX(row->memory_bytes, MAX(reading->resident_bytes, reading->peak_bytes));
}

static int compare_rows(const void *a, const void *b)
{
    const struct program_row *x = a, *y = b;
    uint64_t x_ns = *x->name ? x->counts[COUNT_CPU_NS] : UINT64_MAX;
    uint64_t y_ns = *y->name ? y->counts[COUNT_CPU_NS] : UINT64_MAX;
    return x_ns == y_ns ? strcmp(x->name, y->name) : x_ns < y_ns ? 1 : -1;
}

/* A full table gives up the row with the least CPU time. */
static void admit(struct program_table *table, const struct program_row *row)
{
    if (table->n <= TRACKER_NAMES_MAX) {
        table->rows = reallocarray(table->rows, table->n + 1, sizeof(*row));
        table->rows[table->n++] = *row;
        return;
    }
    table->overflowed = true;
    struct program_row *least = table->rows;
    for (size_t i = 1; i < table->n; i++)
        if (compare_rows(&table->rows[i], least) > 0)
            least = &table->rows[i];
    if (compare_rows(row, least) < 0)
        *least = *row;
}

void program_table_add(struct program_table *table, struct map *round, bool whole)
{
    for (size_t i = 0; i < table->n; i++) {
        struct program_row *row = &table->rows[i];
        AUTO_FREE struct program_reading *reading = map_remove(round, OBJECT_KEY(row->name));
        update(row, reading ?: &(struct program_reading){0});
    }
    /* A name that has had a row before would bring along what it did before the watch. */
    bool from_now = table->overflowed && !whole;
    const struct program_reading *reading;
    MAP_FOREACH(reading, round) {
        struct program_row row = {0};
        memcpy(row.name, reading->name, sizeof(row.name));
        update(&row, reading);
        if (from_now)
            memset(row.counts, 0, sizeof(row.counts));
        admit(table, &row);
    }
    map_free(round, free);
    if (table->n > 1)
        qsort(table->rows, table->n, sizeof(*table->rows), compare_rows);
}

void program_table_restart(struct program_table *table, const struct map *round)
{
    for (size_t i = 0; i < table->n; i++) {
        struct program_reading *reading = map_get(round, OBJECT_KEY(table->rows[i].name));
        if (reading)
            reading->peak_bytes = MAX(reading->peak_bytes, table->rows[i].memory_bytes);
    }
    table->sampled = table->overflowed = false;
    table->n = 0;
}

void program_table_copy(struct program_table *table)
{
    size_t size = table->n * sizeof(*table->rows);
    table->rows = size > 0 ? memcpy(malloc(size), table->rows, size) : NULL;
}

void program_table_free(struct program_table *table)
{
    free(table->rows);
}

static void write_counts(struct buffer *out, const uint64_t *counts)
{
    for (size_t i = 0; i < PROGRAM_COUNTS; i++)
        json_write_u64(out, keys[i], counts[i]);
}

static void write_number(struct buffer *out, const char *key, uint64_t value, bool never_zero)
{
    if (value == 0 && never_zero)
        json_write_raw(out, key, "null");
    else
        json_write_u64(out, key, value);
}

static void write_row(struct buffer *out, const struct program_row *row)
{
    json_write_open(out, NULL, '{');
    json_write_text(out, "name", *row->name ? row->name : NULL);
    for (size_t i = 0; i < PROGRAM_COUNTS; i++)
        write_number(out, keys[i], row->counts[i], i == COUNT_PROCESSES || i == COUNT_THREADS);
    write_number(out, "memory_bytes", row->memory_bytes, true);
    json_write_close(out, '}');
}

static bool is_blank(const struct program_row *row)
{
    return row->memory_bytes == 0 &&
           memcmp(row->counts, (uint64_t[PROGRAM_COUNTS]){0}, sizeof(row->counts)) == 0;
}

void program_table_conclude(const struct program_table *table, struct buffer *out)
{
    struct program_row all = {0}, shown = {0}, others = {0};
    size_t n_shown = 0;
    json_write_open(out, "programs", '[');
    for (size_t i = 0; i < table->n; i++) {
        struct program_row row = table->rows[i];
        if (!*row.name) {
            all = row;
        } else if (n_shown == PROGRAMS_SHOWN) {
            program_counts_add(others.counts, row.counts);
            others.memory_bytes = MAX(others.memory_bytes, row.memory_bytes);
        } else if (!is_blank(&row)) {
            program_counts_add(shown.counts, row.counts);
            /* It has moved on, or was counted before it had a row. */
            row.counts[COUNT_PROCESSES] = MAX(row.counts[COUNT_PROCESSES], 1);
            row.counts[COUNT_THREADS] = MAX(row.counts[COUNT_THREADS], 1);
            write_row(out, &row);
            n_shown++;
        }
    }
    for (size_t i = 0; i < PROGRAM_COUNTS; i++)
        others.counts[i] = MAX(others.counts[i], growth(all.counts[i], shown.counts[i]));
    if (!is_blank(&others))
        write_row(out, &others);
    json_write_close(out, ']');
    json_write_bool(out, "programs_sampled", table->sampled || table->overflowed || table->n == 0);
}

/* A name may be any bytes, so it is saved in hexadecimal. */
void program_table_save(const struct program_table *table, struct buffer *out)
{
    json_write_bool(out, "sampled", table->sampled);
    json_write_bool(out, "overflowed", table->overflowed);
    json_write_open(out, "programs", '[');
    for (size_t at = 0; at < table->n; at++) {
        const struct program_row *row = &table->rows[at];
        char name[2 * TASK_NAME_SIZE] = "";
        for (size_t i = 0; row->name[i]; i++)
            snprintf(name + 2 * i, 3, "%02x", (unsigned char)row->name[i]);
        json_write_open(out, NULL, '{');
        json_write_text(out, "name", name);
        write_counts(out, row->counts);
        json_write_u64(out, "memory_bytes", row->memory_bytes);
        json_write_open(out, "read", '{');
        write_counts(out, row->read);
        json_write_close(out, '}');
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
}

void program_table_restore(struct program_table *table, const json_t *saved)
{
    table->sampled = json_get_bool(saved, "sampled");
    table->overflowed = json_get_bool(saved, "overflowed");
    size_t at;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "programs"), at, item) {
        struct program_row row = {.memory_bytes = json_get_u64(item, "memory_bytes")};
        const char *name = json_get_text(item, "name");
        for (size_t i = 0; i < TASK_NAME_SIZE - 1 && name[0] && name[1]; i++, name += 2)
            row.name[i] = (char)strtol((char[]){name[0], name[1], 0}, NULL, 16);
        for (size_t i = 0; i < PROGRAM_COUNTS; i++) {
            row.counts[i] = json_get_u64(item, keys[i]);
            row.read[i] = json_get_u64(json_object_get(item, "read"), keys[i]);
        }
        admit(table, &row);
    }
}
