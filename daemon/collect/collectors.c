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
        ROW(collector_cpu),
        ROW(collector_pressure),
        ROW(collector_memory),
    };
    struct measurement_table *table = &collectors.table;
    for (; collectors.n < COLLECTORS_MAX && rows[collectors.n]; collectors.n++) {
        const struct collector *collector = collectors.rows[collectors.n] = rows[collectors.n];
        assert(collector->n <= MIN(COLLECTOR_MEASUREMENTS_MAX, MEASUREMENTS_MAX - table->n));
        collectors.first[collectors.n] = table->n;
        for (size_t i = 0; i < collector->n; i++)
            table->rows[table->n++] = &collector->measurements[i];
    }
}
