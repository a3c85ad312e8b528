/* How a look is made: on the loop, or in a batch that goes to its collector's thread and back. */
#include <sys/random.h>

#include "daemon/base/priority.h"
#include "daemon/base/worker.h"
#include "daemon/watch/looks_private.h"
#include "daemon/watch/paused.h"
#include "util/clock.h"

/* A batch that takes longer is taken to hang, and nobody waits for its collector any more. */
#define HANG_NS (5 * NS_PER_S)
/* What users' watches may add to a batch, behind which a job's last look may have to wait. One
 * whose cost is not yet known counts for half. */
#define USERS_BATCH_NS (50 * NS_PER_MS)
/* A prompt collector saves nothing by a larger batch, and one of this size stays in the cache. */
#define PROMPT_BATCH_MAX 128

struct batch {
    struct task task;
    struct look_queue *queue;
    size_t collector;
    uint64_t waking_ns; /* the thread's, from the end of its last batch */
    uint64_t prepare_ns;
    uint64_t job_ns; /* for each look at a job */
    bool partial;    /* it has left some in the queue */
    size_t n;
    struct look *looks;
    struct origin {
        struct subject *subject; /* NULL once that has been freed */
        struct scope *scope;     /* a reference, for the target's descriptor and name */
        bool is_job;
        bool owns_scratch;        /* it has outlived its watch */
        uint64_t cpu_ns, wall_ns; /* unless it is */
    } * origins;
};

bool look_queue_hangs(const struct look_queue *queue)
{
    return queue->batch && monotonic_ns() - queue->begun_ns > HANG_NS;
}

static bool needs_look(const struct subject_target *target, size_t collector)
{
    return target->scope && (!target->target.gone || target->unfinished & ROW_BIT(collector));
}

bool looks_skip(const struct subject_target *target, size_t collector)
{
    /* The list has the newest first. */
    while (collectors.rows[collector]->once && (target = LIST_NEXT(target, link)))
        if (needs_look(target, collector))
            return true;
    return false;
}

static void prepare_look(struct look *look, const struct subject *subject,
                         const struct subject_target *target, size_t collector, void *state)
{
    const struct watch *watch = subject->watch;
    *look = (struct look){
        .target = target->target,
        .user = watch->user,
        .first = !(target->seen & ROW_BIT(collector)),
        .last = target->target.gone || subject->ending,
        .settled = target->settled,
        .period_ns = look_plan_period(subject),
        .age_ns = subject_age(subject, monotonic_ns()),
        .state = state,
        .scratch = subject->places[collector].scratch,
    };
    memcpy(look->watch, watch->stream.identity.watch, sizeof(look->watch));
    look->target.whole &= !collectors.rows[collector]->once;
    if (watch->hooks && watch->hooks->inform)
        watch->hooks->inform(watch, &look->job);
    look->paused = collectors.rows[collector]->pauses &&
                   watches_pause_covers(watch->watches, look->job.confined ? look->job.cpus : NULL);
    bool lists = look->job.exists && collectors.rows[collector]->needs_lists;
    look->job.cpus =
        lists ? memcpy(malloc(sizeof(struct cpuset)), look->job.cpus, sizeof(struct cpuset)) : NULL;
    look->job.gpus = lists ? strdup(look->job.gpus) : NULL;
    const struct looks *looks = looks_of(subject);
    if (collectors.rows[collector]->needs_tenancy && looks->survey)
        looks->survey(looks->survey_context, subject->watch, look);
    for (size_t i = 0; i < collectors.n_values[collector]; i++)
        look->values[i].before = target->readings.values[collectors.row_of[collector][i]];
}

void looks_take_prompt(struct subject *subject, struct subject_target *only)
{
    if (!may_look(subject))
        return;
    subject->read_ns = monotonic_ns();
    MASK_FOREACH(c, subject->collectors & ~looks_slow_collectors(subject)) {
        struct subject_target *target;
        LIST_FOREACH_SAFE(target, &subject->targets, link) {
            if ((only && target != only) || !needs_look(target, c) || looks_skip(target, c))
                continue;
            struct look look;
            prepare_look(&look, subject, target, c, subject->states[c]);
            collectors.rows[c]->read(&look);
            subject_take(subject, target, c, &look);
        }
    }
}

