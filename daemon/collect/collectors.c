#include <assert.h>

#include "daemon/collect/collector.h"

#define ROW(name)                           \
    ({                                      \
        extern const struct collector name; \
        &(name);                            \
    })

struct collectors collectors;

void collectors_init(void)
{
    /* Their order is that of their measurements in a record. */
    const struct collector *const rows[COLLECTORS_MAX] = {
        ROW(collector_cpu),       ROW(collector_pressure), ROW(collector_memory),
        ROW(collector_tasks),     ROW(collector_tree),     ROW(collector_time),
        ROW(collector_tree_time), ROW(collector_ethernet), ROW(collector_infiniband),
        ROW(collector_nfs),       ROW(collector_lustre),   ROW(collector_energy),
        ROW(collector_gpu),
    };
    struct measurement_table *table = &collectors.table;
    for (; collectors.n < COLLECTORS_MAX && rows[collectors.n]; collectors.n++) {
        const struct collector *collector = collectors.rows[collectors.n] = rows[collectors.n];
        table->n -= collector->stands_in ? collector->n : 0;
        assert(collector->n <= MIN(COLLECTOR_MEASUREMENTS_MAX, MEASUREMENTS_MAX - table->n));
        collectors.first[collectors.n] = table->n;
        size_t *n = &collectors.n_values[collectors.n];
        for (*n = 0; *n < collector->n; ++*n) {
            collectors.row_of[collectors.n][*n] = (uint8_t)table->n;
            table->rows[table->n++] = &collector->measurements[*n];
        }
        for (const char *const *name = collector->assists; name && *name; name++) {
            uint64_t bit = measurement_bit(table, *name);
            assert(bit && *n < COLLECTOR_MEASUREMENTS_MAX);
            collectors.row_of[collectors.n][(*n)++] = (uint8_t)__builtin_ctzll(bit);
        }
    }
}
