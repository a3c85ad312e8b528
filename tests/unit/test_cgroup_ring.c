/* The log of cgroups on the real kernel. Others may be making cgroups too; theirs are passed
 * over. */
#include <fcntl.h>
#include <sched.h>
#include <sys/epoll.h>

#include "daemon/source/bpf/cgroup_ring.h"
#include "tests/unit/kernel_rig.h"
#include "util/clock.h"

static struct cgroup_ring *cgroup_ring;
static struct error error;

static void begin(size_t bytes)
{
    rig_begin();
    assert_done(cgroup_ring_new(bytes, &cgroup_ring, &error), error);
}

static int end(void **state)
{
    cgroup_ring_free(TAKE(cgroup_ring));
    return rig_end(state);
}

static bool next_of_ours(struct cgroup_change *cgroup_change)
{
    while (cgroup_ring_next(cgroup_ring, cgroup_change)) {
        const char *rest = skip_prefix(cgroup_change->entry->path, rig_path());
        if (rest && *rest == '/')
            return true;
    }
    return false;
}

static struct cgroup_change expect(bool removed, uint64_t id, const char *name)
{
    struct cgroup_change cgroup_change;
    require(next_of_ours(&cgroup_change));
    assert_int_equal(cgroup_change.entry->removed, removed);
    assert_int_equal(cgroup_change.entry->id, id);
    assert_string_equal(cgroup_change.entry->path + strlen(rig_path()) + 1, name);
    assert_false(cgroup_change.truncated);
    return cgroup_change;
}

TEST(cgroups_are_reported_in_order)
{
    begin(0);
    uint64_t start = monotonic_ns();
    uint64_t a = rig_mkdir("a"), b = rig_mkdir("a/b \xff");
    assert_ok(fchownat(rig_directory(), "a/b \xff", 1234, 99, 0));
    rig_rmdir("a/b \xff");
    rig_rmdir("a");
    uint64_t again = rig_mkdir("a");

    struct cgroup_change first = expect(false, a, "a");
    assert_int_equal(first.entry->parent_id, rig_id("."));
    assert_int_equal(first.entry->depth, 2);
    assert_in_range(first.entry->time, start, monotonic_ns());
    assert_int_equal(expect(false, b, "a/b \xff").entry->parent_id, a);
    struct cgroup_change removal = expect(true, b, "a/b \xff");
    assert_int_equal(removal.entry->parent_id, a);
    assert_int_equal(removal.entry->uid, 1234);
    assert_int_equal(expect(true, a, "a").entry->uid, 0);
    assert_true(expect(false, again, "a").entry->serial >= first.entry->serial + 4);
    assert_false(next_of_ours(&first));
    assert_int_equal(cgroup_ring_lost(cgroup_ring), 0);
}

static void make_in_a_namespace(UNUSED long nothing)
{
    if (unshare(CLONE_NEWCGROUP) < 0)
        _exit(1);
    rig_mkdir("a/b");
}

TEST(paths_ignore_cgroup_namespaces)
{
    begin(0);
    expect(false, rig_mkdir("a"), "a");
    rig_wait(rig_start("a", sched_getcpu(), make_in_a_namespace, 0));
    expect(false, rig_id("a/b"), "a/b");
}

TEST(a_long_path_is_marked_as_cut)
{
    begin(0);
    char name[1300] = "";
    for (size_t depth = 0; depth < 5; depth++) {
        memset(name + depth * 241, 'x', 240);
        uint64_t id = rig_mkdir(name);
        struct cgroup_change cgroup_change;
        require(next_of_ours(&cgroup_change));
        assert_int_equal(cgroup_change.entry->id, id);
        assert_int_equal(cgroup_change.truncated, depth == 4);
        assert_int_equal(strlen(cgroup_change.entry->path),
                         MIN(strlen(rig_path()) + 1 + strlen(name), 1023));
        name[depth * 241 + 240] = '/';
    }
}

TEST(each_entry_wakes_a_reader_that_has_acknowledged_nothing)
{
    begin(0);
    AUTO_CLOSE int poller = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    assert_ok(epoll_ctl(poller, EPOLL_CTL_ADD, cgroup_ring_fd(cgroup_ring), &event));
    for (char name[] = "a"; *name < 'e'; ++*name) {
        uint64_t id = rig_mkdir(name);
        assert_int_equal(epoll_wait(poller, &event, 1, 10000), 1);
        expect(false, id, name);
    }
}

