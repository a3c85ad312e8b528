#include "client/report/thresholds.h"

#include <fcntl.h>
#include <math.h>
#include <strings.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/statements.h"
#include "util/text.h"
#include "util/units.h"

#define FILE_SIZE_MAX 65536
#define AT(member) #member, offsetof(struct thresholds, member)

static const struct threshold {
    const char *name;
    size_t offset;
    enum {
        KIND_TIME,
        KIND_SHARE,
        KIND_NUMBER
    } kind;
    const char *preset;
    bool always_on;
} keys[] = {
    {AT(min_elapsed), KIND_TIME, "2s", true},
    {AT(min_job_elapsed), KIND_TIME, "5s", true},
    {AT(min_coverage), KIND_SHARE, "75%", true},
    {AT(min_counted), KIND_TIME, "1s", true},
    {AT(unused_nodes), KIND_SHARE, "5%", false},
    {AT(idle_cpus), KIND_SHARE, "60%", false},
    {AT(excess_cpus), KIND_SHARE, "10%", false},
    {AT(one_busy_cpu), KIND_SHARE, "90%", false},
    {AT(uneven_nodes), KIND_SHARE, "50%", false},
    {AT(oversubscription), KIND_SHARE, "30%", false},
    {AT(contention), KIND_SHARE, "30%", false},
    {AT(out_of_memory), KIND_NUMBER, "1", false},
    {AT(memory_growth), KIND_SHARE, "25%", false},
    {AT(memory_growth_time), KIND_TIME, "10s", true},
    {AT(memory_unused), KIND_SHARE, "40%", false},
    {AT(paging_wait), KIND_SHARE, "10%", false},
    {AT(paging_faults), KIND_NUMBER, "200", false},
    {AT(stalled), KIND_SHARE, "25%", false},
    {AT(stalled_time), KIND_TIME, "30m", true},
    {AT(serial_phase), KIND_SHARE, "12%", false},
    {AT(rank_imbalance), KIND_SHARE, "15%", false},
    {AT(mpi_wait), KIND_SHARE, "50%", false},
    {AT(openmp_wait), KIND_SHARE, "25%", false},
    {AT(io_wait), KIND_SHARE, "25%", false},
    {AT(io_wait_rate), KIND_NUMBER, "50", true},
    {AT(small_io), KIND_SHARE, "20%", false},
    {AT(small_io_bytes), KIND_NUMBER, "1024", true},
    {AT(many_files), KIND_SHARE, "25%", false},
    {AT(low_ipc), KIND_NUMBER, "0.4", false},
    {AT(memory_bound), KIND_SHARE, "40%", false},
    {AT(memory_bound_traffic), KIND_SHARE, "70%", true},
    {AT(unvectorised), KIND_SHARE, "20%", false},
    {AT(unvectorised_scalar), KIND_SHARE, "10%", true},
    {AT(idle_gpu), KIND_SHARE, "15%", false},
    {AT(time_unused), KIND_SHARE, "25%", false},
    {AT(time_unused_saving), KIND_TIME, "15m", true},
};

_Static_assert(ARRAY_SIZE(keys) <= THRESHOLD_KEYS_MAX, "each key has room for a link");

struct loading {
    struct thresholds *thresholds;
    unsigned set_on[ARRAY_SIZE(keys)][2]; /* the threshold, and its link */
};

/* Digits with at most one point, and then the unit. NaN for anything else. */
static double parse_decimal(const char *text, const char *unit)
{
    char *end;
    double value = strtod(text, &end);
    bool plain = end > text && end == text + strspn(text, "0123456789.");
    return plain && streq(end + strspn(end, " \t"), unit) ? value : NAN;
}

static int set(struct thresholds *thresholds, const struct threshold *key, const char *text,
               struct error *error)
{
    static const char *const forms[] = {
        [KIND_TIME] = "a time with its unit, up to 365d",
        [KIND_SHARE] = "a percentage above 0% and up to 100%",
        [KIND_NUMBER] = "a number above 0 and up to 1000000000, with a point and no commas",
    };
    double *field = (double *)((char *)thresholds + key->offset), value = NAN;
    uint64_t ns;
    if (!key->always_on && strcasecmp(text, "off") == 0) {
        *field = NAN;
        return 0;
    }
    bool valid;
    if (key->kind == KIND_TIME) {
        valid = parse_duration(text, &ns) == 0 && ns <= 365 * NS_PER_DAY;
        value = valid ? (double)ns : value;
    } else {
        value = key->kind == KIND_SHARE ? parse_decimal(text, "%") / 100 : parse_decimal(text, "");
        valid = value > 0 && value <= (key->kind == KIND_SHARE ? 1 : 1e9);
    }
    if (!valid)
        return error_set(error, ERROR_FAILED, "%s takes %s, such as %s%s; not '%.80s'", key->name,
                         forms[key->kind], key->preset, key->always_on ? "" : ", or off", text);
    *field = value;
    return 0;
}

