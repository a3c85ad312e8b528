/* A watch and its stream, seen only through the records that sinks get. */
#include "daemon/source/scheduler.h"
#include "daemon/watch/watch.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

static void count(uint64_t faults)
{
    script_elapse(fixture_cpu(), 100, 100);
    script_count(fixture_cpu(), "faults", faults);
}

static void tick(struct watch *watch, uint64_t faults)
{
    count(faults);
    fixture_tick(watch);
}

static uint64_t faults_in(const json_t *record, const char *key)
{
    return json_get_u64(json_object_get(record, key), "faults");
}

/* Checks that each stream adds up to its summary, and returns the sum of the summaries. */
static uint64_t audit(const struct recorder *recorder)
{
    uint64_t all = 0, faults = 0, elapsed = 0, seq = 0;
    for (size_t i = 0; i < recorder_size(recorder); i++) {
        const json_t *record = recorder_at(recorder, i);
        const char *type = json_get_text(record, "type");
        if (streq(type, "header")) {
            faults = faults_in(record, "totals");
            elapsed = json_get_u64(record, "elapsed_ns");
        } else {
            assert_true(json_get_u64(record, "seq") > seq);
            faults += faults_in(record, "counts");
            elapsed += json_get_u64(record, "dt_ns");
        }
        if (streq(type, "summary")) {
            assert_int_equal(faults_in(record, "totals"), faults);
            assert_int_equal(json_get_u64(record, "elapsed_ns"), elapsed);
            all += faults;
        }
        seq = json_get_u64(record, "seq");
    }
    return all;
}

TEST(a_stream_is_a_header_samples_and_a_summary)
{
    script.lacks = "cycles";
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults,cycles", sink);
    tick(watch, 5);
    count(2);
    fixture_end(watch);
    assert_int_equal(recorder_size(sink), 4);
    assert_fields(recorder_at(sink, 0), "{'type':'header','seq':0,'system':true}");
    assert_fields(recorder_at(sink, 1), "{'type':'sample','counts':{'faults':5,'cycles':null}}");
    assert_fields(recorder_at(sink, 2), "{'type':'sample','counts':{'faults':2,'cycles':null}}");
    assert_fields(recorder_at(sink, 3), "{'type':'summary','seq':3,'end':'stopped',"
                                        "'complete':true,'totals':{'faults':7,'cycles':null}}");
}

TEST(a_late_subscriber_gets_the_totals_so_far)
{
    struct recorder *late = recorder_new();
    struct watch *watch = fixture_watch("faults", recorder_new());
    tick(watch, 5);
    tick(watch, 6);
    fixture_subscribe(watch, late);
    assert_fields(recorder_at(late, 0), "{'type':'header','seq':2,'totals':{'faults':11}}");
}

TEST(a_second_watch_shares_the_counters_but_not_their_past)
{
    struct recorder *first = recorder_new(), *second = recorder_new();
    struct watch *older = fixture_watch("cs,faults", first);
    size_t open = script_open_counters();
    count(100);
    struct watch *newer = fixture_watch("faults", second);
    assert_int_equal(script_open_counters(), open);
    count(1);
    fixture_end(older);
    count(2);
    fixture_end(newer);
    assert_int_equal(audit(first), 101);
    assert_int_equal(audit(second), 3);
}

TEST(a_full_sink_gets_one_gap_and_holds_nobody_up)
{
    struct recorder *slow = recorder_new(), *fast = recorder_new();
    struct watch *watch = fixture_watch("faults", slow);
    fixture_subscribe(watch, fast);
    tick(watch, 1);
    slow->full = true;
    tick(watch, 20);
    tick(watch, 300);
    assert_int_equal(recorder_size(slow), 2);
    assert_int_equal(recorder_size(fast), 4);

    slow->full = false;
    tick(watch, 4000);
    assert_fields(recorder_at(slow, 2),
                  "{'type':'gap','seq':3,'reason':'" RECORDER_LAG "','counts':{'faults':320}}");
    assert_fields(recorder_at(slow, 3), "{'type':'sample','seq':4,'counts':{'faults':4000}}");
}

TEST(a_sink_that_never_has_room_still_gets_its_summary)
{
    struct recorder *sink = recorder_new();
    sink->full = true;
    struct watch *watch = fixture_watch("faults", sink);
    tick(watch, 1);
    count(2);
    fixture_end(watch);
    assert_int_equal(recorder_size(sink), 3);
    assert_fields(recorder_at(sink, 1), "{'type':'gap','counts':{'faults':3}}");
    assert_int_equal(audit(sink), 3);
}

TEST(a_tick_that_cannot_read_leaves_its_counts_to_the_next)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults", sink);
    script.failed_reads = UINT32_MAX;
    tick(watch, 1);
    script.failed_reads = 0;
    tick(watch, 2);
    assert_fields(recorder_at(sink, 1), "{'type':'sample','seq':1,'counts':{'faults':3}}");
}

