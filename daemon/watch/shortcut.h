/* A ledger's usual tick, by a shorter way: one tap, every count exact, and one row for the whole.
 *
 * A tick's cost is mostly cache misses, and a job has a slot for each of its CPUs. But while counts
 * are exact, a slot's totals grow just as its rows' cursors do. So opening the shortcut takes the
 * cursors off the slots' totals, its ticks move the cursors alone, and closing it adds them back.
 * Meanwhile the slots' totals mean nothing; the ledger's own totals are always right. Whatever
 * else the ledger does closes it first. */
#pragma once

#include "daemon/watch/ledger.h"

/* Just after a settling of all slots as one row. Does nothing if the ledger is not so simple. */
void shortcut_open(struct ledger *ledger);
/* It changes nothing that can be seen. */
void shortcut_close(const struct ledger *ledger);

/* In place of ledger_collect(), which is needed after all if this returns false. It consumes
 * nothing: what it finds waits in `stage` for a ledger_settle() of all slots, if that comes next.
 */
bool shortcut_collect(struct ledger *ledger, uint64_t round, struct buffer *stage,
                      uint64_t *read_ns);
/* For ledger_settle(). Returns whether there was such a collection. */
bool shortcut_settle(struct ledger *ledger, struct tally *row);
/* As ledger_prefetch(). */
void shortcut_prefetch(const struct ledger *ledger, int level);
