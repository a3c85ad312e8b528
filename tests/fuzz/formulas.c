/* A formula, as a set has it and as perf's tables do. a, b and c are inputs, #k is a constant, and
 * every other name but `unknown` is a metric. */
#include <math.h>

#include "record/formula.h"
#include "tests/fuzz/targets.h"

#define N_INPUTS 3
#define AUTO_FORMULA CLEANUP(formula_free)

static const double inputs[N_INPUTS] = {3, 0, 1e18};

static int resolve(const char *name, void *is_perf, const struct formula **meaning,
                   struct error *error)
{
    static struct formula_step steps[] = {{STEP_INPUT, 0, 0},  {STEP_INPUT, 1, 0},
                                          {STEP_INPUT, 2, 0},  {STEP_SECONDS, 0, 0},
                                          {STEP_DIVIDE, 0, 0}, {STEP_NUMBER, 0, 1}};
    static const struct formula known[] = {{.n = 1, .steps = steps},
                                           {.n = 1, .steps = steps + 1},
                                           {.n = 1, .steps = steps + 2},
                                           {.n = 3, .steps = steps + 2},
                                           {.n = 1, .steps = steps + 5}};
    expect(is_perf ? *name && !strchr(name, '\\') : formula_is_name(name));
    if (streq(name, "unknown"))
        return error_set(error, ERROR_EVENT, "no such name");
    *meaning =
        &known[!name[1] && strchr("abc", *name) ? *name - 'a' : N_INPUTS + streq(name, "#k")];
    return 0;
}

static bool same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b;
}

static bool has_step(const struct formula *formula, enum formula_op op)
{
    for (size_t i = 0; i < formula->n; i++)
        if (formula->steps[i].op == op)
            return true;
    return false;
}

/* The steps are one whole expression. */
static void check_shape(const struct formula *formula)
{
    size_t height = 0;
    expect(formula->n <= FORMULA_STEPS_MAX);
    for (const struct formula_step *step = formula->steps; step < formula->steps + formula->n;
         step++) {
        size_t operands = step->op == STEP_IF    ? 3
                          : step->op >= STEP_ADD ? 2
                                                 : step->op >= STEP_NEGATE;
        expect(height >= operands && step->input < (step->op == STEP_RECALL ? height : N_INPUTS));
        height = height + 1 - operands;
    }
    expect(height == 1);
}

/* What is unknown makes the result unknown if it is used, and otherwise changes nothing. A branch
 * that is not taken, and a `let`, may or may not be used. */
static double check_values(const struct formula *formula)
{
    check_shape(formula);
    bool uses[N_INPUTS] = {0}, maybe = has_step(formula, STEP_IF) || has_step(formula, STEP_LET);
    FORMULA_FOREACH_INPUT(step, formula)
        uses[step->input] = true;
    double value = formula_evaluate(formula, inputs, 2);
    for (size_t i = 0; i <= N_INPUTS; i++) {
        double partial[N_INPUTS];
        for (size_t k = 0; k < N_INPUTS; k++)
            partial[k] = k == i ? NAN : inputs[k];
        double other = formula_evaluate(formula, partial, i == N_INPUTS ? NAN : 2);
        bool used = i == N_INPUTS ? formula->uses_time : uses[i];
        expect(used ? isnan(other) || (maybe && same(value, other)) : same(value, other));
    }
    return value;
}

/* Written out, it reads back with the same value; and with the same steps, unless it has negative
 * numbers, which only working out the constants makes. */
static void check_written(const struct formula *formula, bool folded)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FORMULA struct formula again = {0};
    struct error error;
    formula_write(formula, (const char *const[]){"a", "b", "c"}, &text);
    if (formula_parse(buffer_text(&text), resolve, NULL, &again, &error) < 0)
        expect(strstr(error.text, "simplify it"));
    else if (folded)
        expect(same(formula_evaluate(formula, inputs, 2), formula_evaluate(&again, inputs, 2)));
    else
        expect(formula_equal(formula, &again));
}

static void run(char *text, UNUSED size_t size)
{
    AUTO_FORMULA struct formula own = {0}, perfs = {0};
    struct error error = {0};
    double value = NAN;
    if (accepted(formula_parse(text, resolve, NULL, &own, &error), &error)) {
        value = check_values(&own);
        if (!has_step(&own, STEP_LET))
            check_written(&own, false);
    }
    if (!accepted(formula_parse_perf(text, resolve, text, &perfs, &error), &error))
        return;
    double folded = check_values(&perfs);
    check_written(&perfs, true);
    /* Where both languages read the text alike, working out the constants changes no value. */
    if (own.n > 0 && !strpbrk(text, "-_") && !strstr(text, "seconds"))
        expect(same(value, folded));
}

const struct target target_formulas = {"formulas", run, false};
