/* A watch's GPUs. hpcd-gpu reads them and keeps each watch's account: see gpu/account.h. A look
 * fetches that, and gives out what it has gained. */
#include <pthread.h>
#include <stdatomic.h>

#include "daemon/collect/collector.h"
#include "daemon/collect/gpu_helper.h"
#include "gpu/account.h"
#include "util/clock.h"
#include "util/json_write.h"
#include "util/units.h"

/* How long hpcd can be down before hpcd-gpu forgets a watch. */
#define OUTAGE_MAX_NS (120 * NS_PER_S)
#define YOUNG_NS (200 * NS_PER_MS)
#define REASONS_MAX 32

/* The first are those of enum gpu_figure. */
enum {
    GIVEN = GPU_FIGURES,
    SUMS,
    MEMORY = SUMS
};

static const struct measurement measurements[] = {
    [GPU_BUSY] = {"gpu.busy_ns", MEASUREMENT_SUM, "GPUs at work", OF_DEVICE},
    [GPU_ENERGY] = {"gpu.energy_uj", MEASUREMENT_SUM, "Energy of the GPUs", OF_DEVICE},
    [GPU_THROTTLED] = {"gpu.throttled_ns", MEASUREMENT_SUM, "GPUs slowed by power or heat",
                       OF_DEVICE},
    [GPU_SM] = {"gpu.sm_ns", MEASUREMENT_SUM, "GPUs' multiprocessors at work", OF_DEVICE},
    [GPU_TENSOR] = {"gpu.tensor_ns", MEASUREMENT_SUM, "GPUs' tensor cores at work", OF_DEVICE},
    [GPU_DRAM] = {"gpu.dram_ns", MEASUREMENT_SUM, "GPUs' memory bandwidth in use", OF_DEVICE},
    [GIVEN] = {"gpu.given_ns", MEASUREMENT_SUM, "GPUs that it had", OF_DEVICE},
    [MEMORY] = {"gpu.memory_bytes", MEASUREMENT_LEVEL, .title = "Memory on the GPUs"},
};

static const char *absent(void)
{
    return access(GPU_NVIDIA_PATH, F_OK) == 0 || access(GPU_AMD_PATH, F_OK) == 0
               ? NULL
               : "this node has no GPU with NVIDIA's or AMD's driver";
}

static _Atomic(const char *) last_failure;

static const char *limitation(UNUSED int cgroups, const char **remedy)
{
    *remedy = "see hpcd-gpu(8) and 'journalctl -u hpcd-gpu'; the next job on a GPU tries again";
    return last_failure;
}

static const char *keep_reason(const char *text)
{
    static char *reasons[REASONS_MAX];
    for (size_t i = 0; text && i < REASONS_MAX; i++) {
        reasons[i] = reasons[i] ?: strndup(text, 200);
        if (strncmp(reasons[i], text, 200) == 0)
            return reasons[i];
    }
    return text ? "the GPU's driver has failed" : NULL;
}

static struct gpu_sum total_of(const struct gpu_account *account, size_t index)
{
    struct gpu_sum total = {.partial = account->partial};
    for (const struct gpu_use *use = account->uses; use < account->uses + account->n; use++) {
        const struct gpu_sum *sum = &use->sums[index == GIVEN ? GPU_BUSY : index];
        total.amount += index == GIVEN ? sum->ns : sum->amount;
        total.ns += sum->ns;
        total.partial |= sum->partial;
        total.estimate |= index == GIVEN ? !use->given : sum->estimate;
    }
    return total;
}

static const char *why_unknown(const struct gpu_use *use, size_t index)
{
    if (index == MEMORY)
        return "the GPU's driver does not tell the memory of processes";
    if (use->shared)
        return "the GPU was shared with other work, and its figures cannot be divided";
    if (use->watched_ns == 0)
        return "it had the GPU too briefly";
    if (use->identity.mig && (index == GPU_ENERGY || index == GPU_THROTTLED))
        return "a MIG instance has no such figure of its own";
    if (index == GPU_SM || index == GPU_TENSOR || index == GPU_DRAM || use->identity.mig)
        return "it needs NVIDIA's GPM, which whole GPUs and GPU instances have from Hopper on";
    return "the GPU's driver does not give it";
}

/* Of the looks that share that look's state. */
static size_t count_group(const struct look *look, const struct look *end)
{
    size_t n = 1;
    while (look + n < end && look[n].state == look->state)
        n++;
    return n;
}

