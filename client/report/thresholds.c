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
    {AT(min_coverage), KIND_SHARE, "75%", true},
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
    {AT(low_ipc), KIND_NUMBER, "0.4", false},
    {AT(idle_gpu), KIND_SHARE, "15%", false},
    {AT(time_unused), KIND_SHARE, "25%", false},
    {AT(time_unused_saving), KIND_TIME, "15m", true},
};

struct loading {
    struct thresholds *thresholds;
    unsigned set_on[ARRAY_SIZE(keys)];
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
    for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
        suggestions_offer(&nearest, keys[k].name);
        if (strcasecmp(keys[k].name, nearest.typed) != 0)
            continue;
        if (loading->set_on[k])
            return error_set(error, ERROR_FAILED,
                             "%s was already set on line %u; remove one of them", keys[k].name,
                             loading->set_on[k]);
        loading->set_on[k] = line;
        return set(loading->thresholds, &keys[k], unquote(text_trim(value + 1)), error);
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
    if (r == 0 && text.size > 0 &&
        (r = statements_walk((char *)buffer_text(&text), text.size, name, parse_statement,
                             &(struct loading){.thresholds = &read}, error)) < 0) {
        error->kind = ERROR_FAILED;
        return r;
    }
    *thresholds = read;
    return 0;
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
    }
}
