#include "client/archive/writer.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "client/archive/delivery.h"
#include "client/archive/expiry.h"
#include "client/archive/layout.h"
#include "client/archive/part.h"
#include "client/archive/staging.h"
#include "client/render/output.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

/* Once the spool holds the first, only an owner who has less than the second in it can add to it.
 */
#define SPOOL_SIZE_MAX ((uint64_t)256 << 20)
#define SPOOL_OWNER_SIZE ((uint64_t)1 << 20)
#define CHILDREN_MAX 128
#define TROUBLES_MAX 100
/* However many jobs end, hpcd is asked no more often. The writer outstays its work by as long. */
#define ASKING_PERIOD_NS NS_PER_S
#define RETRY_MIN_NS NS_PER_S
#define RETRY_MAX_NS (30 * NS_PER_S)
#define NEVER UINT64_MAX

struct waiting {
    struct staged staged;
    uint64_t size;
    bool failed; /* since the last retry */
    TAILQ_ENTRY(waiting) link;
};

struct owner {
    uid_t uid;
    TAILQ_HEAD(, waiting) parts;
    uint64_t size;
    bool failed; /* likewise, in a way that all their parts would */
    struct child child;
    struct waiting *sent; /* what that is writing */
};

struct writer {
    const struct writer_options *options;
    struct client client;
    struct destination destination;
    bool knows_group;
    int spool;
    bool must_refill; /* what the spool marks as delivered is gone */

    bool must_ask;
    uint64_t asked_ns;
    json_t *unstaged; /* jobs, as hpcd lists them */
    size_t n_tried;   /* of those */
    size_t n_staged;  /* likewise */

    struct map waiting; /* by watch */
    struct map owners;  /* by uid */
    uint64_t size;      /* of all that waits */
    size_t n_children;

    bool must_expire;
    struct child expiry;

    bool failed, hangs;
    uint64_t retry_ns, retry_period_ns;
    json_t *troubles; /* that have been told */
    uint64_t n_delivered, n_expired;
};

static bool is_service(const struct writer *writer)
{
    return writer->options->wake_fd >= 0;
}

static bool is_staging(const struct writer *writer)
{
    return writer->n_tried < json_array_size(writer->unstaged);
}

static uint64_t parts_left(const struct writer *writer)
{
    return writer->waiting.n + json_array_size(writer->unstaged) - writer->n_staged;
}

static void tell(struct writer *writer, const struct error *error)
{
    writer->failed = true;
    size_t told = json_array_size(writer->troubles);
    json_append_once(writer->troubles, error->text, TROUBLES_MAX);
    if (json_array_size(writer->troubles) > told)
        say("%s", error->text);
}

/* For what makes a part wait. */
static void delay(struct writer *writer, const struct error *error)
{
    tell(writer, error);
    staging_write_note(writer->spool, NOTE_WHY, error->text);
    if (is_service(writer) && writer->retry_ns == NEVER)
        writer->retry_ns = monotonic_ns() + writer->retry_period_ns;
}

static struct owner *owner_of(struct writer *writer, uid_t uid)
{
    struct owner *owner = map_get(&writer->owners, OBJECT_KEY(uid));
    if (owner)
        return owner;
    owner = calloc(1, sizeof(*owner));
    owner->uid = uid;
    TAILQ_INIT(&owner->parts);
    map_put(&writer->owners, OBJECT_KEY(owner->uid), owner);
    return owner;
}

static void add_waiting(struct writer *writer, const struct staged *staged)
{
    uint64_t size;
    if (map_get(&writer->waiting, TEXT_KEY(staged->watch)) ||
        staging_measure(writer->spool, staged, &size, &(uint64_t){0}) < 0)
        return;
    struct owner *owner = owner_of(writer, staged->owner);
    struct waiting *part = calloc(1, sizeof(*part));
    *part = (struct waiting){.staged = *staged, .size = size};
    map_put(&writer->waiting, TEXT_KEY(part->staged.watch), part);
    TAILQ_INSERT_TAIL(&owner->parts, part, link);
    owner->size += size;
    writer->size += size;
}

static void remove_waiting(struct writer *writer, struct owner *owner, struct waiting *part)
{
    TAILQ_REMOVE(&owner->parts, part, link);
    owner->size -= part->size;
    writer->size -= part->size;
    free(map_remove(&writer->waiting, TEXT_KEY(part->staged.watch)));
}

/* By its text alone, since a look at it could hang. */
static char *absolute(const char *path)
{
    AUTO_FREE char *base = *path == '/' ? NULL : get_current_dir_name();
    AUTO_BUFFER struct buffer whole = {0}, plain = {0};
    buffer_printf(&whole, "%s/%s", base ?: "", path);
    for (char *rest = (char *)buffer_text(&whole), *name; (name = strsep(&rest, "/"));)
        if (*name && !streq(name, "."))
            buffer_printf(&plain, "/%s", name);
    return strdup(plain.size > 0 ? buffer_text(&plain) : "/");
}

