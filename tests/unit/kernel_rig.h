/* For the tests that run on the real kernel, as root: a cgroup subtree of their own, and children
 * that work in it. */
#pragma once

#include <sys/types.h>

#include "tests/unit/unit.h"
#include "util/error.h"

#define assert_done(call, error)          \
    do {                                  \
        if ((call) < 0) {                 \
            fail_msg("%s", (error).text); \
            abort();                      \
        }                                 \
    } while (0)

/* A test of the BPF engine starts with this. It skips the test, with the reason, where the engine
 * cannot run; with HPCD_STRICT_SKIPS=1 it fails it. */
void rig_begin(void);
/* The teardown: ends the children and removes the cgroups. */
int rig_end(void **state);
/* For what many machines lack. */
void rig_skip(const char *reason);

/* Names are relative to the subtree, which is "." itself. */
const char *rig_path(void);
int rig_directory(void);
/* These give the cgroup's id. */
uint64_t rig_mkdir(const char *name);
uint64_t rig_id(const char *name);
void rig_rmdir(const char *name);
/* Safe in a child: it returns whether it succeeded. */
bool rig_move(const char *name, pid_t pid);
bool rig_pin(int cpu);

/* Starts a child that joins the cgroup, pinned to `cpu`, and then works. */
pid_t rig_start(const char *name, int cpu, void (*work)(long), long argument);
/* Waits until it has succeeded. It may still be on its CPU, exiting. */
void rig_wait(pid_t child);
