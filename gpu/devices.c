#include "gpu/devices.h"

#include <fcntl.h>
#include <signal.h>

#include "util/file.h"
#include "util/units.h"

/* Over a longer one, the driver's samples are gone and processes may have come and gone. */
#define SPAN_MAX_NS (5 * NS_PER_S)

static const struct vendor *const vendors[] = {&vendor_nvidia, &vendor_amd};

bool devices_in_use(void)
{
    for (size_t v = 0; v < ARRAY_SIZE(vendors); v++)
        if (vendors[v]->in_use())
            return true;
    return false;
}

struct device *devices_found(struct devices *devices, const struct vendor *vendor,
                             const struct gpu_identity *identity, size_t size)
{
    size_t i = 0, number = devices->next_number++;
    while (i < devices->n && !streq(devices->items[i]->identity.uuid, identity->uuid))
        i++;
    if (i == devices->n) {
        struct device *device = i < DEVICES_MAX ? calloc(1, sizeof(*device) + size) : NULL;
        if (!device)
            return NULL;
        device->vendor = vendor;
        device->own = device + 1;
        devices->items[devices->n++] = device;
    }
    devices->items[i]->identity = *identity;
    devices->items[i]->number = number;
    devices->items[i]->present = true;
    return devices->items[i];
}

static void relist(struct devices *devices, bool attach)
{
    for (size_t i = 0; i < devices->n; i++)
        devices->items[i]->present = false;
    devices->next_number = 0;
    devices->why = NULL;
    devices->attached = attach;
    for (size_t v = 0; attach && v < ARRAY_SIZE(vendors); v++)
        if (access(vendors[v]->path, F_OK) == 0)
            devices->why = vendors[v]->list(devices) ?: devices->why;
    size_t kept = 0;
    for (size_t i = 0; i < devices->n; i++) {
        struct device *device = devices->items[i];
        if (device->present) {
            devices->items[kept++] = device;
            continue;
        }
        if (device->vendor->forget)
            device->vendor->forget(device);
        free(device);
    }
    devices->n = kept;
}

void devices_list(struct devices *devices)
{
    relist(devices, true);
}

static void free_processes(struct buffer *processes)
{
    for (size_t at = 0; at < processes->size; at += sizeof(struct process))
        free(((struct process *)(processes->data + at))->cgroup);
    buffer_free(processes);
}

void devices_detach(struct devices *devices)
{
    relist(devices, false);
    free_processes(&devices->processes);
    for (size_t v = 0; v < ARRAY_SIZE(vendors); v++)
        if (vendors[v]->detach)
            vendors[v]->detach();
}

void device_add_holder(struct device *device, pid_t pid, uint64_t bytes)
{
    for (size_t i = 0; i < device->n_holders; i++)
        if (device->holders[i].pid == pid)
            return;
    if (device->n_holders == DEVICE_PROCESSES_MAX)
        device->listed = false;
    else if (pid > 0)
        device->holders[device->n_holders++] = (struct holder){pid, bytes, NULL};
}

void device_take_power(struct device *device, double watts)
{
    device->figures[GPU_ENERGY].value = watts * (double)device->span_ns / (double)NS_PER_US;
    device->figures[GPU_ENERGY].estimate = true;
}

static struct process *find_process(const struct buffer *processes, pid_t pid)
{
    for (size_t at = 0; at < processes->size; at += sizeof(struct process))
        if (((struct process *)(processes->data + at))->pid == pid)
            return (struct process *)(processes->data + at);
    return NULL;
}

static const char *read_proc(pid_t pid, const char *file, struct buffer *text)
{
    struct label path = label_printf("/proc/%d/%s", pid, file);
    return file_read(AT_FDCWD, path.text, 1 << 20, text) == 0 ? buffer_text(text) : "";
}

/* Its ancestors are read only once, so that an orphan stays in its tree. */
static void add_process(struct buffer *processes, pid_t pid, const struct process *before)
{
    AUTO_BUFFER struct buffer text = {0};
    struct process process = before ? *before : (struct process){.pid = pid};
    for (size_t i = 0; !before && pid > 0 && i < ANCESTORS_MAX; i++) {
        const char *status = read_proc(pid, "status", &text);
        if (i == 0)
            process.uid = (uid_t)strtoul(file_field(status, "Uid:") ?: "-1", NULL, 10);
        process.ancestors[i] = pid;
        pid = (pid_t)strtol(file_field(status, "PPid:") ?: "0", NULL, 10);
    }
    const char *lines = read_proc(process.pid, "cgroup", &text), *unified = strstr(lines, "\n0::");
    const char *name = unified ? unified + strlen("\n0::") : skip_prefix(lines, "0::") ?: "";
    process.hidden = !*lines;
    if ((process.hidden && kill(process.pid, 0) < 0 && errno == ESRCH) ||
        !buffer_reserve(processes, sizeof(process)))
        return;
    process.cgroup = strndup(name, strcspn(name, "\n"));
    buffer_add(processes, &process, sizeof(process));
}

static void find_owners(struct devices *devices)
{
    CLEANUP(free_processes) struct buffer before = devices->processes;
    devices->processes = (struct buffer){0};
    for (size_t i = 0; i < devices->n; i++)
        for (size_t h = 0; h < devices->items[i]->n_holders; h++) {
            pid_t pid = devices->items[i]->holders[h].pid;
            if (!find_process(&devices->processes, pid))
                add_process(&devices->processes, pid, find_process(&before, pid));
        }
    /* Only now has the table stopped moving. */
    for (size_t i = 0; i < devices->n; i++)
        for (size_t h = 0; h < devices->items[i]->n_holders; h++) {
            struct holder *holder = &devices->items[i]->holders[h];
            holder->process = find_process(&devices->processes, holder->pid);
        }
}

void devices_read(struct devices *devices)
{
    for (size_t i = 0; i < devices->n; i++) {
        struct device *device = devices->items[i];
        uint64_t now = monotonic_ns();
        bool follows = device->read_ns && now - device->read_ns <= SPAN_MAX_NS && !device->resting;
        device->span_ns = follows ? now - device->read_ns : 0;
        device->read_ns = device->resting ? 0 : now;
        device->n_holders = 0;
        device->listed = false;
        memset(device->figures, 0, sizeof(device->figures));
        for (size_t f = 0; f < GPU_FIGURES; f++)
            device->figures[f].value = NAN;
        if (!device->resting)
            device->vendor->read(device);
    }
    find_owners(devices);
}
