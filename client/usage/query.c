#include "client/usage/query.h"

#include <pwd.h>

#include "util/units.h"

/* The plus keeps SQLite from going through every run in the order of that index. */
static const char *const keys[GROUPINGS] = {"+r.uid",    "r.account", "r.partition",
                                            "c.program", "c.node",    "r.id"};

/* Every statement here has the same parameters. */
#define SINCE "?1"
#define SUMS_FROM "?2"
#define SUMS_TO "?3"
#define UNTIL "?4"
#define LIMIT "?5"
#define CLUSTER "?6"
#define FIRST_FILTER 7

struct query {
    struct index *index;
    const struct usage_request *request;
    uid_t owner;
    int64_t sums_from_us, sums_to_us;
    struct buffer sql;
};

static bool is_about(const struct usage_request *request, enum grouping by, enum grouping what)
{
    return by == what || request->only[what];
}

static const char *subtotal_of(const struct usage_request *request, enum grouping by)
{
    return is_about(request, by, PER_NODE) ? "node_subtotal(" SUBTOTAL_COLUMNS ", " STANDING_COLUMNS
                                             ")"
                                           : "subtotal(" SUBTOTAL_COLUMNS ")";
}

/* The runs `r` that ended between two times, with their charges `c`. */
static void add_source(struct query *query, enum grouping by, const char *from, const char *to)
{
    const struct usage_request *request = query->request;
    buffer_printf(&query->sql, " FROM runs r CROSS JOIN %s = r.id",
                  is_about(request, by, PER_NODE)      ? "nodes c ON c.run_id"
                  : is_about(request, by, PER_PROGRAM) ? "programs c ON c.run_id"
                                                       : "runs c ON c.id");
    buffer_printf(&query->sql, " WHERE r.end_us >= %s AND r.end_us < %s%s", from, to,
                  request->cluster ? " AND r.cluster = " CLUSTER : "");
    for (enum grouping what = 0; what < PER_JOB; what++)
        if (request->only[what])
            buffer_printf(&query->sql, " AND %s = ?%d", what == PER_USER ? "r.uid" : keys[what],
                          FIRST_FILTER + (int)what);
}

static void add_sums(struct query *query, enum grouping by, const char *key, const char *from,
                     const char *to)
{
    buffer_printf(&query->sql, "SELECT %s AS name, add_up(%s) AS subtotal", key,
                  subtotal_of(query->request, by));
    add_source(query, by, from, to);
    buffer_add_text(&query->sql, " GROUP BY 1");
}

/* The last that the request is narrowed by, or else `otherwise`. */
static enum grouping last_filter(const struct usage_request *request, enum grouping otherwise)
{
    for (enum grouping what = 0; what < PER_JOB; what++)
        otherwise = request->only[what] ? what : otherwise;
    return otherwise;
}

/* A day's sums are by one thing only, so they cannot be narrowed by another. */
static void choose_days(struct query *query, enum grouping by)
{
    const struct usage_request *request = query->request;
    query->sums_from_us = (request->since_us + US_PER_DAY - 1) / US_PER_DAY * US_PER_DAY;
    query->sums_to_us = MIN(request->until_us, request->now_us) / US_PER_DAY * US_PER_DAY;
    bool none = request->cluster || query->sums_from_us >= query->sums_to_us;
    for (enum grouping what = 0; what < PER_JOB; what++)
        none |= what != by && request->only[what];
    if (none)
        query->sums_from_us = query->sums_to_us = request->until_us;
}

/* The period's `name` and `subtotal`, where a run's name is `key` and a day's is `column`. */
static void add_period(struct query *query, enum grouping by, const char *key, const char *column)
{
    choose_days(query, by);
    buffer_printf(&query->sql,
                  "(SELECT name, add_up(subtotal) AS subtotal FROM"
                  " (SELECT %s AS name, subtotal FROM days WHERE grouping = %d"
                  " AND day >= " SUMS_FROM " / %jd AND day < " SUMS_TO " / %jd",
                  column, by, (intmax_t)US_PER_DAY, (intmax_t)US_PER_DAY);
    if (query->request->only[by])
        buffer_printf(&query->sql, " AND days.name = ?%d", FIRST_FILTER + (int)by);
    buffer_add_text(&query->sql, " UNION ALL ");
    add_sums(query, by, key, SINCE, SUMS_FROM);
    buffer_add_text(&query->sql, " UNION ALL ");
    add_sums(query, by, key, SUMS_TO, UNTIL);
    buffer_add_text(&query->sql, ") GROUP BY name)");
}

