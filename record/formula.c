#include "record/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "util/units.h"

#define DEPTH_MAX 32
#define HEIGHT_MAX 256 /* values that wait at once */

/* How tightly a thing binds, loosest first. */
enum level {
    LEVEL_IF,
    LEVEL_OR,
    LEVEL_XOR,
    LEVEL_AND,
    LEVEL_ORDER,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_OPERAND
};

static const struct operation {
    const char *text;
    enum formula_op op;
    enum level level; /* that of an operand for a function */
} operators[] = {
    {"|", STEP_OR, LEVEL_OR},
    {"&", STEP_AND, LEVEL_AND},
    {"<", STEP_LESS, LEVEL_ORDER},
    {">", STEP_GREATER, LEVEL_ORDER},
    {"+", STEP_ADD, LEVEL_SUM},
    {"-", STEP_SUBTRACT, LEVEL_SUM},
    {"*", STEP_MULTIPLY, LEVEL_PRODUCT},
    {"/", STEP_DIVIDE, LEVEL_PRODUCT},
    {"%", STEP_REMAINDER, LEVEL_PRODUCT},
    {"min", STEP_MIN, LEVEL_OPERAND},
    {"max", STEP_MAX, LEVEL_OPERAND},
    {"whole_node", STEP_WHOLE_NODE, LEVEL_OPERAND},
    {"xor", STEP_XOR, LEVEL_OPERAND},
    /* Other spellings, which are never written. */
    {"d_ratio", STEP_DIVIDE, LEVEL_OPERAND},
    {"^", STEP_XOR, LEVEL_XOR},
};

/* perf's functions that take a name, and are the resolver's to answer. */
static const char *const questions[] = {"has_event", "source_count", "strcmp_cpuid_str"};

struct parser {
    const char *text;
    const char *at;
    bool perf;
    formula_resolver *resolve;
    void *context;
    struct error *error;
    unsigned depth;
    unsigned height; /* how many values the steps so far leave */
    struct formula formula;
    size_t n_lets; /* their values are the lowest, in this order */
    const char *lets[HEIGHT_MAX];
};

static unsigned operands_of(enum formula_op op)
{
    return op == STEP_IF ? 3 : op >= STEP_ADD ? 2 : op >= STEP_NEGATE;
}

/* A dash is part of a name, as in task-clock. */
static size_t name_length(const char *text)
{
    size_t n = isalpha((unsigned char)*text) || *text == '_';
    while (n > 0 && text[n] && (isalnum((unsigned char)text[n]) || strchr("_.-", text[n])))
        n++;
    return n;
}

static size_t perf_word_length(const char *text)
{
    size_t n = *text == '#';
    for (;; n++) {
        if (text[n] == '\\' && text[n + 1] && strchr("-,=", text[n + 1]))
            n++;
        else if (!text[n] || !(isalnum((unsigned char)text[n]) || strchr("_.:@", text[n])))
            return n;
    }
}

bool formula_is_name(const char *text)
{
    return *text && !text[name_length(text)] && !streq(text, "seconds");
}

static char peek(struct parser *parser)
{
    parser->at += strspn(parser->at, " \t");
    return *parser->at;
}

static int expected(struct parser *parser, const char *what)
{
    if (!peek(parser))
        return error_set(parser->error, ERROR_EVENT, "expected %s at the end of '%.200s'", what,
                         parser->text);
    return error_set(parser->error, ERROR_EVENT, "expected %s at '%.20s' in '%.200s'", what,
                     parser->at, parser->text);
}

/* The length of the name or keyword that comes next, or 0. */
static size_t peek_name(struct parser *parser)
{
    char c = peek(parser);
    if (!parser->perf)
        return name_length(parser->at);
    return isdigit((unsigned char)c) || c == '.' ? 0 : perf_word_length(parser->at);
}

/* Puts the result in place of the last step and its operands, if those are constant enough. */
static void fold(struct formula *formula)
{
    struct formula_step *end = formula->steps + formula->n;
    size_t n = operands_of(end[-1].op) + 1;
    for (size_t i = 2; i <= n; i++)
        if ((end - i)->op != STEP_NUMBER)
            return;
    double value = n == 1 || end[-1].op == STEP_WHOLE_NODE
                       ? NAN
                       : formula_evaluate(&(struct formula){.n = n, .steps = end - n}, NULL, NAN);
    if (!isfinite(value))
        return;
    *(end - n) = (struct formula_step){.op = STEP_NUMBER, .number = value};
    formula->n -= n - 1;
}

