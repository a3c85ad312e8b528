/* One run of a job: a name and an owner bound to cgroups that come and go.
 *
 * The run lasts exactly as long as its watch, so it is ended with watch_end(). Other watches may
 * follow it, and then count the same cgroups with their own events and interval. */
#pragma once

#include <argz.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/jobs/history.h"
#include "daemon/jobs/job_time.h"
#include "daemon/jobs/search.h"
#include "daemon/watch/watch.h"

struct jobs;
struct job;

/* Somebody who waits for a new job's counters. */
struct job_waiter {
    /* `job` is NULL if it has ended meanwhile, or if there is an error. */
    void (*started)(struct job_waiter *waiter, struct job *job, const struct error *error);
};

/* What the scheduler gave a job. 0 is unknown. */
struct allocation {
    uint32_t cpus; /* on this node */
    uint32_t nodes;
    uint64_t memory_bytes; /* on this node, like the next */
    char *gpus;            /* a list, which is empty if it was given none. A job owns its own */
    uint64_t time_limit_ns;
};

/* See tenancy.h. A job is present on the node while it has a cgroup, used or not. */
struct tenant {
    bool present;
    uint64_t turnover;    /* its part of that of all */
    uint64_t alone_after; /* the others' turnover when it was last found alone */
    size_t own_cpus;      /* all that it was given, or else 0 */
};

struct job {
    struct jobs *jobs;
    char *id;
    uint64_t run;
    uid_t owner;  /* or NO_OWNER */
    char *labels; /* an object of strings, encoded; or NULL */
    bool hooked;  /* it was started by name, and not only discovered */
    bool named;   /* and with its own cgroup pattern */
    struct allocation allocated;
    json_t *exit; /* the members that its stop gave its summary; or NULL */
    struct search_list searches;
    struct quota *quota; /* its owner's, while it is only discovered */
    size_t charged;      /* to that quota */

    struct watch *watch;
    LIST_HEAD(, watch) followers;
    struct job_waiter *waiter;
    bool forgotten; /* it is to leave no history */
    bool complained;

    LIST_HEAD(, job_cgroup) cgroups;
    uint64_t n_cgroups; /* that it has had */
    char *names;        /* of the first few, in UTF-8, as an argz vector */
    size_t names_size;
    uint64_t name_bits;      /* the name_bit() of each of them, the first few or not */
    struct cpuset *cpus;     /* its cgroups' cpusets, as last seen; NULL for none */
    bool confined;           /* those are their own, and not inherited */
    struct cpuset *affinity; /* of the threads that were seen running; NULL for none */
    struct job_time time;
    struct tenant tenant;
    uint64_t past_cpu_ns;   /* of the cgroups that have gone */
    bool usage_stale;       /* one went before its last use could be read */
    uint64_t paused_ns;     /* of its owner's user_max_pause, used */
    uint64_t idle_since_ns; /* since when it has had no cgroup */
    sd_event_source *timer; /* for the limit of that, or for the first look at its threads */
    unsigned poll_offset;   /* so that the jobs are not all polled at once */
    unsigned polls;
    uint64_t polled_cpu_ns;
    struct tick_timer poll; /* while it has a cgroup */

    TAILQ_ENTRY(job) link;
    TAILQ_ENTRY(job) unhooked_link;
};

/* Its own watch, and then its followers. */
#define JOB_FOREACH_WATCH(each, job)                                                              \
    for (struct watch * (each) = (job)->watch; each; (each) = (each) == (job)->watch              \
                                                                  ? LIST_FIRST(&(job)->followers) \
                                                                  : LIST_NEXT(each, owner_link))

#define JOB_FOREACH_NAME(name, job) \
    for (const char *(name) = NULL; ((name) = argz_next((job)->names, (job)->names_size, name));)

/* The job takes over the watch, which has not begun or has been restored, and is listed. No job
 * may have that id. */
struct job *job_new(struct jobs *jobs, const char *id, struct watch *watch);
/* Only for a job whose watch never began. The watch is freed too. */
void job_discard(struct job *job);
/* No labels leave it with those that it has. */
void job_set_labels(struct job *job, const json_t *labels);
/* What it does not tell stays as it was. */
void job_allocate(struct job *job, const struct allocation *told);
void job_rename(struct job *job, const char *id);
/* Whether it has had a cgroup, and has none now. */
bool job_is_between_cgroups(const struct job *job);
/* As job.list names it. */
const char *job_state(const struct job *job);
/* Those that it was allocated, or else those that it may run on. */
size_t job_count_cpus(const struct job *job);
/* Call it when the job gains or loses a cgroup, or its limits change. */
void job_check_idle(struct job *job);