static sqlite3_stmt *start(struct query *query)
{
    const struct usage_request *request = query->request;
    sqlite3_stmt *statement = index_start(
        query->index, buffer_text(&query->sql), "iiiiititttt", request->since_us,
        query->sums_from_us, query->sums_to_us, request->until_us, (int64_t)request->limit,
        request->cluster, (int64_t)query->owner, request->only[PER_ACCOUNT],
        request->only[PER_PARTITION], request->only[PER_PROGRAM], request->only[PER_NODE]);
    buffer_free(&query->sql);
    return statement;
}

void query_sum_day(struct index *index, int64_t day)
{
    struct usage_request all = {.since_us = day * US_PER_DAY, .until_us = (day + 1) * US_PER_DAY};
    struct query query = {index, .request = &all};
    for (enum grouping by = 0; by < PER_JOB; by++) {
        index_run(index, "DELETE FROM days WHERE grouping = ? AND day = ?", "ii", (int64_t)by, day);
        buffer_printf(&query.sql, "INSERT INTO days SELECT %d, " SINCE " / %jd, * FROM (", by,
                      (intmax_t)US_PER_DAY);
        add_sums(&query, by, keys[by], SINCE, UNTIL);
        buffer_add_text(&query.sql, ")");
        index_step(index, start(&query));
    }
}

/* A label is its owner's to write, so it serves only for a user who has left, and never as the name
 * of one who has not. */
static json_t *name_owner(struct index *index, uid_t owner)
{
    const struct passwd *user = getpwuid(owner);
    if (user)
        return json_text(user->pw_name);
    sqlite3_stmt *latest =
        index_start(index, "SELECT user FROM runs WHERE uid = ? ORDER BY end_us DESC LIMIT 1", "i",
                    (int64_t)owner);
    const char *label = index_step(index, latest) ? column_text(latest, 0) : NULL;
    uint64_t number;
    return label && !getpwnam(label) && parse_count(label, &number) < 0 ? json_text(label)
                                                                        : json_sprintf("%u", owner);
}

int query_owner(struct index *index, const char *name, uid_t *owner, struct error *error)
{
    size_t n = 0;
    sqlite3_stmt *owners = index_start(
        index, "SELECT DISTINCT uid FROM runs WHERE user = ? AND uid NOT NULL", "t", name);
    while (index_step(index, owners)) {
        uid_t uid = (uid_t)sqlite3_column_int64(owners, 0);
        json_auto_t *shown = name_owner(index, uid);
        if (streq(json_string_value(shown), name) && n++ == 0)
            *owner = uid;
    }
    if (n == 1 || index->failure)
        return index_check(index, error);
    return error_set(error, ERROR_FAILED, "there is %s user '%.255s'; --user also takes a uid",
                     n > 1 ? "more than one" : "no", name);
}

static json_t *column_json(sqlite3_stmt *statement, int column)
{
    int type = sqlite3_column_type(statement, column);
    return type == SQLITE_INTEGER ? json_integer(sqlite3_column_int64(statement, column))
           : type == SQLITE_TEXT  ? json_text(column_text(statement, column))
                                  : json_null();
}

/* Before the statement's first step, each member is null. */
static json_t *describe_row(struct index *index, sqlite3_stmt *statement)
{
    json_t *about = json_object();
    for (int i = 2; i < sqlite3_column_count(statement); i++) {
        const char *name = sqlite3_column_name(statement, i);
        json_t *value = sqlite3_data_count(statement) > 0 ? column_json(statement, i) : json_null();
        if (streq(name, "uid"))
            json_object_set_new(about, "user",
                                json_is_integer(value)
                                    ? name_owner(index, (uid_t)json_integer_value(value))
                                    : json_null());
        json_object_set_new(about, name, value);
    }
    return about;
}

