#include "client/usage/index.h"

#include <stdarg.h>

#include "client/render/output.h"
#include "client/report/findings.h"
#include "util/units.h"

/* Raise it with any change to the tables, to `struct subtotal` or to how a run is charged. */
#define SCHEMA_VERSION 2
/* For an admin's own query to end. */
#define PATIENCE_MS 60000
#define CHARGE_ARGUMENTS ((int)FIGURES + 2)
#define STANDING_ARGUMENTS 4

#define AS_COLUMN(name) #name " REAL, "
#define CHARGE_COLUMNS EACH_FIGURE(AS_COLUMN) "doubts INTEGER"
#define OF_RUN "run_id INTEGER REFERENCES runs ON DELETE CASCADE, "
#define MARK_STALE(row) \
    "BEGIN INSERT OR IGNORE INTO stale_days VALUES (" row ".end_us / 86400000000); END;\n"

/* clang-format off */
static const char schema[] =
    "CREATE TABLE made_with (settings TEXT);\n"
    /* The archive's directories, of which 0 is its top. One is `settled` if any later change must
     * show in its `changed_ns`, and `done` once what it then held has been read. A job's has
     * `edited_ns` once it or a part has been found to have changed later. */
    "CREATE TABLE folders (id INTEGER PRIMARY KEY,\n"
    "  parent INTEGER REFERENCES folders ON DELETE CASCADE, name TEXT, changed_ns INTEGER,\n"
    "  settled INTEGER, done INTEGER, edited_ns INTEGER, problem TEXT, UNIQUE (parent, name));\n"
    "INSERT INTO folders (id) VALUES (0);\n"
    "CREATE INDEX problems ON folders (changed_ns) WHERE problem IS NOT NULL;\n"
    "CREATE TABLE runs (id INTEGER PRIMARY KEY,\n"
    "  folder INTEGER REFERENCES folders ON DELETE CASCADE, job TEXT, run INTEGER, cluster TEXT,\n"
    "  name TEXT, uid INTEGER, user TEXT, account TEXT, partition TEXT, start_us INTEGER,\n"
    "  end_us INTEGER, nodes INTEGER, nodes_expected INTEGER, findings TEXT,\n"
    "  " CHARGE_COLUMNS ");\n"
    "CREATE INDEX runs_by_folder ON runs (folder);\n"
    "CREATE INDEX runs_by_end ON runs (end_us);\n"
    "CREATE INDEX runs_by_uid ON runs (uid, end_us);\n"
    "CREATE TABLE nodes (" OF_RUN "number INTEGER, node TEXT,\n"
    "  place INTEGER, side INTEGER, chance_least REAL, chance_most REAL,\n"
    "  " CHARGE_COLUMNS ", PRIMARY KEY (run_id, number)) WITHOUT ROWID;\n"
    "CREATE TABLE programs (" OF_RUN "number INTEGER, program TEXT,\n"
    "  " CHARGE_COLUMNS ", PRIMARY KEY (run_id, number)) WITHOUT ROWID;\n"
    /* A day is added up afresh after any change, so that no run leaves a trace once it is gone. */
    "CREATE TABLE days (grouping INTEGER, day INTEGER, name, subtotal BLOB);\n"
    "CREATE INDEX days_by_grouping ON days (grouping, day);\n"
    "CREATE TABLE stale_days (day INTEGER PRIMARY KEY);\n"
    "CREATE TRIGGER run_added AFTER INSERT ON runs " MARK_STALE("new")
    "CREATE TRIGGER run_removed AFTER DELETE ON runs " MARK_STALE("old");
/* clang-format on */

