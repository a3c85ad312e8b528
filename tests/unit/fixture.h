/* The daemon's real scheduler and watches, on the scripted PMU, with ticks made by hand.
 *
 * Only fixture.c knows how sources, watches and feeds are made. Tests see an accumulator or
 * records. */
#pragma once

#include "daemon/sink/sink.h"
#include "daemon/watch/accumulator.h"
#include "tests/unit/scripted_pmu.h"

struct watch;

#define FIXTURE_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_setup, fixture_teardown)
int fixture_setup(void **state);
/* Ends whatever the test made, and fails if a counter stays open. */
int fixture_teardown(void **state);

/* After a change to the script, and before anything is counted. */
void fixture_probe(void);
struct scheduler *fixture_scheduler(void);
/* Runs the loop until the multiplexer has begun its next slice. */
void fixture_next_slice(void);

/* The test's one accumulator. */
struct accumulator *fixture_accumulator(const char *events, bool by_cpu);
/* Counts the system on more CPUs, which this machine need not have. */
void fixture_attach(const char *cpus);
/* A collection in a new round. */
int fixture_collect(void);

/* A sink that keeps what it is given. */
struct recorder {
    struct sink sink;
    bool full;
    json_t *records;
};

#define RECORDER_LAG "slow-reader"
struct recorder *recorder_new(void);
size_t recorder_size(const struct recorder *recorder);
const json_t *recorder_at(const struct recorder *recorder, size_t index);

/* A watch of the system that has begun, with `first` as its first sink. */
struct watch *fixture_watch(const char *events, struct recorder *first);
/* A CPU on which such a watch counts. */
int fixture_cpu(void);
void fixture_subscribe(struct watch *watch, struct recorder *recorder);
void fixture_tick(struct watch *watch);
void fixture_end(struct watch *watch);
/* NULL if no watch has that id. */
struct watch *fixture_find(const char *id);