/* Expiry leaves each owner's directory, so one with none has been made afresh. */
static bool has_been_emptied(const struct writer *writer)
{
    CLEANUP(child_free) struct child child = {0};
    struct child_news news;
    if (child_start(&child, destination_is_empty, &writer->destination, writer->options->timeout_ns,
                    &news.error) < 0)
        return false;
    child_wait(&child, &news, NULL);
    return news.result > 0;
}

/* Leaves the destination without a directory if there is no archive. */
static int take_settings(struct writer *writer, const json_t *answer, struct error *error)
{
    struct destination *destination = &writer->destination;
    const char *own = json_get_string(answer, "dir");
    AUTO_FREE char *dir = NULL, *site = own ? absolute(own) : NULL;
    const char *named = writer->options->dir ?: archive_variable() ?: own;
    int r = is_service(writer) ? 0 : archive_find(named, &dir, error);
    free(destination->dir);
    destination->dir = dir || site ? absolute(dir ?: site) : NULL;
    if (r < 0 || !destination->dir)
        return r;
    const json_t *gid = json_object_get(answer, "admin_gid");
    writer->knows_group = !json_is_null(gid);
    destination->admin_group = json_is_integer(gid) ? (gid_t)json_integer_value(gid) : NO_GROUP;
    destination->keep_age_ns = json_get_u64(answer, "keep_age_ns");
    if (writer->spool >= 0)
        return 0;
    const char *state_dir = json_get_text(answer, "state_dir");
    const char *other = site && streq(site, destination->dir) ? NULL : destination->dir;
    writer->spool = staging_open(state_dir, other, false, error);
    if (writer->spool == -ENOENT) {
        destination->is_new = other && writer->options->dir;
        writer->spool = staging_open(state_dir, other, true, error);
    }
    staging_read_note(writer->spool, NOTE_MOUNT, destination->mount, sizeof(destination->mount));
    writer->must_refill = other && writer->spool >= 0 && has_been_emptied(writer);
    return MIN(writer->spool, 0);
}

/* Compares what hpcd remembers with the spool. */
static int take_jobs(struct writer *writer, const json_t *jobs, uint64_t listed_ns,
                     struct error *error)
{
    AUTO_STAGED_LIST struct staged_list list = {0};
    int r = staging_list(writer->spool, &list, error);
    if (r < 0)
        return r;
    const struct staged *part;
    MAP_FOREACH(part, &list.by_watch)
        if (!part->delivered)
            add_waiting(writer, part);
    json_array_clear(writer->unstaged);
    writer->n_tried = writer->n_staged = 0;
    size_t i;
    json_t *job;
    json_array_foreach(jobs, i, job) {
        part = map_remove(&list.by_watch, TEXT_KEY(json_get_text(job, "watch")));
        bool gone = part && part->delivered && writer->must_refill;
        if (gone)
            staging_forget(writer->spool, part, UINT64_MAX);
        if (!part || gone)
            json_array_append(writer->unstaged, job);
    }
    MAP_FOREACH(part, &list.by_watch)
        if (part->delivered)
            staging_forget(writer->spool, part, listed_ns);
    return 0;
}

static int connect_once(struct writer *writer, struct error *error)
{
    return writer->client.fd >= 0 ? 0
                                  : client_connect(&writer->client, writer->options->socket, error);
}

static int ask(struct writer *writer, struct error *error)
{
    const struct destination *destination = &writer->destination;
    writer->must_ask = false;
    writer->asked_ns = monotonic_ns();
    uint64_t listed_ns = wall_ns();
    json_auto_t *answer = NULL;
    client_close(&writer->client);
    int r = connect_once(writer, error)
                ?: client_call(&writer->client, "archive.jobs", NULL, &answer, error)
                ?: take_settings(writer, answer, error);
    if (r < 0 || !destination->dir)
        return r;
    writer->must_expire = destination->keep_age_ns > 0 &&
                          (!is_service(writer) || staging_note_age_ns(writer->spool, NOTE_EXPIRY) >=
                                                      expiry_period_ns(destination));
    return take_jobs(writer, json_object_get(answer, "jobs"), listed_ns, error);
}