static void run(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    static _Thread_local uint64_t after_ns;
    uint64_t before_ns = thread_cpu_ns();
    batch->waking_ns = before_ns - after_ns;
    const struct collector *collector = collectors.rows[batch->collector];
    if (collector->prepare)
        collector->prepare(batch->looks, batch->n);
    if (collector->read_all)
        collector->read_all(batch->looks, batch->n);
    batch->prepare_ns = thread_cpu_ns() - before_ns;
    /* Reading the clock would be much of the cost of a look at one job among hundreds. */
    uint64_t others_ns = 0, jobs = 0;
    for (size_t i = 0; collector->read && i < batch->n; i++) {
        struct origin *origin = &batch->origins[i];
        uint64_t start_ns = origin->is_job ? 0 : thread_cpu_ns();
        uint64_t begun_ns = origin->is_job ? 0 : monotonic_ns();
        collector->read(&batch->looks[i]);
        origin->wall_ns = origin->is_job ? 0 : monotonic_ns() - begun_ns;
        origin->cpu_ns = origin->is_job ? 0 : thread_cpu_ns() - start_ns;
        others_ns += origin->cpu_ns;
        jobs += origin->is_job;
    }
    after_ns = thread_cpu_ns();
    batch->job_ns = (after_ns - before_ns - batch->prepare_ns - others_ns) / MAX(jobs, 1);
}

/* The node's figures are not the target's if another job came while they were being read. */
static void drop_if_joined(const struct subject *subject, const struct collector *collector,
                           struct look *look)
{
    const struct looks *looks = looks_of(subject);
    uint64_t turnover = look->tenancy.turnover;
    if (collector->needs_tenancy && look->tenancy.alone && looks->survey)
        looks->survey(looks->survey_context, subject->watch, look);
    for (size_t i = 0; turnover != look->tenancy.turnover && i < collector->n; i++)
        if (collector->measurements[i].of == OF_NODE && look->values[i].how == LOOK_ADDED)
            look->values[i] = (struct look_value){
                LOOK_UNKNOWN, .why = "another job was on the node", .at_least = true};
}

static void *copy_state(const struct collector *collector, void *to, const void *from)
{
    memcpy(to, from, collector->size);
    if (collector->copy)
        collector->copy(to);
    return to;
}

static void discard_state(const struct collector *collector, void *state)
{
    if (collector->discard)
        collector->discard(state);
}

static void take_result(const struct batch *batch, size_t index)
{
    struct subject *subject = batch->origins[index].subject;
    uint64_t cpu_ns = batch->origins[index].is_job ? batch->job_ns : batch->origins[index].cpu_ns;
    subject->watch->tick_timer.cost_ns +=
        cpu_ns + (batch->waking_ns + batch->prepare_ns) / batch->n;
    subject->places[batch->collector].cost_ns += cpu_ns + batch->prepare_ns / batch->n;
    subject->places[batch->collector].wall_ns += batch->origins[index].wall_ns + 1;
    /* What was read on the loop meanwhile is newer. */
    bool outdated =
        collectors.rows[batch->collector]->prompt && subject->read_ns >= batch->queue->begun_ns;
    if (outdated || !may_look(subject))
        return;
    const struct collector *collector = collectors.rows[batch->collector];
    struct look *look = &batch->looks[index];
    /* A first look covers no time, so it has marked nothing as missing. */
    subject->excused &= ~ROW_BIT(batch->collector);
    if (collector->only_alone && is_job(subject) && !look->tenancy.alone && !look->first &&
        !look->last)
        subject->excused |= ROW_BIT(batch->collector);
    drop_if_joined(subject, collector, look);
    if (look->state && (index == 0 || look[-1].state != look->state)) {
        discard_state(collector, subject->states[batch->collector]);
        copy_state(collector, subject->states[batch->collector], look->state);
        if (collector->take)
            collector->take(subject->states[batch->collector], look, &subject->totals);
    }
    struct subject_target *target;
    LIST_FOREACH_SAFE(target, &subject->targets, link)
        if (target->scope == batch->origins[index].scope)
            subject_take(subject, target, batch->collector, &batch->looks[index]);
}

static void settle_pause(struct looks *looks)
{
    for (size_t c = 0; c < collectors.n; c++) {
        const struct look_queue *queue = &looks->queues[c];
        if (collectors.rows[c]->pauses && queue->batch && queue->done_ns < looks->pause_ns &&
            !look_queue_hangs(queue))
            return;
    }
    for (struct pause_waiter *waiter; (waiter = LIST_FIRST(&looks->pause_waiters));) {
        LIST_REMOVE(waiter, link);
        waiter->done(waiter);
    }
}