static void note(struct index *index, int code, const char *message)
{
    if (index->failure || code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return;
    index->failure = code;
    error_format(&index->why, ERROR_FAILED, "cannot use the index %s: %s%s", index->file.path,
                 message ?: sqlite3_errmsg(index->db),
                 code == SQLITE_FULL   ? "; make room, or name another place with --index"
                 : code == SQLITE_BUSY ? "; end the program that has it open"
                                       : "");
}

int index_check(const struct index *index, struct error *error)
{
    if (index->failure)
        *error = index->why;
    return index->failure ? -EIO : 0;
}

bool index_is_damaged(const struct index *index)
{
    return index->failure == SQLITE_CORRUPT || index->failure == SQLITE_NOTADB ||
           index->failure == SQLITE_ERROR || index->failure == SQLITE_CONSTRAINT;
}

static void execute(struct index *index, const char *sql)
{
    if (!index->failure)
        note(index, sqlite3_exec(index->db, sql, NULL, NULL, NULL), NULL);
}

sqlite3_stmt *index_start(struct index *index, const char *sql, const char *types, ...)
{
    sqlite3_stmt *statement = map_get(&index->statements, TEXT_KEY(sql));
    if (!statement && !index->failure) {
        note(index, sqlite3_prepare_v2(index->db, sql, -1, &statement, NULL), NULL);
        if (statement)
            map_put(&index->statements, TEXT_KEY(sqlite3_sql(statement)), statement);
    }
    if (!statement)
        return NULL;
    sqlite3_reset(statement);
    va_list args;
    va_start(args, types);
    for (int at = 1; *types; types++, at++) {
        if (*types == 'i') {
            sqlite3_bind_int64(statement, at, va_arg(args, int64_t));
        } else if (*types == 'd') {
            sqlite3_bind_double(statement, at, va_arg(args, double));
        } else if (*types == 't') {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): in SQLite's macro */
            sqlite3_bind_text(statement, at, va_arg(args, const char *), -1, SQLITE_TRANSIENT);
        } else {
            const struct charge *charge = va_arg(args, const struct charge *);
            for (size_t i = 0; i < FIGURES; i++)
                sqlite3_bind_double(statement, at++, charge->figures[i]);
            sqlite3_bind_int64(statement, at, charge->doubts);
        }
    }
    va_end(args);
    return statement;
}

bool index_step(struct index *index, sqlite3_stmt *statement)
{
    int code = index->failure ? SQLITE_DONE : sqlite3_step(statement);
    note(index, code, NULL);
    return code == SQLITE_ROW;
}

/* A blob need not be aligned. */
static bool copy_subtotal(sqlite3_value *value, struct subtotal *subtotal)
{
    const void *bytes = sqlite3_value_blob(value);
    bool whole = sqlite3_value_bytes(value) == sizeof(*subtotal);
    if (whole)
        memcpy(subtotal, bytes, sizeof(*subtotal));
    return whole;
}

void index_read_subtotal(struct index *index, sqlite3_stmt *statement, int column,
                         struct subtotal *subtotal)
{
    *subtotal = (struct subtotal){0};
    if (!copy_subtotal(sqlite3_column_value(statement, column), subtotal))
        note(index, SQLITE_CORRUPT, "a sum is damaged");
}

static void give_subtotal(sqlite3_context *context, const struct subtotal *subtotal)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): in SQLite's macro */
    sqlite3_result_blob(context, subtotal, sizeof(*subtotal), SQLITE_TRANSIENT);
}

static void sql_subtotal(sqlite3_context *context, int n, sqlite3_value **args)
{
    struct charge charge = {.doubts = (uint32_t)sqlite3_value_int64(args[FIGURES])};
    for (size_t i = 0; i < FIGURES; i++)
        charge.figures[i] =
            sqlite3_value_type(args[i]) == SQLITE_NULL ? NAN : sqlite3_value_double(args[i]);
    struct subtotal subtotal = {0};
    subtotal_add_job(&subtotal, &charge, (const char *)sqlite3_value_text(args[FIGURES + 1]) ?: "");
    args += CHARGE_ARGUMENTS;
    if (n > CHARGE_ARGUMENTS)
        evidence_add(
            &subtotal.evidence,
            &(struct standing){(unsigned)sqlite3_value_int(args[0]) % PLACES,
                               (unsigned)sqlite3_value_int(args[1]),
                               {sqlite3_value_double(args[2]), sqlite3_value_double(args[3])}});
    give_subtotal(context, &subtotal);
}

