#include "daemon/server/rights.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/server/connection.h"
#include "daemon/stacks/stacks.h"
#include "util/clock.h"

/* A last reading that is later than this after the change might hold the new owner's work. */
#define PROMPT_NS (10 * NS_PER_MS)

/* A change below the directory moves both times, and hides when the owner changed. */
static bool has_just_changed(const struct scope *scope)
{
    struct stat status;
    return fstat(scope->fd, &status) == 0 &&
           timespec_ns(status.st_ctim) > timespec_ns(status.st_mtim) &&
           wall_ns() - timespec_ns(status.st_ctim) < PROMPT_NS;
}

static void on_owner_changed(struct scopes *scopes, struct scope *scope, uid_t before)
{
    struct daemon *daemon = CONTAINER_OF(scopes, struct daemon, scheduler.scopes);
    bool prompt = has_just_changed(scope);
    struct watch *watch;
    TAILQ_FOREACH_SAFE(watch, &daemon->watches.list, link) {
        const struct binding *binding = LIST_FIRST(&watch->bindings);
        if (watch->outlives_scopes || !binding || binding->spec.scope != scope ||
            policy_owns(&watch->user, scope->owner))
            continue;
        if (!prompt)
            watch_withdraw(watch);
        watch_end(watch, flaw_name(FLAW_WITHDRAWN));
    }
    jobs_pass_cgroup(&daemon->jobs, scope, before, prompt);
}

bool rights_allow(struct daemon *daemon, const struct watch *watch)
{
    static const unsigned kinds[] = {
        [REACH_PROCESS] = ALLOW_PID,
        [REACH_CGROUP] = ALLOW_CGROUP,
        [REACH_JOB] = ALLOW_JOB,
        [REACH_SYSTEM] = ALLOW_SYSTEM,
    };
    const struct config *config = daemon->config;
    struct user user = policy_renew(&watch->user, config);
    if (user.admin)
        return true;
    /* Its tasks and events were chosen with an admin's rights. */
    if (watch->user.admin)
        return false;
    json_auto_t *target = watch_get_target(watch);
    const struct job *job = jobs_find_target(&daemon->jobs, watch);
    bool jobs_choice = job && cached_plan_equal(job->watch->cached_plan, watch->cached_plan);
    struct error error;
    return policy_check_target(config, &user, kinds[watch_reach(target)], &error) == 0 &&
           (jobs_choice || event_permission_check_list(
                               config->user_events, &watch->cached_plan->plan.list, &error) == 0) &&
           (!stacks_of(watch) || config->quotas.stack_rate > 0);
}

static void drop_lapsed_subscribers(struct listener *listener)
{
    struct connection *connection;
    LIST_FOREACH(connection, &listener->connections, link) {
        struct user user = peer_user(&connection->peer, listener->daemon->config);
        struct subscriber *subscriber = &connection->subscriber;
        const struct feed *feed;
        TAILQ_FOREACH(feed, &subscriber->sink.feeds, sink_link)
            if (!policy_owns(&user, watch_of(feed)->user.uid))
                break;
        if (!feed)
            continue;
        shutdown(connection->fd, SHUT_RDWR);
        subscriber->broken = true;
        sink_touch(&subscriber->sink);
    }
}

void rights_recheck(struct listener *listener)
{
    struct daemon *daemon = listener->daemon;
    daemon->scheduler.scopes.owner_changed = on_owner_changed;
    jobs_end_withdrawn(&daemon->jobs);
    struct watch *watch;
    /* A job's own watch is the daemon's, so each end takes only itself off the list. */
    TAILQ_FOREACH_SAFE(watch, &daemon->watches.list, link)
        if (!rights_allow(daemon, watch))
            watch_end(watch, flaw_name(FLAW_WITHDRAWN));
    drop_lapsed_subscribers(listener);
}
