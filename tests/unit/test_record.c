#include <stdio.h>

#include "record/record.h"
#include "tests/unit/unit.h"
#include "util/digits.h"

#define TARGET ",\"pid\":42"
#define START(type) "{\"type\":\"" type "\",\"watch\":\"0123456789abcdef\",\"seq\":7" TARGET

enum {
    CYCLES,
    INSTRUCTIONS,
    ODD,
    EVENTS
};
static const char *const names[EVENTS] = {"c", "i", "\"é\\"};
static const struct record_place place = {.seq = 7, .time_us = 8, .span_ns = 9};

struct encoder {
    struct record_schema schema;
    struct record_stream stream;
    struct buffer out;
};

static void encoder_init(struct encoder *encoder, size_t n_events)
{
    *encoder =
        (struct encoder){.stream = {&encoder->schema, "0123456789abcdef", TARGET, strlen(TARGET)}};
    static struct formula_step steps[] = {
        {STEP_INPUT, INSTRUCTIONS, 0}, {STEP_INPUT, CYCLES, 0}, {STEP_DIVIDE, 0, 0}};
    static const struct formula ipc = {.n = ARRAY_SIZE(steps), .steps = steps};
    assert_ok(record_schema_init(&encoder->schema, n_events + 2));
    for (size_t i = 0; i < n_events; i++)
        assert_ok(record_schema_add(&encoder->schema, names[i], i == ODD ? 0.25 : 1));
    if (n_events > INSTRUCTIONS)
        assert_ok(record_schema_add_metric(&encoder->schema, "ipc", &ipc));
}

static void encoder_free(struct encoder *encoder)
{
    record_schema_free(&encoder->schema);
    buffer_free(&encoder->out);
}

static struct tally exact(uint64_t count)
{
    return (struct tally){count, 100, 100, 1, 0};
}

static void expect_text(struct encoder *encoder, const char *text)
{
    assert_string_equal(buffer_text(&encoder->out), text);
    buffer_clear(&encoder->out);
}

static void expect_part(struct tally cycles, struct tally instructions, const char *part)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, 2);
    record_add_sample(&e.out, &e.stream, &place, (struct tally[]){cycles, instructions});
    assert_contains(buffer_text(&e.out), part);
}

TEST(each_type_of_record)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, 1);
    json_auto_t *fields = json_literal("{'why':[1]}");
    AUTO_BUFFER struct buffer more = {0};
    json_add_members(&more, fields);
    struct tally five = exact(5);
    record_add_sample(&e.out, &e.stream, &(struct record_place){7, 8, 9, &(struct record_row){0}},
                      &five);
    expect_text(&e, START("sample") ",\"cpu\":0,\"time_us\":8,\"dt_ns\":9,\"counts\":{\"c\":5}}");
    record_add_gap(&e.out, &e.stream, &place, &five, &more);
    expect_text(&e, START("gap") ",\"time_us\":8,\"dt_ns\":9,\"counts\":{\"c\":5},\"why\":[1]}");
    record_add_header(&e.out, &e.stream, &place, NULL, &more);
    expect_text(&e, START("header") ",\"time_us\":8,\"why\":[1]}");
    record_add_summary(&e.out, &e.stream, &place, &five, NULL);
    expect_text(&e, START("summary") ",\"time_us\":8,\"elapsed_ns\":9,\"totals\":{\"c\":5}}");
}

TEST(unknown_is_null_and_zero_is_zero)
{
    expect_part(exact(0), (struct tally){0}, "\"counts\":{\"c\":0,\"i\":null}");
}

TEST(coverage_is_rounded_down_and_only_for_estimates)
{
    expect_part(exact(1), exact(1), "\"i\":1},\"metrics\"");
    expect_part(exact(1), (struct tally){1, 3, 2, 1, 0}, "\"coverage\":{\"i\":0.666666}");
    expect_part((struct tally){1, 2, 1, 1, 0}, (struct tally){0, 2, 0, 0, 1},
                "\"coverage\":{\"c\":0.5,\"i\":0.0}");
    expect_part(exact(1), (struct tally){1, UINT64_MAX, UINT64_MAX - 1, 1, 0},
                "\"coverage\":{\"i\":0.999999}");
}

