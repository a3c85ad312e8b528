/* counters.open: counters on one of the caller's own threads, as descriptors.
 *
 * A descriptor cannot be taken back, and its holder can do more than read it: move a breakpoint, or
 * put a filter on a tracepoint. So an ordinary user gets less here than user_events may allow them
 * in a watch. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/base/proc.h"
#include "daemon/server/methods.h"
#include "pmu/own.h"
#include "util/file.h"

#define STATUS_SIZE_MAX ((size_t)1 << 20)

/* The worker parses the list, the loop judges it, and the worker then opens it. The worker owns all
 * of this but the request and the reference to the sets. */
struct counters_call {
    struct task task;
    struct request *request;
    struct user user;
    pid_t pid;
    uint64_t start_time; /* of that process, lest its pid pass to another meanwhile */
    struct counting counting;
    struct own_options options; /* its tid is as the caller knows it, until it is opened */
    struct cached_plan_setup setup;
    struct event_list list;
    struct own own;
    int result;
    struct error error;
};

/* The thread's id in its own pid namespace, which NSpid has last; or 0. */
static pid_t inner_tid(int thread)
{
    AUTO_BUFFER struct buffer status = {0};
    if (file_read(thread, "status", STATUS_SIZE_MAX, &status) < 0)
        return 0;
    const char *text = buffer_text(&status);
    const char *ids = file_field(text, "NSpid:") ?: file_field(text, "Pid:");
    const char *last = ids ? strchrnul(ids, '\n') : NULL;
    while (last > ids && isdigit((unsigned char)last[-1]))
        last--;
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

static int open_if(DIR *threads, const char *name, pid_t wanted)
{
    /* ".." is the process, which has a status too. */
    if (!isdigit((unsigned char)*name))
        return -1;
    AUTO_CLOSE int thread = openat(dirfd(threads), name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return thread >= 0 && inner_tid(thread) == wanted ? fd_take(&thread) : -1;
}

/* Returns the thread's directory in /proc, which is never another's even if its id is reused, and
 * turns `tid` into the id that it has here. */
static int find_thread(const struct counters_call *opening, pid_t *tid, struct error *error)
{
    char name[32];
    snprintf(name, sizeof(name), "/proc/%d/task", opening->pid);
    AUTO_DIR DIR *threads = opendir(name);
    if (!threads && is_shortage(-errno))
        return error_errno(error, "cannot examine the caller");
    if (!threads || proc_start_time(opening->pid) != opening->start_time)
        return error_set(error, ERROR_NO_PROCESS,
                         "the process that made this connection has gone; connect again");

    snprintf(name, sizeof(name), "%d", *tid);
    int thread = open_if(threads, name, *tid);
    if (thread < 0 && proc_shares_pids(opening->pid) == 0)
        for (const struct dirent *entry; thread < 0 && (entry = readdir(threads));)
            if ((thread = open_if(threads, entry->d_name, *tid)) >= 0)
                *tid = (pid_t)strtol(entry->d_name, NULL, 10);
    return thread >= 0 ? thread
                       : error_set(error, ERROR_DENIED,
                                   "thread %d is not in the process that made this connection; "
                                   "pass what gettid() returns, or watch it with watch.start",
                                   *tid);
}

static int check_thread(const struct counters_call *opening, int thread, struct error *error)
{
    int r = proc_check(opening->options.tid, &opening->user);
    if (r < 0)
        return error_system(error, r, "cannot examine the caller");
    if (r == TASK_GONE || inner_tid(thread) == 0)
        return error_set(error, ERROR_NO_PROCESS, "the thread has exited");
    if (r == TASK_DENIED)
        return error_set(error, ERROR_DENIED,
                         "hpcd gives no counters to a program that is set-uid, privileged or not "
                         "dumpable; run it as an ordinary one");
    return 0;
}

static void parse_run(struct task *task)
{
    struct counters_call *opening = CONTAINER_OF(task, struct counters_call, task);
    opening->result = event_list_parse(buffer_text(&opening->counting.events), MODE_USER,
                                       opening->setup.sets, &opening->list, &opening->error);
}

static void open_run(struct task *task)
{
    struct counters_call *opening = CONTAINER_OF(task, struct counters_call, task);
    const struct plan_setup *setup = &opening->setup.plan;
    struct error *error = &opening->error;
    CLEANUP(plan_free) struct plan plan = {0};
    AUTO_CLOSE int thread = find_thread(opening, &opening->options.tid, error);
    opening->result =
        MIN(thread, 0) ?: own_plan(&plan, &opening->list, &opening->options, setup, error)
            ?: check_thread(opening, thread, error)
            ?: own_open(&plan, setup->machine, &opening->options, &opening->own, error)
            ?: check_thread(opening, thread, error);
}

static void opening_free(struct counters_call *opening, struct daemon *daemon)
{
    close_later(daemon->scheduler.closer, &opening->own.fds);
    own_free(&opening->own);
    event_list_free(&opening->list);
    sets_unref(opening->setup.sets);
    buffer_free(&opening->counting.events);
    free(opening);
}

static int check_allowed(const struct request *request, struct error *error)
{
    if (request->user.admin || request->daemon->config->user_counters)
        return daemon_check_running(request->daemon, error);
    return error_set(error, ERROR_DENIED,
                     "hpcd gives counters only to admins here; ask an administrator, who can set "
                     "user_counters = yes in hpcd.conf");
}

static int check_event(const struct request *request, const struct event *event,
                       struct error *error)
{
    bool harmless = (event->kind == EVENT_SOFTWARE || event->kind == EVENT_HARDWARE) &&
                    !(event->mode_rule == MODE_OBEYED && event->code.mode & MODE_KERNEL);
    if (request->user.admin || harmless)
        return event_permission_check(policy_events(request->daemon->config, &request->user), event,
                                      error);
    return error_set(error, ERROR_DENIED,
                     "hpcd gives users only software and core events, in user mode; leave out '%s'",
                     event->name);
}

static void open_done(struct task *task)
{
    struct counters_call *opening = CONTAINER_OF(task, struct counters_call, task);
    struct request *request = opening->request;
    struct daemon *daemon = request->daemon;
    if (opening->result < 0 || check_allowed(request, &opening->error) < 0 ||
        fd_transfer_attach(request, &opening->own.fds, &opening->error) < 0)
        request_fail(request, &opening->error);
    else
        request_reply(request, TAKE(opening->own.layout));
    opening_free(opening, daemon);
}

static void parse_done(struct task *task)
{
    struct counters_call *opening = CONTAINER_OF(task, struct counters_call, task);
    struct request *request = opening->request;
    opening->result = opening->result ?: check_allowed(request, &opening->error);
    for (size_t e = 0; opening->result == 0 && e < opening->list.n; e++)
        opening->result = check_event(request, &opening->list.events[e], &opening->error);
    if (opening->result < 0) {
        open_done(task);
        return;
    }
    *task = (struct task){.run = open_run, .done = open_done};
    scheduler_submit(&request->daemon->scheduler, &request->user, task);
}

static int read_options(const json_t *params, struct own_options *options, struct error *error)
{
    uint64_t tid = json_get_u64(params, "tid");
    if (tid == 0 || tid > INT32_MAX)
        return error_set(error, ERROR_PARAMS, "tid must be a thread's id, as gettid() returns it");
    *options =
        (struct own_options){.tid = (pid_t)tid, .children = json_get_bool(params, "children")};
    const char *grouping = json_get_string(params, "grouping") ?: own_grouping_names[OWN_PACKED];
    for (; options->grouping < OWN_GROUPINGS; options->grouping++)
        if (streq(own_grouping_names[options->grouping], grouping))
            return 0;
    return error_set(error, ERROR_PARAMS, "the grouping must be packed, together or singly");
}

int method_counters_open(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    const struct peer *peer = &request->connection->peer;
    uint64_t start_time = proc_start_time(peer->first_pid);
    int r = check_allowed(request, error) ?: peer_pid(peer, error);
    if (r < 0)
        return r;
    struct counters_call *opening = malloc(sizeof(*opening));
    *opening = (struct counters_call){
        .task = {.run = parse_run, .done = parse_done},
        .request = request,
        .user = request->user,
        .pid = r,
        .start_time = start_time,
        .counting.mode = MODE_USER,
        .setup = daemon->scheduler.plan_cache.setup,
    };
    sets_ref(opening->setup.sets);
    r = read_options(params, &opening->options, error)
            ?: params_counting(params, "", scheduler_online(&daemon->scheduler), &opening->counting,
                               error);
    if (r < 0)
        opening_free(opening, daemon);
    else
        scheduler_submit(&daemon->scheduler, &request->user, &opening->task);
    return r;
}
