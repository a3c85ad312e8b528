/* NVIDIA's GPUs, through libnvidia-ml. The declarations here are written to agree with its header,
 * from which the tests build their stand-in. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>

#include "gpu/devices.h"
#include "util/file.h"

#define LIBRARY "libnvidia-ml.so.1"
/* Every CUDA program holds this module. */
#define UVM_PATH "/sys/module/nvidia_uvm"

/* The driver refreshes GPM's counters ten times a second. */
#define GPM_SPAN_MIN_NS (110 * NS_PER_MS)
#define ENERGY_STUCK_NS (3 * NS_PER_S)
#define WATTS_MAX 10000

enum {
    NVML_SUCCESS = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_NAME_SIZE = 96,
    NVML_UTILIZATION_SAMPLES = 1,
    NVML_UNSIGNED_INT = 1,
    NVML_GPM_VERSION = 1,
    /* The power cap, and the slowdowns for heat or power. Idleness and set clocks are not. */
    NVML_THROTTLED = 0x4 | 0x8 | 0x20 | 0x40 | 0x80,
};

struct nvml_sample {
    unsigned long long time_us;
    union {
        unsigned value;
        double widest;
    };
};

/* How every version of it begins. */
struct nvml_process {
    unsigned pid;
    unsigned long long bytes;
};

struct nvml_gpm_metrics {
    unsigned version, n;
    void *earlier, *later;
    /* The header's array grows with each release, and had 333 in 13.2. */
    struct {
        unsigned id;
        int status;
        double percent;
        char *names[3];
    } metrics[1024];
};

static const struct {
    enum gpu_figure figure;
    unsigned id;
} gpm_figures[] = {{GPU_BUSY, 1}, {GPU_SM, 2}, {GPU_TENSOR, 5}, {GPU_DRAM, 10}};

typedef int list_processes(void *device, unsigned *n, void *processes);

/* An array stands for a structure whose members all have one type. */
static struct nvml {
    void *library;
    int (*init)(void);
    int (*shutdown)(void);
    const char *(*error_string)(int status);
    int (*count)(unsigned *n);
    int (*handle)(unsigned index, void **device);
    int (*uuid)(void *device, char *text, unsigned size);
    int (*name)(void *device, char *text, unsigned size);
    int (*memory)(void *device, unsigned long long total_free_used[3]);
    int (*utilization)(void *device, unsigned gpu_memory[2]);
    int (*samples)(void *device, int kind, unsigned long long after_us, int *type, unsigned *n,
                   struct nvml_sample *samples);
    int (*energy)(void *device, unsigned long long *millijoules);
    int (*power)(void *device, unsigned *milliwatts);
    int (*clock_events)(void *device, unsigned long long *reasons);
    list_processes *processes, *mps_processes;
    int (*mig_mode)(void *device, unsigned *current, unsigned *pending);
    int (*mig_count)(void *device, unsigned *n);
    int (*mig_handle)(void *device, unsigned index, void **instance);
    int (*instance_id)(void *instance, unsigned *id);
    int (*gpm_support)(void *device, unsigned version_supported[2]);
    int (*gpm_alloc)(void **sample);
    int (*gpm_free)(void *sample);
    int (*gpm_sample)(void *device, void *sample);
    int (*gpm_mig_sample)(void *device, unsigned instance_id, void *sample);
    int (*gpm_metrics)(struct nvml_gpm_metrics *metrics);
} nvml;

/* An older driver lacks some. */
#define CALL(function, ...) (nvml.function ? nvml.function(__VA_ARGS__) : NVML_NOT_SUPPORTED)
#define WORKS(...) (CALL(__VA_ARGS__) == NVML_SUCCESS)

struct nvidia {
    void *handle, *parent; /* the same, but for a MIG instance */
    unsigned instance_id;
    unsigned long long sample_us;
    unsigned long long energy_mj;
    uint64_t energy_ns; /* when that last moved, or 0 */
    bool has_gpm;
    void *gpm[2];    /* the earlier and the later */
    uint64_t gpm_ns; /* of the earlier, or 0 */
    bool has_shares;
    double shares[ARRAY_SIZE(gpm_figures)];
};

static bool in_use(void)
{
    int64_t users;
    return file_read_number(AT_FDCWD, UVM_PATH "/refcnt", &users) == 0
               ? users > 0
               : access(UVM_PATH, F_OK) == 0;
}