TEST(a_full_ring_counts_its_losses_and_recovers)
{
    begin(1);
    size_t made = 0, kept = 0;
    for (; cgroup_ring_lost(cgroup_ring) < 10; made += 2) {
        require(made < 10000);
        rig_mkdir("a");
        rig_rmdir("a");
    }
    struct cgroup_change cgroup_change = {0};
    for (; cgroup_ring_next(cgroup_ring, &cgroup_change); kept++)
        assert_int_equal(cgroup_change.entry->serial, kept);
    assert_true(kept > 0 && kept + cgroup_ring_lost(cgroup_ring) >= made);
    cgroup_ring_acknowledge(cgroup_ring, cgroup_change.position);

    /* Several times round the ring. */
    for (size_t i = 0; i < 2 * kept; i++) {
        uint64_t id = rig_mkdir("another");
        rig_rmdir("another");
        assert_true(expect(false, id, "another").entry->serial >= kept + 10);
        cgroup_ring_acknowledge(cgroup_ring, expect(true, id, "another").position);
    }
}

/* As a new daemon would find it in the store. */
static json_t *hand_over(int stored[static CGROUP_RING_FDS])
{
    json_t *note = cgroup_ring_descriptors(cgroup_ring, stored);
    for (int i = 0; i < CGROUP_RING_FDS; i++)
        stored[i] = dup(stored[i]);
    cgroup_ring_free(TAKE(cgroup_ring));
    return note;
}

static void adopt_again(bool with_all_losses)
{
    int stored[CGROUP_RING_FDS];
    json_t *note = hand_over(stored);
    if (with_all_losses)
        json_object_del(note, "lost_before");
    int r = cgroup_ring_adopt(note, stored, CGROUP_RING_FDS, &cgroup_ring, &error);
    json_decref(note);
    assert_done(r, error);
}

TEST(a_restarted_ring_has_forgotten_its_entries_and_losses)
{
    begin(1);
    for (size_t made = 0; cgroup_ring_lost(cgroup_ring) < 10; made++) {
        require(made < 10000);
        rig_mkdir("a");
        rig_rmdir("a");
    }
    cgroup_ring_restart(cgroup_ring);
    adopt_again(false);
    assert_false(next_of_ours(&(struct cgroup_change){0}));
    /* Others may have filled it again by now. */
    uint64_t lost_since = cgroup_ring_lost(cgroup_ring);
    adopt_again(true);
    assert_true(cgroup_ring_lost(cgroup_ring) >= lost_since + 10);
}

TEST(an_adopted_ring_gives_all_that_was_not_acknowledged)
{
    begin(0);
    uint64_t a = rig_mkdir("a"), b = rig_mkdir("b");
    cgroup_ring_acknowledge(cgroup_ring, expect(false, a, "a").position);
    expect(false, b, "b");

    int stored[CGROUP_RING_FDS];
    json_auto_t *note = NULL;
    note = hand_over(stored);
    uint64_t brief = rig_mkdir("brief");
    rig_rmdir("brief");

    assert_int_equal(cgroup_ring_adopt(NULL, stored, CGROUP_RING_FDS, &cgroup_ring, &error),
                     -EOPNOTSUPP);
    assert_int_equal(cgroup_ring_adopt(note, stored, 1, &cgroup_ring, &error), -EINVAL);
    assert_done(cgroup_ring_adopt(note, stored, CGROUP_RING_FDS, &cgroup_ring, &error), error);
    expect(false, b, "b");
    expect(false, brief, "brief");
    expect(true, brief, "brief");
}

#define CGROUP_RING_TEST(name) cmocka_unit_test_teardown(name, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CGROUP_RING_TEST(cgroups_are_reported_in_order),
        CGROUP_RING_TEST(paths_ignore_cgroup_namespaces),
        CGROUP_RING_TEST(a_long_path_is_marked_as_cut),
        CGROUP_RING_TEST(each_entry_wakes_a_reader_that_has_acknowledged_nothing),
        CGROUP_RING_TEST(a_full_ring_counts_its_losses_and_recovers),
        CGROUP_RING_TEST(a_restarted_ring_has_forgotten_its_entries_and_losses),
        CGROUP_RING_TEST(an_adopted_ring_gives_all_that_was_not_acknowledged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
