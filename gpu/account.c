#include "gpu/account.h"

#include <stdio.h>

#include "util/json_write.h"

static const char *const figure_keys[GPU_FIGURES] = {"busy", "energy", "throttled",
                                                     "sm",   "tensor", "dram"};

static void write_flag(struct buffer *out, const char *key, bool value)
{
    if (value)
        json_write_bool(out, key, true);
}

static void write_use(const struct gpu_use *use, struct buffer *out)
{
    json_write_open(out, NULL, '{');
    json_write_text(out, "uuid", use->identity.uuid);
    json_write_text(out, "name", use->identity.name);
    json_write_u64(out, "index", use->identity.index);
    json_write_u64(out, "memory_total_bytes", use->identity.memory_total_bytes);
    write_flag(out, "mig", use->identity.mig);
    write_flag(out, "given", use->given);
    write_flag(out, "used", use->used);
    write_flag(out, "shared", use->shared);
    write_flag(out, "listed", use->listed);
    if (use->memory_known)
        json_write_u64(out, "memory_bytes", use->memory_bytes);
    json_write_u64(out, "watched_ns", use->watched_ns);
    for (size_t f = 0; f < GPU_FIGURES; f++) {
        json_write_open(out, figure_keys[f], '{');
        json_write_u64(out, "amount", use->sums[f].amount);
        json_write_u64(out, "ns", use->sums[f].ns);
        write_flag(out, "partial", use->sums[f].partial);
        write_flag(out, "estimate", use->sums[f].estimate);
        json_write_close(out, '}');
    }
    json_write_close(out, '}');
}

void gpu_account_write(const struct gpu_account *account, struct buffer *out)
{
    json_write_text(out, "key", account->key);
    write_flag(out, "open", account->open);
    write_flag(out, "partial", account->partial);
    if (account->n == 0)
        return;
    json_write_open(out, "gpus", '[');
    for (size_t i = 0; i < account->n; i++)
        write_use(&account->uses[i], out);
    json_write_close(out, ']');
}

static void read_use(struct gpu_use *use, const json_t *object)
{
    *use = (struct gpu_use){
        .identity.index = json_get_u64(object, "index"),
        .identity.memory_total_bytes = json_get_u64(object, "memory_total_bytes"),
        .identity.mig = json_get_bool(object, "mig"),
        .given = json_get_bool(object, "given"),
        .used = json_get_bool(object, "used"),
        .shared = json_get_bool(object, "shared"),
        .listed = json_get_bool(object, "listed"),
        .memory_known = json_object_get(object, "memory_bytes"),
        .memory_bytes = json_get_u64(object, "memory_bytes"),
        .watched_ns = json_get_u64(object, "watched_ns"),
    };
    snprintf(use->identity.uuid, GPU_TEXT_SIZE, "%s", json_get_text(object, "uuid"));
    snprintf(use->identity.name, GPU_TEXT_SIZE, "%s", json_get_text(object, "name"));
    for (size_t f = 0; f < GPU_FIGURES; f++) {
        const json_t *sum = json_object_get(object, figure_keys[f]);
        use->sums[f] =
            (struct gpu_sum){json_get_u64(sum, "amount"), json_get_u64(sum, "ns"),
                             json_get_bool(sum, "partial"), json_get_bool(sum, "estimate")};
    }
}

void gpu_account_read(struct gpu_account *account, const json_t *object)
{
    const json_t *uses = json_object_get(object, "gpus");
    snprintf(account->key, sizeof(account->key), "%s", json_get_text(object, "key"));
    account->open = json_get_bool(object, "open");
    account->partial = json_get_bool(object, "partial");
    account->n = MIN(json_array_size(uses), GPU_ACCOUNT_DEVICES_MAX);
    for (size_t i = 0; i < account->n; i++)
        read_use(&account->uses[i], json_array_get(uses, i));
}