static void resolve(void)
{
#define FIND(name) dlsym(nvml.library, "nvml" name)
    nvml.init = FIND("Init_v2");
    nvml.shutdown = FIND("Shutdown");
    nvml.error_string = FIND("ErrorString");
    nvml.count = FIND("DeviceGetCount_v2");
    nvml.handle = FIND("DeviceGetHandleByIndex_v2");
    nvml.uuid = FIND("DeviceGetUUID");
    nvml.name = FIND("DeviceGetName");
    nvml.memory = FIND("DeviceGetMemoryInfo");
    nvml.utilization = FIND("DeviceGetUtilizationRates");
    nvml.samples = FIND("DeviceGetSamples");
    nvml.energy = FIND("DeviceGetTotalEnergyConsumption");
    nvml.power = FIND("DeviceGetPowerUsage");
    nvml.clock_events =
        FIND("DeviceGetCurrentClocksEventReasons") ?: FIND("DeviceGetCurrentClocksThrottleReasons");
    nvml.processes =
        FIND("DeviceGetComputeRunningProcesses_v3") ?: FIND("DeviceGetComputeRunningProcesses_v2");
    nvml.mps_processes = FIND("DeviceGetMPSComputeRunningProcesses_v3")
                             ?: FIND("DeviceGetMPSComputeRunningProcesses_v2");
    nvml.mig_mode = FIND("DeviceGetMigMode");
    nvml.mig_count = FIND("DeviceGetMaxMigDeviceCount");
    nvml.mig_handle = FIND("DeviceGetMigDeviceHandleByIndex");
    nvml.instance_id = FIND("DeviceGetGpuInstanceId");
    nvml.gpm_support = FIND("GpmQueryDeviceSupport");
    nvml.gpm_alloc = FIND("GpmSampleAlloc");
    nvml.gpm_free = FIND("GpmSampleFree");
    nvml.gpm_sample = FIND("GpmSampleGet");
    nvml.gpm_mig_sample = FIND("GpmMigSampleGet");
    nvml.gpm_metrics = FIND("GpmMetricsGet");
#undef FIND
}

static const char *explain(int status)
{
    static char text[200];
    snprintf(text, sizeof(text), "NVIDIA's driver says \"%s\"; see if nvidia-smi works",
             nvml.error_string(status));
    return text;
}

/* So that a driver that has been upgraded meanwhile gets its own library. */
static void unload(void)
{
    dlclose(nvml.library);
    nvml = (struct nvml){0};
}

static const char *attach(void)
{
    nvml.library = dlopen(LIBRARY, RTLD_NOW);
    if (!nvml.library)
        return LIBRARY " cannot be loaded; install it from NVIDIA's driver";
    resolve();
    const char *why = LIBRARY " is not NVIDIA's, or is too old";
    if (nvml.init && nvml.shutdown && nvml.error_string) {
        int status = nvml.init();
        why = status == NVML_SUCCESS ? NULL : explain(status);
    }
    if (why)
        unload();
    return why;
}

static void detach(void)
{
    if (!nvml.library)
        return;
    nvml.shutdown();
    unload();
}

static struct nvidia *add_device(struct devices *devices, void *handle, void *parent,
                                 unsigned index)
{
    char uuid[NVML_NAME_SIZE] = "", name[NVML_NAME_SIZE] = "";
    unsigned long long memory[3];
    if (!WORKS(uuid, handle, uuid, sizeof(uuid))) {
        devices->next_number++;
        return NULL;
    }
    struct gpu_identity identity = {
        .index = index,
        .memory_total_bytes = WORKS(memory, handle, memory) ? memory[0] : 0,
        .mig = handle != parent,
    };
    memcpy(identity.uuid, uuid, GPU_TEXT_SIZE - 1);
    if (WORKS(name, handle, name, sizeof(name)))
        memcpy(identity.name, name, GPU_TEXT_SIZE - 1);
    struct device *device =
        devices_found(devices, &vendor_nvidia, &identity, sizeof(struct nvidia));
    if (!device)
        return NULL;
    struct nvidia *own = device->own;
    unsigned support[2] = {NVML_GPM_VERSION};
    own->handle = handle;
    own->parent = parent;
    own->has_gpm = WORKS(gpm_support, parent, support) && support[1] &&
                   (!identity.mig || WORKS(instance_id, handle, &own->instance_id));
    for (size_t i = 0; i < ARRAY_SIZE(own->gpm); i++)
        own->has_gpm = own->has_gpm && (own->gpm[i] || WORKS(gpm_alloc, &own->gpm[i]));
    return own;
}