static void write_request(const struct look *looks, size_t n, struct buffer *out)
{
    struct gpu_account *account = looks->state;
    bool last = true;
    if (!*account->key)
        memcpy(account->key, looks->watch, sizeof(account->key));
    json_write_open(out, NULL, '{');
    gpu_account_write(account, out);
    if (looks->target.is_process) {
        json_write_u64(out, "pid", looks->target.id);
        if (!looks->user.admin)
            json_write_u64(out, "uid", looks->user.uid);
    } else {
        json_write_open(out, "cgroups", '[');
        for (size_t i = 0; i < n; i++)
            json_write_text(out, NULL, looks[i].target.name);
        json_write_close(out, ']');
    }
    for (size_t i = 0; i < n; i++)
        last &= looks[i].last;
    json_write_text(out, "given", looks->job.gpus ?: "");
    json_write_bool(out, "paused", looks->paused);
    json_write_bool(out, "last", last);
    json_write_u64(out, "keep_ns", 3 * looks->period_ns + OUTAGE_MAX_NS);
    json_write_close(out, '}');
}

/* What the account has gained goes to the first look. The totals are set, and not added, so that
 * they come right after a crash. */
static void take_answer(struct look *looks, size_t n, const json_t *answer, const char *why)
{
    struct gpu_account *account = looks->state;
    uint64_t before[SUMS];
    for (size_t index = 0; index < SUMS; index++)
        before[index] = total_of(account, index).amount;
    if (answer)
        gpu_account_read(account, answer);
    account->behind = !json_get_bool(answer, "fresh");
    why = keep_reason(json_get_string(answer, "why")) ?: why;

    for (struct look *look = looks; look < looks + n; look++) {
        look->target.whole = true;
        for (size_t index = 0; index < SUMS; index++) {
            struct gpu_sum total = total_of(account, index);
            uint64_t gain = look == looks ? total.amount - MIN(before[index], total.amount) : 0;
            if (total.ns > 0 && total.amount == 0 && total.partial)
                look_unknown(look, index, why ?: "none was seen, but part of the time is missing");
            /* While the driver is silent, a gain of 0 would be no true 0. */
            if (total.ns == 0 || look->values[index].how == LOOK_UNKNOWN ||
                (total.amount == before[index] && (account->behind || look->paused)))
                continue;
            look_set(look, index, look->values[index].before + gain);
            look->values[index].at_least = total.partial;
            look->values[index].estimate = total.estimate;
        }
        if (json_object_get(answer, "memory_bytes")) {
            uint64_t bytes = look == looks ? json_get_u64(answer, "memory_bytes") : 0;
            (look->target.gone ? look_add : look_set)(look, MEMORY, bytes);
        }
        for (size_t index = 0; index < ARRAY_SIZE(measurements); index++)
            if (look->values[index].how == LOOK_NONE)
                look_unknown(look, index,
                             why
                                 ?: account->n > 0 ? why_unknown(account->uses, index)
                                                   : "it was given no GPU, and was seen on none");
    }
}

/* The keys of watches that have had no last look. hpcd-gpu would keep the driver for them. */
static struct buffer abandoned;
static pthread_mutex_t abandoned_lock = PTHREAD_MUTEX_INITIALIZER;

static void write_abandoned(struct buffer *out)
{
    pthread_mutex_lock(&abandoned_lock);
    json_write_open(out, "forget", '[');
    for (size_t at = 0; at < abandoned.size; at += strlen(abandoned.data + at) + 1)
        json_write_text(out, NULL, abandoned.data + at);
    json_write_close(out, ']');
    buffer_free(&abandoned);
    pthread_mutex_unlock(&abandoned_lock);
}

static void read_all(struct look *looks, size_t n)
{
    AUTO_BUFFER struct buffer request = {0};
    const struct look *end = looks + n;
    bool any = false;
    json_write_open(&request, NULL, '{');
    json_write_open(&request, "accounts", '[');
    for (const struct look *look = looks; look < end; look += count_group(look, end)) {
        struct gpu_account *account = look->state;
        account->first_ns = account->first_ns ?: monotonic_ns();
        /* Most commands are over too soon to have started on a GPU, and need not wait for this. */
        if (look->target.is_process && look->target.whole && !*account->key &&
            monotonic_ns() - account->first_ns < YOUNG_NS)
            continue;
        write_request(look, count_group(look, end), &request);
        any = true;
    }
    json_write_close(&request, ']');
    if (any)
        write_abandoned(&request);
    buffer_add_text(&request, "}\n");

    const char *why = NULL;
    json_auto_t *answer = any ? gpu_helper_ask(&request, &why) : NULL;
    const json_t *accounts = json_object_get(answer, "accounts");
    if (any)
        last_failure = why ?: keep_reason(json_get_string(answer, "why"));
    size_t i = 0;
    for (struct look *look = looks; look < end; look += count_group(look, end)) {
        bool asked = *((const struct gpu_account *)look->state)->key;
        take_answer(look, count_group(look, end), asked ? json_array_get(accounts, i++) : NULL,
                    asked ? why : "it ran too briefly for its GPUs to be read");
    }
}

