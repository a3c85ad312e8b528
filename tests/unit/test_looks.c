/* The schedule of looks, for jobs that have no collectors. */
#include "daemon/watch/looks_private.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

/* However long the test takes, one is of no age and the other as old as the clock. */
#define YOUNG_SINCE_NS UINT64_MAX
#define OLD_SINCE_NS 0

struct rig_job {
    struct watch watch;
    struct subject subject;
    struct subject_target target;
};

static void assert_thinnings(size_t n_young, size_t n_old, unsigned of_young, unsigned of_old)
{
    AUTO_FREE struct watches *watches = calloc(1, sizeof(*watches));
    AUTO_FREE struct rig_job *jobs = calloc(n_young + n_old, sizeof(*jobs));
    require(watches && jobs);
    struct looks *looks = &watches->looks;
    *looks = (struct looks){.period_ns = NS_PER_MS, .due_ns = UINT64_MAX, .round_ns = UINT64_MAX};
    require(sd_event_new(&looks->loop) >= 0 && look_plan_init(looks) >= 0);
    for (size_t i = 0; i < n_young + n_old; i++) {
        struct rig_job *job = &jobs[i];
        job->watch.watches = watches;
        job->watch.outlives_scopes = true;
        job->watch.accumulator.since_ns = i < n_young ? YOUNG_SINCE_NS : OLD_SINCE_NS;
        job->subject.watch = &job->watch;
        LIST_INSERT_HEAD(&job->subject.targets, &job->target, link);
        look_plan_begin(&job->subject);
    }
    for (size_t i = 0; i < n_young + n_old; i++) {
        while (jobs[i].subject.rounds == 0)
            require(sd_event_run(looks->loop, UINT64_MAX) >= 0);
        assert_int_equal(jobs[i].subject.thinnings, i < n_young ? of_young : of_old);
    }
    sd_event_source_disable_unref(looks->timer);
    sd_event_unref(looks->loop);
}

TEST(the_looks_of_youth_are_halved_as_a_crowd_doubles)
{
    assert_thinnings(32, 0, 0, 0);
    assert_thinnings(33, 0, 1, 0);
    assert_thinnings(64, 0, 1, 0);
    assert_thinnings(65, 0, 2, 0);
    assert_thinnings(500, 0, 2, 0);
}

TEST(a_young_job_among_old_ones_loses_none)
{
    while (monotonic_ns() < 4 * NS_PER_S)
        usleep(100000);
    assert_thinnings(1, 255, 0, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_looks_of_youth_are_halved_as_a_crowd_doubles),
        cmocka_unit_test(a_young_job_among_old_ones_loses_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
