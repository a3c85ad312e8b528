#include "daemon/watch/crew.h"

#include <signal.h>

#include "daemon/source/proc.h"
#include "pmu/scale.h"

#define CREW_SIZE_MAX ((size_t)64 << 20)

void crew_init(struct crew *crew, const struct plan *plan, pid_t target)
{
    crew->plan = plan;
    crew->target = target;
    TAILQ_INIT(&crew->members);
}

void crew_destroy(struct crew *crew)
{
    struct member *member;
    TAILQ_FOREACH_SAFE(member, &crew->members, link)
        free(member);
}

struct member *crew_find(const struct crew *crew, pid_t tid)
{
    struct member *member;
    LIST_FOREACH(member, &crew->buckets[(uint32_t)tid % CREW_BUCKETS], bucket_link)
        if (member->id.tid == tid)
            break;
    return member;
}

static struct member *add(struct crew *crew, const struct listed_thread *id, uint64_t known_ns)
{
    size_t size = sizeof(struct member) + crew->plan->list.n * sizeof(struct earned);
    bool room = crew->n < MIN(TASKS_MAX, CREW_SIZE_MAX / size);
    struct member *member = room ? calloc(1, size) : NULL;
    if (!member) {
        crew->flaws |= FLAW_LOST;
        return NULL;
    }
    member->id = *id;
    member->known_ns = known_ns;
    LIST_INSERT_HEAD(&crew->buckets[(uint32_t)id->tid % CREW_BUCKETS], member, bucket_link);
    TAILQ_INSERT_TAIL(&crew->members, member, link);
    crew->n++;
    return member;
}

void crew_end(struct member *member)
{
    if (!member || member->ended)
        return;
    member->ended = true;
    LIST_REMOVE(member, bucket_link);
}

void crew_muster(struct crew *crew, const struct roster *roster)
{
    const struct listed_thread *listed = (const struct listed_thread *)roster->threads.data;
    for (size_t i = 0; i < roster->threads.size / sizeof(*listed); i++) {
        struct member *member = crew_find(crew, listed[i].tid);
        if (!member)
            add(crew, &listed[i], roster->until_ns);
        else if (member->known_ns < roster->from_ns)
            member->id = listed[i];
    }
    /* An orphan is ours and on no list, so only its absence proves anything. */
    struct member *member;
    TAILQ_FOREACH(member, &crew->members, link)
        member->vanished = !member->ended && member->known_ns < roster->from_ns &&
                           tgkill(member->id.pid, member->id.tid, 0) < 0 && errno == ESRCH;
    crew->flaws |= roster->denied ? FLAW_NOT_PERMITTED : 0;
}

void crew_fork(struct crew *crew, pid_t parent_tid, pid_t pid, pid_t tid, uint64_t time_ns)
{
    struct member *before = crew_find(crew, tid);
    if (before && before->known_ns > time_ns) /* it was in /proc before this was read */
        return;
    crew_end(before);
    const struct member *parent = crew_find(crew, parent_tid);
    if (!parent || crew->suspect)
        return;
    struct listed_thread id = parent->id;
    id.pid = pid;
    id.tid = tid;
    struct member *child = add(crew, &id, time_ns);
    if (child)
        child->held = parent->held;
}

/* A thread that execs takes the id of its process, whose other threads have all exited. */
static struct member *promote(struct crew *crew, pid_t pid)
{
    struct member *member;
    TAILQ_FOREACH(member, &crew->members, link)
        if (member->id.pid == pid && !member->ended && !member->exiting)
            break;
    if (!member)
        return NULL;
    crew_end(member);
    crew_end(crew_find(crew, pid));
    return add(crew, &(struct listed_thread){.pid = pid, .tid = pid}, member->known_ns);
}

void crew_name(struct crew *crew, pid_t pid, pid_t tid, const char *comm, bool is_exec)
{
    struct member *member = crew_find(crew, tid);
    if (is_exec && (!member || member->exiting))
        member = promote(crew, pid);
    if (!member || crew->suspect)
        return;
    memset(member->id.comm, 0, COMM_SIZE);
    memcpy(member->id.comm, comm, strnlen(comm, COMM_SIZE - 1));
    member->unloaded |= is_exec;
    member->held &= !is_exec;
}

/* The kernel also reports an exit for a task that gains privileges; see execs.h. */
void crew_exit(struct crew *crew, pid_t tid)
{
    struct member *member = crew_find(crew, tid);
    if (!member)
        return;
    member->exiting = true;
    if (!member->unloaded)
        return;
    crew->flaws |= tid == crew->target ? FLAW_PRIVILEGED_EXEC : FLAW_NOT_PERMITTED;
    crew_end(member);
}

size_t crew_row_size(const struct crew *crew)
{
    return sizeof(struct crew_row) + crew->plan->list.n * sizeof(struct tally);
}

static struct tally tally_of(const struct earned *earned)
{
    if (earned->spoiled)
        return (struct tally){.enabled = earned->enabled, .holes = 1};
    if (!earned->disturbed || earned->running >= earned->enabled)
        return (struct tally){earned->count, earned->enabled, earned->enabled, 1, 0};
    if (earned->running == 0)
        return (struct tally){.enabled = earned->enabled, .holes = 1};
    return (struct tally){scale_count(earned->count, earned->enabled, earned->running),
                          earned->enabled, earned->running, 1, 0};
}

size_t crew_report(struct crew *crew, struct buffer *rows)
{
    const struct event_list *list = &crew->plan->list;
    size_t n = crew->n;
    if (!buffer_reserve(rows, n * crew_row_size(crew)))
        return 0;
    struct member *member;
    TAILQ_FOREACH_SAFE(member, &crew->members, link) {
        struct crew_row *row = (struct crew_row *)(rows->data + rows->size);
        rows->size += crew_row_size(crew);
        row->id = member->id;
        for (size_t e = 0; e < list->n; e++) {
            row->counts[e] =
                list->events[e].unavailable ? (struct tally){0} : tally_of(&member->earned[e]);
            member->earned[e] = (struct earned){0};
        }
        if (member->vanished)
            crew_end(member);
        if (!member->ended)
            continue;
        TAILQ_REMOVE(&crew->members, member, link);
        crew->n--;
        free(member);
    }
    return n;
}