static int emit(struct parser *parser, struct formula_step step)
{
    if (parser->formula.n == FORMULA_STEPS_MAX)
        return error_set(parser->error, ERROR_EVENT,
                         "with the metrics that it uses, the formula has more than %d numbers, "
                         "names and operators; simplify it",
                         FORMULA_STEPS_MAX);
    parser->height = parser->height + 1 - operands_of(step.op);
    if (parser->height >= HEIGHT_MAX)
        return error_set(parser->error, ERROR_EVENT,
                         "with the metrics that it uses, the formula holds %d values at once; "
                         "simplify it",
                         HEIGHT_MAX);
    parser->formula.steps[parser->formula.n++] = step;
    if (parser->perf)
        fold(&parser->formula);
    return 0;
}

/* Takes a sign or a whole word, if that comes next. */
static bool take(struct parser *parser, const char *token)
{
    size_t n = peek_name(parser) ?: 1;
    bool found = strlen(token) == n && strncmp(parser->at, token, n) == 0;
    parser->at += found ? n : 0;
    return found;
}

static const struct operation *take_operator(struct parser *parser, enum level level)
{
    /* Whoever writes ^ in a set most likely means a power. */
    if (level == LEVEL_XOR && !parser->perf)
        return NULL;
    for (const struct operation *o = operators; o < operators + ARRAY_SIZE(operators); o++)
        if (o->level == level && take(parser, o->text))
            return o;
    return NULL;
}

static int require(struct parser *parser, const char *token)
{
    return take(parser, token) ? 0 : expected(parser, label_printf("'%s'", token).text);
}

static int emit_op(struct parser *parser, enum formula_op op)
{
    return emit(parser, (struct formula_step){.op = op});
}

/* Moves the next bytes to the end of the name, but for their backslashes. */
static int take_into(struct parser *parser, size_t length, char name[FORMULA_NAME_MAX + 1])
{
    size_t n = strlen(name);
    if (length == 0)
        return expected(parser, "a name");
    if (n + length > FORMULA_NAME_MAX)
        return expected(parser, label_printf("a name of up to %d bytes", FORMULA_NAME_MAX).text);
    for (; length-- > 0; parser->at++)
        if (*parser->at != '\\')
            name[n++] = *parser->at;
    name[n] = '\0';
    return 0;
}

static int take_argument(struct parser *parser, char name[FORMULA_NAME_MAX + 1])
{
    int r = peek(parser) == '(' ? take_into(parser, 1, name) : expected(parser, "'('");
    peek(parser);
    r = r ?: take_into(parser, perf_word_length(parser->at), name);
    return r ?: peek(parser) == ')' ? take_into(parser, 1, name) : expected(parser, "')'");
}

static int parse_name(struct parser *parser)
{
    char name[FORMULA_NAME_MAX + 1] = "";
    int r = take_into(parser, peek_name(parser), name);
    for (size_t i = 0; r == 0 && parser->perf && i < ARRAY_SIZE(questions); i++)
        if (streq(name, questions[i]))
            r = take_argument(parser, name);
    if (r < 0)
        return r;
    if (streq(name, parser->perf ? "duration_time" : "seconds"))
        return emit_op(parser, STEP_SECONDS);
    for (size_t i = parser->n_lets; i-- > 0;)
        if (skip_prefix(parser->lets[i], name) && name_length(parser->lets[i]) == strlen(name))
            return emit(parser, (struct formula_step){.op = STEP_RECALL,
                                                      .input = parser->height - 1 - (unsigned)i});
    const struct formula *meaning;
    r = parser->resolve(name, parser->context, &meaning, parser->error);
    for (size_t i = 0; r == 0 && i < meaning->n; i++)
        r = emit(parser, meaning->steps[i]);
    return r;
}

static int parse_number(struct parser *parser)
{
    char *end;
    double number = strtod(parser->at, &end);
    if (end == parser->at || !isfinite(number))
        return expected(parser, "a number below 1e308");
    parser->at = end;
    return emit(parser, (struct formula_step){.op = STEP_NUMBER, .number = number});
}