/* `only_this` says whether another job may do better. */
static int stage(struct writer *writer, const json_t *job, bool *only_this, struct error *error)
{
    struct staged staged = {.owner = (uid_t)json_get_u64(job, "owner")};
    snprintf(staged.watch, sizeof(staged.watch), "%s", json_get_text(job, "watch"));
    *only_this = true;
    if (writer->size >= SPOOL_SIZE_MAX && owner_of(writer, staged.owner)->size >= SPOOL_OWNER_SIZE)
        return error_set(error, ERROR_FAILED,
                         "the spool is full, so uid %u's next jobs wait in hpcd's history",
                         staged.owner);
    AUTO_BUFFER struct buffer data = {0};
    int r = connect_once(writer, error);
    *only_this = r == 0;
    if (r < 0)
        return r;
    r = part_make(&writer->client, json_get_text(job, "job"), staged.watch, &data, error);
    if (r < 0) {
        client_close(&writer->client);
        *only_this = r != -ETIMEDOUT;
        error_prefix(error, "job %s", json_get_text(job, "job"));
        return r;
    }
    *only_this = false;
    r = staging_add(writer->spool, &staged, &data, json_get_u64(job, "time_us"));
    if (r < 0)
        return error_system(error, r, "cannot write to the spool");
    add_waiting(writer, &staged);
    return 0;
}

static void stage_next(struct writer *writer)
{
    struct error error;
    bool only_this;
    if (stage(writer, json_array_get(writer->unstaged, writer->n_tried++), &only_this, &error) ==
        0) {
        writer->n_staged++;
        return;
    }
    delay(writer, &error);
    if (!only_this)
        writer->n_tried = json_array_size(writer->unstaged);
}

static int send_part(struct writer *writer, struct owner *owner, const struct waiting *part,
                     struct error *error)
{
    if (!writer->knows_group)
        return error_set(error, ERROR_FAILED,
                         "hpcd has not found admin_group, which is to read the parts; see "
                         "'hpcctl status'");
    AUTO_BUFFER struct buffer data = {0};
    json_auto_t *header = NULL;
    int r = staging_load(writer->spool, &part->staged, &data, &header, error);
    struct delivery delivery = {
        .destination = &writer->destination,
        .owner = owner->uid,
        .job = json_get_text(header, "job"),
        .host = json_get_text(header, "host"),
        .watch = part->staged.watch,
        .data = &data,
    };
    return r ?: child_start(&owner->child, deliver, &delivery, writer->options->timeout_ns, error);
}

static void send_next(struct writer *writer, struct owner *owner)
{
    struct waiting *part;
    TAILQ_FOREACH_SAFE(part, &owner->parts, link) {
        struct error error;
        if (part->failed)
            continue;
        int r = send_part(writer, owner, part, &error);
        if (r == 0) {
            owner->sent = part;
            writer->n_children++;
            return;
        }
        /* Another process has delivered it. */
        if (r == -ENOENT) {
            remove_waiting(writer, owner, part);
            continue;
        }
        part->failed = true;
        delay(writer, &error);
    }
}

static void take_news(struct writer *writer, struct owner *owner, struct child_news *news)
{
    struct waiting *part = TAKE(owner->sent);
    writer->n_children--;
    writer->hangs = news->result == -ETIMEDOUT;
    int r = news->result ?: staging_mark_delivered(writer->spool, &part->staged, &news->error);
    if (r < 0) {
        part->failed = true;
        owner->failed = !news->only_this;
        /* If it is only too large for the room that is left, others get their turn. */
        TAILQ_REMOVE(&owner->parts, part, link);
        TAILQ_INSERT_TAIL(&owner->parts, part, link);
        delay(writer, &news->error);
        return;
    }
    remove_waiting(writer, owner, part);
    writer->n_delivered++;
    if (!streq(news->mount, writer->destination.mount))
        staging_write_note(writer->spool, NOTE_MOUNT,
                           memcpy(writer->destination.mount, news->mount, sizeof(news->mount)));
}

static void tend_owners(struct writer *writer)
{
    struct owner *owner;
    struct child_news news;
    MAP_FOREACH(owner, &writer->owners)
        if (child_check(&owner->child, &news))
            take_news(writer, owner, &news);
    MAP_FOREACH(owner, &writer->owners)
        if (!owner->child.pid && !owner->failed && writer->n_children < CHILDREN_MAX)
            send_next(writer, owner);
}

/* It starts at a quiet moment, and may then go on for hours beside the rest. */
static void tend_expiry(struct writer *writer)
{
    struct child_news news;
    if (child_check(&writer->expiry, &news)) {
        writer->must_expire = false;
        writer->n_expired += news.n_removed;
        if (news.result < 0)
            tell(writer, &news.error);
        else if (is_service(writer))
            staging_write_note(writer->spool, NOTE_EXPIRY, "done");
    }
    if (!writer->must_expire || writer->expiry.pid || writer->hangs || is_staging(writer) ||
        writer->n_children > 0)
        return;
    writer->must_expire = false;
    struct expiry expiry = {&writer->destination, writer->options->timeout_ns};
    if (child_start(&writer->expiry, expire, &expiry, expiry.patience_ns, &news.error) < 0)
        tell(writer, &news.error);
}

