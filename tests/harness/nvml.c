/* A stand-in for libnvidia-ml, built from NVIDIA's own header. The files below $STAND_IN say what
 * it answers, and are read at each call: a folder for each GPU by index, and in that a folder migN
 * for each instance. A value whose file is absent is not supported. See gpus.py. */
#include <fcntl.h>
#include <nvml.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define GPUS 8
#define INSTANCES 7

struct nvmlDevice_st {
    char folder[16];
    unsigned long long energy_calls;
};

struct nvmlGpmSample_st {
    const struct nvmlDevice_st *device;
    unsigned long long us;
};

static struct nvmlDevice_st root = {".", 0}, gpus[GPUS], instances[GPUS][INSTANCES];
static int control = -1;

static const char *path_of(const struct nvmlDevice_st *device, const char *name)
{
    static char path[4096];
    snprintf(path, sizeof(path), "%s/%s/%s", getenv("STAND_IN") ?: "/stand-in", device->folder,
             name);
    return path;
}

static int has(const struct nvmlDevice_st *device, const char *name)
{
    return access(path_of(device, name), F_OK) == 0;
}

static nvmlReturn_t scan(const struct nvmlDevice_st *device, const char *name, const char *format,
                         ...)
{
    if (control < 0)
        abort();
    FILE *file = fopen(path_of(device, name), "re");
    if (!file)
        return NVML_ERROR_NOT_SUPPORTED;
    va_list arguments;
    va_start(arguments, format);
    int n = vfscanf(file, format, arguments);
    va_end(arguments);
    fclose(file);
    return n > 0 ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
}

