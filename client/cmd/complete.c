#include "client/cmd/complete.h"

#include <stdio.h>

#include "client/archive/layout.h"
#include "client/archive/search.h"
#include "client/cmd/session.h"
#include "client/cmd/shell.h"
#include "client/selftest/checks.h"
#include "client/top/rows.h"
#include "client/usage/usage.h"
#include "record/limits.h"
#include "record/record.h"
#include "util/clock.h"

/* A shell must not hang on a daemon that does. */
#define PATIENCE_NS (2 * NS_PER_S)
#define FINISHED_JOBS 100

struct completion {
    const struct verb *const *verbs;
    size_t n_verbs;
    struct shell_line line;
    const char *typed;

    /* What the words before the last have said. */
    const struct verb *verb;
    const char *family;
    const char *socket, *archive;
    size_t n_operands;
    bool no_more_options;
    bool explain;
    bool metrics; /* only those are offered, without their prefix */

    const char *stem; /* the part of the last word that is being completed */
    bool is_operand;
    const char *answer;
    json_t *offered;
    struct buffer out;
};

static void offer(struct completion *c, const char *prefix, const char *name)
{
    AUTO_BUFFER struct buffer whole = {0};
    buffer_printf(&whole, "%s%s", prefix, name);
    const char *word = buffer_text(&whole), *more = skip_prefix(word, c->stem);
    /* Before "--", such a name would be taken for an option. */
    if (!*name || !more || (c->is_operand && *word == '-' && !c->no_more_options) ||
        json_object_get(c->offered, word))
        return;
    json_object_set_new(c->offered, word, json_true());
    shell_add_completion(&c->line, c->typed, more, &c->out);
}

static void offer_all(struct completion *c, const char *const *names)
{
    for (; *names; names++)
        offer(c, "", *names);
}

/* Takes the parameters. Whatever goes wrong, there is just nothing to offer. */
static void offer_listed(struct completion *c, const char *method, json_t *params, const char *list,
                         const char *key)
{
    json_auto_t *taken = params, *result = NULL;
    struct args args = {.socket = c->socket, .timeout_ns = PATIENCE_NS, .params = taken};
    struct error ignored;
    enum fallback fallback = streq(list, "events") ? FALLBACK_PRIVATE : FALLBACK_NONE;
    if (session_call(&args, fallback, method, &result, &ignored) < 0)
        return;
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(result, list), i, item) {
        /* Thousands of tracepoints would hide the rest, until something has been typed. */
        if (!*c->stem && streq(json_get_text(item, "kind"), "tracepoint"))
            continue;
        const char *name = json_get_text(item, key);
        name = c->metrics ? skip_prefix(name, METRIC_PREFIX) : name;
        if (name && (!json_object_get(item, "unavailable") || c->explain))
            offer(c, "", name);
    }
}

static void offer_archived(struct completion *c)
{
    AUTO_FREE char *directory = NULL;
    struct error ignored;
    if (archive_find(c->archive, &directory, &ignored) < 0 || !directory)
        return;
    AUTO_ARCHIVE_FILES struct archive_files *files =
        archive_files_new(directory, PATIENCE_NS, NULL);
    json_auto_t *names = json_array();
    archive_search_recent(files, geteuid(), FINISHED_JOBS, names);
    for (size_t i = 0; i < json_array_size(names); i++)
        offer(c, "", json_string_value(json_array_get(names, i)));
}

static void offer_jobs(struct completion *c)
{
    static const char *const of_running_jobs[] = {"watch", "pause", "job stop"};
    offer_listed(c, "job.list", json_object(), "jobs", "job");
    for (size_t i = 0; i < ARRAY_SIZE(of_running_jobs); i++)
        if (streq(c->verb->name, of_running_jobs[i]))
            return;
    offer_listed(c, "job.history", json_pack("{s:i}", "limit", FINISHED_JOBS), "summaries", "job");
    if (c->verb == &verb_report || c->verb == &verb_compare)
        offer_archived(c);
}

static void offer_watches(struct completion *c)
{
    offer_listed(c, "watch.list", json_object(), "watches", "watch");
}

static void skip_past_last(struct completion *c, const char *separators)
{
    for (const char *at; (at = strpbrk(c->stem, separators));)
        c->stem = at + 1;
}

static void offer_events(struct completion *c)
{
    skip_past_last(c, ",{");
    offer_listed(c, "events.list", json_object(), "events", "name");
}

static void offer_formats(struct completion *c)
{
    for (size_t i = 0; format_at(i); i++)
        if (format_at(i)->item || c->verb->takes & (TAKES_STREAM | TAKES_FILTER))
            offer(c, "", format_at(i)->name);
}

static void offer_values(struct completion *c, const struct flag *option)
{
    const char *name = option->name, *operand = option->operand;
    c->metrics = streq(name, "metrics");
    if (streq(operand, "LIST"))
        skip_past_last(c, ",");
    if (streq(operand, "FILE") || streq(operand, "PATH") || streq(operand, "DIR") ||
        streq(operand, "PATTERN"))
        c->answer = "files";
    else if (!c->verb)
        return;
    else if (streq(name, "job"))
        offer_jobs(c);
    else if (streq(name, "id"))
        offer_watches(c);
    else if (c->metrics || streq(name, "events") || streq(name, "event") || streq(name, "stacks"))
        offer_events(c);
    else if (streq(name, "format"))
        offer_formats(c);
    else if (streq(name, "mode"))
        offer_all(c, (const char *const[]){"user", "kernel", "all", NULL});
    else if (streq(name, "target"))
        offer_all(c, (const char *const[]){TARGET_KEYS, NULL});
    else if (streq(name, "by"))
        offer_all(c, grouping_names);
    else if (streq(name, "sort") && c->verb == &verb_usage)
        offer_all(c, resource_names);
    else if (streq(name, "sort"))
        for (enum quantity by = 0; by < QUANTITIES; by++)
            offer(c, *c->stem == '-' ? "-" : "", quantity_name(by));
}

