/* The life of the BPF accounting program's cells: released, used again, run out, and adopted. */
#include "tests/unit/accounting_rig.h"

static struct error error;

TEST(released_cells_are_used_again_from_zero)
{
    prepare();
    start_accounting(256);
    for (long round = 1; round <= 150; round++) {
        uint64_t parent = rig_mkdir("a"), child = rig_mkdir("a/b");
        run("a/b", hit, round);
        assert_hits(child, round);
        assert_hits(parent, round);
        rig_rmdir("a/b");
        rig_rmdir("a");
        assert_int_equal(release(round % 2 ? parent : child), 1);
        assert_int_equal(release(round % 2 ? child : parent), 1);
        /* The child may have been exiting still. */
        release(child);
        release(parent);
    }
    assert_hits(rig_id("."), 150 * 151 / 2);
    assert_int_equal(accounting_loss_time(accounting, rig_id(".")), 0);
}

static void *flush_until_told(UNUSED void *nothing)
{
    while (shared->hits >= 0)
        for (size_t c = 0; c < n_cpus; c++)
            accounting_flush(accounting, cpus[c]);
    return NULL;
}

/* Flushes interrupt each other, moves and releases, while both CPUs draw on the pool. */
TEST(nothing_is_lost_or_leaked_under_churn)
{
    begin();
    enum {
        ROUNDS = 30,
        JOBS = 6
    };
    assert_ok(pthread_create(&flusher, NULL, flush_until_told, NULL));
    flushing = true;
    uint64_t ids[JOBS];
    for (int round = 0; round < ROUNDS; round++) {
        pid_t children[JOBS];
        for (int j = 0; j < JOBS; j++) {
            const char name[] = {(char)('a' + j), '\0'};
            ids[j] = rig_mkdir(name);
            children[j] = rig_start(name, cpus[j % n_cpus], roam, j + 1);
        }
        for (int j = 0; j < JOBS; j++) {
            rig_wait(children[j]);
            rig_rmdir((const char[]){(char)('a' + j), '\0'});
            assert_int_equal(total(ids[j], CALLS).value, 3 * (j + 1));
            release(ids[j]);
        }
    }
    stop_flusher();
    assert_hits(rig_id("."), ROUNDS * 3 * JOBS * (JOBS + 1) / 2);

    /* Every cell that is in use has been reported, and the other way round. */
    for (size_t c = 0; c < n_cpus; c++)
        accounting_drop_cpu(accounting, cpus[c]);
    learn_cells();
    for (uint32_t cell = 0; cell < N_CELLS; cell++)
        if (reported[cell])
            assert_ok(accounting_release(accounting, cell));
    assert_int_equal(usage().n_used, 0);
}

TEST(a_cgroup_that_runs_on_after_its_release_gets_a_new_cell)
{
    begin();
    uint64_t parent = rig_mkdir("a"), child = rig_mkdir("a/b");
    start_server("a/b");
    ask(100);
    assert_int_equal(release(child), 1);
    ask(5);
    assert_hits(child, 5);
    assert_hits(parent, 105);

    assert_int_equal(accounting_cell(accounting, find_cell(child))->flags, 0);

    /* A released parent still passes its child's counts up. */
    assert_int_equal(release(parent), 1);
    ask(20);
    assert_hits(child, 25);
    assert_hits(rig_id("."), 125);
    assert_int_equal(accounting_release(accounting, N_CELLS - 1), -EINVAL);
}

/* One CPU releases the cells of all, so the others must not go by those that they remember. */
TEST(a_reset_accounting_counts_from_zero)
{
    begin();
    uint64_t id = rig_mkdir("a");
    for (long naps = 4; naps <= 6; naps++) {
        run("a", roam, naps);
        assert_hits(id, 3 * naps);
        assert_true(accounting_reset(accounting));
        assert_int_equal(usage().n_used, 0);
        memset(reported, 0, sizeof(reported));
        for (size_t c = 0; c < n_cpus; c++)
            assert_done(accounting_add_cpu(accounting, cpus[c], fds[c], &error), error);
    }
}

TEST(a_full_accounting_charges_ancestors_and_says_who_lost)
{
    prepare();
    n_cpus = 1;
    start_accounting(64);
    uint64_t first = rig_mkdir("first"), spare = rig_mkdir("spare");
    run("first", hit, 1);
    run("spare", hit, 2);
    long n = 0;
    for (char name[24]; usage().n_used < 64; n++) {
        require(n < 64);
        snprintf(name, sizeof(name), "%ld", n);
        rig_mkdir(name);
        run(name, hit, 0);
    }
    uint64_t late = rig_mkdir("first/late"), later = rig_mkdir("first/late/r");
    uint64_t start = monotonic_ns();
    run("first/late/r", hit, 40);
    assert_hits(first, 41);
    assert_hits(spare, 2);
    assert_hits(rig_id("."), 43);
    assert_int_equal(release(late) + release(later), 0);
    assert_true(accounting_loss_time(accounting, late) > start &&
                accounting_loss_time(accounting, later) > start);
    assert_true(usage().loss_time > start && usage().lost_ns > 0);
    assert_int_equal(
        accounting_loss_time(accounting, first) + accounting_loss_time(accounting, spare), 0);

    release(spare);
    for (char name[24]; n > 0; release(rig_id(name)))
        snprintf(name, sizeof(name), "%ld", --n);
    run("first/late/r", hit, 6);
    assert_hits(later, 6);
    assert_hits(first, 47);
}

