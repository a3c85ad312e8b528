/* AMD's GPUs, from sysfs. The topology of amdkfd has them in ROCm's order, and leads to the files
 * of amdgpu. Those give only the present moment, so every figure is an estimate. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>

#include "gpu/devices.h"
#include "util/file.h"
#include "util/text.h"
#include "util/units.h"

#define PROCESSES_PATH GPU_AMD_PATH "/proc"
#define MICROWATTS_MAX 10000000000

struct amd {
    int64_t id;
    struct label folder;
    char power_path[128];
    bool partitioned; /* so that amdgpu's files are of more than this device */
};

static const struct dirent *next_process(DIR *folder)
{
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)) && *entry->d_name == '.')
        continue;
    return entry;
}

static bool in_use(void)
{
    AUTO_DIR DIR *folder = directory_open(AT_FDCWD, PROCESSES_PATH);
    return next_process(folder);
}

static char *read_text(int folder, const char *file, struct buffer *text)
{
    if (file_read(folder, file, 1 << 16, text) < 0)
        buffer_clear(text);
    return text_trim((char *)buffer_text(text));
}

static uint64_t property(const char *properties, const char *key)
{
    return strtoull(file_field(properties, key) ?: "", NULL, 10);
}

static void find_power(struct amd *own)
{
    char pattern[sizeof(own->power_path)];
    glob_t found;
    snprintf(pattern, sizeof(pattern), "%s/hwmon/hwmon*/power1_{average,input}", own->folder.text);
    if (glob(pattern, GLOB_BRACE, NULL, &found) == 0)
        snprintf(own->power_path, sizeof(own->power_path), "%s", *found.gl_pathv);
    globfree(&found);
}

static void add_device(struct devices *devices, int node, int64_t id, uint64_t index)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *properties = read_text(node, "properties", &text);
    struct amd own = {
        .id = id,
        .folder = label_printf("/sys/class/drm/renderD%ju/device",
                               (uintmax_t)property(properties, "drm_render_minor")),
    };
    uint64_t unique_id = property(properties, "unique_id");
    AUTO_CLOSE int folder = open(own.folder.text, O_PATH | O_CLOEXEC);
    const char *mode = read_text(folder, "current_compute_partition", &text);
    int64_t total = 0;
    own.partitioned = (*mode && !streq(mode, "SPX")) ||
                      file_read_number(folder, "mem_info_vram_total", &total) < 0;
    find_power(&own);

    struct gpu_identity identity = {
        .index = index, .memory_total_bytes = own.partitioned ? 0 : (uint64_t)MAX(total, 0)};
    /* As ROCm names it. Partitions may all have one id, and some cards have none. */
    snprintf(identity.uuid, GPU_TEXT_SIZE, "GPU-%016jx%.21s", (uintmax_t)unique_id,
             own.partitioned || !unique_id ? label_printf("-%jd", (intmax_t)id).text : "");
    const char *name = read_text(folder, "product_name", &text);
    snprintf(identity.name, GPU_TEXT_SIZE, "%s", *name ? name : "AMD GPU");
    struct device *device = devices_found(devices, &vendor_amd, &identity, sizeof(own));
    if (device)
        *(struct amd *)device->own = own;
}

static const char *list(struct devices *devices)
{
    for (uint64_t i = 0, index = 0;; i++) {
        char path[128];
        snprintf(path, sizeof(path), GPU_AMD_PATH "/topology/nodes/%ju", (uintmax_t)i);
        AUTO_CLOSE int node = open(path, O_PATH | O_CLOEXEC);
        int64_t id;
        if (node < 0)
            return NULL;
        /* A CPU has 0, and a GPU that the caller's cgroup may not use refuses. */
        if (file_read_number(node, "gpu_id", &id) < 0) {
            devices->next_number++;
            index++;
        } else if (id > 0) {
            add_device(devices, node, id, index++);
        }
    }
}

/* A process has this file for every GPU, so it counts only where it holds memory. */
static void read_processes(struct device *device, int64_t id)
{
    AUTO_DIR DIR *folder = directory_open(AT_FDCWD, PROCESSES_PATH);
    device->listed = folder;
    for (const struct dirent *entry; (entry = next_process(folder));) {
        uint64_t pid;
        int64_t bytes;
        if (parse_count(entry->d_name, &pid) < 0 || pid > INT_MAX)
            continue;
        struct label file = label_printf("%ju/vram_%jd", (uintmax_t)pid, (intmax_t)id);
        if (file_read_number(dirfd(folder), file.text, &bytes) == 0 && bytes > 0)
            device_add_holder(device, (pid_t)pid, (uint64_t)bytes);
    }
}

static void read_device(struct device *device)
{
    const struct amd *own = device->own;
    read_processes(device, own->id);
    if (own->partitioned)
        return;
    AUTO_CLOSE int folder = open(own->folder.text, O_PATH | O_CLOEXEC);
    int64_t value;
    if (file_read_number(folder, "gpu_busy_percent", &value) == 0 && value >= 0 && value <= 100)
        device->figures[GPU_BUSY].value = (double)value / 100;
    device->figures[GPU_BUSY].estimate = true;
    if (file_read_number(AT_FDCWD, own->power_path, &value) == 0 && value > 0 &&
        value <= MICROWATTS_MAX)
        device_take_power(device, (double)value / 1e6);
}

const struct vendor vendor_amd = {GPU_AMD_PATH, in_use, list, .read = read_device};