void looks_await_pause(struct looks *looks, struct pause_waiter *waiter)
{
    LIST_INSERT_HEAD(&looks->pause_waiters, waiter, link);
    settle_pause(looks);
}

static double draw_chance(void)
{
    uint32_t bits = 0;
    (void)!getrandom(&bits, sizeof(bits), GRND_INSECURE);
    return (double)bits / UINT32_MAX;
}

static void free_scratch(size_t collector, void *scratch)
{
    if (scratch)
        collectors.rows[collector]->free_scratch(scratch);
    free(scratch);
}

static void start_batch(struct look_queue *queue);

static void on_done(struct task *task)
{
    AUTO_FREE struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct look_queue *queue = batch->queue;
    bool paced = collectors.rows[batch->collector]->pace;
    double chance = paced ? draw_chance() : 0;
    look_plan_rest(queue, batch->prepare_ns);
    const struct subject *first = batch->origins[0].subject;
    if (first && first == batch->origins[batch->n - 1].subject)
        first->watch->watches->payer = first->watch;
    for (size_t i = 0; i < batch->n; i++) {
        struct subject *subject = batch->origins[i].subject;
        if (subject)
            take_result(batch, i);
        scope_unref(batch->origins[i].scope);
        if (batch->origins[i].owns_scratch)
            free_scratch(batch->collector, batch->looks[i].scratch);
        free((void *)batch->looks[i].job.cpus);
        free((void *)batch->looks[i].job.gpus);
        if (i + 1 == batch->n || batch->looks[i + 1].state != batch->looks[i].state) {
            discard_state(collectors.rows[batch->collector], batch->looks[i].state);
            free(batch->looks[i].state);
        }
        if (!subject || (i + 1 < batch->n && batch->origins[i + 1].subject == subject))
            continue;
        subject->looking &= ~ROW_BIT(batch->collector);
        if (paced && subject->due_ns && !LIST_EMPTY(&subject->targets) && !subject->ending)
            look_plan_paced(subject, batch->collector, queue->begun_ns, chance);
        looks_end_round(subject);
    }
    free(batch->looks);
    free(batch->origins);
    queue->batch = NULL;
    queue->done_ns = batch->partial ? queue->done_ns : queue->begun_ns;
    start_batch(queue);
    settle_pause(queue->looks);
    ticker_note_routine(&CONTAINER_OF(queue->looks, struct watches, looks)->ticker);
}

static size_t count_waiting(const struct look_queue *queue, size_t most)
{
    size_t n = 0;
    for (const struct queue_place *place = TAILQ_FIRST(&queue->waiting); place && n < most;
         place = TAILQ_NEXT(place, link))
        n++;
    return n;
}

static void start_batch(struct look_queue *queue)
{
    size_t c = (size_t)(queue - queue->looks->queues), size = collectors.rows[c]->size;
    struct buffer looks = {0}, origins = {0};
    uint64_t users_ns = 0;
    size_t most = collectors.rows[c]->prompt ? PROMPT_BATCH_MAX : SIZE_MAX;
    for (struct queue_place *place; !queue->batch && users_ns < USERS_BATCH_NS &&
                                    looks.size / sizeof(struct look) < most &&
                                    (place = TAILQ_FIRST(&queue->waiting));) {
        struct subject *subject = place->subject;
        TAILQ_REMOVE(&queue->waiting, place, link);
        subject->waiting &= ~ROW_BIT(c);
        void *state = NULL;
        uint64_t took_ns = subject->watch->quota ? place->wall_ns ?: USERS_BATCH_NS / 2 : 0;
        place->cost_ns = place->wall_ns = 0;
        const struct subject_target *target;
        LIST_FOREACH(target, &subject->targets, link) {
            if (!needs_look(target, c) || looks_skip(target, c))
                continue;
            if (!state && subject->states[c])
                state = copy_state(collectors.rows[c], malloc(size), subject->states[c]);
            /* A look is large, so an array of thousands must not grow by steps. */
            size_t room = looks.size > 0 ? 1 : 1 + count_waiting(queue, most - 1);
            prepare_look((struct look *)buffer_reserve(&looks, room * sizeof(struct look)), subject,
                         target, c, state);
            looks.size += sizeof(struct look);
            buffer_add(
                &origins,
                &(struct origin){subject, scope_ref(target->scope), .is_job = is_job(subject)},
                sizeof(struct origin));
            subject->looking |= ROW_BIT(c);
        }
        users_ns += subject->looking & ROW_BIT(c) ? took_ns : 0;
        /* What it was waiting for has been done by the batch before. */
        if (subject->deadline && !(subject->waiting | subject->looking))
            sd_event_source_set_time(subject->deadline, 0);
    }
    if (looks.size == 0)
        return;
    queue->batch = malloc(sizeof(*queue->batch));
    *queue->batch = (struct batch){
        .task = {.run = run, .done = on_done},
        .queue = queue,
        .collector = c,
        .partial = !TAILQ_EMPTY(&queue->waiting),
        .n = looks.size / sizeof(struct look),
        .looks = (struct look *)looks.data,
        .origins = (struct origin *)origins.data,
    };
    queue->begun_ns = monotonic_ns();
    for (size_t i = 0; i < queue->batch->n; i++)
        queue->batch->looks[i].batch_ns = queue->begun_ns;
    worker_submit(queue->worker, &queue->batch->task);
}

