#include "client/lib/obtain.h"

#include <linux/perf_event.h>

#include "client/lib/client.h"
#include "client/lib/lock.h"

#define DAEMON_TIMEOUT_NS (10 * NS_PER_S)
/* Where it would only add to what the kernel has given. */
#define EXTRA_TIMEOUT_NS (2 * NS_PER_S)
#define GIVE_WAY_WAIT_US 20000
#define PROBE_DESCRIPTORS (COUNTERS_MAX + 4)

/* Every thread of a program may open counters, and these take milliseconds to find out. */
static struct {
    struct machine machine;
    struct sets *sets;
    bool lacks_site_sets;
    struct error sets_error;
} known;

/* Whether that many counters of nothing can be open at once. */
static int try_mode(enum event_mode mode, size_t n)
{
    struct event_code codes[PROBE_DESCRIPTORS];
    for (size_t i = 0; i < n; i++) {
        codes[i] = clock_code;
        codes[i].mode = mode;
    }
    int fds[PROBE_DESCRIPTORS];
    int r = group_open(codes, n, &(struct group_place){.kind = PLACE_SELF, .cpu = -1}, fds, NULL);
    if (r == 0)
        group_close(fds, n);
    return r;
}

/* A program can change its user, and an administrator the kernel's setting. */
static int learn_machine(struct error *error)
{
    int r = try_mode(MODE_USER, 1);
    bool stale = r == 0 && (!known.machine.counts ||
                            known.machine.counts_kernel != (try_mode(MODE_ALL, 1) == 0));
    /* The probes would take a lack of descriptors for a lack of counters, and that would be kept.
     */
    if (stale)
        r = try_mode(MODE_USER, PROBE_DESCRIPTORS);
    if (is_shortage(r))
        return error_system(error, r, "cannot open counters");
    if (r < 0)
        return probe_explain_denial("count any event", error);
    if (stale)
        probe_machine(&known.machine);
    return 0;
}

/* A fault in the site's files matters only to a list that may need them. */
static int parse(const char *events, struct event_list *list, struct error *error)
{
    int r = known.sets ? 0 : sets_load(SYSCONFDIR "/hpcd/sets", &known.sets, &known.sets_error);
    if (is_shortage(r))
        return error_system(error, r, "cannot read the event sets");
    known.lacks_site_sets |= r < 0;
    r = r < 0 ? sets_load(NULL, &known.sets, error) : 0;
    if (r == 0 && known.lacks_site_sets && strchr(events, '@'))
        return error_set(error, ERROR_EVENT, "%s", known.sets_error.text);
    return r ?: event_list_parse(events, MODE_USER, known.sets, list, error);
}

static bool needs_kernel_mode(const struct event_list *list)
{
    for (const struct event *event = list->events; event < list->events + list->n; event++)
        if (event->code.mode & MODE_KERNEL && event->mode_rule != MODE_IGNORED)
            return true;
    return false;
}

/* `hindered` says whether hpcd, with its rights, might count more of them. */
static int open_here(const char *events, const struct own_options *options, struct own *own,
                     bool *hindered, struct error *error)
{
    struct event_list list = {0};
    int state = library_lock();
    int r = learn_machine(error) ?: parse(events, &list, error);
    struct machine machine = known.machine;
    library_unlock(state);

    *hindered = r < 0 ? error->kind == ERROR_KERNEL_DENIED
                      : !machine.counts_kernel && needs_kernel_mode(&list);
    CLEANUP(plan_free) struct plan plan = {0};
    struct plan_setup setup = {.machine = &machine, .budget = BUDGET_DEFAULT};
    json_auto_t *selftest = NULL;
    struct error ignored;
    struct failed_events failed;
    if (!(selftest_load(&selftest, &ignored) ?: failed_events_read(selftest, &failed, &ignored)))
        machine.failed = &failed;
    return r ?: own_plan(&plan, &list, options, &setup, error)
             ?: own_open(&plan, &machine, options, own, error);
}

static int ask_daemon(const char *events, const struct own_options *options, uint64_t timeout_ns,
                      struct own *own, struct error *error)
{
    CLEANUP(client_close) struct client client;
    client_init(&client, timeout_ns);
    client.reader.fds = &own->fds;
    json_auto_t *params =
        json_pack("{s:o, s:i, s:b, s:s}", "events", json_text(events), "tid", (int)gettid(),
                  "children", options->children, "grouping", own_grouping_names[options->grouping]);
    if (!params)
        return error_memory(error);
    return client_connect(&client, client_default_socket(), error)
               ?: client_call(&client, "counters.open", params, &own->layout, error);
}

/* hpcd gives way to events that are open, and not to a trial. So the events of a group that has
 * failed its trial are held open in smaller ones, while it gets a second. */
static int open_group_again(const char *events, const struct own_options *options, struct own *own,
                            bool *hindered, struct error *error)
{
    struct own_options apart = *options;
    apart.grouping = OWN_PACKED;
    CLEANUP(own_free) struct own held = {0};
    own_free(own);
    if (open_here(events, &apart, &held, hindered, error) == 0)
        usleep(GIVE_WAY_WAIT_US);
    return open_here(events, options, own, hindered, error);
}

int obtain_counters(const char *events, const struct own_options *options, struct own *own,
                    struct error *error)
{
    bool hindered;
    int here = open_here(events, options, own, &hindered, error);
    if (here < 0 && error->kind == ERROR_RESOURCES && options->grouping == OWN_TOGETHER)
        here = open_group_again(events, options, own, &hindered, error);
    if (!hindered)
        return here;

    CLEANUP(own_free) struct own lent = {0};
    struct error refusal;
    int r = ask_daemon(events, options, here == 0 ? EXTRA_TIMEOUT_NS : DAEMON_TIMEOUT_NS, &lent,
                       &refusal);
    if (r == 0) {
        struct own ours = *own;
        *own = lent;
        lent = ours;
        return 1;
    }
    if (here == 0)
        return 0;
    /* These say what is wrong with the request, where the rest say that hpcd will not help. */
    if (refusal.kind == ERROR_EVENT || refusal.kind == ERROR_UNAVAILABLE ||
        refusal.kind == ERROR_QUOTA || refusal.kind == ERROR_RESOURCES ||
        refusal.kind == ERROR_TOO_LARGE) {
        *error = refusal;
        return r;
    }
    /* The kernel's half without its remedy, since hpcd's is the one to try first. */
    struct error denial = *error;
    return error_set(error, ERROR_KERNEL_DENIED, "%.*s, and %s", (int)strcspn(denial.text, ";"),
                     denial.text, refusal.text);
}
