/* hpcctl top */
#include <langinfo.h>
#include <poll.h>
#include <signal.h>

#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "client/top/view.h"
#include "record/limits.h"
#include "util/clock.h"

#define REFRESH_MIN_NS (100 * NS_PER_MS)
#define REFRESH_MAX_NS (3600 * NS_PER_S)
#define WIDTH_UNLIMITED 10000

static volatile sig_atomic_t quitting;

static void on_quit(UNUSED int number)
{
    quitting = true;
}

struct top {
    const struct args *args;
    struct poller poller;
    struct view view;
    struct page page;
    sigset_t open_mask; /* signals are taken only while waiting, so that none is missed */
    uint64_t frames;    /* to show, or 0 for no limit */
    uint64_t shown;
    uint64_t round; /* the last that has been looked at */
};

static void top_free(struct top *top)
{
    terminal_close();
    poller_free(&top->poller);
    view_free(&top->view);
    buffer_free(&top->page.text);
}

static void catch_signals(struct top *top)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        struct sigaction before;
        sigaddset(&blocked, numbers[i]);
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = on_quit}, NULL);
    }
    sigprocmask(SIG_BLOCK, &blocked, &top->open_mask);
}

/* Waits for the daemon, a key, a signal or the next round. Returns whether there is news. */
static bool wait_and_step(struct top *top)
{
    struct pollfd fds[] = {
        {.fd = top->poller.client.fd, .events = POLLIN},
        {.fd = top->view.batch ? -1 : STDIN_FILENO, .events = POLLIN},
    };
    uint64_t deadline = poller_deadline(&top->poller), now = monotonic_ns();
    struct timespec left = timespec_from_ns(deadline - MIN(now, deadline));
    ppoll(fds, ARRAY_SIZE(fds), &left, &top->open_mask);
    if (fds[1].revents & (POLLHUP | POLLERR | POLLNVAL))
        quitting = true;
    return poller_step(&top->poller, fds[0].revents != 0);
}

/* Whether a round has ended with a screen to count. The first gives no rates. */
static bool take_frame(struct top *top)
{
    const struct poller *poller = &top->poller;
    bool fresh = poller->rounds > MAX(top->round, 1) &&
                 (top->view.screen != SCREEN_CPUS || poller->cpus.rows.n > 0);
    top->round = poller->rounds;
    top->shown += fresh;
    return fresh;
}

static bool is_done(const struct top *top)
{
    return quitting || (top->frames > 0 && top->shown >= top->frames);
}

static void show_live(struct top *top)
{
    size_t height;
    terminal_size(&top->page.width, &height);
    page_clear(&top->page);
    view_draw(&top->view, &top->page, height);
    terminal_show(&top->page);
}

static int run_live(struct top *top)
{
    catch_signals(top);
    top->poller.hurries = true;
    show_live(top);
    while (!is_done(top)) {
        if (wait_and_step(top))
            show_live(top);
        take_frame(top);
        /* A key acts on what the one before it has shown. */
        for (int key; !quitting && (key = terminal_key()) != PRESS_NONE;) {
            if (!view_press(&top->view, key))
                return EXIT_SUCCESS;
            poller_step(&top->poller, false);
            show_live(top);
        }
    }
    return EXIT_SUCCESS;
}

/* Why the screen that was asked for cannot be shown, or NULL. */
static const struct error *refusal(const struct top *top)
{
    const struct poller *poller = &top->poller;
    const struct error *error = top->view.screen == SCREEN_CPUS   ? &poller->no_cpus
                                : top->view.screen == SCREEN_JOBS ? &poller->no_jobs
                                                                  : &poller->no_summary;
    return *error->text ? error : NULL;
}