static long fill_below(const char *parent)
{
    uint64_t lost_ns = usage().lost_ns;
    for (long n = 0;; n++) {
        char name[32];
        require(n < 256);
        snprintf(name, sizeof(name), "%s/%ld", parent, n);
        rig_mkdir(name);
        /* As a user with subordinate uids can. */
        assert_ok(fchownat(rig_directory(), name, (uid_t)(200000 + n), 0, 0));
        run(name, hit, 1);
        flush();
        if (usage().lost_ns > lost_ns)
            return n;
    }
}

TEST(a_user_gets_as_many_cells_as_are_left_and_gets_them_again)
{
    prepare();
    n_cpus = 1;
    start_accounting(256);
    uint64_t alice = rig_mkdir("alice"), bob = rig_mkdir("bob");
    assert_ok(fchownat(rig_directory(), "alice", 1001, 0, 0));
    assert_ok(fchownat(rig_directory(), "bob", 1002, 0, 0));
    long hers = fill_below("alice");
    assert_in_range(hers, 65, 127);
    assert_hits(alice, hers + 1);
    long his = fill_below("bob");
    assert_in_range(his, 16, hers / 2 + 1);
    assert_hits(bob, his + 1);

    for (long n = 0; n < hers; n++) {
        char name[32];
        snprintf(name, sizeof(name), "alice/%ld", n);
        assert_int_equal(release(rig_id(name)), 1);
    }
    uint64_t again = rig_mkdir("alice/again");
    run("alice/again", hit, 5);
    assert_hits(again, 5);
}

TEST(a_stored_accounting_counts_on_and_is_adopted)
{
    begin();
    uint64_t old = rig_mkdir("old"), gone = rig_mkdir("gone");
    run("old", hit, 10);
    run("gone", hit, 200);
    release(gone);

    int stored[ACCOUNTING_FDS_MAX];
    json_auto_t *note = NULL;
    int n = accounting_descriptors(accounting, stored, &note, &error);
    assert_done(n, error);
    for (int i = 0; i < n; i++)
        stored[i] = dup(stored[i]);
    accounting_free(TAKE(accounting));
    for (size_t c = 0; c < n_cpus; c++)
        group_close(fds[c], N_COUNTERS);
    memset(reported, 0, sizeof(reported));

    uint64_t brief = rig_mkdir("brief");
    run("brief", hit, 3000);
    rig_rmdir("brief");
    run("old", hit, 1);

    json_auto_t *wrong = json_deep_copy(note);
    json_object_set_new(wrong, "cells", json_integer(N_CELLS + 1));
    assert_int_equal(accounting_adopt(wrong, stored, n, &accounting, &error), -EINVAL);
    json_object_set_new(wrong, "layout", json_integer(ACCOUNTING_LAYOUT + 1));
    assert_int_equal(accounting_adopt(wrong, stored, n, &accounting, &error), -EOPNOTSUPP);
    assert_int_equal(accounting_adopt(note, stored, n - 1, &accounting, &error), -EINVAL);
    assert_done(accounting_adopt(note, stored, n, &accounting, &error), error);
    assert_int_equal(stored[0], -1);

    uint64_t new = rig_mkdir("new");
    run("new", hit, 40000);
    assert_hits(old, 11);
    assert_hits(brief, 3000);
    assert_hits(gone, 0);
    assert_hits(new, 40000);
    assert_hits(rig_id("."), 43211);
    assert_int_equal(release(brief), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ACCOUNTING_TEST(released_cells_are_used_again_from_zero),
        ACCOUNTING_TEST(nothing_is_lost_or_leaked_under_churn),
        ACCOUNTING_TEST(a_cgroup_that_runs_on_after_its_release_gets_a_new_cell),
        ACCOUNTING_TEST(a_reset_accounting_counts_from_zero),
        ACCOUNTING_TEST(a_full_accounting_charges_ancestors_and_says_who_lost),
        ACCOUNTING_TEST(a_user_gets_as_many_cells_as_are_left_and_gets_them_again),
        ACCOUNTING_TEST(a_stored_accounting_counts_on_and_is_adopted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