static int parse_level(struct parser *parser, enum level level);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MAX */
static int parse_nested(struct parser *parser, enum level level)
{
    if (++parser->depth > DEPTH_MAX)
        return error_set(parser->error, ERROR_EVENT,
                         "the formula is nested more than %d deep; simplify it", DEPTH_MAX);
    int r = parse_level(parser, level);
    parser->depth--;
    return r;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int parse_operand(struct parser *parser)
{
    /* Without a bracket after it, a function's name is a name like any other. */
    const char *start = parser->at;
    const struct operation *function = take_operator(parser, LEVEL_OPERAND);
    if (function && take(parser, "(")) {
        int r = parse_nested(parser, LEVEL_IF);
        if (r == 0 && operands_of(function->op) == 2)
            r = require(parser, ",") ?: parse_nested(parser, LEVEL_IF);
        return r ?: require(parser, ")") ?: emit_op(parser, function->op);
    }
    parser->at = start;

    char c = peek(parser);
    if (peek_name(parser) > 0)
        return parse_name(parser);
    if (isdigit((unsigned char)c) || c == '.')
        return parse_number(parser);
    if (take(parser, "-"))
        return parse_nested(parser, LEVEL_OPERAND) ?: emit_op(parser, STEP_NEGATE);
    if (take(parser, "("))
        return parse_nested(parser, LEVEL_IF) ?: require(parser, ")");
    return expected(parser, "a number, a name or '('");
}

/* What follows an `if`. The value if true began at step `first`. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int parse_conditional(struct parser *parser, size_t first)
{
    struct formula *formula = &parser->formula;
    size_t condition = formula->n;
    int r = parse_level(parser, LEVEL_OR) ?: require(parser, "else");
    size_t otherwise = formula->n;
    r = r ?: parse_nested(parser, LEVEL_IF);
    if (r < 0 || !parser->perf || formula->steps[otherwise - 1].op != STEP_NUMBER)
        return r ?: emit_op(parser, STEP_IF);
    bool holds = formula->steps[otherwise - 1].number != 0;
    size_t n = holds ? condition - first : formula->n - otherwise;
    memmove(formula->steps + first, formula->steps + (holds ? first : otherwise),
            n * sizeof(*formula->steps));
    formula->n = first + n;
    parser->height -= 2;
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int parse_level(struct parser *parser, enum level level)
{
    if (level == LEVEL_OPERAND)
        return parse_operand(parser);
    size_t first = parser->formula.n;
    int r = parse_level(parser, level + 1);
    if (r == 0 && level == LEVEL_IF && take(parser, "if"))
        return parse_conditional(parser, first);
    for (const struct operation *o; r == 0 && (o = take_operator(parser, level));)
        r = parse_level(parser, level + 1) ?: emit_op(parser, o->op);
    return r;
}

/* Any number of "let NAME = VALUE;". Without a name after it, `let` is a name itself. */
static int parse_lets(struct parser *parser)
{
    for (;;) {
        const char *start = parser->at;
        size_t length = !parser->perf && take(parser, "let") ? peek_name(parser) : 0;
        const char *name = parser->at;
        parser->at = length > 0 ? name + length : start;
        if (length == 0)
            return 0;
        int r = require(parser, "=") ?: parse_level(parser, LEVEL_IF) ?: require(parser, ";");
        if (r < 0)
            return r;
        parser->lets[parser->n_lets++] = name;
    }
}

static int parse(const char *text, bool perf, formula_resolver *resolve, void *context,
                 struct formula *formula, struct error *error)
{
    AUTO_FREE struct formula_step *steps = malloc(FORMULA_STEPS_MAX * sizeof(*steps));
    if (!steps)
        return error_memory(error);
    struct parser parser = {.text = text,
                            .at = text,
                            .perf = perf,
                            .resolve = resolve,
                            .context = context,
                            .error = error,
                            .formula.steps = steps};
    int r = parse_lets(&parser) ?: parse_level(&parser, LEVEL_IF);
    if (r == 0 && peek(&parser))
        r = expected(&parser, "an operator");
    for (size_t i = 0; r == 0 && i < parser.n_lets; i++)
        r = emit_op(&parser, STEP_LET);
    for (size_t i = 0; i < parser.formula.n; i++) {
        parser.formula.uses_time |= steps[i].op == STEP_SECONDS;
        parser.formula.whole_node |= steps[i].op == STEP_WHOLE_NODE;
    }
    if (r == 0 && formula_copy(&parser.formula, formula) < 0)
        r = error_memory(error);
    return r;
}

int formula_parse(const char *text, formula_resolver *resolve, void *context,
                  struct formula *formula, struct error *error)
{
    return parse(text, false, resolve, context, formula, error);
}

int formula_parse_perf(const char *text, formula_resolver *resolve, void *context,
                       struct formula *formula, struct error *error)
{
    return parse(text, true, resolve, context, formula, error);
}

/* The first step of the operand whose last is `last`. */
static const struct formula_step *start_of(const struct formula_step *last)
{
    for (unsigned wanted = operands_of(last->op); wanted > 0; wanted += operands_of(last->op) - 1)
        last--;
    return last;
}

/* Writes what ends at `step`, in brackets if it binds less tightly than `least`. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by FORMULA_STEPS_MAX */
static void write_from(const struct formula_step *step, enum level least, const char *const *names,
                       struct buffer *out)
{
    const struct operation *o = operators, *end = operators + ARRAY_SIZE(operators);
    while (o < end && o->op != step->op)
        o++;
    enum level level = step->op == STEP_IF ? LEVEL_IF : o < end ? o->level : LEVEL_OPERAND;
    const struct formula_step *before = operands_of(step->op) > 1 ? start_of(step - 1) - 1 : NULL;
    buffer_add_text(out, level < least ? "(" : "");
    if (step->op == STEP_NUMBER) {
        struct label brief = label_printf("%.15g", step->number);
        buffer_printf(out, "%.*g", strtod(brief.text, NULL) == step->number ? 15 : 17,
                      step->number);
    } else if (step->op == STEP_INPUT || step->op == STEP_SECONDS) {
        buffer_add_text(out, step->op == STEP_INPUT ? names[step->input] : "seconds");
    } else if (step->op == STEP_NEGATE) {
        buffer_add_text(out, "-");
        write_from(step - 1, LEVEL_OPERAND, names, out);
    } else if (before && step->op == STEP_IF) {
        write_from(start_of(before) - 1, LEVEL_OR, names, out);
        buffer_add_text(out, " if ");
        write_from(before, LEVEL_OR, names, out);
        buffer_add_text(out, " else ");
        write_from(step - 1, LEVEL_IF, names, out);
    } else if (o < end) {
        bool function = level == LEVEL_OPERAND;
        if (function)
            buffer_printf(out, "%s(", o->text);
        if (before) {
            write_from(before, function ? LEVEL_IF : level, names, out);
            buffer_printf(out, "%s%s ", function ? "" : " ", function ? "," : o->text);
        }
        write_from(step - 1, function ? LEVEL_IF : level + 1, names, out);
        buffer_add_text(out, function ? ")" : "");
    }
    buffer_add_text(out, level < least ? ")" : "");
}

void formula_write(const struct formula *formula, const char *const *names, struct buffer *out)
{
    write_from(formula->steps + formula->n - 1, LEVEL_IF, names, out);
}

int formula_copy(const struct formula *formula, struct formula *copy)
{
    struct formula_step *steps = array_new(formula->n, sizeof(*steps));
    if (!steps)
        return -ENOMEM;
    memcpy(steps, formula->steps, formula->n * sizeof(*steps));
    *copy = *formula;
    copy->steps = steps;
    return 0;
}

void formula_free(struct formula *formula)
{
    free(formula->steps);
    *formula = (struct formula){0};
}

bool formula_equal(const struct formula *a, const struct formula *b)
{
    for (size_t i = 0; a->n == b->n && i < a->n; i++)
        if (a->steps[i].op != b->steps[i].op || a->steps[i].input != b->steps[i].input ||
            a->steps[i].number != b->steps[i].number)
            return false;
    return a->n == b->n;
}

static double combine(enum formula_op op, double a, double b)
{
    if (op == STEP_LET)
        return b;
    if (isnan(a) || isnan(b))
        return NAN;
    switch (op) {
    case STEP_ADD:
        return a + b;
    case STEP_SUBTRACT:
        return a - b;
    case STEP_MULTIPLY:
        return a * b;
    case STEP_DIVIDE:
        return b == 0 ? NAN : a / b;
    case STEP_REMAINDER: /* of whole numbers */
        return fabs(a) < 0x1p63 && fabs(b) < 0x1p63 && fabs(b) >= 1
                   ? (double)((int64_t)a % (int64_t)b)
                   : NAN;
    case STEP_LESS:
        return a < b;
    case STEP_GREATER:
        return a > b;
    case STEP_AND:
        return a != 0 && b != 0;
    case STEP_XOR:
        return (a != 0) != (b != 0);
    case STEP_OR:
        return a != 0 || b != 0;
    case STEP_MIN:
        return MIN(a, b);
    default:
        return MAX(a, b);
    }
}

double formula_evaluate(const struct formula *formula, const double *inputs, double seconds)
{
    double below[HEIGHT_MAX], top = NAN;
    size_t depth = 0;
    for (const struct formula_step *step = formula->steps; step < formula->steps + formula->n;
         step++) {
        if (step->op < STEP_NEGATE) {
            below[depth++] = top;
            top = step->op == STEP_INPUT                           ? inputs[step->input]
                  : step->op == STEP_NUMBER                        ? step->number
                  : step->op == STEP_RECALL && step->input < depth ? below[depth - 1 - step->input]
                                                                   : seconds;
        } else if (step->op == STEP_NEGATE) {
            top = -top;
        } else if (step->op == STEP_IF && depth > 1) {
            depth -= 2;
            top = isnan(below[depth + 1]) ? NAN : below[depth + 1] != 0 ? below[depth] : top;
        } else if (step->op >= STEP_ADD && depth > 0) {
            top = combine(step->op, below[--depth], top);
        }
    }
    return top;
}
