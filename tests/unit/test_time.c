/* From made-up threads to the division of a watch's CPU time. */
#include <stdio.h>

#include "daemon/collect/time/launches.h"
#include "daemon/collect/time/libraries.h"
#include "daemon/collect/time/timeline.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

#define START_NS (1000 * NS_PER_S)

struct rig {
    struct timeline timeline;
    struct thread_pasts pasts;
    struct measured totals;
    uint64_t now_ns;
    struct buffer threads; /* for the next look */
};

static void rig_free(struct rig *rig)
{
    stretches_free(&rig->timeline.stretches);
    free(rig->pasts.threads);
    buffer_free(&rig->threads);
}

static uint64_t *total(struct rig *rig, const char *name)
{
    uint64_t bit = measurement_bit(&collectors.table, name);
    rig->totals.known |= bit;
    return &rig->totals.values[__builtin_ctzll(bit)];
}

/* The times are its totals. */
static struct thread_reading *add_thread(struct rig *rig, pid_t tid, uint64_t user_ms,
                                         uint64_t system_ms)
{
    const struct thread_reading thread = {
        .pid = tid,
        .tid = tid,
        .start_ns = START_NS,
        .counts = {(user_ms + system_ms) * NS_PER_MS, user_ms, system_ms},
    };
    buffer_add(&rig->threads, &thread, sizeof(thread));
    return (struct thread_reading *)(rig->threads.data + rig->threads.size) - 1;
}

static void look_at(struct rig *rig, uint64_t ms)
{
    struct time_gains gains = {.dt_ns = ms * NS_PER_MS - rig->now_ns};
    rig->now_ns = ms * NS_PER_MS;
    struct time_reading reading = {.look = &(struct look){.first = false},
                                   .now_ns = START_NS + rig->now_ns,
                                   .threads = rig->threads};
    gains_add(&gains, &rig->pasts, &reading);
    timeline_add(&rig->timeline, &gains, rig->now_ns);
    buffer_clear(&rig->threads);
}

static void end_round(struct rig *rig, uint64_t ms, uint64_t user_ms, uint64_t system_ms)
{
    *total(rig, "cpu.user_ns") = user_ms * NS_PER_MS;
    *total(rig, "cpu.system_ns") = system_ms * NS_PER_MS;
    timeline_derive(&rig->timeline, &rig->totals, ms * NS_PER_MS, true);
    uint64_t sum = 0;
    for (size_t i = 0; i < TIME_CLASSES; i++)
        sum += *total(rig, column_names[i]);
    assert_int_equal(sum, (user_ms + system_ms) * NS_PER_MS);
}

static uint64_t ms_in(struct rig *rig, enum time_class class)
{
    return (*total(rig, column_names[class]) + NS_PER_MS / 2) / NS_PER_MS;
}

static json_t *written(void (*write)(const struct timeline *, struct buffer *),
                       const struct timeline *timeline)
{
    AUTO_BUFFER struct buffer out = {0};
    buffer_add_text(&out, "{");
    write(timeline, &out);
    buffer_add_text(&out, "}");
    return json_loads(buffer_text(&out), 0, NULL);
}

static enum time_class class_of(const char *name, enum cpu_mode mode, bool yields)
{
    struct code_place place = {0};
    snprintf(place.name, sizeof(place.name), "%s", name);
    struct thread_reading thread = {0};
    thread_add_sample(&thread, mode, &place, yields);
    assert_int_equal(thread.samples[mode][thread.latest], 1);
    return thread.latest;
}

TEST(a_sample_is_its_librarys_in_either_mode_and_a_yield_is_a_wait)
{
    assert_int_equal(class_of("libopen-pal.so.40.30.2", CPU_SYSTEM, true), TIME_MPI);
    assert_int_equal(class_of("libmpi_gnu_123.so.12", CPU_USER, false), TIME_MPI);
    assert_int_equal(class_of("libgomp-a34b3233.so.1", CPU_SYSTEM, false), TIME_OPENMP);
    assert_int_equal(class_of("libcuda.so.550.54", CPU_SYSTEM, true), TIME_GPU);
    assert_int_equal(class_of("libopenblasp-r0.3.21.so", CPU_USER, true), TIME_OPENMP);
    assert_int_equal(class_of("libopenblasp-r0.3.21.so", CPU_SYSTEM, false), TIME_KERNEL);
    static const char *const others[] = {"libmpfr.so.6",    "libmpir.so.23", "libomptarget.so",
                                         "libcublas.so.12", "libucl.so.1",   ""};
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_int_equal(library_class(others[i]), TIME_COMPUTING);
}