static void give_up(void *state)
{
    struct gpu_account *account = state;
    account->behind = true;
    pthread_mutex_lock(&abandoned_lock);
    if (account->open)
        buffer_add(&abandoned, account->key, strlen(account->key) + 1);
    pthread_mutex_unlock(&abandoned_lock);
}

static void write_ratio(struct buffer *out, const char *key, double amount, double whole)
{
    json_write_raw(out, key, whole > 0 ? label_printf("%.9g", amount / whole).text : "null");
}

static void write_amount(struct buffer *out, const char *key, bool known, uint64_t value)
{
    if (known)
        json_write_u64(out, key, value);
    else
        json_write_raw(out, key, "null");
}

static void conclude_use(const struct gpu_use *use, bool partial, struct buffer *out)
{
    static const char *const shares[GPU_FIGURES] = {"use", NULL,     "throttled",
                                                    "sm",  "tensor", "dram"};
    const struct gpu_sum *busy = &use->sums[GPU_BUSY], *energy = &use->sums[GPU_ENERGY];
    json_write_open(out, NULL, '{');
    json_write_text(out, "uuid", use->identity.uuid);
    json_write_text(out, "name", use->identity.name);
    json_write_u64(out, "index", use->identity.index);
    json_write_bool(out, "mig", use->identity.mig);
    json_write_bool(out, "given", use->given);
    json_write_raw(out, "used", use->used ? "true" : use->listed ? "false" : "null");
    json_write_bool(out, "shared", use->shared);
    json_write_u64(out, "watched_ns", use->watched_ns);
    json_write_u64(out, "use_ns", busy->ns);
    for (size_t f = 0; f < GPU_FIGURES; f++)
        if (shares[f])
            write_ratio(out, shares[f], (double)use->sums[f].amount, (double)use->sums[f].ns);
    write_amount(out, "memory_bytes", use->memory_known, use->memory_bytes);
    write_amount(out, "memory_total_bytes", use->identity.memory_total_bytes > 0,
                 use->identity.memory_total_bytes);
    /* No GPU runs on nothing. */
    write_ratio(out, "power_w", (double)energy->amount * 1e3,
                energy->amount > 0 ? (double)energy->ns : 0);
    write_ratio(out, "energy_j", (double)energy->amount, energy->amount > 0 ? 1e6 : 0);
    json_write_bool(out, "use_estimate",
                    busy->ns > 0 && (busy->estimate || busy->partial || partial));
    json_write_bool(out, "energy_estimate", energy->amount > 0 && energy->estimate);
    json_write_bool(out, "energy_at_least", energy->amount > 0 && (energy->partial || partial));
    if (busy->ns == 0)
        json_write_text(out, "why", why_unknown(use, GPU_BUSY));
    json_write_close(out, '}');
}

static void conclude(const void *state, struct buffer *out)
{
    const struct gpu_account *account = state;
    if (account->n == 0)
        return;
    json_write_open(out, "gpus", '[');
    for (size_t i = 0; i < account->n; i++)
        conclude_use(&account->uses[i], account->partial || account->behind, out);
    json_write_close(out, ']');
}

static void save(const void *state, struct buffer *out)
{
    gpu_account_write(state, out);
}

static void restore(void *state, const json_t *saved)
{
    gpu_account_read(state, saved);
}

const struct collector collector_gpu = {
    .name = "gpu",
    .measurements = measurements,
    .n = ARRAY_SIZE(measurements),
    .read_all = read_all,
    .of_processes = true,
    .pauses = true,
    .needs_lists = true,
    .absent = absent,
    .limitation = limitation,
    .size = sizeof(struct gpu_account),
    .give_up = give_up,
    .conclude = conclude,
    .save = save,
    .restore = restore,
};