TEST(ipc_needs_both_counts_over_the_same_stretch)
{
    expect_part(exact(100), exact(200), "{\"ipc\":2.0}");
    expect_part(exact(3), exact(2), "{\"ipc\":0.66666667}");
    expect_part(exact(81), exact(1), "{\"ipc\":0.01234568}");
    expect_part(exact(81000), exact(1), "{\"ipc\":1.234568e-05}");
    expect_part(exact(1000), exact(1), "{\"ipc\":0.001}");
    expect_part(exact(UINT64_MAX), exact(UINT64_MAX), "{\"ipc\":1.0}");
    expect_part(exact(0), exact(5), "{\"ipc\":null}");
    expect_part(exact(5), (struct tally){0}, "{\"ipc\":null}");
    expect_part(exact(5), (struct tally){5, 100, 100, 1, 1}, "{\"ipc\":null}");
    expect_part((struct tally){5, 100, 100, 1, 1}, (struct tally){5, 100, 100, 1, 1},
                "{\"ipc\":1.0}");
}

TEST(the_longest_numbers_fit_in_what_was_reserved)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, EVENTS);
    struct tally most = {UINT64_MAX, UINT64_MAX, UINT64_MAX / 3, 1, 0};
    struct record_row row = {
        NO_CPU, 255, "a_box_whose_name_is_as_long_as_any_can_be_with_63_characters_ok", NULL};
    struct record_place last = {UINT64_MAX, UINT64_MAX, UINT64_MAX, &row};
    record_add_summary(&e.out, &e.stream, &last, (struct tally[]){most, most, most}, NULL);
    assert_true(e.out.size < e.out.capacity);
    assert_contains(buffer_text(&e.out), "\"totals\":{\"c\":18446744073709551615,");
    json_auto_t *record = json_loads(buffer_text(&e.out), JSON_DECODE_INT_AS_REAL, NULL);
    assert_int_equal(json_object_size(json_object_get(record, "coverage")), EVENTS);
}

static void check_ratio(const json_t *value, uint64_t above, uint64_t below)
{
    double ratio = (double)above / (double)below, slack = 1.1e-6 + ratio * 1e-12;
    double actual = json_number_value(value);
    if (!json_is_number(value) || actual < ratio - slack || actual > ratio + slack)
        fail_msg("%ju/%ju came out as %f", (uintmax_t)above, (uintmax_t)below, actual);
}

TEST(jansson_reads_back_what_was_encoded)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, EVENTS);
    struct rng rng = {7};
    for (int trial = 0; trial < 5000; trial++) {
        struct tally counts[EVENTS] = {0};
        for (struct tally *t = counts; t < counts + EVENTS; t++) {
            t->count = rng_magnitude(&rng, t == &counts[INSTRUCTIONS] ? 43 : 63);
            t->enabled = rng_magnitude(&rng, 63);
            t->running = rng_below(&rng, 2) ? t->enabled : rng_below(&rng, t->enabled + 1);
            t->known = rng_below(&rng, 8) > 0;
        }
        buffer_clear(&e.out);
        record_add_sample(&e.out, &e.stream, &place, counts);
        json_auto_t *record = json_loads(buffer_text(&e.out), JSON_REJECT_DUPLICATES, NULL);
        require(record);

        for (size_t i = 0; i < EVENTS; i++) {
            json_auto_t *count = counts[i].known ? json_u64(counts[i].count) : json_null();
            assert_true(
                json_equal(json_object_get(json_object_get(record, "counts"), names[i]), count));
            const json_t *coverage = json_object_get(json_object_get(record, "coverage"), names[i]);
            if (counts[i].running < counts[i].enabled)
                check_ratio(coverage, counts[i].running, counts[i].enabled);
            else
                assert_null(coverage);
        }
        const json_t *ipc = json_object_get(json_object_get(record, "metrics"), "ipc");
        if (counts[CYCLES].known && counts[INSTRUCTIONS].known && counts[CYCLES].count > 0)
            check_ratio(ipc, counts[INSTRUCTIONS].count, counts[CYCLES].count);
        else
            assert_true(json_is_null(ipc));
    }
}