void look_queues_start(struct looks *looks)
{
    for (size_t c = 0; c < collectors.n; c++)
        start_batch(&looks->queues[c]);
}

void look_queues_add(struct subject *subject, uint64_t those)
{
    MASK_FOREACH(c, may_look(subject) ? those : 0) {
        struct look_queue *queue = &looks_of(subject)->queues[c];
        if (look_queue_hangs(queue)) {
            subject_give_up(subject, ROW_BIT(c), HUNG);
        } else if (!(subject->waiting & ROW_BIT(c))) {
            subject->places[c].subject = subject;
            if (is_job(subject))
                TAILQ_INSERT_HEAD(&queue->waiting, &subject->places[c], link);
            else
                TAILQ_INSERT_TAIL(&queue->waiting, &subject->places[c], link);
            subject->waiting |= ROW_BIT(c);
        }
    }
}

void look_queues_forget(struct subject *subject)
{
    struct looks *looks = looks_of(subject);
    MASK_FOREACH(c, subject->waiting)
        TAILQ_REMOVE(&looks->queues[c].waiting, &subject->places[c], link);
    MASK_FOREACH(c, subject->looking) {
        for (size_t i = 0; i < looks->queues[c].batch->n; i++) {
            struct origin *origin = &looks->queues[c].batch->origins[i];
            if (origin->subject != subject)
                continue;
            origin->subject = NULL;
            origin->owns_scratch = TAKE(subject->places[c].scratch) != NULL;
        }
    }
    MASK_FOREACH(c, subject->collectors)
        free_scratch(c, subject->places[c].scratch);
}

int looks_init(struct looks *looks, sd_event *loop)
{
    *looks = (struct looks){.loop = loop, .due_ns = UINT64_MAX, .round_ns = UINT64_MAX};
    collectors_init();
    int r = look_plan_init(looks);
    struct worker *shared = NULL;
    for (size_t c = 0; r >= 0 && c < collectors.n; c++) {
        struct look_queue *queue = &looks->queues[c];
        bool prompt = collectors.rows[c]->prompt;
        *queue = (struct look_queue){
            .looks = looks, .worker = prompt ? shared : NULL, .due_ns = UINT64_MAX};
        TAILQ_INIT(&queue->waiting);
        if (!queue->worker)
            r = worker_new(loop, "hpcd-collect", PRIORITY_ADMIN, &queue->worker);
        shared = prompt ? queue->worker : shared;
    }
    return r;
}

bool looks_busy(const struct looks *looks)
{
    for (size_t c = 0; c < collectors.n; c++)
        if (looks->queues[c].batch && monotonic_ns() - looks->queues[c].begun_ns < NS_PER_S)
            return true;
    return false;
}

void looks_destroy(struct looks *looks)
{
    sd_event_source_disable_unref(looks->timer);
    for (size_t c = 0; c < collectors.n; c++) {
        /* A batch that hangs keeps its scopes, which must not stay in the scheduler's lists. */
        const struct batch *batch = looks->queues[c].batch;
        for (size_t i = 0; batch && i < batch->n; i++)
            if (!batch->origins[i].scope->gone)
                scope_end(batch->origins[i].scope);
        struct worker *worker = looks->queues[c].worker;
        for (size_t other = c; other < collectors.n; other++)
            if (looks->queues[other].worker == worker)
                looks->queues[other].worker = NULL;
        if (!worker_busy(worker))
            worker_free(worker);
    }
}