static unsigned takes_of(const struct completion *c)
{
    return c->verb ? c->verb->takes : 0;
}

static void offer_options(struct completion *c)
{
    for (const struct flag *flag = NULL; (flag = args_next_flag(takes_of(c), flag));)
        offer(c, "--", flag->name);
    if (c->line.n == 2)
        offer(c, "--", "version");
}

/* What follows the family's name, if the verb is of the family that has been typed, if any. */
static const char *own_name(const struct completion *c, const struct verb *verb)
{
    return c->family ? skip_prefix(skip_prefix(verb->name, c->family) ?: "", " ") : verb->name;
}

static void offer_verbs(struct completion *c)
{
    for (size_t i = 0; i < c->n_verbs; i++) {
        const char *name = own_name(c, c->verbs[i]) ?: "";
        AUTO_FREE char *word = strndup(name, strcspn(name, " "));
        offer(c, "", word);
    }
}

/* The synopsis tells what a verb's operands are. */
static void offer_operands(struct completion *c)
{
    const char *first = c->verb->synopsis + (*c->verb->synopsis == '[');
    c->is_operand = c->n_operands < c->verb->max_operands;
    if (!c->is_operand) {
        offer_options(c);
    } else if (c->verb == &verb_events) {
        offer_events(c);
    } else if (c->verb == &verb_selftest) {
        for (size_t row = 0; *checks_topic(row).text; row++)
            offer(c, "", checks_topic(row).text);
    } else if (skip_prefix(first, "WATCH")) {
        offer_watches(c);
    } else if (!skip_prefix(first, "ID") &&
               !(c->verb == &verb_compare && *c->stem >= '0' && *c->stem <= '9')) {
        c->answer = "files";
    } else if (c->verb != &verb_job_start) {
        offer_jobs(c);
    }
}

/* As getopt_long() would: by a name or its start, or by the first letter that takes a value.
 * `value` is that value if the word holds it, and otherwise NULL. */
static const struct flag *find_option(const struct completion *c, const char *word,
                                      const char **value)
{
    const struct flag *found = NULL;
    const char *name = skip_prefix(word, "--");
    size_t size = name ? strcspn(name, "=") : 0;
    for (const struct flag *flag = NULL; name && (flag = args_next_flag(takes_of(c), flag));) {
        *value = name[size] ? name + size + 1 : NULL;
        if (strncmp(flag->name, name, size) == 0 && (!found || !flag->name[size]))
            found = flag;
    }
    for (const char *letter = word + 1; !name && *letter; letter++) {
        *value = letter[1] ? letter + 1 : NULL;
        for (const struct flag *flag = NULL; (flag = args_next_flag(takes_of(c), flag));)
            if (flag->letter == *letter && flag->operand)
                return flag;
    }
    return found;
}

static bool read_verb(struct completion *c, const char *word)
{
    for (size_t i = 0; i < c->n_verbs; i++) {
        const char *rest = skip_prefix(own_name(c, c->verbs[i]) ?: "", word) ?: "?";
        if (*rest == '\0')
            c->verb = c->verbs[i];
        else if (*rest == ' ')
            c->family = word;
        else
            continue;
        c->no_more_options = false;
        return true;
    }
    return false;
}

/* Returns the word at which a command starts, or 0. */
static size_t answer(struct completion *c)
{
    size_t last = c->line.n - 1;
    for (size_t i = 1; i <= last; i++) {
        const char *word = c->line.words[i], *value = NULL;
        bool is_option = *word == '-' && (word[1] || i == last) && !c->no_more_options;
        const struct flag *option = is_option ? find_option(c, word, &value) : NULL;
        if (is_option && i < last && streq(word, "--")) {
            c->no_more_options = true;
        } else if (option && (i < last || (value && option->operand))) {
            c->explain |= streq(option->name, "explain");
            value = option->operand ? value ?: c->line.words[++i] : NULL;
            if (value && i == last) {
                c->stem = value;
                offer_values(c, option);
            }
            c->socket = streq(option->name, "socket") ? value : c->socket;
            c->archive = streq(option->name, "archive") ? value : c->archive;
        } else if (is_option) {
            if (i == last)
                offer_options(c);
        } else if (c->verb && c->verb->takes & TAKES_COMMAND) {
            return i;
        } else if (i == last) {
            (c->verb ? offer_operands : offer_verbs)(c);
        } else if (c->verb) {
            c->n_operands++;
        } else if (!read_verb(c, word)) {
            break;
        }
    }
    return 0;
}

int complete(const struct verb *const *verbs, size_t n_verbs, const char *text, const char *typed)
{
    const char *socket = getenv("HPCD_SOCKET");
    struct completion c = {
        .verbs = verbs,
        .n_verbs = n_verbs,
        .typed = typed,
        .socket = socket && *socket ? socket : NULL,
        .answer = "words",
        .offered = json_object(),
    };
    int r = shell_split(text, &c.line);
    if (r == 0) {
        c.stem = c.line.words[c.line.n - 1];
        size_t command = answer(&c);
        if (command > 0)
            printf("command\n%.*s\n", (int)c.line.starts[command], text);
        else
            printf("%s\n%s", c.answer, buffer_text(&c.out));
    }
    shell_line_free(&c.line);
    json_decref(c.offered);
    buffer_free(&c.out);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