TEST(an_absurd_ipc_does_not_wrap_round)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, 2);
    const uint64_t instructions = UINT64_C(1) << 60;
    record_add_sample(&e.out, &e.stream, &place, (struct tally[]){exact(1), exact(instructions)});
    json_auto_t *record = json_loads(buffer_text(&e.out), 0, NULL);
    const json_t *ipc = json_object_get(json_object_get(record, "metrics"), "ipc");
    if (!json_is_null(ipc))
        check_ratio(ipc, instructions, 1);
}

TEST(a_rate_is_in_its_events_unit_and_needs_the_whole_stretch)
{
    static struct formula_step steps[] = {
        {STEP_INPUT, ODD, 0}, {STEP_SECONDS, 0, 0}, {STEP_DIVIDE, 0, 0}};
    static const struct formula rate = {.n = ARRAY_SIZE(steps), .steps = steps, .uses_time = true};
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, EVENTS);
    assert_ok(record_schema_add_metric(&e.schema, "rate", &rate));
    struct record_place half_second = {.span_ns = 500000000};
    struct tally counts[] = {exact(1), exact(1), exact(10)};
    record_add_sample(&e.out, &e.stream, &half_second, counts);
    assert_contains(buffer_text(&e.out), "\"rate\":5.0}");
    counts[ODD].holes = 1;
    record_add_sample(&e.out, &e.stream, &half_second, counts);
    assert_contains(buffer_text(&e.out), "\"rate\":null}");
}

TEST(what_does_not_apply_to_a_row_is_absent)
{
    CLEANUP(encoder_free) struct encoder e;
    encoder_init(&e, 2);
    struct record_row box = {NO_CPU, 1, "imc_2", (const bool[]){false, true}};
    record_add_sample(&e.out, &e.stream, &(struct record_place){7, 8, 9, &box},
                      (struct tally[]){exact(5), exact(6)});
    expect_text(&e, START("sample") ",\"socket\":1,\"box\":\"imc_2\",\"time_us\":8,\"dt_ns\":9,"
                                    "\"counts\":{\"c\":5}}");
}

static void expect_digits(uint64_t value)
{
    static struct digits_memo memo;
    char ours[U64_DIGITS_MAX + 1], theirs[U64_DIGITS_MAX + 1];
    *digits_put(ours, value) = '\0';
    snprintf(theirs, sizeof(theirs), "%ju", (uintmax_t)value);
    assert_string_equal(ours, theirs);
    for (int repeat = 0; repeat < 2; repeat++) {
        memset(ours, '?', sizeof(ours));
        *digits_put_again(ours, value, &memo) = '\0';
        assert_string_equal(ours, theirs);
    }
}

static void numbers_are_printed_as_printf_does(void **state)
{
    (void)state;
    /* Each half of a group is divided by multiplying, so try all that a half can be. */
    for (uint64_t half = 0; half < 10000; half++)
        for (uint64_t unit = 1; unit < DIGITS_GROUP * DIGITS_GROUP; unit *= 10000) {
            expect_digits(half * unit);
            expect_digits(half * unit - 1);
        }
    expect_digits(DIGITS_GROUP * DIGITS_GROUP - 1);
    expect_digits(DIGITS_GROUP * DIGITS_GROUP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_of_record),
        cmocka_unit_test(unknown_is_null_and_zero_is_zero),
        cmocka_unit_test(coverage_is_rounded_down_and_only_for_estimates),
        cmocka_unit_test(ipc_needs_both_counts_over_the_same_stretch),
        cmocka_unit_test(the_longest_numbers_fit_in_what_was_reserved),
        cmocka_unit_test(numbers_are_printed_as_printf_does),
        cmocka_unit_test(jansson_reads_back_what_was_encoded),
        cmocka_unit_test(an_absurd_ipc_does_not_wrap_round),
        cmocka_unit_test(a_rate_is_in_its_events_unit_and_needs_the_whole_stretch),
        cmocka_unit_test(what_does_not_apply_to_a_row_is_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
