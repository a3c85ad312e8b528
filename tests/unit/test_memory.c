#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/collect/memory_of_tasks.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (1024 * MIB)
/* Above any real one. */
#define PID 5000000

/* The growth in MiB a minute of a job that is looked at every 10 s, and restarted half-way. */
static uint64_t rate_of(uint64_t (*mib_at)(uint64_t s), uint64_t length_s)
{
    struct memory_facts facts = {0};
    AUTO_BUFFER struct buffer text = {0};
    for (uint64_t s = 0; s <= length_s; s += 10) {
        memory_facts_add(&facts, (1 + s) * NS_PER_S, mib_at(s) * MIB);
        if (s != length_s / 20 * 10)
            continue;
        buffer_add_text(&text, "{");
        memory_facts_save(&facts, &text);
        buffer_add_text(&text, "}");
        json_auto_t *saved = json_loads(buffer_text(&text), 0, NULL);
        memory_facts_restore(&facts, saved);
    }
    memory_facts_add(&facts, (2 + length_s) * NS_PER_S, MIB);
    buffer_clear(&text);
    buffer_add_text(&text, "{");
    memory_facts_conclude(&facts, &text);
    buffer_add_text(&text, "}");
    json_auto_t *told = json_loads(buffer_text(&text), 0, NULL);
    const json_t *growth = json_object_get(told, "growth");
    assert_true(json_is_object(growth));
    return (json_get_u64(growth, "to_bytes") - json_get_u64(growth, "from_bytes")) / MIB * 60 /
           (json_get_u64(growth, "span_ns") / NS_PER_S ?: 1);
}

static uint64_t leak(uint64_t s)
{
    return s > 0 ? 2000 + s : 0;
}

static uint64_t ragged_leak(uint64_t s)
{
    return leak(s) + s % 30 * 10;
}

static uint64_t ramp(uint64_t s)
{
    return MIN(s, 3000) + s % 30 / 10;
}

static uint64_t step(uint64_t s)
{
    return s < 3000 ? 1000 : 4000;
}

static uint64_t sawtooth(uint64_t s)
{
    return 1000 + s % 300 * 10;
}

TEST(a_leak_has_its_rate_whatever_the_start_and_the_end_took)
{
    for (uint64_t length_s = 60; length_s < 100000; length_s += length_s / 30 * 10) {
        assert_in_range(rate_of(leak, length_s), 57, 63);
        if (length_s > 3000)
            assert_in_range(rate_of(ragged_leak, length_s), 54, 66);
    }
}

TEST(a_need_that_levels_off_steps_up_or_comes_and_goes_is_no_growth)
{
    for (uint64_t length_s = 3600; length_s < 20000; length_s += 170) {
        assert_int_equal(rate_of(ramp, length_s), 0);
        assert_int_equal(rate_of(step, length_s), 0);
        assert_int_equal(rate_of(sawtooth, length_s), 0);
    }
}

static struct look_value need_of(struct memory_of_tasks *state, struct process_memory *processes,
                                 size_t n)
{
    struct look look = {
        .target = {.id = 1, .fd = -1, .whole = true}, .first = !state->facts.any, .last = true};
    memory_of_tasks_read(&look, 0, state, processes, n, true);
    return look.values[MEMORY_NEEDED];
}

static struct process_memory holder(pid_t pid, uint64_t bytes)
{
    return (struct process_memory){pid,
                                   PID,
                                   monotonic_ns(),
                                   .anon = bytes,
                                   .file = MIB,
                                   .peak = bytes + MIB,
                                   .faults = bytes / page_bytes()};
}

TEST(processes_too_large_to_walk_give_a_bound_from_their_faults)
{
    struct process_memory family[] = {holder(PID, 500 * GIB), holder(PID + 1, 500 * GIB)};
    family[0].parent = 1;
    family[1].forked = true;
    family[1].file = 0;
    family[1].faults = GIB / page_bytes();
    struct look_value need = need_of(&(struct memory_of_tasks){0}, family, 2);
    assert_int_equal(need.highest, 501 * GIB);
    assert_true(need.at_least);
}

TEST(memory_that_passes_from_one_process_to_another_counts_once)
{
    struct memory_of_tasks kept = {0};
    struct process_memory both[] = {holder(PID + 1, GIB), holder(PID + 2, 2 * MIB)};
    assert_int_equal(need_of(&kept, both, 2).value, GIB + 2 * MIB);
    both[0].end_ns = monotonic_ns();
    both[1].anon = GIB;
    both[1].peak = GIB + MIB;
    both[1].faults = GIB / page_bytes();
    assert_int_equal(need_of(&kept, both, 2).highest, GIB);
}

TEST(a_victim_of_unknown_size_makes_the_need_a_bound)
{
    for (int controlled = 0; controlled < 2; controlled++) {
        struct process_memory victim = {PID, 1, monotonic_ns(), monotonic_ns(), .oom_killed = true};
        struct look_value need =
            need_of(&(struct memory_of_tasks){.controlled = controlled}, &victim, 1);
        assert_true(need.at_least && need.how != LOOK_NONE);
    }
}

static void make_cgroup(int top, const char *name, const char *max)
{
    mkdirat(top, name, 0700);
    AUTO_CLOSE int fd = openat(top, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int events = openat(fd, "cgroup.events", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    AUTO_CLOSE int file = openat(fd, "memory.max", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    require(events >= 0 && dprintf(file, "%s\n", max) > 0);
}

static uint64_t limit_of(int top, const char *name, uint64_t batch_ns, bool fresh)
{
    AUTO_CLOSE int fd = openat(top, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct memory_limit limit = {0};
    memory_limit_update(&limit, &(struct look){.batch_ns = batch_ns}, fd, fresh);
    return limit.bytes;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

TEST(a_reading_of_the_limit_above_serves_only_one_parent_and_one_batch)
{
    char path[] = "/tmp/hpcd-memory-XXXXXX";
    require(mkdtemp(path));
    AUTO_CLOSE int top = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    make_cgroup(top, "a", "3000");
    make_cgroup(top, "a/low", "1000");
    make_cgroup(top, "a/high", "5000");
    make_cgroup(top, "a/b", "2000");
    make_cgroup(top, "a/b/free", "max");
    assert_int_equal(limit_of(top, "a/low", 1, false), 1000);
    assert_int_equal(limit_of(top, "a/b/free", 1, false), 2000);
    assert_int_equal(limit_of(top, "a/high", 1, false), 3000);
    make_cgroup(top, "a", "4000");
    assert_int_equal(limit_of(top, "a/high", 1, false), 3000);
    assert_int_equal(limit_of(top, "a/high", 1, true), 4000);
    assert_int_equal(limit_of(top, "a/high", 2, false), 4000);
    assert_ok(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leak_has_its_rate_whatever_the_start_and_the_end_took),
        cmocka_unit_test(a_need_that_levels_off_steps_up_or_comes_and_goes_is_no_growth),
        cmocka_unit_test(processes_too_large_to_walk_give_a_bound_from_their_faults),
        cmocka_unit_test(memory_that_passes_from_one_process_to_another_counts_once),
        cmocka_unit_test(a_victim_of_unknown_size_makes_the_need_a_bound),
        cmocka_unit_test(a_reading_of_the_limit_above_serves_only_one_parent_and_one_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
