/* A cgroup monitor's limit on directories, on real cgroups. */
#include <stdio.h>

#include "daemon/jobs/cgroup_monitor.h"
#include "tests/unit/kernel_rig.h"

static struct buffer found;
static size_t n_unsearched;

static void on_appeared(UNUSED struct cgroup_listener *listener, const char *name)
{
    buffer_add_text(&found, name + strlen(rig_path()));
}

static void on_unsearched(UNUSED struct cgroup_listener *listener, const char *name)
{
    assert_contains(name, "/alice/");
    n_unsearched++;
}

static void on_added(UNUSED struct cgroup_listener *listener)
{
}

TEST(one_users_directories_leave_room_for_everybody_elses)
{
    rig_begin();
    sd_event *loop;
    struct scopes scopes;
    require(sd_event_new(&loop) >= 0);
    assert_ok(scopes_init(&scopes, loop));
    rig_mkdir("alice");
    assert_ok(fchownat(rig_directory(), "alice", 1001, 0, 0));
    for (int n = 0; n < 40; n++) {
        char name[32];
        snprintf(name, sizeof(name), "alice/%d", n);
        rig_mkdir(name);
    }
    struct cgroup_listener listener = {on_appeared, .added = on_added, .unsearched = on_unsearched};
    struct cgroup_monitor cgroup_monitor = {&scopes, "*/*", 21, .listener = &listener};
    assert_ok(cgroup_monitor_start(&cgroup_monitor, rig_path()));
    /* The top, and ten of the other twenty: her own, and nine below it. */
    assert_int_equal(cgroup_monitor.n_directories, 11);
    assert_int_equal(n_unsearched, 31);

    rig_mkdir("bob");
    assert_ok(fchownat(rig_directory(), "bob", 1002, 0, 0));
    rig_mkdir("bob/x");
    rig_mkdir("bob/x/job");
    while (sd_event_run(loop, 0) > 0)
        continue;
    assert_string_equal(buffer_text(&found), "/bob/x/job");

    buffer_free(&found);
    cgroup_monitor_stop(&cgroup_monitor);
    scopes_destroy(&scopes);
    sd_event_unref(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(one_users_directories_leave_room_for_everybody_elses, rig_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
