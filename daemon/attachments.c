#include "daemon/attachments.h"

#include "daemon/fast/fast.h"
#include "daemon/regions/totals.h"
#include "daemon/stacks/stacks.h"
#include "daemon/watch/audit.h"
#include "daemon/watch/measurements.h"
#include "daemon/watch/steps.h"

void attachments_register(struct watches *watches, struct programs *programs)
{
    /* Their order is that of their records in a tick, and of their members in a record. */
    /* clang-format off */
    const struct attachment_row rows[ATTACHMENTS_MAX] = {
        {&attachment_fast, NULL},
        {&attachment_threads, NULL},
        {&attachment_steps, NULL},
        {&attachment_step_records, NULL},
        {&attachment_audit, NULL},
        {&attachment_regions, programs},
        {&attachment_stacks, NULL},
        {&attachment_measurements, NULL},
    };
    /* clang-format on */
    memcpy(watches->attachments, rows, sizeof(rows));
}