static void add_instances(struct devices *devices, void *parent, unsigned index)
{
    struct nvidia *found[DEVICES_MAX];
    size_t n_found = 0;
    unsigned n;
    if (!WORKS(mig_count, parent, &n))
        return;
    for (unsigned i = 0; i < MIN(n, DEVICES_MAX); i++) {
        void *handle;
        struct nvidia *own = WORKS(mig_handle, parent, i, &handle)
                                 ? add_device(devices, handle, parent, index)
                                 : NULL;
        /* GPM cannot tell apart the compute instances of one GPU instance. */
        for (size_t other = 0; own && other < n_found; other++)
            if (found[other]->instance_id == own->instance_id)
                found[other]->has_gpm = own->has_gpm = false;
        if (own)
            found[n_found++] = own;
    }
}

static const char *list(struct devices *devices)
{
    const char *why = nvml.library ? NULL : attach();
    if (why)
        return why;
    unsigned n;
    int status = CALL(count, &n);
    if (status != NVML_SUCCESS)
        return explain(status);
    for (unsigned i = 0; i < MIN(n, DEVICES_MAX); i++) {
        void *handle;
        unsigned mode, pending;
        status = CALL(handle, i, &handle);
        if (status != NVML_SUCCESS) {
            why = explain(status);
            devices->next_number++;
        } else if (WORKS(mig_mode, handle, &mode, &pending) && mode) {
            add_instances(devices, handle, i);
        } else {
            add_device(devices, handle, handle, i);
        }
    }
    return why;
}

/* An entry has 24 bytes, but under the same name it has 32 in drivers 535.43 to 535.86. How far the
 * library has written tells which. */
static bool read_processes(struct device *device, list_processes *function)
{
    enum {
        USUAL = 24,
        WIDE = 32,
        UNTOUCHED = 0xa5
    };
    static _Alignas(struct nvml_process) unsigned char entries[DEVICE_PROCESSES_MAX * WIDE];
    const struct nvidia *own = device->own;
    unsigned n = DEVICE_PROCESSES_MAX;
    memset(entries, UNTOUCHED, sizeof(entries));
    if (!function || function(own->handle, &n, entries) != NVML_SUCCESS || n > DEVICE_PROCESSES_MAX)
        return false;
    size_t written = sizeof(entries);
    while (written > 0 && entries[written - 1] == UNTOUCHED)
        written--;
    size_t size = written > (size_t)n * USUAL && written <= (size_t)n * WIDE ? WIDE : USUAL;
    for (size_t i = 0; i < n; i++) {
        struct nvml_process process;
        memcpy(&process, entries + i * size, sizeof(process));
        device_add_holder(device, (pid_t)process.pid, process.bytes);
    }
    return true;
}

/* The driver keeps its recent samples, which cover the span. One of an idle GPU may keep none. */
static void read_use(struct device *device)
{
    static struct nvml_sample samples[4096];
    struct nvidia *own = device->own;
    unsigned long long after_us = own->sample_us;
    unsigned n = ARRAY_SIZE(samples), n_new = 0, sum = 0, rates[2];
    int type = NVML_UNSIGNED_INT;
    int status = CALL(samples, own->handle, NVML_UTILIZATION_SAMPLES, after_us, &type, &n, samples);
    bool works = status == NVML_SUCCESS && type == NVML_UNSIGNED_INT;
    for (size_t i = 0; works && i < MIN(n, ARRAY_SIZE(samples)); i++) {
        if (samples[i].time_us <= after_us || samples[i].value > 100)
            continue;
        own->sample_us = MAX(own->sample_us, samples[i].time_us);
        sum += samples[i].value;
        n_new++;
    }
    if (n_new > 0) {
        device->figures[GPU_BUSY].value = sum / 100.0 / n_new;
    } else if (WORKS(utilization, own->handle, rates) && rates[0] <= 100) {
        device->figures[GPU_BUSY].value = rates[0] / 100.0;
        device->figures[GPU_BUSY].estimate =
            (!works && status != NVML_NOT_FOUND) || (rates[0] > 0 && own->sample_us == 0);
    }
}

