#include "daemon/fast/thread_table.h"

#include <signal.h>

#include "daemon/base/proc.h"
#include "record/scale.h"

#define THREAD_TABLE_SIZE_MAX ((size_t)64 << 20)

void thread_table_init(struct thread_table *table, const struct plan *plan, pid_t target)
{
    table->plan = plan;
    table->target = target;
    TAILQ_INIT(&table->threads);
}

void thread_table_destroy(struct thread_table *table)
{
    struct counted_thread *thread;
    TAILQ_FOREACH_SAFE(thread, &table->threads, link)
        free(thread);
    map_free(&table->by_tid, NULL);
}

struct counted_thread *thread_table_find(const struct thread_table *table, pid_t tid)
{
    return map_get(&table->by_tid, OBJECT_KEY(tid));
}

static struct counted_thread *add(struct thread_table *table, const struct listed_thread *id,
                                  uint64_t known_ns)
{
    size_t size = sizeof(struct counted_thread) + table->plan->list.n * sizeof(struct thread_count);
    if (table->n >= MIN(TASKS_MAX, THREAD_TABLE_SIZE_MAX / size)) {
        table->flaws |= FLAW_LOST;
        return NULL;
    }
    struct counted_thread *thread = calloc(1, size);
    thread->id = *id;
    thread->known_ns = known_ns;
    map_put(&table->by_tid, OBJECT_KEY(thread->id.tid), thread);
    TAILQ_INSERT_TAIL(&table->threads, thread, link);
    table->n++;
    return thread;
}

void thread_table_end(struct thread_table *table, struct counted_thread *thread)
{
    if (!thread || thread->ended)
        return;
    thread->ended = true;
    map_remove(&table->by_tid, OBJECT_KEY(thread->id.tid));
}

void thread_table_merge(struct thread_table *table, const struct task_table *task_table)
{
    const struct listed_thread *listed = (const struct listed_thread *)task_table->threads.data;
    for (size_t i = 0; i < task_table->threads.size / sizeof(*listed); i++) {
        struct counted_thread *thread = thread_table_find(table, listed[i].tid);
        if (!thread)
            add(table, &listed[i], task_table->until_ns);
        else if (thread->known_ns < task_table->from_ns)
            thread->id = listed[i];
    }
    /* An orphan is ours and on no list, so only its absence proves anything. */
    struct counted_thread *thread;
    TAILQ_FOREACH(thread, &table->threads, link)
        thread->vanished = !thread->ended && thread->known_ns < task_table->from_ns &&
                           tgkill(thread->id.pid, thread->id.tid, 0) < 0 && errno == ESRCH;
    table->flaws |= task_table->denied ? FLAW_NOT_PERMITTED : 0;
}

static void apply_fork(struct thread_table *table, const struct task_event *event, uint64_t time_ns)
{
    struct counted_thread *before = thread_table_find(table, event->tid);
    if (before && before->known_ns > time_ns) /* it was in /proc before this was read */
        return;
    thread_table_end(table, before);
    const struct counted_thread *parent = thread_table_find(table, event->ptid);
    if (!parent || table->suspect)
        return;
    struct listed_thread id = parent->id;
    id.pid = event->pid;
    id.tid = event->tid;
    struct counted_thread *child = add(table, &id, time_ns);
    if (child)
        child->held = parent->held;
}

/* A thread that execs takes the id of its process, whose other threads have all exited. */
static struct counted_thread *promote(struct thread_table *table, pid_t pid)
{
    struct counted_thread *thread;
    TAILQ_FOREACH(thread, &table->threads, link)
        if (thread->id.pid == pid && !thread->ended && !thread->exiting)
            break;
    if (!thread)
        return NULL;
    thread_table_end(table, thread);
    thread_table_end(table, thread_table_find(table, pid));
    return add(table, &(struct listed_thread){.pid = pid, .tid = pid}, thread->known_ns);
}

static void apply_name(struct thread_table *table, const struct task_event *event)
{
    bool is_exec = event->kind == TASK_EVENT_EXEC;
    struct counted_thread *thread = thread_table_find(table, event->tid);
    if (is_exec && (!thread || thread->exiting))
        thread = promote(table, event->pid);
    if (!thread || table->suspect)
        return;
    memset(thread->id.comm, 0, COMM_SIZE);
    memcpy(thread->id.comm, event->name, strnlen(event->name, COMM_SIZE - 1));
    thread->unloaded |= is_exec;
    thread->held &= !is_exec;
}

/* The kernel also reports an exit for a task that gains privileges; see execs.h. */
static void apply_exit(struct thread_table *table, pid_t tid)
{
    struct counted_thread *thread = thread_table_find(table, tid);
    if (!thread)
        return;
    thread->exiting = true;
    if (!thread->unloaded)
        return;
    table->flaws |= tid == table->target ? FLAW_PRIVILEGED_EXEC : FLAW_NOT_PERMITTED;
    thread_table_end(table, thread);
}

void thread_table_apply(struct thread_table *table, const struct task_event *event,
                        uint64_t time_ns)
{
    struct counted_thread *thread;
    if (event->kind == TASK_EVENT_FORK)
        apply_fork(table, event, time_ns);
    else if (event->kind == TASK_EVENT_EXIT)
        apply_exit(table, event->tid);
    else if (event->name)
        apply_name(table, event);
    else if (event->kind == TASK_EVENT_MAP && (thread = thread_table_find(table, event->tid)))
        thread->unloaded = false;
}

size_t thread_table_row_size(const struct thread_table *table)
{
    return sizeof(struct thread_table_row) + table->plan->list.n * sizeof(struct tally);
}

static struct tally tally_of(const struct thread_count *count)
{
    if (count->spoiled)
        return (struct tally){.enabled = count->enabled, .holes = 1};
    if (!count->disturbed || count->running >= count->enabled)
        return (struct tally){count->count, count->enabled, count->enabled, 1, 0};
    if (count->running == 0)
        return (struct tally){.enabled = count->enabled, .holes = 1};
    return (struct tally){scale_count(count->count, count->enabled, count->running), count->enabled,
                          count->running, 1, 0};
}

size_t thread_table_report(struct thread_table *table, struct buffer *rows)
{
    const struct event_list *list = &table->plan->list;
    size_t n = table->n;
    buffer_reserve(rows, n * thread_table_row_size(table));
    struct counted_thread *thread;
    TAILQ_FOREACH_SAFE(thread, &table->threads, link) {
        struct thread_table_row *row = (struct thread_table_row *)(rows->data + rows->size);
        rows->size += thread_table_row_size(table);
        row->id = thread->id;
        for (size_t e = 0; e < list->n; e++) {
            row->counts[e] = list->events[e].unavailable || list->events[e].failed
                                 ? (struct tally){0}
                                 : tally_of(&thread->counts[e]);
            thread->counts[e] = (struct thread_count){0};
        }
        if (thread->vanished)
            thread_table_end(table, thread);
        if (!thread->ended)
            continue;
        TAILQ_REMOVE(&table->threads, thread, link);
        table->n--;
        free(thread);
    }
    return n;
}
