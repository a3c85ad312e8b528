/* The method table. docs/reference/protocol.md says what each one takes and returns. */
#pragma once

#include "daemon/server/connection.h"
#include "daemon/server/params.h"

struct method {
    const char *name;
    /* Either answers the request, now or later, or returns an error and leaves it alone. */
    int (*call)(struct request *request, const json_t *params, struct error *error);
    const struct param *params;
    /* Otherwise it is for admins. Such a method must itself keep users to what is theirs. */
    bool for_anyone;
};

extern const struct method method_status;
extern const struct method method_counters_open;
extern const struct method method_events_list;
extern const struct method method_events_explain;
extern const struct method method_regions_register;
extern const struct method method_pause_start;
extern const struct method method_pause_stop;
extern const struct method method_watch_start;
extern const struct method method_watch_stop;
extern const struct method method_watch_list;
extern const struct method method_watch_subscribe;
extern const struct method method_watch_unsubscribe;
extern const struct method method_job_start;
extern const struct method method_job_stop;
extern const struct method method_job_show;
extern const struct method method_job_list;
extern const struct method method_job_history;
extern const struct method method_job_counts;

/* Among the jobs that the caller may see. */
int find_running_job(const struct request *request, const char *id, struct job **result,
                     struct error *error);
int explain_no_steps(const struct daemon *daemon, struct error *error);
int explain_no_job(const struct request *request, const char *id, struct error *error);

/* Has the same contract as a method's call(). */
int methods_call(struct request *request, struct error *error);
