#include "tests/unit/unit.h"
#include "util/map.h"

#define KEYS 500

TEST(a_map_agrees_with_an_array_through_random_changes)
{
    static uint64_t keys[KEYS];
    bool present[KEYS] = {0};
    struct map map = {0};
    unsigned seed = 1;
    size_t n = 0;
    for (int step = 0; step < 100000; step++) {
        size_t i = (size_t)rand_r(&seed) % KEYS;
        keys[i] = i << 32;
        assert_ptr_equal(map_get(&map, OBJECT_KEY(keys[i])), present[i] ? &keys[i] : NULL);
        /* It fills and empties by turns. */
        bool add = rand_r(&seed) % 20 < (step / 10000 % 2 ? 1 : 19);
        if (add)
            assert_ok(map_put(&map, OBJECT_KEY(keys[i]), &keys[i]));
        else
            assert_ptr_equal(map_remove(&map, OBJECT_KEY(keys[i])), present[i] ? &keys[i] : NULL);
        n += (size_t)add - present[i];
        present[i] = add;
        assert_int_equal(map.n, n);
    }
    const uint64_t *key;
    MAP_FOREACH(key, &map) {
        assert_true(present[key - keys]);
        n--;
    }
    assert_int_equal(n, 0);
    map_free(&map, NULL);
}

TEST(a_key_is_not_its_prefix)
{
    struct map map = {0};
    assert_ok(map_put(&map, TEXT_KEY("job"), strdup("short")));
    assert_ok(map_put(&map, "job\0", 4, strdup("long")));
    assert_string_equal(map_get(&map, TEXT_KEY("job")), "short");
    assert_null(map_get(&map, TEXT_KEY("")));
    map_free(&map, free);
    assert_null(map_get(&map, TEXT_KEY("job")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_through_random_changes),
        cmocka_unit_test(a_key_is_not_its_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