TEST(a_sites_libraries_come_first)
{
    assert_int_equal(library_class("libsitenet.so"), TIME_COMPUTING);
    libraries_extend(TIME_MPI, "libother, libsitenet");
    libraries_extend(TIME_COMPUTING, "libnccl");
    assert_int_equal(library_class("libsitenet.so"), TIME_MPI);
    assert_int_equal(library_class("libnccl.so.2"), TIME_COMPUTING);
    libraries_extend(TIME_COMPUTING, "");
    assert_int_equal(library_class("libnccl.so.2"), TIME_MPI);
}

TEST(threads_weigh_by_their_time_and_not_by_their_samples)
{
    CLEANUP(rig_free) struct rig rig = {0};
    add_thread(&rig, 2, 100, 0)->samples[CPU_USER][TIME_COMPUTING] = 15;
    struct thread_reading *rank = add_thread(&rig, 1, 400, 500);
    rank->samples[CPU_USER][TIME_COMPUTING] = 1;
    rank->samples[CPU_USER][TIME_MPI] = 3;
    rank->samples[CPU_SYSTEM][TIME_MPI] = 1;
    look_at(&rig, 1000);
    end_round(&rig, 1000, 500, 500);
    assert_int_equal(ms_in(&rig, TIME_COMPUTING), 200);
    assert_int_equal(ms_in(&rig, TIME_MPI), 800);
}

TEST(brief_processes_are_taken_for_those_that_went_and_not_for_those_that_stay)
{
    CLEANUP(rig_free) struct rig rig = {0};
    add_thread(&rig, 1, 1000, 0)->samples[CPU_USER][TIME_MPI] = 15;
    add_thread(&rig, 2, 10, 0)->samples[CPU_USER][TIME_COMPUTING] = 2;
    look_at(&rig, 1000);
    add_thread(&rig, 1, 2000, 0)->samples[CPU_USER][TIME_MPI] = 15;
    look_at(&rig, 2000);
    end_round(&rig, 2000, 3500, 500);
    assert_int_equal(ms_in(&rig, TIME_MPI), 2000);
    assert_int_equal(ms_in(&rig, TIME_COMPUTING), 1500);
    assert_int_equal(ms_in(&rig, TIME_KERNEL), 500);
}

TEST(time_with_no_sample_is_unknown)
{
    CLEANUP(rig_free) struct rig rig = {0};
    add_thread(&rig, 1, 1000, 0);
    look_at(&rig, 1000);
    end_round(&rig, 1000, 1000, 0);
    assert_int_equal(ms_in(&rig, TIME_UNKNOWN), 1000);
}

/* It computes for 8 s and then spins, with a look each second and a round between two of them. */
static void hang(struct rig *rig)
{
    for (uint64_t ms = 1000; ms <= 40000; ms += 1000) {
        add_thread(rig, 1, ms, 0)->samples[CPU_USER][ms <= 8000 ? TIME_COMPUTING : TIME_MPI] = 15;
        look_at(rig, ms);
        if (ms % 10000 == 0)
            end_round(rig, ms + 500, ms + 500, 0);
    }
}

TEST(phases_tell_when_it_hung_and_survive_a_restart)
{
    CLEANUP(rig_free) struct rig rig = {0};
    hang(&rig);
    assert_int_equal(ms_in(&rig, TIME_COMPUTING), 8000);
    assert_int_equal(timeline_stalled_ns(&rig.timeline, 41 * NS_PER_S), 33 * NS_PER_S);

    json_auto_t *summary = written(timeline_conclude, &rig.timeline);
    const json_t *phases = json_object_get(summary, "phases");
    assert_int_equal(json_get_u64(phases, "stretch_ns"), NS_PER_S);
    const json_t *mpi = json_object_get(json_object_get(phases, "measured"), "time.mpi_ns");
    const json_t *values = json_object_get(mpi, "values");
    assert_int_equal(json_array_size(values), 41);
    for (size_t i = 0; i < 41; i++)
        assert_int_equal(json_at(values, i) * json_get_u64(mpi, "unit") / NS_PER_MS, i < 8 ? 0
                                                                                     : i < 40
                                                                                         ? 1000
                                                                                         : 500);

    json_auto_t *saved = written(timeline_save, &rig.timeline);
    struct timeline restored = {0};
    timeline_restore(&restored, saved);
    json_auto_t *again = written(timeline_conclude, &restored);
    stretches_free(&restored.stretches);
    assert_true(json_equal(again, summary));
}

