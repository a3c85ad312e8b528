#include "pmu/group.h"
#include "tests/unit/scripted_pmu.h"
#include "tests/unit/unit.h"

#define CPU 3
#define N 2

static const struct event_code codes[N] = {
    {.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_CPU_CYCLES, .mode = MODE_USER},
    {.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_INSTRUCTIONS, .mode = MODE_KERNEL},
};
static const struct group_place on_cpu = {.kind = PLACE_CPU, .cpu = CPU};

static void open_at(const struct group_place *place, int *fds)
{
    size_t culprit;
    assert_ok(group_open(codes, N, place, fds, &culprit));
}

static void open_and_count(int *fds)
{
    open_at(&on_cpu, fds);
    assert_ok(group_enable(fds));
    script_elapse(CPU, 100, 60);
    script_count(CPU, "cycles", 11);
    script_count(CPU, "instructions", 22);
}

static void check_read(const int *fds, int result)
{
    static const struct reading expected[N] = {{11, 100, 60}, {22, 100, 60}};
    struct reading readings[N] = {0};
    assert_int_equal(group_read(fds, N, readings), result);
    assert_memory_equal(readings, expected, sizeof(expected));
}

TEST(a_task_group_opens_disabled_and_inherited)
{
    int fds[N];
    open_at(&(struct group_place){PLACE_TASK, .id = 42, .cpu = -1, .from_exec = true}, fds);
    const struct opened *leader = script_opened(fds[0]), *member = script_opened(fds[1]);
    assert_true(leader->attr.disabled && leader->attr.enable_on_exec);
    assert_false(member->attr.disabled);
    assert_true(leader->attr.inherit && member->attr.inherit);
    assert_true(leader->attr.exclude_kernel && !leader->attr.exclude_user);
    assert_true(member->attr.exclude_user && !member->attr.exclude_kernel);
    assert_int_equal(member->pid, 42);
    assert_int_equal(member->cpu, -1);
    group_close(fds, N);
}

TEST(a_cgroup_is_named_by_its_descriptor)
{
    int fds[N];
    open_at(&(struct group_place){PLACE_CGROUP, .id = 9, .cpu = CPU}, fds);
    const struct opened *member = script_opened(fds[1]);
    assert_int_equal(member->flags, PERF_FLAG_PID_CGROUP);
    assert_int_equal(member->pid, 9);
    assert_int_equal(member->cpu, CPU);
    assert_false(member->attr.inherit);
    group_close(fds, N);
}

TEST(a_host_or_its_guests_can_be_left_out)
{
    for (enum event_side side = SIDE_BOTH; side <= SIDE_GUEST; side++) {
        AUTO_CLOSE int fd = -1;
        assert_ok(group_open(&(struct event_code){.mode = MODE_ALL, .side = side}, 1, &on_cpu, &fd,
                             NULL));
        assert_int_equal(script_opened(fd)->attr.exclude_guest, side == SIDE_HOST);
        assert_int_equal(script_opened(fd)->attr.exclude_host, side == SIDE_GUEST);
    }
}

TEST(opening_is_all_or_nothing)
{
    int fds[N];
    size_t culprit = 0;
    script.lacks = "instructions";
    assert_int_equal(group_open(codes, N, &on_cpu, fds, &culprit), -ENOENT);
    assert_int_equal(culprit, 1);
    assert_int_equal(script_open_counters(), 0);
}

TEST(a_task_that_exits_between_two_members_is_gone)
{
    int fds[N];
    struct group_place task = {.kind = PLACE_TASK, .id = 42, .cpu = -1};
    script.task_exits = true;
    assert_int_equal(group_open(codes, N, &task, fds, &(size_t){0}), -ESRCH);
}

TEST(one_read_gives_every_member)
{
    int fds[N];
    open_and_count(fds);
    check_read(fds, 0);
    assert_int_equal(script.reads, 1);
    group_close(fds, N);
}

TEST(a_read_is_retried_while_a_child_exits)
{
    int fds[N];
    open_and_count(fds);
    script.failed_reads = 3;
    check_read(fds, 0);
    group_close(fds, N);
}

TEST(retrying_gives_up_and_leaves_the_readings_alone)
{
    int fds[N];
    open_and_count(fds);
    script.failed_reads = 1000;
    struct reading readings[N] = {{.value = 5}};
    assert_int_equal(group_read(fds, N, readings), -ECHILD);
    assert_int_equal(readings[0].value, 5);
    group_close(fds, N);
}

TEST(a_group_broken_by_hotplug_gives_its_last_counts)
{
    int fds[N];
    open_and_count(fds);
    script_unplug(CPU);
    check_read(fds, GROUP_BROKEN);
    group_close(fds, N);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(a_task_group_opens_disabled_and_inherited),
        SCRIPTED_TEST(a_cgroup_is_named_by_its_descriptor),
        SCRIPTED_TEST(a_host_or_its_guests_can_be_left_out),
        SCRIPTED_TEST(opening_is_all_or_nothing),
        SCRIPTED_TEST(a_task_that_exits_between_two_members_is_gone),
        SCRIPTED_TEST(one_read_gives_every_member),
        SCRIPTED_TEST(a_read_is_retried_while_a_child_exits),
        SCRIPTED_TEST(retrying_gives_up_and_leaves_the_readings_alone),
        SCRIPTED_TEST(a_group_broken_by_hotplug_gives_its_last_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