static void note(const char *word)
{
    int fd = open(path_of(&root, "calls"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return;
    dprintf(fd, "%s %d\n", word, getpid());
    close(fd);
}

static void hang(void)
{
    if (has(&root, "hang"))
        note("hang");
    while (has(&root, "hang"))
        usleep(10000);
}

static unsigned long long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

nvmlReturn_t nvmlInit_v2(void)
{
    note("init");
    hang();
    if (has(&root, "mismatch"))
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    control = open(path_of(&root, "nvidiactl"), O_RDONLY | O_CLOEXEC);
    return control < 0 ? NVML_ERROR_OPERATING_SYSTEM : NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    usleep(50000);
    close(control);
    control = -1;
    note("shutdown");
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "Driver/library version mismatch"
                                                        : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    for (*count = 0; *count < GPUS; ++*count) {
        snprintf(gpus[*count].folder, sizeof(root.folder), "%u", *count);
        if (!has(&gpus[*count], "uuid"))
            break;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = &gpus[index];
    return has(*device, "forbidden") ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    return length < NVML_DEVICE_UUID_V2_BUFFER_SIZE ? NVML_ERROR_INSUFFICIENT_SIZE
                                                    : scan(device, "uuid", "%95s", uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    return length < NVML_DEVICE_NAME_V2_BUFFER_SIZE ? NVML_ERROR_INSUFFICIENT_SIZE
                                                    : scan(device, "name", "%95[^\n]", name);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    *memory = (nvmlMemory_t){.free = 1, .used = 2};
    return scan(device, "total", "%llu", &memory->total);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    utilization->memory = 99;
    return scan(device, "snapshot", "%u", &utilization->gpu);
}

/* A full buffer. Of those that are new, one is a point above `use` and one a point below. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type,
                                  unsigned long long after_us, nvmlValueType_t *value_type,
                                  unsigned *count, nvmlSample_t *samples)
{
    unsigned use;
    nvmlReturn_t result = scan(device, "use", "%u", &use);
    if (result != NVML_SUCCESS || type != NVML_GPU_UTILIZATION_SAMPLES || *count < 100)
        return result ?: NVML_ERROR_INVALID_ARGUMENT;
    if (use == 0)
        return NVML_ERROR_NOT_FOUND;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    *count = 100;
    for (unsigned i = 0; i < *count; i++) {
        samples[i].timeStamp = i < 2 ? now_us() - i : after_us;
        samples[i].sampleValue.uiVal = i < 2 ? use + 1 - 2 * i : 100;
    }
    return NVML_SUCCESS;
}

/* It gains a millijoule at each call, unless it sticks. */
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy)
{
    nvmlReturn_t result = scan(device, "energy", "%llu", energy);
    if (result == NVML_SUCCESS && !has(device, "stuck"))
        *energy += ++device->energy_calls;
    return result;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power)
{
    return scan(device, "power", "%u", power);
}

/* By its older name, which every version of the header has. */
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *reasons)
{
    *reasons = has(device, "hot") ? nvmlClocksThrottleReasonHwThermalSlowdown
                                  : nvmlClocksThrottleReasonGpuIdle |
                                        nvmlClocksThrottleReasonApplicationsClocksSetting;
    return NVML_SUCCESS;
}

static nvmlReturn_t list(nvmlDevice_t device, const char *name, unsigned *count, char *entries)
{
    size_t size = sizeof(nvmlProcessInfo_t) + (has(&root, "wide") ? 8 : 0);
    unsigned room = *count;
    FILE *file = fopen(path_of(device, name), "re");
    nvmlProcessInfo_t info = {.gpuInstanceId = 0xFFFFFFFF, .computeInstanceId = 0xFFFFFFFF};
    for (*count = 0; file && fscanf(file, "%u %llu", &info.pid, &info.usedGpuMemory) == 2; ++*count)
        if (*count < room)
            memcpy(memset(entries + *count * size, 0, size), &info, sizeof(info));
    if (file)
        fclose(file);
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *infos)
{
    hang();
    note(device->folder);
    return list(device, "processes", count, (char *)infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_t *infos)
{
    return list(device, "clients", count, (char *)infos);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    *current = has(device, "mig") ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    *count = has(device, "mig") ? INSTANCES : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *instance)
{
    *instance = &instances[device - gpus][index];
    snprintf((*instance)->folder, sizeof(root.folder), "%.2s/mig%u", device->folder, index % 10);
    return has(*instance, "uuid") ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id)
{
    return scan(device, "id", "%u", id);
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support)
{
    support->isSupportedDevice = has(device, "gpm");
    return support->version == NVML_GPM_SUPPORT_VERSION ? NVML_SUCCESS
                                                        : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample)
{
    *sample = calloc(1, sizeof(**sample));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample)
{
    *sample = (struct nvmlGpmSample_st){device, now_us()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned id, nvmlGpmSample_t sample)
{
    for (unsigned i = 0, own; i < INSTANCES; i++)
        if (scan(&instances[device - gpus][i], "id", "%u", &own) == NVML_SUCCESS && own == id)
            return nvmlGpmSampleGet(&instances[device - gpus][i], sample);
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query)
{
    static const unsigned ids[] = {NVML_GPM_METRIC_GRAPHICS_UTIL, NVML_GPM_METRIC_SM_UTIL,
                                   NVML_GPM_METRIC_ANY_TENSOR_UTIL, NVML_GPM_METRIC_DRAM_BW_UTIL};
    const struct nvmlGpmSample_st *earlier = query->sample1, *later = query->sample2;
    double values[4];
    if (query->version != NVML_GPM_METRICS_GET_VERSION || earlier->device != later->device ||
        later->us <= earlier->us ||
        scan(later->device, "gpm", "%lf %lf %lf %lf", values, values + 1, values + 2, values + 3))
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned m = 0; m < NVML_GPM_METRIC_MAX; m++) {
        nvmlGpmMetric_t *metric = &query->metrics[m];
        metric->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        for (unsigned i = 0; m < query->numMetrics && i < 4; i++)
            if (metric->metricId == ids[i])
                *metric = (nvmlGpmMetric_t){.metricId = ids[i], .value = values[i]};
    }
    return NVML_SUCCESS;
}
