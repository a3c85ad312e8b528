#include "daemon/collect/traffic.h"

#include "util/clock.h"

/* A counter that gains more in a second, or in a part of one, is garbled. */
#define RATE_MAX (UINT64_C(1) << 40)

#define SHARED "another job was on the node"
#define OUTSIDE "the target is in no job"

struct device {
    uint64_t read_ns;
    uint64_t values[TRAFFIC_COUNTERS];
    char name[];
};

void traffic_fail(struct traffic *traffic, const char *why)
{
    traffic->flaws++;
    traffic->why = why ?: "a counter of the node's is unreadable or garbled";
}

void traffic_note(struct traffic *traffic, const char *name,
                  const uint64_t values[static TRAFFIC_COUNTERS], uint64_t age_ns)
{
    uint64_t dt_ns = traffic->read_ns - traffic->since_ns;
    struct device *device = map_get(&traffic->devices, TEXT_KEY(name));
    if (device && device->read_ns == traffic->read_ns)
        return;
    bool known = device || (traffic->since_ns && age_ns <= dt_ns);
    if (!device) {
        device = calloc(1, sizeof(*device) + strlen(name) + 1);
        memcpy(device->name, name, strlen(name));
        map_put(&traffic->devices, TEXT_KEY(device->name), device);
    }
    bool sound = known;
    for (size_t i = 0; i < traffic->n; i++)
        sound &= (values[i] - device->values[i]) / RATE_MAX <= dt_ns / NS_PER_S;
    for (size_t i = 0; sound && i < traffic->n; i++)
        traffic->totals[i] += values[i] - device->values[i];
    if (!sound && traffic->since_ns)
        traffic_fail(traffic,
                     known ? "a counter of the node's was reset" : "a device or mount came");
    memcpy(device->values, values, sizeof(device->values));
    device->read_ns = traffic->read_ns;
}

static void forget_missing(struct traffic *traffic, uint64_t flaws_before)
{
    struct map kept = {0};
    struct device *device;
    MAP_FOREACH(device, &traffic->devices) {
        if (device->read_ns == traffic->read_ns) {
            map_put(&kept, TEXT_KEY(device->name), device);
            continue;
        }
        if (traffic->flaws == flaws_before)
            traffic_fail(traffic, "a device or mount went");
        free(device);
    }
    map_free(&traffic->devices, NULL);
    traffic->devices = kept;
}

/* Why the watch may not have the traffic of this moment, or NULL. */
static const char *why_withheld(const struct traffic *traffic, const struct look *look)
{
    if (!look->tenancy.alone)
        return SHARED;
    return traffic->private && !look->tenancy.in_job && !look->user.admin ? OUTSIDE : NULL;
}

void traffic_prepare(struct traffic *traffic, const struct look *looks, size_t n)
{
    while (n > 0 && why_withheld(traffic, &looks[n - 1]))
        n--;
    if (n == 0)
        return;
    uint64_t flaws = traffic->flaws;
    traffic->since_ns = traffic->read_ns;
    traffic->read_ns = monotonic_ns();
    traffic->scan(traffic);
    forget_missing(traffic, flaws);
    if (traffic->devices.n == 0 && traffic->flaws == flaws)
        traffic_fail(traffic, traffic->none);
}

void traffic_read(const struct traffic *traffic, struct look *look, bool timed)
{
    struct traffic_window *window = look->state;
    const char *withheld = why_withheld(traffic, look);
    bool counts = !withheld && window->open && window->turnover == look->tenancy.turnover;
    bool lost = !counts && (window->open || !look->first);
    const char *lost_why = withheld ?: window->seen ? SHARED : "hpcd was restarted";
    bool flawed = counts && window->flaws != traffic->flaws;
    for (size_t i = 0; i < traffic->n; i++) {
        uint64_t amount = counts ? traffic->totals[i] - window->totals[i] : 0;
        if (counts && (amount > 0 || !flawed))
            look_add(look, i, amount);
        else if (flawed || lost || withheld)
            look_unknown(look, i, flawed ? traffic->why : lost_why);
        look->values[i].at_least = lost || flawed;
    }

    bool in_job = counts && window->in_job && look->tenancy.in_job;
    if (timed && (in_job || window->has_time))
        look_add(look, traffic->n, in_job ? traffic->read_ns - window->read_ns : 0);
    else if (timed && (counts || lost || withheld))
        look_unknown(look, traffic->n, counts ? OUTSIDE : lost_why);

    *window = (struct traffic_window){
        .seen = true,
        .open = !withheld && look->tenancy.goes_on,
        .in_job = look->tenancy.in_job,
        .has_time = window->has_time || in_job,
        .turnover = look->tenancy.turnover,
        .read_ns = traffic->read_ns,
        .flaws = traffic->flaws,
    };
    memcpy(window->totals, traffic->totals, sizeof(window->totals));
}
