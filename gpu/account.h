/* What one watch has had of the GPUs. hpcd-gpu adds to it, and hpcd keeps and saves a copy, from
 * which a new hpcd-gpu goes on.
 *
 * They exchange lines of JSON. hpcd sends {"accounts":[...]}, and gets the same accounts back in
 * that order. Each has the members that gpu_account_write() gives it, and these:
 *
 *   asked     cgroups, or pid and perhaps uid: whose processes are the watch's
 *             given: the scheduler's numbers or UUIDs, with commas between
 *             paused, last; keep_ns: how long to keep it without being asked again
 *   answered  fresh: the figures are recent; why: some could not be read
 *             memory_bytes: the most since the last answer
 *
 * The request also has `forget`, the keys of watches that ended without a last request. The answer
 * has a `why` too, if a driver is failing. */
#pragma once

#include "util/json.h"

#define GPU_ACCOUNT_DEVICES_MAX 32
#define GPU_TEXT_SIZE 64
#define GPU_LINE_MAX (64 << 20)

/* Each exists while its driver is loaded. */
#define GPU_NVIDIA_PATH "/sys/module/nvidia"
#define GPU_AMD_PATH "/sys/class/kfd/kfd"

/* Energy is in microjoules. The others are times: a share of the device, times its length. */
enum gpu_figure {
    GPU_BUSY,
    GPU_ENERGY,
    GPU_THROTTLED,
    GPU_SM,
    GPU_TENSOR,
    GPU_DRAM,
    GPU_FIGURES
};

struct gpu_identity {
    char uuid[GPU_TEXT_SIZE];
    char name[GPU_TEXT_SIZE];
    uint64_t index; /* in the vendor's order. A MIG instance has that of its GPU */
    uint64_t memory_total_bytes;
    bool mig;
};

struct gpu_use {
    struct gpu_identity identity;
    bool given, used, shared;
    bool listed; /* its processes could be */
    bool memory_known;
    uint64_t memory_bytes; /* the most that the watch's own processes held */
    uint64_t watched_ns;
    struct gpu_sum {
        uint64_t amount;
        uint64_t ns; /* that it covers */
        bool partial, estimate;
    } sums[GPU_FIGURES];
};

struct gpu_account {
    char key[17];
    bool open;         /* hpcd-gpu has been asked for it, and not yet for the last time */
    bool partial;      /* a stretch or a device is missing altogether */
    bool behind;       /* only in hpcd: the last answer was not fresh, or never came */
    uint64_t first_ns; /* likewise: of the first look */
    size_t n;
    struct gpu_use uses[GPU_ACCOUNT_DEVICES_MAX];
};

/* Appends members, each after a comma. */
void gpu_account_write(const struct gpu_account *account, struct buffer *out);
/* Takes anything. */
void gpu_account_read(struct gpu_account *account, const json_t *object);
