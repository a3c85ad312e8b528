#include "daemon/server/methods.h"

#include "util/text.h"

static const struct method *const methods[] = {
    &method_status,
    &method_events_list,
    &method_watch_start,
    &method_watch_stop,
    &method_watch_list,
    &method_watch_subscribe,
    &method_watch_unsubscribe,
    &method_job_start,
    &method_job_stop,
    &method_job_show,
    &method_job_list,
    &method_job_history,
    &method_events_explain,
    &method_pause_start,
    &method_pause_stop,
    &method_job_counts,
    &method_regions_register,
    &method_counters_open,
};

static int unknown_method(const char *name, struct error *error)
{
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        suggestions_offer(&nearest, methods[i]->name);
    AUTO_BUFFER struct buffer advice = {0};
    suggestions_format(&nearest, "; the manual's protocol page lists the methods", &advice);
    return error_set(error, ERROR_METHOD, "unknown method \"%.80s\"%s", name, buffer_text(&advice));
}

int methods_call(struct request *request, struct error *error)
{
    cgroup_removal_catch_up(&request->daemon->cgroup_removal);
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        const struct method *method = methods[i];
        if (!streq(method->name, request->rpc.method))
            continue;
        if (!method->for_anyone && !request->user.admin)
            return error_set(error, ERROR_DENIED,
                             "only admins may call %s; use sudo, or ask an administrator",
                             method->name);
        return params_check(request->rpc.params, method->params, error)
                   ?: method->call(request, request->rpc.params, error);
    }
    return unknown_method(request->rpc.method, error);
}
