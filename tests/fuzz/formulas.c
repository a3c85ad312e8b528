/* A formula, in which a, b and c are inputs and every other name but `unknown` is a metric. */
#include <math.h>

#include "record/formula.h"
#include "tests/fuzz/targets.h"

#define N_INPUTS 3
#define AUTO_FORMULA CLEANUP(formula_free)

static int resolve(const char *name, UNUSED void *context, const struct formula **meaning,
                   struct error *error)
{
    static struct formula_step steps[] = {{STEP_INPUT, 0, 0},
                                          {STEP_INPUT, 1, 0},
                                          {STEP_INPUT, 2, 0},
                                          {STEP_SECONDS, 0, 0},
                                          {STEP_DIVIDE, 0, 0}};
    static const struct formula known[] = {
        {1, steps, false}, {1, steps + 1, false}, {1, steps + 2, false}, {3, steps + 2, true}};
    expect(formula_is_name(name));
    if (streq(name, "unknown"))
        return error_set(error, ERROR_EVENT, "no such name");
    *meaning = &known[!name[1] && strchr("abc", *name) ? *name - 'a' : N_INPUTS];
    return 0;
}

/* Checks that the steps are one whole expression, and writes it with every bracket. */
static void write_infix(const struct formula *formula, struct buffer *out)
{
    struct buffer stack[FORMULA_STEPS_MAX] = {0}, *top = stack;
    for (const struct formula_step *step = formula->steps; step < formula->steps + formula->n;
         step++) {
        struct buffer text = {0};
        size_t operands = step->op == STEP_IF    ? 3
                          : step->op >= STEP_ADD ? 2
                                                 : step->op == STEP_NEGATE;
        expect(top >= stack + operands && step->input < N_INPUTS);
        if (operands == 3)
            buffer_printf(&text, "(%s if %s else %s)", buffer_text(top - 3), buffer_text(top - 2),
                          buffer_text(top - 1));
        else if (step->op >= STEP_MIN)
            buffer_printf(&text, "%s(%s, %s)", step->op == STEP_MIN ? "min" : "max",
                          buffer_text(top - 2), buffer_text(top - 1));
        else if (operands == 2)
            buffer_printf(&text, "(%s %c %s)", buffer_text(top - 2),
                          "+-*/%<>&^|"[step->op - STEP_ADD], buffer_text(top - 1));
        else if (operands == 1)
            buffer_printf(&text, "-%s", buffer_text(top - 1));
        else if (step->op == STEP_NUMBER)
            buffer_printf(&text, "%.17g", step->number);
        else if (step->op == STEP_INPUT)
            buffer_printf(&text, "%c", 'a' + step->input);
        else
            buffer_add_text(&text, "seconds");
        while (operands-- > 0)
            buffer_free(--top);
        *top++ = text;
    }
    expect(top == stack + 1);
    *out = stack[0];
}

static void check_values(const struct formula *formula)
{
    const double inputs[N_INPUTS] = {3, 0, 1e18};
    bool uses[N_INPUTS] = {0};
    FORMULA_FOREACH_INPUT(step, formula)
        uses[step->input] = true;
    bool branches = false;
    for (size_t i = 0; i < formula->n; i++)
        branches |= formula->steps[i].op == STEP_IF;
    double value = formula_evaluate(formula, inputs, 2);
    /* What is unknown makes the result unknown if it is used, but for a branch that is not taken,
     * and otherwise changes nothing. */
    for (size_t i = 0; i <= N_INPUTS; i++) {
        double partial[N_INPUTS];
        for (size_t k = 0; k < N_INPUTS; k++)
            partial[k] = k == i ? NAN : inputs[k];
        double other = formula_evaluate(formula, partial, i == N_INPUTS ? NAN : 2);
        bool used = i == N_INPUTS ? formula->uses_time : uses[i];
        bool same = isnan(value) ? isnan(other) : other == value;
        expect(used ? isnan(other) || (branches && same) : same);
    }
}

static void run(char *text, UNUSED size_t size)
{
    AUTO_FORMULA struct formula formula = {0}, again = {0};
    struct error error = {0};
    if (!accepted(formula_parse(text, resolve, NULL, &formula, &error), &error))
        return;
    expect(formula.n <= FORMULA_STEPS_MAX);
    check_values(&formula);
    AUTO_BUFFER struct buffer infix = {0};
    write_infix(&formula, &infix);
    if (formula_parse(buffer_text(&infix), resolve, NULL, &again, &error) < 0)
        expect(strstr(error.text, "nested"));
    else
        expect(formula_equal(&formula, &again));
}

const struct target target_formulas = {"formulas", run, false};
