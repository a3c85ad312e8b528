#include "record/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "util/units.h"

#define DEPTH_MAX 32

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
    {"^", STEP_XOR, LEVEL_XOR},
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
    {"d_ratio", STEP_DIVIDE, LEVEL_OPERAND},
};

struct parser {
    const char *text;
    const char *at;
    formula_resolver *resolve;
    void *context;
    struct error *error;
    unsigned depth;
    struct formula formula;
};

/* A dash is part of a name, as in task-clock. */
static size_t name_length(const char *text)
{
    size_t n = isalpha((unsigned char)*text) || *text == '_';
    while (n > 0 && text[n] && (isalnum((unsigned char)text[n]) || strchr("_.-", text[n])))
        n++;
    return n;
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

static int emit(struct parser *parser, struct formula_step step)
{
    if (parser->formula.n == FORMULA_STEPS_MAX)
        return error_set(parser->error, ERROR_EVENT,
                         "with the metrics that it uses, the formula has more than %d numbers, "
                         "names and operators; simplify it",
                         FORMULA_STEPS_MAX);
    parser->formula.steps[parser->formula.n++] = step;
    parser->formula.uses_time |= step.op == STEP_SECONDS;
    return 0;
}

/* Takes a sign or a whole word, if that comes next. */
static bool take(struct parser *parser, const char *token)
{
    peek(parser);
    size_t n = name_length(parser->at) ?: 1;
    bool found = strlen(token) == n && strncmp(parser->at, token, n) == 0;
    parser->at += found ? n : 0;
    return found;
}

static const struct operation *take_operator(struct parser *parser, enum level level)
{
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

static int parse_name(struct parser *parser)
{
    char name[256];
    size_t length = name_length(parser->at);
    snprintf(name, sizeof(name), "%.*s", (int)length, parser->at);
    parser->at += length;
    if (streq(name, "seconds"))
        return emit_op(parser, STEP_SECONDS);
    const struct formula *meaning;
    int r = parser->resolve(name, parser->context, &meaning, parser->error);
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
    if (function && take(parser, "("))
        return parse_nested(parser, LEVEL_IF) ?: require(parser, ",") ?: parse_nested(parser, LEVEL_IF) ?: require(parser, ")") ?: emit_op(parser, function->op);
    parser->at = start;

    char c = peek(parser);
    if (name_length(parser->at) > 0)
        return parse_name(parser);
    if (isdigit((unsigned char)c) || c == '.')
        return parse_number(parser);
    if (take(parser, "-"))
        return parse_nested(parser, LEVEL_OPERAND) ?: emit_op(parser, STEP_NEGATE);
    if (take(parser, "("))
        return parse_nested(parser, LEVEL_IF) ?: require(parser, ")");
    return expected(parser, "a number, a name or '('");
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int parse_level(struct parser *parser, enum level level)
{
    if (level == LEVEL_OPERAND)
        return parse_operand(parser);
    int r = parse_level(parser, level + 1);
    if (r == 0 && level == LEVEL_IF && take(parser, "if"))
        return parse_level(parser, LEVEL_OR) ?: require(parser, "else") ?: parse_nested(parser, LEVEL_IF) ?: emit_op(parser, STEP_IF);
    for (const struct operation *o; r == 0 && (o = take_operator(parser, level));)
        r = parse_level(parser, level + 1) ?: emit_op(parser, o->op);
    return r;
}

int formula_parse(const char *text, formula_resolver *resolve, void *context,
                  struct formula *formula, struct error *error)
{
    struct formula_step steps[FORMULA_STEPS_MAX];
    struct parser parser = {text, text, resolve, context, error, 0, {.steps = steps}};
    int r = parse_level(&parser, LEVEL_IF);
    if (r == 0 && peek(&parser))
        r = expected(&parser, "an operator");
    if (r == 0 && formula_copy(&parser.formula, formula) < 0)
        r = error_memory(error);
    return r;
}

int formula_copy(const struct formula *formula, struct formula *copy)
{
    struct formula_step *steps = array_new(formula->n, sizeof(*steps));
    if (!steps)
        return -ENOMEM;
    memcpy(steps, formula->steps, formula->n * sizeof(*steps));
    *copy = (struct formula){formula->n, steps, formula->uses_time};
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
    double below[FORMULA_STEPS_MAX], top = NAN;
    size_t depth = 0;
    for (const struct formula_step *step = formula->steps; step < formula->steps + formula->n;
         step++) {
        if (step->op == STEP_NEGATE) {
            top = -top;
        } else if (step->op == STEP_IF && depth > 1) {
            depth -= 2;
            top = isnan(below[depth + 1]) ? NAN : below[depth + 1] != 0 ? below[depth] : top;
        } else if (step->op >= STEP_ADD && depth > 0) {
            top = combine(step->op, below[--depth], top);
        } else {
            below[depth++] = top;
            top = step->op == STEP_INPUT    ? inputs[step->input]
                  : step->op == STEP_NUMBER ? step->number
                                            : seconds;
        }
    }
    return top;
}
