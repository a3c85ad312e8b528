#include "record/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#define DEPTH_MAX 32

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

static int parse_name(struct parser *parser)
{
    char name[256];
    size_t length = name_length(parser->at);
    snprintf(name, sizeof(name), "%.*s", (int)length, parser->at);
    parser->at += length;
    if (streq(name, "seconds"))
        return emit(parser, (struct formula_step){.op = STEP_SECONDS});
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

static int parse_chain(struct parser *parser, bool sum);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MAX */
static int parse_operand(struct parser *parser)
{
    char c = peek(parser);
    if (name_length(parser->at) > 0)
        return parse_name(parser);
    if (isdigit((unsigned char)c) || c == '.')
        return parse_number(parser);
    if (c != '(' && c != '-')
        return expected(parser, "a number, a name or '('");
    if (++parser->depth > DEPTH_MAX)
        return error_set(parser->error, ERROR_EVENT,
                         "the formula is nested more than %d deep; simplify it", DEPTH_MAX);
    parser->at++;
    int r = c == '-' ? parse_operand(parser) : parse_chain(parser, true);
    parser->depth--;
    if (r < 0 || c == '-')
        return r ?: emit(parser, (struct formula_step){.op = STEP_NEGATE});
    if (peek(parser) != ')')
        return expected(parser, "')'");
    parser->at++;
    return 0;
}

/* A sum of products, or a product of operands. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int parse_chain(struct parser *parser, bool sum)
{
    int r = sum ? parse_chain(parser, false) : parse_operand(parser);
    for (char c; r == 0 && (c = peek(parser)) && strchr(sum ? "+-" : "*/", c);) {
        struct formula_step step = {.op = c == '+'   ? STEP_ADD
                                          : c == '-' ? STEP_SUBTRACT
                                          : c == '*' ? STEP_MULTIPLY
                                                     : STEP_DIVIDE};
        parser->at++;
        r = (sum ? parse_chain(parser, false) : parse_operand(parser)) ?: emit(parser, step);
    }
    return r;
}

int formula_parse(const char *text, formula_resolver *resolve, void *context,
                  struct formula *formula, struct error *error)
{
    struct formula_step steps[FORMULA_STEPS_MAX];
    struct parser parser = {text, text, resolve, context, error, 0, {.steps = steps}};
    int r = parse_chain(&parser, true);
    if (r == 0 && peek(&parser))
        r = expected(&parser, "one of + - * /");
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

static double combine(const struct formula_step *step, double a, double b)
{
    if (step->op == STEP_DIVIDE)
        return b == 0 ? NAN : a / b;
    return step->op == STEP_ADD ? a + b : step->op == STEP_SUBTRACT ? a - b : a * b;
}

double formula_evaluate(const struct formula *formula, const double *inputs, double seconds)
{
    double below[FORMULA_STEPS_MAX], top = NAN;
    size_t depth = 0;
    for (const struct formula_step *step = formula->steps; step < formula->steps + formula->n;
         step++) {
        if (step->op == STEP_NEGATE) {
            top = -top;
        } else if (step->op >= STEP_ADD && depth > 0) {
            top = combine(step, below[--depth], top);
        } else {
            below[depth++] = top;
            top = step->op == STEP_INPUT    ? inputs[step->input]
                  : step->op == STEP_NUMBER ? step->number
                                            : seconds;
        }
    }
    return top;
}
