#include <math.h>

#include "record/formula.h"
#include "tests/unit/unit.h"

#define AUTO_FORMULA CLEANUP(formula_free)
#define SECONDS 0.5

static const char *const names[] = {"a", "task-clock", "unknown"};
static const double values[] = {6, 10, NAN};

static int resolve(const char *name, UNUSED void *context, const struct formula **meaning,
                   struct error *error)
{
    static struct formula_step step;
    static const struct formula input = {.n = 1, .steps = &step};
    *meaning = &input;
    for (step = (struct formula_step){.op = STEP_INPUT}; step.input < ARRAY_SIZE(names);
         step.input++)
        if (streq(names[step.input], name))
            return 0;
    return error_set(error, ERROR_EVENT, "no name '%s'", name);
}

static struct formula parse(const char *text)
{
    struct formula formula;
    struct error error;
    assert_ok(formula_parse(text, resolve, NULL, &formula, &error));
    return formula;
}

static double value_of(const char *text)
{
    AUTO_FORMULA struct formula formula = parse(text);
    return formula_evaluate(&formula, values, SECONDS);
}

static void check_refused(const char *text, const char *message)
{
    struct formula formula = {0};
    struct error error = {0};
    assert_true(formula_parse(text, resolve, NULL, &formula, &error) < 0);
    assert_contains(error.text, message);
    assert_null(formula.steps);
}

TEST(operators_bind_as_in_arithmetic)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"(1 + 2) * 3", 9},
        {"10 - 3 - 2", 5},
        {"24 / 4 / 2", 3},
        {"7 / 2", 3.5},
        {"-a * -2", 12},
        {"2 - -a", 8},
        {"-(1 + a)", -7},
        {"1e3 + .5", 1000.5},
        {"\ta/seconds ", 12},
        {"task-clock - a", 4},
        {"1-a", -5},
        {"min(a, 2) + max(a, 2 * 5)", 12},
        {"max (1 - a, 0)", 0},
        {"d_ratio(a, 1 + 2)", 2},
        {"7.9 % 4", 3},
        {"1 + 1 < a", 1},
        {"a > a", 0},
        {"1 | 0 & 0", 1},
        {"xor(2, 0)", 1},
        {"0 & 1 < 2", 0},
        {"xor(2, 3)", 0},
        {"1 + 1 if a > 5 else 3 + 3", 2},
        {"1 if 0 else 2 if 0 else 3", 3},
        {"1 if 1 else 2 if 0 else 3", 1},
        {"a / 0 if 0 else 4", 4},
        {"4 if a else unknown", 4},
        {"let x = a + 1; let y = 2 * x; y - x / 7", 13},
        {"let a = a + 1; let a = 2 * a; a", 14},
        {"let ab = unknown; a", 6},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (value_of(cases[i].text) != cases[i].value)
            fail_msg("%s gave %g", cases[i].text, value_of(cases[i].text));
}

TEST(nothing_makes_the_unknown_known)
{
    static const char *const texts[] = {"0 * unknown",     "unknown - unknown",
                                        "a / 0",           "0 / 0",
                                        "1 / (1 / 0)",     "-unknown",
                                        "min(1, unknown)", "max(unknown, 1)",
                                        "unknown < 1",     "1 if unknown else 1",
                                        "d_ratio(a, 0)",   "a % 0.5",
                                        "1e30 % 7"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        assert_true(isnan(value_of(texts[i])));
}

TEST(a_mistake_is_pointed_at)
{
    check_refused("", "at the end of ''");
    check_refused("a +", "a number, a name or '(' at the end of 'a +'");
    check_refused("(a + 1", "')' at the end");
    check_refused("a + 1)", "at ')'");
    check_refused("2a", "an operator at 'a'");
    check_refused("min(a)", "',' at ')'");
    check_refused("min + 1", "no name 'min'");
    check_refused("let x = 1 x", "';' at 'x'");
    check_refused("let x = x; 1", "no name 'x'");
    check_refused("let + 1", "no name 'let'");
    check_refused("a if a", "'else' at the end");
    check_refused("a iffy a else 1", "an operator at 'iffy");
    check_refused("a ^ 2", "at '^ 2'");
    check_refused("a ** 2", "at '* 2'");
    check_refused("1,5 * a", "at ',5 * a'");
    check_refused("1e999", "below 1e308");
    check_refused("a-1", "no name 'a-1'");
    check_refused("nan", "no name 'nan'");
}

TEST(depth_and_length_are_limited)
{
    AUTO_BUFFER struct buffer deep = {0}, sum = {0};
    for (size_t i = 0; i < 33; i++)
        buffer_add_text(&deep, "-");
    buffer_add_text(&deep, "a");
    assert_true(value_of(buffer_text(&deep) + 1) == 6);
    check_refused(buffer_text(&deep), "more than 32 deep");

    buffer_add_text(&sum, "-1");
    for (size_t steps = 2; steps < FORMULA_STEPS_MAX; steps += 2)
        buffer_add_text(&sum, "+1");
    assert_true(value_of(buffer_text(&sum)) == 2046);
    buffer_add_text(&sum, "+1");
    check_refused(buffer_text(&sum), "more than 4096");

    buffer_clear(&sum);
    for (size_t i = 0; i < 254; i++)
        buffer_add_text(&sum, "let x = a;");
    buffer_add_text(&sum, "x");
    assert_true(value_of(buffer_text(&sum)) == 6);
    buffer_add_text(&sum, "+x");
    check_refused(buffer_text(&sum), "256 values at once");
}

TEST(formulas_are_equal_by_meaning_and_know_if_they_are_rates)
{
    AUTO_FORMULA struct formula rate = parse("a / seconds"), same = parse("(a)/(seconds)");
    AUTO_FORMULA struct formula half = parse("a / 2"), third = parse("a / 3");
    assert_true(formula_equal(&rate, &same));
    assert_false(formula_equal(&rate, &half));
    assert_false(formula_equal(&half, &third));
    assert_true(rate.uses_time);
    assert_false(half.uses_time);
}

TEST(perfs_formulas_are_written_out_with_their_constants_worked_out)
{
    static const char *const cases[][2] = {
        {"a-1", "a - 1"},
        {"a | a ^ a & 1", "a | xor(a, a & 1)"},
        {"task\\-clock / duration_time", "task-clock / seconds"},
        {"(a - (1 - a)) / (a * (2 + 1))", "(a - (1 - a)) / (a * 3)"},
        {"unknown if 1 > 2 else a if 2 | 0 else unknown", "a"},
        {"(a if a else 1) if a > 1 else -(a + 1)", "(a if a else 1) if a > 1 else -(a + 1)"},
        {"max(d_ratio(a, 1 / 0), min(0.1, 4))", "max(a / (1 / 0), 0.1)"},
        {"0 * a + 1 / 3", "0 * a + 0.33333333333333331"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FORMULA struct formula formula = {0};
        AUTO_BUFFER struct buffer text = {0};
        struct error error;
        assert_ok(formula_parse_perf(cases[i][0], resolve, NULL, &formula, &error));
        formula_write(&formula, names, &text);
        assert_string_equal(buffer_text(&text), cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_bind_as_in_arithmetic),
        cmocka_unit_test(nothing_makes_the_unknown_known),
        cmocka_unit_test(a_mistake_is_pointed_at),
        cmocka_unit_test(depth_and_length_are_limited),
        cmocka_unit_test(formulas_are_equal_by_meaning_and_know_if_they_are_rates),
        cmocka_unit_test(perfs_formulas_are_written_out_with_their_constants_worked_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
