#include "daemon/source/phases.h"
#include "tests/unit/unit.h"

#define SCOPES_MAX 12
#define GROUPS_MAX 4

static const struct core plain = {.general = 8};
static const struct core with_cycles = {.general = 8, .dedicated[DEDICATED_CYCLES] = true};

static struct placement seat_of(unsigned level, size_t scope, uint16_t general)
{
    return (struct placement){.level = level, .scope = scope, .demand.general = general};
}

TEST(scopes_side_by_side_do_not_add_up)
{
    struct placement places[] = {seat_of(0, 0, 1), seat_of(1, 1, 3), seat_of(1, 2, 3),
                                 seat_of(1, 3, 2)};
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &plain, 4), 1);
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        assert_int_equal(places[i].phase, PHASE_ALWAYS);
}

TEST(nested_scopes_take_turns)
{
    struct placement places[] = {seat_of(0, 0, 2), seat_of(1, 1, 3)};
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &plain, 4), 2);
    assert_int_equal(places[0].phase, 0);
    assert_int_equal(places[1].phase, 1);
}

TEST(a_modest_scope_is_not_sliced_for_a_greedy_one)
{
    struct placement places[] = {seat_of(0, 0, 2), seat_of(1, 1, 4), seat_of(1, 1, 4),
                                 seat_of(1, 2, 2)};
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &plain, 4), 3);
    assert_int_not_equal(places[0].phase, PHASE_ALWAYS);
    assert_int_equal(places[3].phase, PHASE_ALWAYS);
}

TEST(a_group_on_a_dedicated_counter_stays_on)
{
    struct placement places[] = {
        {.demand.dedicated[DEDICATED_CYCLES] = 1}, seat_of(0, 0, 2), seat_of(0, 0, 2)};
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &with_cycles, 2), 2);
    assert_int_equal(places[0].phase, PHASE_ALWAYS);
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &plain, 2), 3);
}

TEST(a_group_over_the_budget_runs_alone)
{
    struct placement places[] = {seat_of(0, 0, 1), seat_of(0, 0, 5), seat_of(0, 0, 1)};
    assert_int_equal(phases_assign(places, ARRAY_SIZE(places), &plain, 2), 2);
    assert_int_equal(places[0].phase, 0);
    assert_int_equal(places[1].phase, 1);
    assert_int_equal(places[2].phase, 0);
}

struct forest {
    size_t n_scopes;
    int parent[SCOPES_MAX]; /* or -1 */
    unsigned level[SCOPES_MAX];
    size_t n_places;
    struct placement places[SCOPES_MAX * GROUPS_MAX];
};

/* Each group is within the budget. Some scopes have none on this CPU. */
static struct forest random_forest(struct rng *rng, const struct core *core, unsigned budget)
{
    struct forest forest = {.n_scopes = 1 + rng_below(rng, SCOPES_MAX)};
    for (size_t s = 0; s < forest.n_scopes; s++) {
        forest.parent[s] = (int)rng_below(rng, s + 1) - 1;
        forest.level[s] = forest.parent[s] < 0 ? 0 : forest.level[forest.parent[s]] + 1;
    }
    for (unsigned level = 0; level < forest.n_scopes; level++) {
        for (size_t s = 0; s < forest.n_scopes; s++) {
            size_t n = forest.level[s] == level ? rng_below(rng, GROUPS_MAX) + (s == 0) : 0;
            while (n-- > 0) {
                uint16_t general = (uint16_t)rng_below(rng, budget + 1);
                struct placement place = seat_of(level, s, general);
                place.demand.dedicated[DEDICATED_CYCLES] =
                    general == 0 ||
                    ((general < budget || core == &with_cycles) && rng_below(rng, 2));
                forest.places[forest.n_places++] = place;
            }
        }
    }
    return forest;
}

/* The general counters in use while a task of that scope runs. */
static unsigned in_use(const struct forest *forest, const struct core *core, int scope, int phase)
{
    unsigned general = 0, cycles = 0;
    for (; scope >= 0; scope = forest->parent[scope]) {
        for (const struct placement *place = forest->places;
             place < forest->places + forest->n_places; place++) {
            if (place->scope != (size_t)scope ||
                (place->phase != phase && place->phase != PHASE_ALWAYS))
                continue;
            general += place->demand.general;
            cycles += place->demand.dedicated[DEDICATED_CYCLES];
        }
    }
    return general + cycles - (cycles > 0 && core == &with_cycles);
}

TEST(no_chain_of_scopes_is_ever_over_the_budget_and_every_group_has_a_turn)
{
    struct rng rng = {4};
    size_t sliced = 0;
    for (size_t round = 0; round < 5000; round++) {
        const struct core *core = round % 2 ? &plain : &with_cycles;
        unsigned budget = 1 + (unsigned)rng_below(&rng, core->general);
        struct forest forest = random_forest(&rng, core, budget);
        int n_phases = phases_assign(forest.places, forest.n_places, core, budget);
        assert_in_range(n_phases, 1, forest.n_places);
        sliced += n_phases > 1;
        for (const struct placement *place = forest.places; place < forest.places + forest.n_places;
             place++) {
            assert_int_equal(place->n_phases, n_phases);
            assert_true(place->phase >= PHASE_ALWAYS && place->phase < n_phases);
        }
        for (int phase = 0; phase < n_phases; phase++)
            for (int scope = 0; scope < (int)forest.n_scopes; scope++)
                assert_in_range(in_use(&forest, core, scope, phase), 0, budget);
    }
    assert_in_range(sliced, 1000, 4900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scopes_side_by_side_do_not_add_up),
        cmocka_unit_test(nested_scopes_take_turns),
        cmocka_unit_test(a_modest_scope_is_not_sliced_for_a_greedy_one),
        cmocka_unit_test(a_group_on_a_dedicated_counter_stays_on),
        cmocka_unit_test(a_group_over_the_budget_runs_alone),
        cmocka_unit_test(no_chain_of_scopes_is_ever_over_the_budget_and_every_group_has_a_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
