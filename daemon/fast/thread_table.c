#include "daemon/fast/thread_table.h"

#include <signal.h>

#include "daemon/base/proc.h"
#include "record/scale.h"

#define THREAD_TABLE_SIZE_MAX ((size_t)64 << 20)

void thread_table_init(struct thread_table *thread_table, const struct plan *plan, pid_t target)
{
    thread_table->plan = plan;
    thread_table->target = target;
    TAILQ_INIT(&thread_table->members);
}

void thread_table_destroy(struct thread_table *thread_table)
{
    struct member *member;
    TAILQ_FOREACH_SAFE(member, &thread_table->members, link)
        free(member);
}

struct member *thread_table_find(const struct thread_table *thread_table, pid_t tid)
{
    struct member *member;
    LIST_FOREACH(member, &thread_table->buckets[(uint32_t)tid % THREAD_TABLE_BUCKETS], bucket_link)
        if (member->id.tid == tid)
            break;
    return member;
}

static struct member *add(struct thread_table *thread_table, const struct listed_thread *id,
                          uint64_t known_ns)
{
    size_t size = sizeof(struct member) + thread_table->plan->list.n * sizeof(struct earned);
    bool room = thread_table->n < MIN(TASKS_MAX, THREAD_TABLE_SIZE_MAX / size);
    struct member *member = room ? calloc(1, size) : NULL;
    if (!member) {
        thread_table->flaws |= FLAW_LOST;
        return NULL;
    }
    member->id = *id;
    member->known_ns = known_ns;
    LIST_INSERT_HEAD(&thread_table->buckets[(uint32_t)id->tid % THREAD_TABLE_BUCKETS], member,
                     bucket_link);
    TAILQ_INSERT_TAIL(&thread_table->members, member, link);
    thread_table->n++;
    return member;
}

void thread_table_end(struct member *member)
{
    if (!member || member->ended)
        return;
    member->ended = true;
    LIST_REMOVE(member, bucket_link);
}

void thread_table_muster(struct thread_table *thread_table, const struct task_table *task_table)
{
    const struct listed_thread *listed = (const struct listed_thread *)task_table->threads.data;
    for (size_t i = 0; i < task_table->threads.size / sizeof(*listed); i++) {
        struct member *member = thread_table_find(thread_table, listed[i].tid);
        if (!member)
            add(thread_table, &listed[i], task_table->until_ns);
        else if (member->known_ns < task_table->from_ns)
            member->id = listed[i];
    }
    /* An unsaved job is ours and on no list, so only its absence proves anything. */
    struct member *member;
    TAILQ_FOREACH(member, &thread_table->members, link)
        member->vanished = !member->ended && member->known_ns < task_table->from_ns &&
                           tgkill(member->id.pid, member->id.tid, 0) < 0 && errno == ESRCH;
    thread_table->flaws |= task_table->denied ? FLAW_NOT_PERMITTED : 0;
}

void thread_table_fork(struct thread_table *thread_table, pid_t parent_tid, pid_t pid, pid_t tid,
                       uint64_t time_ns)
{
    struct member *before = thread_table_find(thread_table, tid);
    if (before && before->known_ns > time_ns) /* it was in /proc before this was read */
        return;
    thread_table_end(before);
    const struct member *parent = thread_table_find(thread_table, parent_tid);
    if (!parent || thread_table->suspect)
        return;
    struct listed_thread id = parent->id;
    id.pid = pid;
    id.tid = tid;
    struct member *child = add(thread_table, &id, time_ns);
    if (child)
        child->held = parent->held;
}

/* A thread that execs takes the id of its process, whose other threads have all exited. */
static struct member *promote(struct thread_table *thread_table, pid_t pid)
{
    struct member *member;
    TAILQ_FOREACH(member, &thread_table->members, link)
        if (member->id.pid == pid && !member->ended && !member->exiting)
            break;
    if (!member)
        return NULL;
    thread_table_end(member);
    thread_table_end(thread_table_find(thread_table, pid));
    return add(thread_table, &(struct listed_thread){.pid = pid, .tid = pid}, member->known_ns);
}

void thread_table_name(struct thread_table *thread_table, pid_t pid, pid_t tid, const char *comm,
                       bool is_exec)
{
    struct member *member = thread_table_find(thread_table, tid);
    if (is_exec && (!member || member->exiting))
        member = promote(thread_table, pid);
    if (!member || thread_table->suspect)
        return;
    memset(member->id.comm, 0, COMM_SIZE);
    memcpy(member->id.comm, comm, strnlen(comm, COMM_SIZE - 1));
    member->unloaded |= is_exec;
    member->held &= !is_exec;
}

/* The kernel also reports an exit for a task that gains privileges; see execs.h. */
void thread_table_exit(struct thread_table *thread_table, pid_t tid)
{
    struct member *member = thread_table_find(thread_table, tid);
    if (!member)
        return;
    member->exiting = true;
    if (!member->unloaded)
        return;
    thread_table->flaws |= tid == thread_table->target ? FLAW_PRIVILEGED_EXEC : FLAW_NOT_PERMITTED;
    thread_table_end(member);
}

size_t thread_table_row_size(const struct thread_table *thread_table)
{
    return sizeof(struct thread_table_row) + thread_table->plan->list.n * sizeof(struct tally);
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

size_t thread_table_report(struct thread_table *thread_table, struct buffer *rows)
{
    const struct event_list *list = &thread_table->plan->list;
    size_t n = thread_table->n;
    if (!buffer_reserve(rows, n * thread_table_row_size(thread_table)))
        return 0;
    struct member *member;
    TAILQ_FOREACH_SAFE(member, &thread_table->members, link) {
        struct thread_table_row *row = (struct thread_table_row *)(rows->data + rows->size);
        rows->size += thread_table_row_size(thread_table);
        row->id = member->id;
        for (size_t e = 0; e < list->n; e++) {
            row->counts[e] =
                list->events[e].unavailable ? (struct tally){0} : tally_of(&member->earned[e]);
            member->earned[e] = (struct earned){0};
        }
        if (member->vanished)
            thread_table_end(member);
        if (!member->ended)
            continue;
        TAILQ_REMOVE(&thread_table->members, member, link);
        thread_table->n--;
        free(member);
    }
    return n;
}
