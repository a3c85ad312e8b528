#include "record/received.h"
#include "tests/unit/unit.h"

#define HEADER "{'type':'header','watch':'w','seq':0,'pid':42,'events':[{'name':'a'},{'name':'b'}]}"

/* The records are a JSON array. */
static void check(const char *records, const char *expected)
{
    CLEANUP(received_free) struct received received = {0};
    CLEANUP(log_parser_free) struct log_parser parser = {0};
    json_auto_t *array = json_literal(records);
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *object = json_array_get(array, i);
        json_object_update_missing_new(object, json_literal("{'watch':'w'}"));
        AUTO_FREE char *text = json_dumps(object, i % 2 ? JSON_SORT_KEYS : JSON_COMPACT);
        const struct log_record *record = log_parse(&parser, text);
        require(record);
        assert_int_equal(received_take(&received, record), 0);
    }
    json_auto_t *summary = received_summary(&received, "lost");
    assert_fields(summary, expected);
}

TEST(a_header_alone_knows_no_count)
{
    check("[" HEADER "]", "{'type':'summary','watch':'w','seq':1,'pid':42,'elapsed_ns':0,"
                          "'totals':{'a':null,'b':null},'end':'lost','complete':false,"
                          "'incomplete':['lost']}");
}

TEST(samples_and_gaps_add_up_exactly)
{
    check("[" HEADER ","
          "{'type':'sample','seq':1,'dt_ns':10,'counts':{'a':9007199254740992,'b':null}},"
          "{'type':'novel','seq':2,'dt_ns':10,'counts':{'a':1000,'b':1000}},"
          "{'type':'gap','seq':9,'time_us':5,'dt_ns':70,'counts':{'a':1,'b':null}}]",
          "{'seq':10,'time_us':5,'elapsed_ns':80,'totals':{'a':9007199254740993,'b':null}}");
}

TEST(a_later_header_starts_from_its_own_totals)
{
    check("[" HEADER ",{'type':'sample','seq':1,'dt_ns':10,'counts':{'a':5,'b':5}},"
          "{'type':'header','watch':'x','seq':7,'elapsed_ns':70,'totals':{'a':100},"
          "'events':[{'name':'a'}]},"
          "{'type':'sample','seq':8,'dt_ns':10,'counts':{'a':1}}]",
          "{'watch':'x','seq':9,'elapsed_ns':80,'totals':{'a':101}}");
}

TEST(rows_and_partial_gaps_do_not_multiply_the_time)
{
    check("[" HEADER ","
          "{'type':'sample','seq':1,'cpu':0,'time_us':1,'dt_ns':10,'counts':{'a':1,'b':0}},"
          "{'type':'sample','seq':2,'cpu':1,'time_us':1,'dt_ns':10,'counts':{'a':2,'b':0}},"
          "{'type':'gap','seq':3,'cpus':'2','time_us':2,'dt_ns':4,'counts':{'a':null}},"
          "{'type':'sample','seq':4,'cpu':0,'time_us':3,'dt_ns':10,'counts':{'a':4,'b':0}}]",
          "{'elapsed_ns':20,'totals':{'a':7,'b':0}}");
}

TEST(coverage_is_the_share_that_was_measured)
{
    check("[" HEADER ",{'type':'sample','dt_ns':10,'counts':{'a':100,'b':1}},"
          "{'type':'sample','dt_ns':20,'counts':{'a':200,'b':1},'coverage':{'a':0.5}},"
          "{'type':'sample','dt_ns':10,'counts':{'a':100,'b':1}}]",
          "{'totals':{'a':400,'b':3},'coverage':{'a':0.75}}");
}

TEST(a_starved_sample_lowers_the_coverage)
{
    check("[" HEADER ",{'type':'sample','dt_ns':10,'counts':{'a':100,'b':1}},"
          "{'type':'sample','dt_ns':10,'counts':{'a':null,'b':1},'coverage':{'a':0.0}}]",
          "{'totals':{'a':100,'b':2},'coverage':{'a':0.5}}");
}

TEST(gaps_that_lack_counts_are_reasons)
{
    check("[" HEADER ",{'type':'gap','reason':'slow-reader','dt_ns':10,'counts':{'a':1,'b':1}},"
          "{'type':'gap','reason':'restart','dt_ns':10,'counts':{'a':1,'b':1}},"
          "{'type':'gap','reason':'lost-samples','stacks':true,'dt_ns':0,'counts':{}},"
          "{'type':'gap','reason':'map-full','dt_ns':10,'counts':{'a':1,'b':null}},"
          "{'type':'gap','reason':'late-attach','dt_ns':0,'counts':{'a':null,'b':null}},"
          "{'type':'gap','reason':'map-full','dt_ns':10,'counts':{'a':1,'b':null}}]",
          "{'totals':{'a':4,'b':2},'incomplete':['lost','map-full','late-attach']}");
}

TEST(time_with_no_cgroup_is_a_reason_only_if_it_is_all)
{
#define WAITS "{'type':'gap','reason':'no-cgroup','dt_ns':10,'counts':{'a':null,'b':null}}"
    check("[" HEADER "," WAITS "]", "{'incomplete':['lost','no-cgroup']}");
    check("[" HEADER "," WAITS ",{'type':'sample','dt_ns':10,'counts':{'a':1,'b':1}}]",
          "{'elapsed_ns':20,'incomplete':['lost']}");
}

TEST(a_total_that_overflows_is_unknown)
{
    check("[" HEADER
          ",{'type':'sample','counts':{'a':9223372036854775807,'b':9223372036854775807}},"
          "{'type':'sample','counts':{'a':1,'b':0}}]",
          "{'totals':{'a':null,'b':9223372036854775807}}");
}

TEST(a_member_is_found_only_at_the_top_and_in_any_place)
{
    static const char line[] =
        " { \"labels\":{\"seq\":1}, \"a\":[\"\\\"seq\\\":2\"], \"seq\" : 3 }\n";
    assert_true(span_equal(scan_member(line, SPAN("seq")), SPAN("3")));
    assert_null(scan_member(line, SPAN("se")).text);
    for (size_t size = 0; line[size] != '3'; size++) {
        AUTO_FREE char *torn = strndup(line, size);
        assert_null(scan_member(torn, SPAN("seq")).text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_alone_knows_no_count),
        cmocka_unit_test(samples_and_gaps_add_up_exactly),
        cmocka_unit_test(a_later_header_starts_from_its_own_totals),
        cmocka_unit_test(rows_and_partial_gaps_do_not_multiply_the_time),
        cmocka_unit_test(coverage_is_the_share_that_was_measured),
        cmocka_unit_test(a_starved_sample_lowers_the_coverage),
        cmocka_unit_test(gaps_that_lack_counts_are_reasons),
        cmocka_unit_test(time_with_no_cgroup_is_a_reason_only_if_it_is_all),
        cmocka_unit_test(a_total_that_overflows_is_unknown),
        cmocka_unit_test(a_member_is_found_only_at_the_top_and_in_any_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