TEST(work_that_only_the_totals_show_is_progress)
{
    CLEANUP(rig_free) struct rig rig = {0};
    hang(&rig);
    *total(&rig, "io.write_bytes") = 1 << 20;
    end_round(&rig, 50000, 50000, 0);
    assert_int_equal(timeline_stalled_ns(&rig.timeline, 51 * NS_PER_S), 0);
}

TEST(a_restart_makes_no_stall_and_hides_none)
{
    for (int hung = 0; hung <= 1; hung++) {
        CLEANUP(rig_free) struct rig before = {0}, rig = {0};
        hang(&before);
        json_auto_t *saved = written(timeline_save, &before.timeline);
        timeline_restore(&rig.timeline, saved);
        end_round(&rig, 600000, 0, 0);
        assert_int_equal(timeline_stalled_ns(&rig.timeline, 601 * NS_PER_S), 0);
        end_round(&rig, 610000, hung ? 0 : 10000, 0);
        assert_int_equal(timeline_stalled_ns(&rig.timeline, 611 * NS_PER_S),
                         hung ? 603 * NS_PER_S : 0);
    }
}

TEST(one_that_is_starved_of_cpu_time_has_not_stalled)
{
    for (uint32_t computing = 0; computing <= 1; computing++) {
        CLEANUP(rig_free) struct rig rig = {0};
        for (uint64_t s = 1; s <= 5; s++) {
            struct thread_reading *rank = add_thread(&rig, 1, 40 * s, 0);
            rank->counts[THREAD_QUEUED_NS] = 960 * s * NS_PER_MS;
            rank->samples[CPU_USER][TIME_MPI] = 9;
            rank->samples[CPU_USER][TIME_COMPUTING] = computing;
            look_at(&rig, 1000 * s);
            end_round(&rig, 1000 * s, 40 * s, 0);
        }
        assert_int_equal(timeline_stalled_ns(&rig.timeline, 5 * NS_PER_S),
                         computing ? 0 : 5 * NS_PER_S);
    }
}

/* One look, at the end of that second, at a launch whose ranks each used that much. */
static void look_at_launch(struct launches *all, uint64_t second, uint32_t n_ranks, double cpu_ns)
{
    AUTO_FREE struct rank_gain *gains = array_new(n_ranks, sizeof(*gains));
    for (uint32_t i = 0; i < n_ranks; i++)
        gains[i] = (struct rank_gain){.identity = {second, n_ranks - 1 - i},
                                      .sums = {[RANK_ELAPSED] = NS_PER_S, [RANK_CPU] = cpu_ns}};
    launches_add(all, gains, n_ranks, second * NS_PER_S);
}

TEST(the_costliest_launches_are_kept_and_the_rest_is_accounted_for)
{
    CLEANUP(launches_free) struct launches all = {0}, restored = {0};
    look_at_launch(&all, 1, 512, 1000);
    look_at_launch(&all, 2, 511, 1);
    look_at_launch(&all, 3, 510, 1);
    assert_true(all.n == 2 && all.n_ranks == 512 + 510 && all.left_out_ns == 511);

    AUTO_BUFFER struct buffer first = {0}, second = {0};
    launches_write(&all, true, &first);
    buffer_printf(&second, "{%s}", buffer_text(&first) + 1);
    json_auto_t *saved = json_loads(buffer_text(&second), 0, NULL);
    launches_restore(&restored, saved);
    buffer_clear(&second);
    launches_write(&restored, true, &second);
    assert_string_equal(buffer_text(&first), buffer_text(&second));

    look_at_launch(&restored, 4, NODE_RANKS_MAX + 3, 1);
    assert_true(restored.n == 1 && restored.left_out_ns == 512000 + 511 + 510 + 3);
}

int main(void)
{
    collectors_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_is_its_librarys_in_either_mode_and_a_yield_is_a_wait),
        cmocka_unit_test(a_sites_libraries_come_first),
        cmocka_unit_test(threads_weigh_by_their_time_and_not_by_their_samples),
        cmocka_unit_test(brief_processes_are_taken_for_those_that_went_and_not_for_those_that_stay),
        cmocka_unit_test(time_with_no_sample_is_unknown),
        cmocka_unit_test(phases_tell_when_it_hung_and_survive_a_restart),
        cmocka_unit_test(work_that_only_the_totals_show_is_progress),
        cmocka_unit_test(a_restart_makes_no_stall_and_hides_none),
        cmocka_unit_test(one_that_is_starved_of_cpu_time_has_not_stalled),
        cmocka_unit_test(the_costliest_launches_are_kept_and_the_rest_is_accounted_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
