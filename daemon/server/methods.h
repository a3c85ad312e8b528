/* The method table. docs/reference/protocol.md says what each one takes and returns. */
#pragma once

#include "daemon/server/connection.h"
#include "daemon/server/params.h"

/* Either answers the request, now or later, or returns an error and leaves it alone. */
typedef int method_function(struct request *request, const json_t *params, struct error *error);

method_function method_status, method_counters_open, method_regions_register, method_archive_jobs;
method_function method_events_list, method_events_explain;
method_function method_pause_start, method_pause_stop;
method_function method_watch_start, method_watch_stop, method_watch_list;
method_function method_watch_subscribe, method_watch_unsubscribe;
method_function method_job_start, method_job_stop, method_job_show;
method_function method_job_list, method_job_history, method_job_counts, method_job_processes;
method_function method_job_records, method_selftest_apply;

/* Among the jobs that the caller may see. */
int find_running_job(const struct request *request, const char *id, struct job **result,
                     struct error *error);
int explain_no_steps(const struct daemon *daemon, struct error *error);
int explain_no_job(const struct request *request, const char *id, struct error *error);

/* Has the same contract as a method_function. */
int methods_call(struct request *request, struct error *error);