/* A page makes it a link, so it must be no other kind of URL. */
static int set_link(char *link, const char *name, const char *text, struct error *error)
{
    bool plain = strlen(text) < LINK_SIZE &&
                 (strncmp(text, "https://", 8) == 0 || strncmp(text, "http://", 7) == 0);
    for (const char *at = text; *at; at++)
        plain &= *at > ' ' && *at <= '~' && *at != '"' && *at != '\'';
    if (!plain)
        return error_set(error, ERROR_FAILED,
                         "%s takes an https:// or http:// address of up to %d ASCII characters, "
                         "with no blank or quote; not '%.80s'",
                         name, LINK_SIZE - 1, text);
    memcpy(link, text, strlen(text) + 1);
    return 0;
}

static char *unquote(char *text)
{
    size_t n = strlen(text);
    if (n < 2 || (*text != '"' && *text != '\'') || text[n - 1] != *text)
        return text;
    text[n - 1] = '\0';
    return text + 1;
}

static int parse_statement(char *statement, unsigned line, void *context, struct error *error)
{
    struct loading *loading = context;
    char *value = strchr(statement, '=');
    if (!value)
        return error_set(error, ERROR_FAILED, "expected 'key = value' and found '%.80s'%s",
                         statement, *statement == '[' ? "; the file has no sections" : "");
    *value = '\0';
    struct suggestions nearest = {.typed = text_trim(statement)};
    value = unquote(text_trim(value + 1));
    for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
        struct label link = label_printf("%s_link", keys[k].name);
        bool is_link = !keys[k].always_on && strcasecmp(link.text, nearest.typed) == 0;
        suggestions_offer(&nearest, keys[k].name);
        if (!is_link && strcasecmp(keys[k].name, nearest.typed) != 0)
            continue;
        if (loading->set_on[k][is_link])
            return error_set(error, ERROR_FAILED,
                             "%s was already set on line %u; remove one of them",
                             is_link ? link.text : keys[k].name, loading->set_on[k][is_link]);
        loading->set_on[k][is_link] = line;
        return is_link ? set_link(loading->thresholds->links[k], link.text, value, error)
                       : set(loading->thresholds, &keys[k], value, error);
    }
    return error_set(error, ERROR_FAILED, "unknown key '%.80s'%s", nearest.typed,
                     suggestions_advice(&nearest, "; see report.conf in hpcctl(1)"));
}

int thresholds_load(const char *path, struct thresholds *thresholds, struct error *error)
{
    struct thresholds read = {0};
    int r = 0;
    for (size_t k = 0; r == 0 && k < ARRAY_SIZE(keys); k++)
        r = set(&read, &keys[k], keys[k].preset, error);
    if (r < 0)
        return r;
    const char *name = path ?: THRESHOLDS_PATH;
    AUTO_BUFFER struct buffer text = {0};
    r = file_read(AT_FDCWD, name, FILE_SIZE_MAX, &text);
    if (r == -EFBIG)
        return error_set(error, ERROR_FAILED, "%s is over 64 KiB, so it is no file of thresholds",
                         name);
    if (r < 0 && (path || r != -ENOENT))
        return error_set(error, ERROR_FAILED,
                         "cannot read %s: %s; '--thresholds /dev/null' gives the defaults", name,
                         strerror(-r));
    struct loading loading = {.thresholds = &read};
    if (r == 0 && text.size > 0 &&
        (r = statements_walk((char *)buffer_text(&text), text.size, name, parse_statement, &loading,
                             error)) < 0) {
        error->kind = ERROR_FAILED;
        return r;
    }
    /* A site that sets only the first key means it for jobs too, which have the second. */
    if (*loading.set_on[0] && !*loading.set_on[1])
        read.min_job_elapsed = read.min_elapsed;
    *thresholds = read;
    return 0;
}

const char *thresholds_link(const struct thresholds *thresholds, size_t offset)
{
    for (size_t k = 0; k < ARRAY_SIZE(keys); k++)
        if (keys[k].offset == offset && *thresholds->links[k])
            return thresholds->links[k];
    return NULL;
}

void thresholds_format(const struct thresholds *thresholds, struct buffer *out)
{
    for (const struct threshold *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
        double value = *(const double *)((const char *)thresholds + key->offset);
        buffer_printf(out, "%s = ", key->name);
        if (isnan(value))
            buffer_add_text(out, "off\n");
        else if (key->kind == KIND_TIME)
            buffer_printf(out, "%s\n", label_interval((uint64_t)value).text);
        else
            buffer_printf(out, key->kind == KIND_SHARE ? "%.10g%%\n" : "%.10g\n",
                          key->kind == KIND_SHARE ? 100 * value : value);
        if (*thresholds->links[key - keys])
            buffer_printf(out, "%s_link = \"%s\"\n", key->name, thresholds->links[key - keys]);
    }
}
