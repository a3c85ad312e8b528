#include "record/plain.h"
#include "tests/unit/unit.h"

#define HEADER                                                                \
    "{\"type\":\"header\",\"watch\":\"w\",\"seq\":0,\"pid\":7,\"time_us\":1," \
    "\"events\":[{\"name\":\"a\"},{\"name\":\"b\\\"\"}],\"formulas\":[{\"name\":\"ipc\"}]}"
#define OPENING "{\"jsonrpc\":\"2.0\",\"method\":\"record\",\"params\":"
#define SAMPLE(place, a, rest)                                                                 \
    OPENING "{\"type\":\"sample\",\"watch\":\"w\"," place ",\"dt_ns\":50,\"counts\":{\"a\":" a \
            ",\"b\\\"\":null}" rest "}}"
#define PLACE "\"seq\":1,\"pid\":7,\"time_us\":2"
#define METRICS ",\"metrics\":{\"ipc\":1.25}"

static bool parses(struct plain *plain, const char *line)
{
    return plain_parse(plain, line, strlen(line));
}

TEST(sums_as_the_digest_would)
{
    static const char *const lines[] = {
        SAMPLE(PLACE, "5", METRICS),
        SAMPLE("\"seq\":2,\"pid\":7,\"cpu\":0,\"time_us\":3", "0", METRICS),
        SAMPLE("\"seq\":3,\"pid\":7,\"cpu\":1,\"time_us\":3", "999999999999999999", METRICS),
    };
    json_auto_t *header = json_loads(HEADER, 0, NULL);
    CLEANUP(digest_free) struct digest quick = {0}, slow = {0};
    CLEANUP(plain_free) struct plain plain = {0};
    digest_add(&quick, header);
    digest_add(&slow, header);
    plain_expect(&plain, header);
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        assert_true(parses(&plain, lines[i]));
        plain_count(&plain, &quick);
        json_auto_t *record = json_loadb(plain.sample.text, plain.sample.size, 0, NULL);
        digest_add(&slow, record);
    }
    plain_settle(&plain, &quick);
    json_auto_t *ours = digest_summary(&quick, "x"), *theirs = digest_summary(&slow, "x");
    assert_true(json_equal(ours, theirs));
    assert_int_equal(json_get_u64(ours, "elapsed_ns"), 100);
}

TEST(leaves_anything_else_to_the_parser)
{
    static const char *const others[] = {
        SAMPLE(PLACE, "05", METRICS),
        SAMPLE(PLACE, "-5", METRICS),
        SAMPLE(PLACE, "5.0", METRICS),
        SAMPLE(PLACE, "9999999999999999999", METRICS),
        SAMPLE(PLACE, "5", ""),
        SAMPLE(PLACE, "5", ",\"metrics\":{\"ipc\":1.}"),
        SAMPLE(PLACE, "5", ",\"coverage\":{\"a\":0.5}" METRICS),
        SAMPLE(PLACE, "5", METRICS ",\"more\":1"),
        SAMPLE(PLACE, "5", METRICS) "}",
        SAMPLE("\"seq\":1,\"pid\":77,\"time_us\":2", "5", METRICS),
        SAMPLE("\"seq\":1,\"pid\":7,\"tid\":7,\"time_us\":2", "5", METRICS),
    };
    static const char good[] = SAMPLE(PLACE, "5", METRICS);
    json_auto_t *header = json_loads(HEADER, 0, NULL);
    CLEANUP(plain_free) struct plain plain = {0};
    assert_false(parses(&plain, good));
    plain_expect(&plain, header);
    assert_true(parses(&plain, good));
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_false(parses(&plain, others[i]));
    for (size_t size = 0; size < strlen(good); size++)
        assert_false(plain_parse(&plain, good, size));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_as_the_digest_would),
        cmocka_unit_test(leaves_anything_else_to_the_parser),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
