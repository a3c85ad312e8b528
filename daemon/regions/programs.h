/* The processes that have registered for regions, each with the memory that it was given.
 *
 * The daemon makes that memory and seals its size, so no access to it can fail. A program counts
 * towards each watch of a job that it was in when it registered, and each watch of its own pid or
 * of an ancestor's. It is read for the last time when it has exited. */
#pragma once

#include "daemon/base/fdstore.h"
#include "daemon/base/quota.h"
#include "daemon/base/user.h"
#include "daemon/regions/reader.h"
#include "daemon/source/scope.h"

#define PROGRAMS_MAX 8192
#define ANCESTORS_MAX 64

struct scheduler;
struct watch;
SLIST_HEAD(cleanup_list, cleanup);

struct program {
    struct programs *programs;
    uint64_t key; /* its memory's inode number */
    int fd;
    struct region_reader reader;
    struct scope *scope;
    struct scope_observer observer;
    struct user user;
    struct quota *quota; /* NULL for an admin's */
    size_t charged;      /* bytes */
    bool shares_pids;
    uint64_t read_round;

    char *cgroup; /* or NULL */
    size_t n_ancestors;
    pid_t ancestors[ANCESTORS_MAX]; /* itself first */

    LIST_HEAD(, share) shares;
    LIST_ENTRY(program) link;
};

struct programs {
    struct watches *watches;
    struct quota_table *quota_table;
    size_t n;
    LIST_HEAD(, program) list;
    uint64_t past_calls; /* of those that have exited */
    uint64_t past_cost_ns;

    /* For the descriptor store: programs_state.c */
    bool closed;
    bool changed;
    unsigned n_updates; /* under way */
    sd_event_source *timer;
    struct fdstore_name stored;   /* empty if nothing is */
    struct cleanup_list departed; /* memory that a next daemon may still need */
};

/* After every watch has gone. */
void programs_destroy(struct programs *programs);
/* The program's descriptor stays its own. */
int programs_register(struct programs *programs, struct scope *process, const struct user *user,
                      struct program **result, struct error *error);
/* Takes the descriptor of memory that an earlier daemon made, on success. */
void programs_restore(struct programs *programs, struct scope *process, const struct user *user,
                      int *fd);
/* Once the watches are back: lets go of the programs that exited while no daemon ran. */
void programs_reap(struct programs *programs);
struct program *programs_find(const struct programs *programs, uint64_t key);
/* Gives a watch that has begun the programs that are its own. */
void programs_offer(struct watch *watch);
/* As last read, and only of programs that have been watched. */
void programs_add_cost(const struct programs *programs, uint64_t *calls, uint64_t *cost_ns);

/* At most once in an iteration of the loop. Unless it is `last`, it does nothing while the user's
 * programs have had more than their share of the loop's time. Returns whether it has been read. */
bool program_read(struct program *program, bool last);
unsigned program_flaws(const struct program *program);

/* programs_state.c */

/* Has the store brought up to date soon. */
void programs_touch(struct programs *programs);
/* Has that done at once, and never again. */
void programs_close(struct programs *programs);
/* As a fdstore_visitor. */
bool programs_adopt(struct programs *programs, const struct fdstore_name *name, const json_t *note,
                    int *fds, size_t n);

/* cleanup.c */

/* If the program is an ordinary user's, takes its descriptor and its place in the quota. */
void cleanup_add(struct cleanup_list *list, struct program *program);
/* Both take all from the list. The second leaves the memory as it is. */
void cleanup_empty(struct cleanup_list *list, struct scheduler *scheduler);
void cleanup_drop(struct cleanup_list *list);