static void read_energy(struct device *device)
{
    struct nvidia *own = device->own;
    unsigned long long now_mj;
    unsigned milliwatts;
    if (!WORKS(energy, own->handle, &now_mj)) {
        own->energy_ns = 0;
        if (WORKS(power, own->handle, &milliwatts) && milliwatts / 1000 <= WATTS_MAX)
            device_take_power(device, milliwatts / 1000.0);
        return;
    }
    uint64_t still_ns = device->read_ns - own->energy_ns;
    bool sound = own->energy_ns && still_ns <= device->span_ns + ENERGY_STUCK_NS &&
                 now_mj >= own->energy_mj &&
                 now_mj - own->energy_mj <= WATTS_MAX * ((still_ns + NS_PER_S) / NS_PER_MS);
    if (sound)
        device->figures[GPU_ENERGY].value = (double)(now_mj - own->energy_mj) * 1000;
    if (!own->energy_ns || now_mj != own->energy_mj)
        own->energy_ns = device->read_ns;
    own->energy_mj = now_mj;
}

static void sample_gpm(struct device *device)
{
    static struct nvml_gpm_metrics query;
    struct nvidia *own = device->own;
    void *later = own->gpm[1];
    bool sampled = device->identity.mig
                       ? WORKS(gpm_mig_sample, own->parent, own->instance_id, later)
                       : WORKS(gpm_sample, own->handle, later);
    query.version = NVML_GPM_VERSION;
    query.n = ARRAY_SIZE(gpm_figures);
    query.earlier = own->gpm[0];
    query.later = later;
    for (size_t i = 0; i < ARRAY_SIZE(gpm_figures); i++)
        query.metrics[i].id = gpm_figures[i].id;
    own->has_shares = sampled && own->gpm_ns && device->span_ns && WORKS(gpm_metrics, &query);
    for (size_t i = 0; own->has_shares && i < ARRAY_SIZE(gpm_figures); i++) {
        double share = query.metrics[i].percent / 100;
        bool sound = query.metrics[i].status == NVML_SUCCESS && share >= 0 && share < 1.1;
        own->shares[i] = sound ? MIN(share, 1) : NAN;
    }
    own->gpm[1] = own->gpm[0];
    own->gpm[0] = later;
    own->gpm_ns = sampled ? device->read_ns : 0;
}

/* Too soon after a sample, the last shares stand. */
static void read_gpm(struct device *device)
{
    const struct nvidia *own = device->own;
    bool early = device->span_ns && device->read_ns - own->gpm_ns < GPM_SPAN_MIN_NS;
    if (!early)
        sample_gpm(device);
    for (size_t i = 0; i < ARRAY_SIZE(gpm_figures); i++) {
        enum gpu_figure f = gpm_figures[i].figure;
        device->figures[f].early = early && !own->has_shares;
        if (own->has_shares && (isnan(device->figures[f].value) || device->figures[f].estimate) &&
            !isnan(own->shares[i])) {
            device->figures[f].value = own->shares[i];
            device->figures[f].estimate = false;
        }
    }
}

static void read_device(struct device *device)
{
    const struct nvidia *own = device->own;
    unsigned long long reasons;
    device->listed = read_processes(device, nvml.processes);
    read_processes(device, nvml.mps_processes);
    /* These are the whole GPU's, so they would tell of the other instances. */
    if (!device->identity.mig) {
        read_use(device);
        read_energy(device);
        if (WORKS(clock_events, own->handle, &reasons))
            device->figures[GPU_THROTTLED].value = (reasons & NVML_THROTTLED) != 0;
        device->figures[GPU_THROTTLED].estimate = true;
    }
    if (own->has_gpm)
        read_gpm(device);
}

static void forget(struct device *device)
{
    const struct nvidia *own = device->own;
    for (size_t i = 0; i < ARRAY_SIZE(own->gpm); i++)
        if (own->gpm[i])
            (void)CALL(gpm_free, own->gpm[i]);
}

const struct vendor vendor_nvidia = {GPU_NVIDIA_PATH, in_use, list, read_device, forget, detach};
