#include <stdio.h>
#include <sys/mman.h>

#include "daemon/config_file.h"
#include "daemon/source/engine.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

static int load(const char *bytes, size_t size, struct config **config, struct error *error)
{
    AUTO_CLOSE int fd = memfd_create("hpcd.conf", 0);
    assert_int_equal(write(fd, bytes, size), size);
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return config_load(path, config, error);
}

static struct config *parse(const char *text)
{
    struct config *config = NULL;
    struct error error;
    if (load(text, strlen(text), &config, &error) < 0)
        fail_msg("%s", error.text);
    return config;
}

static void check_refused(const char *text, size_t size, const char *message)
{
    AUTO_CONFIG struct config *config = NULL;
    struct error error = {0};
    assert_int_equal(load(text, size, &config, &error), -EINVAL);
    assert_contains(error.text, message);
}

TEST(an_empty_file_collects_nothing)
{
    AUTO_CONFIG struct config *config = parse("");
    assert_false(config->node_watch);
    assert_string_equal(config->socket, "/run/hpcd/hpcd.sock");
    assert_int_equal(config->admin_group, NO_GROUP);
    assert_int_equal(config->user_targets, ALLOW_PID | ALLOW_CGROUP | ALLOW_JOB);
    assert_false(config->jobs.discovery);
    assert_false(config->user_events & ALLOW_KERNEL_MODE);
}

TEST(each_type_of_value)
{
    AUTO_CONFIG struct config *config = parse("log_dir = '/a # b'\n"
                                              "state_dir = /c#d\n"
                                              "engine = Perf\n"
                                              "log_keep_size = 1.5G\n"
                                              "admin_group = 4242\n"
                                              "user_targets = system pid\n"
                                              "user_events = none\n"
                                              "user_max_watches = 0\n");
    assert_string_equal(config->log_dir, "/a # b");
    assert_string_equal(config->state_dir, "/c#d");
    assert_int_equal(config->engine, ENGINE_PERF);
    assert_int_equal(config->log.keep_size, 1610612736);
    assert_int_equal(config->admin_group, 4242);
    assert_int_equal(config->user_targets, ALLOW_PID | ALLOW_SYSTEM);
    assert_int_equal(config->user_events, 0);
    assert_int_equal(config->quotas.watches, 0);
}

static const char *pick(struct rng *rng, const char *a, const char *b, const char *c)
{
    return (const char *[]){a, b, c}[rng_below(rng, 3)];
}

TEST(a_file_reads_the_same_however_it_was_saved)
{
    static const char *const settings[][4] = {
        {"node_watch", "Node-Watch", "NODE_WATCH", "yes"},
        {"node_interval", "node-interval", "Node_Interval", "2.5s"},
        {"node_events", "node-events", "NODE-EVENTS", "cs, cycles"},
    };
    struct rng rng = {8};
    for (int trial = 0; trial < 500; trial++) {
        AUTO_BUFFER struct buffer text = {0};
        const char *newline = pick(&rng, "\n", "\r\n", "\r");
        buffer_add_text(&text, pick(&rng, "", "\xef\xbb\xbf", "; it's a comment\n"));
        for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
            const char *quote = pick(&rng, "", "'", "\"");
            buffer_add_text(&text, i > 0 ? newline : "");
            buffer_add_text(&text, pick(&rng, "", "\t", "  "));
            buffer_add_text(&text, settings[i][rng_below(&rng, 3)]);
            buffer_add_text(&text, pick(&rng, "=", " =\t", " = \\\n  "));
            buffer_printf(&text, "%s%s%s", quote, settings[i][3], quote);
            buffer_add_text(&text, pick(&rng, "", " \t", " # don't = \"ask"));
        }
        buffer_add_text(&text, pick(&rng, "", newline, "\n\n#"));

        AUTO_CONFIG struct config *config = parse(buffer_text(&text));
        assert_true(config->node_watch);
        assert_int_equal(config->node_interval_ns, 2500 * NS_PER_MS);
        assert_string_equal(config->node_events, "cs, cycles");
    }
}

TEST(a_long_event_list_is_kept_whole)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, "node_events=cs");
    for (int i = 0; i < 200; i++)
        buffer_printf(&text, ",r%04x", i);
    AUTO_CONFIG struct config *config = parse(buffer_text(&text));
    assert_string_equal(config->node_events, strchr(buffer_text(&text), '=') + 1);
}

TEST(a_fault_is_named_with_its_line)
{
    static const char *const examples[][2] = {
        {"\r\n\r\nnode_intervall=1s",
         ":3: unknown key 'node_intervall'; did you mean node_interval"},
        {"[main]", ":1: expected 'key = value' and found '[main]'; the file has no sections"},
        {"engine=auto\nENGINE=perf", ":2: engine was already set on line 1"},
        {"node_events=cs,\\\n faults\nnode_watch=maybe",
         ":3: node_watch: 'maybe' is not yes or no"},
        {"#\nnode_events=cs,\\\n {faults", ":2: node_events: the group '{faults' lacks"},
        {"node_interval=10", ":1: node_interval: '10' is not a time with its unit"},
        {"node_interval=99us", ":1: node_interval: '99us' is not between 100us and 1d"},
        {"user_max_watches=100001", ":1: user_max_watches: '100001' is not between 0 and 100,000"},
        {"user_targets=pid,all", ":1: user_targets: 'all' is not pid, cgroup, system or job"},
        {"log_dir=\"/a", ":1: put one pair of quotes"},
        {"socket=", ":1: socket: the path must be 1 to 107 bytes"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        check_refused(examples[i][0], strlen(examples[i][0]), examples[i][1]);
    static const char with_nul[] = "engine=auto\nn\0o\0d\0e\0";
    check_refused(with_nul, sizeof(with_nul) - 1, ":2: the line holds a NUL byte");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_file_collects_nothing),
        cmocka_unit_test(each_type_of_value),
        cmocka_unit_test(a_file_reads_the_same_however_it_was_saved),
        cmocka_unit_test(a_long_event_list_is_kept_whole),
        cmocka_unit_test(a_fault_is_named_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