static void sql_add(sqlite3_context *context, UNUSED int n, sqlite3_value **args)
{
    struct subtotal *sum = sqlite3_aggregate_context(context, sizeof(*sum)), more;
    if (copy_subtotal(args[0], &more))
        subtotal_add(sum, &more);
    else
        sqlite3_result_error_code(context, SQLITE_CORRUPT);
}

static void sql_sum(sqlite3_context *context)
{
    give_subtotal(context, sqlite3_aggregate_context(context, sizeof(struct subtotal)));
}

static void sql_figure(sqlite3_context *context, UNUSED int n, sqlite3_value **args)
{
    struct subtotal subtotal;
    if (copy_subtotal(args[0], &subtotal))
        sqlite3_result_double(context,
                              subtotal.figures[(size_t)sqlite3_value_int(args[1]) % FIGURES]);
}

static void add_functions(sqlite3 *db)
{
    int flags = SQLITE_UTF8 | SQLITE_DETERMINISTIC;
    sqlite3_create_function(db, "subtotal", CHARGE_ARGUMENTS, flags, NULL, sql_subtotal, NULL,
                            NULL);
    sqlite3_create_function(db, "node_subtotal", CHARGE_ARGUMENTS + STANDING_ARGUMENTS, flags, NULL,
                            sql_subtotal, NULL, NULL);
    sqlite3_create_function(db, "add_up", 1, flags, NULL, NULL, sql_add, sql_sum);
    sqlite3_create_function(db, "figure", 2, flags, NULL, sql_figure, NULL, NULL);
}

static int attach(struct index *index, struct error *error)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    note(index, sqlite3_open_v2(index->file.path, &index->db, flags, NULL), NULL);
    sqlite3_busy_timeout(index->db, PATIENCE_MS);
    add_functions(index->db);
    execute(index, "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL;"
                   "PRAGMA cache_size = -4096; PRAGMA secure_delete = FAST");
    /* SQLite keeps such a journal's name, once it has cleared up after any run that was killed. */
    if (index->file.shared)
        execute(index, "PRAGMA journal_mode = TRUNCATE");
    return index_check(index, error) ?: index_file_guard(&index->file, error);
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

void index_disconnect(struct index *index)
{
    map_free(&index->statements, finalize);
    sqlite3_close(TAKE(index->db));
    index->failure = 0;
}

static void describe_settings(const char *archive, const struct thresholds *thresholds,
                              struct buffer *out)
{
    buffer_printf(out, "hpcctl " PACKAGE_VERSION "\nschema %d\narchive %s\nfindings",
                  SCHEMA_VERSION, archive);
    for (size_t i = 0; findings_name(i); i++)
        buffer_printf(out, " %s", findings_name(i));
    buffer_add_text(out, "\n");
    thresholds_format(thresholds, out);
}

static bool has_row(struct index *index, sqlite3_stmt *statement)
{
    bool found = index_step(index, statement);
    sqlite3_reset(statement);
    return found;
}

int index_connect(struct index *index, const char *archive, const struct thresholds *thresholds,
                  struct error *error)
{
    AUTO_BUFFER struct buffer settings = {0};
    describe_settings(archive, thresholds, &settings);
    int r = attach(index, error);
    if (r == 0 && has_row(index, index_start(index, "SELECT 1 FROM sqlite_master", ""))) {
        if (has_row(index, index_start(index, "SELECT 1 FROM made_with WHERE settings = ?", "t",
                                       buffer_text(&settings))) ||
            index->failure)
            return index_check(index, error);
        say("rebuilding the index, which is of another archive, version or thresholds");
        index_disconnect(index);
        r = index_file_empty(&index->file, error) ?: attach(index, error);
    }
    if (r < 0)
        return r;
    execute(index, label_printf("BEGIN; PRAGMA application_id = %d", INDEX_APPLICATION_ID).text);
    execute(index, schema);
    index_run(index, "INSERT INTO made_with VALUES (?)", "t", buffer_text(&settings));
    execute(index, "COMMIT");
    return index_check(index, error);
}