TEST(a_last_read_that_fails_is_on_the_record)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults", sink);
    tick(watch, 1);
    count(2);
    script.failed_reads = UINT32_MAX;
    fixture_end(watch);
    assert_fields(recorder_at(sink, 2), "{'type':'gap','counts':{'faults':null}}");
    assert_fields(recorder_at(sink, 3), "{'complete':false,'totals':{'faults':1}}");
}

TEST(a_scope_that_ends_is_read_again_in_the_same_iteration)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults", sink);
    watch->outlives_scopes = true; /* as a job's does */
    tick(watch, 5);
    count(2);
    AUTO_SCOPE struct scope *scope = scope_of_system(&fixture_scheduler()->scopes);
    scope_end(scope);
    fixture_end(watch);
    assert_int_equal(audit(sink), 7);
}

TEST(a_rate_is_unknown_once_a_stretch_has_been_cut_short)
{
    AUTO_SETS struct sets *sets = NULL;
    struct error error;
    assert_ok(sets_restore("[s]\nevent cs\nevent faults\nmetric rate = cs / seconds\n"
                           "metric ratio = cs / faults\n",
                           &sets, &error));
    scheduler_configure(fixture_scheduler(), BUDGET_DEFAULT, sets);
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("@s", sink);
    script_count(fixture_cpu(), "cs", 6);
    script_count(fixture_cpu(), "faults", 3);
    fixture_tick(watch);
    assert_true(
        json_is_number(json_object_get(json_object_get(recorder_at(sink, 1), "metrics"), "rate")));
    script.failed_reads = UINT_MAX;
    fixture_end(watch);
    assert_fields(recorder_at(sink, recorder_size(sink) - 1),
                  "{'metrics':{'rate':null,'ratio':2.0}}");
}

TEST(counts_are_conserved_however_sinks_stall)
{
    struct recorder *sinks[] = {recorder_new(), recorder_new(), recorder_new()};
    struct watch *watch = fixture_watch("faults", sinks[0]);
    struct rng rng = {12};
    uint64_t total = 0;
    for (size_t step = 0; step < 1000; step++) {
        if (step == 10 || step == 500)
            fixture_subscribe(watch, sinks[step == 10 ? 1 : 2]);
        struct recorder *sink = sinks[rng_below(&rng, ARRAY_SIZE(sinks))];
        sink->full = rng_below(&rng, 2);
        uint64_t faults = rng_magnitude(&rng, 40);
        tick(watch, faults);
        total += faults;
    }
    fixture_end(watch);
    for (size_t i = 0; i < ARRAY_SIZE(sinks); i++)
        assert_int_equal(audit(sinks[i]), total);
}

TEST(a_watch_starts_anew_before_its_total_overflows)
{
    const uint64_t limit = UINT64_C(1) << 62;
    struct recorder *sink = recorder_new(), *stalled = recorder_new();
    struct watch *watch = fixture_watch("faults", sink);
    stalled->full = true;
    fixture_subscribe(watch, stalled);
    tick(watch, limit - 1);
    assert_int_equal(recorder_size(sink), 2);
    tick(watch, 1);

    const json_t *summary = recorder_at(sink, 3), *header = recorder_at(sink, 4);
    assert_fields(summary, "{'type':'summary','end':'renewed','complete':true,"
                           "'totals':{'faults':4611686018427387904}}");
    assert_fields(header, "{'type':'header','seq':0}");
    assert_string_equal(json_get_text(header, "continues"), json_get_text(summary, "watch"));
    assert_null(fixture_find(json_get_text(summary, "watch")));
    assert_ptr_equal(fixture_find(json_get_text(header, "watch")), watch);

    tick(watch, 7);
    fixture_end(watch);
    assert_fields(recorder_at(sink, 5), "{'type':'sample','seq':1,'counts':{'faults':7}}");
    assert_int_equal(audit(sink), limit + 7);
    assert_int_equal(audit(stalled), limit + 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_stream_is_a_header_samples_and_a_summary),
        FIXTURE_TEST(a_late_subscriber_gets_the_totals_so_far),
        FIXTURE_TEST(a_second_watch_shares_the_counters_but_not_their_past),
        FIXTURE_TEST(a_full_sink_gets_one_gap_and_holds_nobody_up),
        FIXTURE_TEST(a_sink_that_never_has_room_still_gets_its_summary),
        FIXTURE_TEST(a_tick_that_cannot_read_leaves_its_counts_to_the_next),
        FIXTURE_TEST(a_last_read_that_fails_is_on_the_record),
        FIXTURE_TEST(a_scope_that_ends_is_read_again_in_the_same_iteration),
        FIXTURE_TEST(a_rate_is_unknown_once_a_stretch_has_been_cut_short),
        FIXTURE_TEST(counts_are_conserved_however_sinks_stall),
        FIXTURE_TEST(a_watch_starts_anew_before_its_total_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