static void retry(struct writer *writer, bool asking_failed)
{
    writer->retry_ns = NEVER;
    writer->retry_period_ns = MIN(2 * writer->retry_period_ns, RETRY_MAX_NS);
    writer->must_ask |=
        asking_failed || !writer->knows_group || parts_left(writer) > writer->waiting.n;
    struct owner *owner;
    MAP_FOREACH(owner, &writer->owners)
        owner->failed = false;
    struct waiting *part;
    MAP_FOREACH(part, &writer->waiting)
        part->failed = false;
}

static void watch_child(const struct child *child, struct buffer *fds, uint64_t *deadline_ns)
{
    if (child->pid)
        buffer_add(fds, &(struct pollfd){child->fd, POLLIN, 0}, sizeof(struct pollfd));
    *deadline_ns = MIN(*deadline_ns, child_deadline(child));
}

/* Returns false once there is nothing to wait for. */
static bool wait_for_work(struct writer *writer)
{
    int wake_fd = writer->options->wake_fd;
    uint64_t deadline_ns = is_staging(writer) ? 0 : writer->retry_ns;
    uint64_t asking_ns = writer->asked_ns + ASKING_PERIOD_NS;
    if (writer->must_ask || (is_service(writer) && monotonic_ns() < asking_ns))
        deadline_ns = MIN(deadline_ns, asking_ns);
    AUTO_BUFFER struct buffer fds = {0};
    buffer_add(&fds, &(struct pollfd){wake_fd, POLLIN, 0}, sizeof(struct pollfd));
    const struct owner *owner;
    MAP_FOREACH(owner, &writer->owners)
        watch_child(&owner->child, &fds, &deadline_ns);
    watch_child(&writer->expiry, &fds, &deadline_ns);
    /* A part may wait for nothing but the death of a child that has been killed. */
    if (deadline_ns == NEVER && !(is_service(writer) && writer->waiting.n > 0))
        return false;
    poll((struct pollfd *)fds.data, fds.size / sizeof(struct pollfd),
         milliseconds_until(deadline_ns));
    return true;
}

/* It comes before the asking, so a job that ends after that wakes the writer again. */
static void take_wakes(struct writer *writer)
{
    while (is_service(writer) && recv(writer->options->wake_fd, NULL, 0, MSG_DONTWAIT) >= 0)
        writer->must_ask = true;
}

static int work(struct writer *writer, struct error *error)
{
    int asked = 0;
    do {
        take_wakes(writer);
        uint64_t now = monotonic_ns();
        if (now >= writer->retry_ns)
            retry(writer, asked < 0);
        if (writer->must_ask && !is_staging(writer) &&
            (!writer->asked_ns || now >= writer->asked_ns + ASKING_PERIOD_NS)) {
            asked = ask(writer, error);
            if (asked < 0 ? !is_service(writer) : !writer->destination.dir)
                return asked;
            if (asked < 0)
                delay(writer, error);
        }
        if (is_staging(writer))
            stage_next(writer);
        tend_owners(writer);
        tend_expiry(writer);
        if (parts_left(writer) == 0 && asked == 0) {
            writer->retry_ns = NEVER;
            writer->retry_period_ns = RETRY_MIN_NS;
        }
    } while (wait_for_work(writer));
    return 0;
}

static void owner_free(void *item)
{
    struct owner *owner = item;
    child_free(&owner->child);
    free(owner);
}

static void writer_free(struct writer *writer)
{
    client_close(&writer->client);
    free(writer->destination.dir);
    fd_close(&writer->spool);
    json_decref(writer->unstaged);
    map_free(&writer->waiting, free);
    map_free(&writer->owners, owner_free);
    child_free(&writer->expiry);
    json_decref(writer->troubles);
}

int writer_run(const struct writer_options *options, struct error *error)
{
    CLEANUP(writer_free)
    struct writer writer = {
        .options = options,
        .spool = -1,
        .must_ask = true,
        .unstaged = json_array(),
        .retry_ns = NEVER,
        .retry_period_ns = RETRY_MIN_NS,
        .troubles = json_array(),
    };
    client_init(&writer.client, options->timeout_ns);
    int r = work(&writer, error);
    if (r < 0 || (!writer.destination.dir && is_service(&writer)))
        return r;
    if (!writer.destination.dir)
        return error_set(error, ERROR_PARAMS,
                         "there is no archive; name a directory, or set archive_dir in hpcd.conf");
    uint64_t left = parts_left(&writer);
    if (left == 0)
        staging_write_note(writer.spool, NOTE_WHY, "");
    AUTO_BUFFER struct buffer dir = {0};
    text_add_printable(&dir, writer.destination.dir);
    printf("%s: %s written, %s waiting, %s expired\n", buffer_text(&dir),
           label_many(writer.n_delivered, "part").text, label_exact(left).text,
           label_exact(writer.n_expired).text);
    return !is_service(&writer) && (left > 0 || writer.failed);
}
