/* The index: an SQLite database of the archive's runs, which can always be made again from them.
 * index.c has the schema, and docs/reference/usage.md says which part of it admins may rely on.
 *
 * After one statement fails the rest do nothing, so a caller can run many and check once. */
#pragma once

#include <sqlite3.h>

#include "client/usage/index_file.h"
#include "client/usage/subtotal.h"
#include "util/map.h"

#define US_PER_DAY INT64_C(86400000000)

struct index {
    struct index_file file;
    sqlite3 *db;
    struct map statements; /* by their text */
    int failure;           /* SQLite's first */
    struct error why;
};

/* Once `file` is open. An index of another archive, version or thresholds is emptied. */
int index_connect(struct index *index, const char *archive, const struct thresholds *thresholds,
                  struct error *error);
void index_disconnect(struct index *index);

/* Returns 0, or the first failure. */
int index_check(const struct index *index, struct error *error);
/* Whether a new index would not have that failure. */
bool index_is_damaged(const struct index *index);

/* `types` has a letter for each argument: i for int64_t, d for double, t for text, which is copied,
 * and c for a pointer to a charge, which fills CHARGE_PARAMETERS. NaN and NULL become NULL. The
 * statement lasts until the same text is started again. */
sqlite3_stmt *index_start(struct index *index, const char *sql, const char *types, ...);
/* Returns whether there is a row. */
bool index_step(struct index *index, sqlite3_stmt *statement);
#define index_run(index, ...) ((void)index_step(index, index_start(index, __VA_ARGS__)))

#define AS_PARAMETER(name) "?, "
#define CHARGE_PARAMETERS EACH_FIGURE(AS_PARAMETER) "?"

static inline const char *column_text(sqlite3_stmt *statement, int column)
{
    return (const char *)sqlite3_column_text(statement, column);
}

void index_read_subtotal(struct index *index, sqlite3_stmt *statement, int column,
                         struct subtotal *subtotal);

/* In SQL, subtotal(SUBTOTAL_COLUMNS) makes the subtotal of one job from the row `c` and its run
 * `r`, and node_subtotal(SUBTOTAL_COLUMNS, STANDING_COLUMNS) adds the node's standing. add_up() is
 * their sum, and figure(subtotal, n) one of its figures. */
#define OF_CHARGE(name) "c." #name ", "
#define SUBTOTAL_COLUMNS EACH_FIGURE(OF_CHARGE) "c.doubts, r.findings"
#define STANDING_COLUMNS "c.place, c.side, c.chance_least, c.chance_most"