/* A script is not left waiting for ever: an outage that outlasts --timeout ends it. */
static int run_batch(struct top *top, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, top->args->format, top->args->output, error);
    struct poller *poller = &top->poller;
    top->view.batch = true;
    uint64_t lost_ns = 0;
    while (r >= 0 && !is_done(top)) {
        wait_and_step(top);
        if (refusal(top))
            return error_set(error, ERROR_FAILED, "%s", refusal(top)->text);
        if (*poller->outage.text && lost_ns == 0 && poller->status)
            say("waiting: %s", poller->outage.text);
        lost_ns = *poller->outage.text ? lost_ns ?: monotonic_ns() : 0;
        if (lost_ns > 0 && (monotonic_ns() - lost_ns > top->args->timeout_ns ||
                            (!poller->status && poller->client.fd < 0)))
            return error_set(error, ERROR_FAILED, "%s", poller->outage.text);
        if (!take_frame(top))
            continue;
        buffer_add_text(&output.renderer.out, top->shown > 1 ? "\n" : "");
        page_clear(&top->page);
        top->page.width = output.renderer.width ?: WIDTH_UNLIMITED;
        view_draw(&top->view, &top->page, SIZE_MAX);
        page_add_plain(&top->page, &output.renderer.out);
        r = output_flush(&output, error);
    }
    return r;
}

static int read_order(const char *key, struct top_list *listing, struct error *error)
{
    listing->reversed = *key == '-';
    AUTO_BUFFER struct buffer names = {0};
    for (enum quantity by = 0; by < QUANTITIES; by++) {
        listing->by = by;
        if (streq(key + listing->reversed, quantity_name(by)))
            return 0;
        buffer_printf(&names, "%s%s", by > 0 ? ", " : "", quantity_name(by));
    }
    return error_usage(error, "cannot sort by '%s'; use one of %s", key, buffer_text(&names));
}

static int read_options(struct top *top, struct error *error)
{
    const json_t *params = top->args->params;
    struct poller *poller = &top->poller;
    const char *job = json_get_string(params, "job");
    if (json_object_get(params, "interval_ns"))
        poller->interval_ns = json_get_u64(params, "interval_ns");
    if (poller->interval_ns < REFRESH_MIN_NS || poller->interval_ns > REFRESH_MAX_NS)
        return error_usage(error, "top's interval is from 100ms to 1h; 'hpcctl watch' goes faster");
    poller->wants_cpus = json_get_bool(params, "per_cpu");
    poller->cpu_events = json_object_get(params, "events");
    if (job && poller->wants_cpus)
        return error_usage(error, "give --job or --per-cpu, not both; a job's detail has its CPUs");
    poller_choose(poller, job);
    top->view.screen = job ? SCREEN_DETAIL : poller->wants_cpus ? SCREEN_CPUS : SCREEN_JOBS;
    top->frames = json_get_u64(params, "frames");
    const char *key = json_get_string(params, "sort");
    return key ? read_order(key, poller->wants_cpus ? &top->view.cpus : &top->view.jobs, error) : 0;
}

static int run(const struct args *args, struct error *error)
{
    CLEANUP(top_free)
    struct top top = {
        .args = args,
        .poller = {.path = args->socket ?: DEFAULT_SOCKET,
                   .interval_ns = NS_PER_S,
                   .client.fd = -1},
        .view = {.poller = &top.poller, .jobs.by = BY_CPUS, .cpus.by = BY_NAME},
        .page.unicode = streq(nl_langinfo(CODESET), "UTF-8"),
    };
    int r = read_options(&top, error) ?: poller_start(&top.poller, args->timeout_ns, error);
    if (r < 0)
        return r;
    sigprocmask(SIG_BLOCK, NULL, &top.open_mask);
    if (json_get_bool(args->params, "batch") || !isatty(STDOUT_FILENO))
        return run_batch(&top, error);
    if (terminal_open(error) == 0)
        return run_live(&top);
    say("%s; going on as with --batch", error->text);
    return run_batch(&top, error);
}

const struct verb verb_top = {
    .name = "top",
    .synopsis = "[OPTION]...",
    .purpose = "show the jobs and the CPUs, live",
    .takes = TAKES_TOP,
    .run = run,
};
