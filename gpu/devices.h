/* The node's GPUs, and what each has done since it was last read. Any call here may hang for ever,
 * so one thread makes them all. */
#pragma once

#include <math.h>
#include <sys/types.h>

#include "gpu/account.h"
#include "util/clock.h"

#define DEVICES_MAX 128
#define DEVICE_PROCESSES_MAX 256
#define ANCESTORS_MAX 64
#define BYTES_UNKNOWN UINT64_MAX

struct process {
    pid_t pid;
    bool hidden; /* by /proc, so the rest is unknown */
    uid_t uid;
    char *cgroup;
    pid_t ancestors[ANCESTORS_MAX]; /* itself first, as they were when it was first seen */
};

struct device {
    const struct vendor *vendor;
    void *own; /* the vendor's */
    struct gpu_identity identity;
    size_t number; /* a scheduler's: as the index, but each MIG instance takes one */
    bool present;
    bool resting; /* it is to be left alone */

    uint64_t read_ns;
    uint64_t span_ns; /* since the reading before, or 0 if there is none to go by */
    struct {
        double value; /* a share from 0 to 1, or microjoules; NaN if it is unknown */
        bool estimate;
        bool early; /* unknown only because the span is too short */
    } figures[GPU_FIGURES];
    bool listed; /* its processes could be */
    size_t n_holders;
    struct holder {
        pid_t pid;
        uint64_t bytes;
        const struct process *process; /* NULL if it has gone */
    } holders[DEVICE_PROCESSES_MAX];
};

struct devices {
    bool attached;
    const char *why; /* a driver could not be read, or NULL */
    size_t next_number;
    size_t n;
    struct device *items[DEVICES_MAX];
    struct buffer processes;
};

struct vendor {
    const char *path; /* exists if its driver is loaded */
    /* Whether any program may be computing on its devices. It leaves the driver alone. */
    bool (*in_use)(void);
    /* Attaches if need be, and calls devices_found() for each. Returns why not, or NULL. */
    const char *(*list)(struct devices *devices);
    void (*read)(struct device *device);
    /* These two are optional. */
    void (*forget)(struct device *device);
    void (*detach)(void);
};

extern const struct vendor vendor_nvidia, vendor_amd;

bool devices_in_use(void);
/* Attaches to the drivers, or finds again what they have. */
void devices_list(struct devices *devices);
void devices_read(struct devices *devices);
void devices_detach(struct devices *devices);

/* For vendors. `own` has that size, and starts as zeros. NULL if there is no room. */
struct device *devices_found(struct devices *devices, const struct vendor *vendor,
                             const struct gpu_identity *identity, size_t size);
void device_add_holder(struct device *device, pid_t pid, uint64_t bytes);
/* Energy for a device that has no counter of it. */
void device_take_power(struct device *device, double watts);
