#include "client/report/gpus.h"

#include "client/report/figures.h"
#include "client/report/measured.h"

static const char *const share_keys[GPU_SHARES] = {"use", "throttled", "sm", "tensor", "dram"};

static double read_amount(const json_t *item, const char *key, double most)
{
    double value = json_get_figure(item, key);
    return value >= 0 && value <= most ? value : NAN;
}

static struct gpu read_gpu(const json_t *item)
{
    struct gpu gpu = {
        .uuid = json_get_text(item, "uuid"),
        .name = json_get_text(item, "name"),
        .why = json_get_string(item, "why"),
        .index = read_amount(item, "index", 1e6),
        .mig = json_get_bool(item, "mig"),
        .given = json_get_bool(item, "given"),
        .shared = json_get_bool(item, "shared"),
        .used = json_get_bool(item, "used"),
        .unused = json_is_false(json_object_get(item, "used")),
        .watched_ns = known_or_zero(read_amount(item, "watched_ns", 1e19)),
        .use_ns = known_or_zero(read_amount(item, "use_ns", 1e19)),
        .memory_bytes = read_amount(item, "memory_bytes", 1e18),
        .memory_total_bytes = read_amount(item, "memory_total_bytes", 1e18),
        .power_w = read_amount(item, "power_w", 1e18),
        .energy_j = read_amount(item, "energy_j", 1e18),
        .use_estimate = json_get_bool(item, "use_estimate"),
        .energy_estimate = json_get_bool(item, "energy_estimate"),
        .energy_at_least = json_get_bool(item, "energy_at_least"),
    };
    for (size_t s = 0; s < GPU_SHARES; s++)
        gpu.shares[s] = read_amount(item, share_keys[s], 1);
    return gpu;
}

static double mean_of(double a, double a_ns, double b, double b_ns)
{
    return isnan(a) ? b : isnan(b) || a_ns + b_ns <= 0 ? a : (a * a_ns + b * b_ns) / (a_ns + b_ns);
}

/* A job can have several streams on a node, one after another. */
static void merge(struct gpu *whole, const struct gpu *part)
{
    for (size_t s = 0; s < GPU_SHARES; s++)
        whole->shares[s] = mean_of(whole->shares[s], whole->use_ns, part->shares[s], part->use_ns);
    whole->power_w = mean_of(whole->power_w, whole->watched_ns, part->power_w, part->watched_ns);
    whole->energy_at_least |= part->energy_at_least || isnan(whole->energy_j + part->energy_j);
    whole->energy_j =
        isnan(whole->energy_j) ? part->energy_j : whole->energy_j + known_or_zero(part->energy_j);
    if (isnan(whole->memory_bytes) || part->memory_bytes > whole->memory_bytes)
        whole->memory_bytes = part->memory_bytes;
    whole->watched_ns += part->watched_ns;
    whole->use_ns += part->use_ns;
    whole->given |= part->given;
    whole->shared |= part->shared;
    whole->used |= part->used;
    whole->unused &= part->unused;
    whole->use_estimate |= part->use_estimate;
    whole->energy_estimate |= part->energy_estimate;
}

void node_gpus(const struct node *node, struct node_gpus *gpus)
{
    gpus->n = 0;
    gpus->allocated = false;
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        const json_t *items = stream_totals_detail(*stream, "gpus");
        gpus->allocated |= *json_get_text(json_object_get((*stream)->about, "allocated"), "gpus");
        for (size_t i = 0; i < json_array_size(items); i++) {
            struct gpu gpu = read_gpu(json_array_get(items, i));
            size_t at = 0;
            while (at < gpus->n && !streq(gpus->items[at].uuid, gpu.uuid))
                at++;
            if (at < gpus->n)
                merge(&gpus->items[at], &gpu);
            else if (at < NODE_GPUS_MAX)
                gpus->items[gpus->n++] = gpu;
        }
    }
}

size_t node_busy_gpus(const struct node *node, double share)
{
    struct node_gpus gpus;
    size_t n = 0;
    node_gpus(node, &gpus);
    for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++)
        n += gpu->shares[SHARE_USE] * gpu->use_ns >= share * node->active_ns;
    return n;
}

static json_t *describe_gpu(const struct node *node, const struct gpu *gpu)
{
    json_t *item = json_pack(
        "{s:o, s:s, s:s, s:o, s:b, s:b, s:o, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:b, "
        "s:s*}",
        "node", node_name(node), "uuid", gpu->uuid, "name", gpu->name, "index",
        json_count(gpu->index), "mig", gpu->mig, "given", gpu->given, "used",
        gpu->used || gpu->unused ? json_boolean(gpu->used) : json_null(), "shared", gpu->shared,
        "watched_ns", json_count(gpu->watched_ns), "use_ns", json_count(gpu->use_ns),
        "memory_bytes", json_count(gpu->memory_bytes), "memory_total_bytes",
        json_count(gpu->memory_total_bytes), "power_w", json_figure(gpu->power_w), "energy_j",
        json_figure(gpu->energy_j), "use_estimate", gpu->use_estimate, "energy_estimate",
        gpu->energy_estimate, "energy_at_least", gpu->energy_at_least && !isnan(gpu->energy_j),
        "why", isnan(gpu->shares[SHARE_USE]) ? gpu->why : NULL);
    for (size_t s = 0; s < GPU_SHARES; s++)
        json_object_set_new(item, share_keys[s], json_figure(gpu->shares[s]));
    return item;
}

json_t *gpus_describe(const struct nodes *nodes)
{
    json_auto_t *devices = json_array();
    double given = 0, used = 0, shared = 0, busy_ns = 0, use_ns = 0, memory = NAN;
    bool any = false, estimate = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct node_gpus gpus;
        node_gpus(node, &gpus);
        any |= gpus.allocated || gpus.n > 0;
        for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++) {
            double use = gpu->shares[SHARE_USE];
            json_array_append_new(devices, describe_gpu(node, gpu));
            given += gpu->given;
            used += gpu->used;
            shared += gpu->shared;
            busy_ns += known_or_zero(use) * gpu->use_ns;
            use_ns += isnan(use) ? 0 : gpu->use_ns;
            estimate |= gpu->use_estimate || isnan(use);
            memory = isnan(memory) || gpu->memory_bytes > memory ? gpu->memory_bytes : memory;
        }
    }
    if (!any)
        return json_null();
    struct measured_figure energy = nodes_measured(nodes, "gpu.energy_uj");
    const char *why = nodes_measured(nodes, "gpu.given_ns").why ?: "the logs do not have it";
    if (json_array_size(devices) == 0)
        given = used = shared = NAN;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:b, s:s*, s:o, s:o, s:b, s:b, s:O}", "basis",
                     "measured", "given", json_count(given), "used", json_count(used), "shared",
                     json_count(shared), "use", json_figure(use_ns > 0 ? busy_ns / use_ns : NAN),
                     "use_estimate", use_ns > 0 && (estimate || nodes_are_missing(nodes)), "why",
                     use_ns > 0 ? NULL : why, "memory_bytes", json_count(memory), "energy_j",
                     json_figure(energy.value / 1e6), "energy_estimate", energy.estimate,
                     "energy_at_least", energy.at_least, "devices", devices);
}
