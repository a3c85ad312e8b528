/* Giving way: while the foreign events of a job do not fit beside hpcd's, the CPUs that the job has
 * to itself are under an automatic pause.
 *
 * A review works out every such pause afresh from the list of events. One follows each change of
 * that list, and while there are any events, each change of hpcd's groups or of the jobs' CPUs.
 * Anybody can cause reviews, so they are put off once they have used up their share of a CPU. */
#pragma once

#include <systemd/sd-event.h>

#include "util/buffer.h"
#include "util/error.h"
#include "util/json.h"
#include "util/map.h"

/* Reviews take one part in so many of the time, and can save up that much CPU time. */
#define GIVE_WAY_SHARE 50
#define GIVE_WAY_BURST_NS (100 * NS_PER_MS)

/* Appends each open struct foreign_event. */
typedef int foreign_lister(void *context, struct buffer *events);

struct give_way {
    struct jobs *jobs;
    foreign_lister *list;
    void *context;
    sd_event_source *wake;  /* NULL while it is off */
    struct error absence;   /* and then why */
    sd_event_source *timer; /* for a review that has to wait */
    struct map measured;    /* see foreign_events_fit() */
    bool stale;
    bool any_events;
    uint64_t generation; /* the multiplexer's, at the last review */
    uint64_t paid_ns;    /* when the reviews so far are within their share */
};

/* `fd` is readable from a change of the events until they are next listed. */
int give_way_start(struct give_way *give_way, int fd, foreign_lister *list, void *context,
                   struct error *error);
/* Its pauses end at the next review. */
void give_way_stop(struct give_way *give_way, const struct error *why);
void give_way_destroy(struct give_way *give_way);
/* Reviews, if that is due. */
void give_way_settle(struct give_way *give_way);
json_t *give_way_describe(const struct give_way *give_way);
