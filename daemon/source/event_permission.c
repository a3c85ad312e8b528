#include "daemon/source/event_permission.h"

int event_permission_check(unsigned allowed, const struct event *event, struct error *error)
{
    if (allowed & ALLOW_ANY_EVENT)
        return 0;
    if (event->beyond_core)
        return error_set(error, ERROR_DENIED,
                         "only admins may count '%s', which would include other people's work; "
                         "leave it out",
                         event->name);
    if (!(allowed & 1U << event->kind))
        return error_set(error, ERROR_DENIED,
                         "only admins may count %s events such as '%s' here; leave it out, or ask "
                         "an administrator, who can change user_events in hpcd.conf",
                         event_kind_name(event->kind), event->name);
    if (event->mode_rule == MODE_OBEYED && event->code.mode & MODE_KERNEL &&
        !(allowed & ALLOW_KERNEL_MODE))
        return error_set(error, ERROR_DENIED,
                         "only admins may count '%s' in kernel mode here; use user mode, or ask an "
                         "administrator, who can change user_events in hpcd.conf",
                         event->name);
    return 0;
}

int event_permission_check_list(unsigned allowed, const struct event_list *list,
                                struct error *error)
{
    int r = 0;
    for (const struct metric *m = list->metrics; m < list->metrics + list->n_metrics; m++)
        FORMULA_FOREACH_INPUT(step, &m->formula)
            if (m->from_tables &&
                (r = event_permission_check(allowed, &list->events[step->input], error)) < 0) {
                error_prefix(error, "the metric '%s'", m->name);
                return r;
            }
    for (size_t i = 0; r == 0 && i < list->n; i++)
        r = event_permission_check(allowed, &list->events[i], error);
    return r;
}