/* Records, for its followers too, that something may have run uncounted. */
void job_gap(struct job *job, enum flaw flaw);

/* The watch has begun, or been restored; and then `job` is NULL if it has ended meanwhile. */
void job_add_follower(struct job *job, struct watch *watch);

/* From the state that the job's watch saved, except for its cgroups. */
struct job *job_restore(struct jobs *jobs, struct watch *watch, const json_t *saved,
                        bool same_boot);

/* Its cgroups: job_cgroup.c */

/* Appends a new reference to each that is still its owner's. */
void job_list_scopes(const struct job *job, struct buffer *scopes);
/* One of 64 bits, by the last part of a cgroup's name. */
uint64_t name_bit(const char *name);
/* Remembers that it has had a cgroup of that name. */
void job_note_name(struct job *job, const char *name);
/* Does nothing if the job counts the cgroup already. */
void job_add_cgroup(struct job *job, struct scope *scope);
/* Whether the owner's jobs are subject to user_max_jobs. */
bool owner_has_quota(uid_t owner);
/* Brings that quota up to date. */
void job_recharge(struct job *job);
/* Makes the watch count the job's cgroups as they are now. */
void job_bind(struct job *job, struct watch *watch);
/* Reads the cgroups' files again. `bind` also starts any counting that has not started. */
void job_poll(struct job *job, bool bind);
/* Adds the CPUs that its running threads may use to its `affinity`. */
void job_read_affinity(struct job *job);
/* By the accounting of all its cgroups. Returns whether that is known to be the last word. */
bool job_cpu_time(const struct job *job, uint64_t *cpu_ns);
/* Whether it counts a cgroup that exists now, with that name unless that is NULL. */
bool job_has_cgroup(const struct job *job, const char *name);
/* Whether a process has been in one of the cgroups that it has now. */
bool job_has_run(const struct job *job);
/* The length of the name of its cgroup that is, or is above, the one named; or 0. */
size_t job_encloses(const struct job *job, const char *name);
/* By the cgroups that it has, or if it has none, those that it had. */
bool job_has_match(const struct job *job, const struct search_list *searches);
json_t *job_save_cgroups(const struct job *job);
void job_restore_cgroups(struct job *job, const json_t *saved, bool same_boot);
/* For a job that is not restored, because it had ended. */
void job_dismiss_saved(struct jobs *jobs, const json_t *saved, bool same_boot);
/* Gives a restored watch its bindings, which the next poll starts. */
void job_resume_bindings(const struct job *job, struct watch *watch);
/* `dismiss` keeps those that still exist from being discovered as a new job. */
void job_drop_cgroups(struct job *job, bool dismiss);

/* Whether that is a cgroup of the job's, which was `before`'s and has now passed to another. */
bool job_check_cgroup_owner(struct job *job, struct scope *scope, uid_t before);
/* A reference to such a cgroup, or NULL. */
struct scope *job_passed_cgroup(const struct job *job);
/* Whether a saved job has lost a cgroup in that way. */
bool job_saved_cgroup_passed(struct scopes *scopes, const json_t *saved);

/* The user that a cgroup has been handed to, or NO_OWNER. */
uid_t cgroup_owner(const struct scope *scope);

/* `usage` in its summary and its saved state: job_usage.c */

json_t *job_describe_usage(const struct job *job, const struct accumulator *accumulator);
json_t *usage_save(uint64_t cpu_ns);
/* Of that cgroup, or with NULL of those that had gone. Returns the CPU time. */
uint64_t job_restore_usage(struct job *job, const struct scope *scope, const json_t *saved);

/* When its cgroups change hands: job_owner.c */

/* For a job of that owner, and a cgroup that was `before`'s, is `now`'s, and has used `cpu_ns`. */
bool job_may_keep_cgroup(uid_t owner, bool hooked, uid_t before, uid_t now, uint64_t cpu_ns);
/* For a job that is about to stop, and whose prolog may have been lost. An owner stays as it is. */
void job_set_late_owner(struct job *job, uid_t owner);
/* Ends the watches of those who are not its owner, now that a hook has named one. */
void job_drop_other_followers(struct job *job);
/* Ends the jobs that lose the cgroup. Unless that is `prompt`, they take no last reading. */
void jobs_pass_cgroup(struct jobs *jobs, struct scope *scope, uid_t before, bool prompt);
/* And those that lost one while no daemon ran. */
void jobs_end_withdrawn(struct jobs *jobs);
