#include "daemon/prometheus/endpoint.h"

#include "daemon/base/journal.h"
#include "daemon/prometheus/health.h"
#include "daemon/prometheus/page.h"
#include "util/clock.h"

#define RETRY_NS (2 * NS_PER_S)

static const struct metrics_options *options_of(const struct endpoint *endpoint)
{
    return &endpoint->daemon->config->metrics;
}

/* Until when a run is shown at its starting 0, so that increase() sees all that it counts. */
static int64_t lead_in_end(const struct endpoint *endpoint, const struct figures *figures)
{
    if (endpoint->lead_in_ns == 0 || figures->begun_ns < endpoint->lead_in_since_ns)
        return INT64_MIN;
    return figures->begun_ns + (int64_t)endpoint->lead_in_ns;
}

static void expire(struct endpoint *endpoint, int64_t now)
{
    uint64_t longest = options_of(endpoint)->keep_ns + endpoint->lead_in_ns;
    finished_expire(&endpoint->finished, now - (int64_t)longest);
}

static void on_run_ended(void *context, const json_t *summary)
{
    struct endpoint *endpoint = context;
    struct figures *figures = figures_of_summary(summary);
    int64_t now = (int64_t)monotonic_ns();
    finished_add(&endpoint->finished, figures,
                 endpoint->resumed ? now : figures->begun_ns + (int64_t)figures->elapsed_ns);
    expire(endpoint, now);
}

static void add_jobs(struct endpoint *endpoint, struct page *page)
{
    int64_t now = (int64_t)monotonic_ns(), keep = (int64_t)options_of(endpoint)->keep_ns;
    const struct job *job;
    TAILQ_FOREACH(job, &endpoint->daemon->jobs.list, link) {
        struct figures *figures = figures_of_job(job);
        finished_forget(&endpoint->finished, job->id, job->run);
        page_add(page, figures, now < lead_in_end(endpoint, figures));
    }
    expire(endpoint, now);
    const struct finished_run *past;
    TAILQ_FOREACH(past, &endpoint->finished.runs, link) {
        int64_t shown_ns = lead_in_end(endpoint, past->figures);
        if (now < MAX(past->ended_ns, shown_ns) + keep)
            page_add(page, figures_ref(past->figures), now < shown_ns);
    }
}

static struct page *make_page(struct http_site *site)
{
    struct endpoint *endpoint = CONTAINER_OF(site, struct endpoint, site);
    const struct watch *node = endpoint->daemon->node.current;
    AUTO_BUFFER struct buffer health = {0};
    health_add(endpoint, &health);
    struct page *page = page_new(&health, &options_of(endpoint)->labels);
    if (node)
        page_add(page, figures_of_node(node, &endpoint->marks), false);
    if (options_of(endpoint)->jobs)
        add_jobs(endpoint, page);
    return page;
}

static void hang_up(struct endpoint *endpoint)
{
    endpoint->port.http = NULL;
    http_free(TAKE(endpoint->http));
}

static void start_serving(struct endpoint *endpoint, bool complain);

static int on_retry(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    start_serving(data, false);
    return 0;
}

static void start_serving(struct endpoint *endpoint, bool complain)
{
    const struct metrics_options *options = options_of(endpoint);
    struct port *port = &endpoint->port;
    endpoint->retry = sd_event_source_disable_unref(endpoint->retry);
    int r = port_open(port, &options->listen, &endpoint->failure)
                ?: http_new(port->loop, &endpoint->site, &endpoint->http, &endpoint->failure);
    port->http = endpoint->http;
    if (r == 0) {
        journal_info("metrics%s are at http://%s/metrics%s",
                     options->jobs ? ", with every job's," : "",
                     address_format(&port->address).text,
                     port->inherited ? ", on the socket that systemd passed" : "");
        return;
    }
    if (complain)
        journal_error("no metrics: %s", endpoint->failure.text);
    sd_event_add_time_relative(port->loop, &endpoint->retry, CLOCK_MONOTONIC, RETRY_NS / NS_PER_US,
                               0, on_retry, endpoint);
}

static void follow_jobs(struct endpoint *endpoint, bool wanted)
{
    struct history *history = &endpoint->daemon->jobs.history;
    history->added = wanted ? on_run_ended : NULL;
    history->context = endpoint;
    if (!wanted)
        finished_clear(&endpoint->finished);
}

static void stop_serving(struct endpoint *endpoint)
{
    hang_up(endpoint);
    port_close(&endpoint->port);
    endpoint->retry = sd_event_source_disable_unref(endpoint->retry);
    node_marks_free(&endpoint->marks);
}

void endpoint_configure(struct endpoint *endpoint)
{
    const struct metrics_options *options = options_of(endpoint);
    const struct port *port = &endpoint->port;
    bool had_jobs = endpoint->daemon->jobs.history.added != NULL;
    follow_jobs(endpoint, options->on && options->jobs);
    endpoint->site.timeout_ns = options->timeout_ns;
    if (endpoint->lead_in_ns != options->lead_in_ns)
        endpoint->lead_in_since_ns = (int64_t)monotonic_ns();
    endpoint->lead_in_ns = options->lead_in_ns;

    if (!options->on) {
        if (options->jobs || port->inherited)
            journal_warning("%s has no effect until hpcd.conf has metrics = yes",
                            options->jobs ? "metrics_jobs" : "hpcd-metrics.socket");
        stop_serving(endpoint);
    } else if (!endpoint->http || had_jobs != options->jobs ||
               !port_is_at(port, &options->listen)) {
        /* Those who are connected must not go on seeing what has been taken away. */
        hang_up(endpoint);
        start_serving(endpoint, true);
    }
}

json_t *endpoint_describe(const struct endpoint *endpoint)
{
    const struct metrics_options *options = options_of(endpoint);
    if (!options->on)
        return NULL;
    if (!endpoint->http)
        return json_pack("{s:o}", "error", json_text(endpoint->failure.text));
    return json_pack("{s:s, s:b}", "listen", address_format(&endpoint->port.address).text, "jobs",
                     options->jobs);
}

int endpoint_init(struct endpoint *endpoint, struct daemon *daemon)
{
    *endpoint = (struct endpoint){
        .daemon = daemon,
        .started_us = wall_ns() / NS_PER_US,
        .site.make_page = make_page,
    };
    return port_init(&endpoint->port, daemon->loop);
}

void endpoint_destroy(struct endpoint *endpoint)
{
    if (!endpoint->daemon)
        return;
    follow_jobs(endpoint, false);
    stop_serving(endpoint);
    port_destroy(&endpoint->port);
}