/* The statement gives a subtotal, the number of rows, and then what the row is about. */
static void take_rows(struct query *query, struct answer *answer)
{
    sqlite3_stmt *statement = start(query);
    struct buffer rows = {0};
    answer->blank = describe_row(query->index, statement);
    while (index_step(query->index, statement)) {
        struct row row = {.about = describe_row(query->index, statement)};
        index_read_subtotal(query->index, statement, 0, &row.subtotal);
        answer->n_all = (uint64_t)sqlite3_column_int64(statement, 1);
        buffer_add(&rows, &row, sizeof(row));
    }
    answer->rows = (struct row *)rows.data;
    answer->n = rows.size / sizeof(struct row);
}

static void find_rows(struct query *query, struct answer *answer)
{
    const struct usage_request *request = query->request;
    size_t used = FIGURE(request->sort, AMOUNT_USED);
    size_t wasted = request->sort == RESOURCE_ENERGY ? used : FIGURE(request->sort, AMOUNT_WASTED);
    if (request->by == PER_JOB) {
        buffer_printf(&query->sql,
                      "SELECT %s, %jd, r.job, r.run, r.cluster, r.name, r.uid, r.account,"
                      " r.partition, r.start_us, r.end_us, r.nodes, r.nodes_expected",
                      subtotal_of(request, PER_JOB), (intmax_t)answer->total.jobs);
        add_source(query, PER_JOB, SINCE, UNTIL);
        buffer_printf(&query->sql, " ORDER BY c.%s DESC, c.%s DESC, r.end_us, r.job",
                      figure_names[wasted], figure_names[used]);
    } else {
        buffer_printf(&query->sql, "SELECT subtotal, count(*) OVER (), name AS \"%s\" FROM ",
                      request->by == PER_USER ? "uid" : grouping_names[request->by]);
        add_period(query, request->by, keys[request->by], "name");
        buffer_printf(&query->sql,
                      " ORDER BY figure(subtotal, %zu) DESC, figure(subtotal, %zu) DESC, name",
                      wasted, used);
    }
    buffer_add_text(&query->sql, " LIMIT " LIMIT);
    take_rows(query, answer);
}

/* A run is in one partition, and may be on many nodes. */
static void find_totals(struct query *query, struct answer *answer)
{
    buffer_add_text(&query->sql,
                    "SELECT name, subtotal, min(name) OVER (), max(name) OVER () FROM ");
    add_period(query, last_filter(query->request, PER_PARTITION),
               label_printf("r.end_us / %jd", (intmax_t)US_PER_DAY).text, "day");
    sqlite3_stmt *days = start(query);
    while (index_step(query->index, days)) {
        struct subtotal subtotal;
        index_read_subtotal(query->index, days, 1, &subtotal);
        answer->first_day = sqlite3_column_int64(days, 2);
        int64_t span = sqlite3_column_int64(days, 3) - answer->first_day;
        answer->days_each = span / BARS_MAX + 1;
        answer->n_bars = (size_t)(span / answer->days_each) + 1;
        int64_t at = (sqlite3_column_int64(days, 0) - answer->first_day) / answer->days_each;
        subtotal_add(&answer->bars[(size_t)at % BARS_MAX], &subtotal);
        subtotal_add(&answer->total, &subtotal);
    }
}

/* A part comes after its job's end, so what changed before the period cannot be of it. */
static void find_problems(struct query *query, struct answer *answer)
{
    const struct usage_request *request = query->request;
    AUTO_BUFFER struct buffer prefix = {0};
    if (request->only[PER_USER])
        buffer_printf(&prefix, "%s/%u/", request->archive, query->owner);
    sqlite3_stmt *problems =
        index_start(query->index,
                    "SELECT problem, count(*) OVER () FROM folders INDEXED BY problems"
                    " WHERE problem IS NOT NULL AND (changed_ns IS NULL OR changed_ns / 1000 >= ?1)"
                    " AND substr(problem, 1, length(?2)) = ?2 ORDER BY problem LIMIT ?3",
                    "iti", request->since_us, buffer_text(&prefix), (int64_t)PROBLEMS_NAMED);
    answer->problems = json_array();
    while (index_step(query->index, problems)) {
        json_array_append_new(answer->problems, column_json(problems, 0));
        answer->n_problems = (uint64_t)sqlite3_column_int64(problems, 1);
    }
}

void query_answer(struct index *index, uid_t owner, struct answer *answer)
{
    struct query query = {index, answer->request, .owner = owner};
    find_totals(&query, answer);
    find_rows(&query, answer);
    find_problems(&query, answer);
}
