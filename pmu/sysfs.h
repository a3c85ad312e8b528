/* What the kernel says of its PMUs and CPUs. Nothing is cached: a driver can be loaded at any time,
 * and hotplug moves an uncore PMU to another CPU. */
#pragma once

#include "util/cpuset.h"

#define PMU_NAME_MAX 63
#define SOCKETS_MAX 256
#define BOXES_MAX 4096

struct pmu {
    char name[PMU_NAME_MAX + 1]; /* safe to put into JSON as it is */
    uint32_t type;
    enum pmu_role {
        PMU_CORE,
        PMU_UNCORE, /* a box: to be opened once on each of its CPUs, and nowhere else */
        PMU_OTHER,
    } role;
};

struct pmus {
    struct pmu *items; /* in natural order: imc_2 before imc_10 */
    size_t n;
};

/* All of them; or none, if they cannot be read. */
struct pmus sysfs_list(void);
struct pmus sysfs_list_with_alias(const char *alias);
/* Those that `family` stands for: the one of that name, or else those numbered FAMILY_N, or else
 * those that match it as a pattern. NULL stands for all. With no sysfs there are none, which is no
 * failure. */
int sysfs_find(const char *family, struct pmus *pmus);
/* The PMUs of the cores: one, or one for each type of core. */
int sysfs_find_cores(struct pmus *pmus);
void pmus_free(struct pmus *pmus);
/* -1 if it is not among them. */
int pmus_index(const struct pmus *pmus, const char *name);
bool pmus_equal(const struct pmus *a, const struct pmus *b);
size_t pmus_count(const struct pmus *pmus, enum pmu_role role);
/* The length of a box's name without its _N. */
size_t pmu_family_length(const char *name);

/* A PMU's file FOLDER/NAME, trimmed; or NULL. */
const char *sysfs_read(const struct pmu *pmu, const char *folder, const char *name,
                       struct buffer *text);
typedef void sysfs_visitor(const char *name, void *context);
/* Visits the files in a PMU's folder, in order, but for the .scale and such beside an alias. */
void sysfs_walk(const struct pmu *pmu, const char *folder, sysfs_visitor *visit, void *context);
/* A core PMU's CPUs, or those on which to open a box. */
int sysfs_cpus(const struct pmu *pmu, struct cpuset *cpus);

int sysfs_online(struct cpuset *cpus);
int sysfs_present(struct cpuset *cpus);
/* Those that the kernel was told at boot to keep quiet, by isolcpus or nohz_full. */
struct cpuset sysfs_isolated(void);
bool sysfs_has_watchdog(void);

struct cpu_id {
    char text[64];     /* GenuineIntel-6-6A-6, ARM-41-D0C or unknown */
    char detailed[80]; /* that, and then -smt on x86 while SMT is on, or Arm's revision: -r0p3 */
};
struct cpu_id sysfs_cpu_id(void);
/* The same as perf's tables have it: GenuineIntel-6-6A-6 with no leading zero, or Arm's MIDR. */
struct cpu_id sysfs_perf_cpu_id(void);
bool sysfs_is_amd(void);
/* Whether the box gives its whole socket's counts, even if its driver lists several CPUs there. */
bool sysfs_is_per_socket(const struct pmu *box);

/* Start it zeroed. */
struct topology {
    struct cpuset known;
    uint8_t socket_of[CPUS_MAX];
    struct cpuset later_threads;     /* of a core: all but its first */
    uint16_t first_thread[CPUS_MAX]; /* for each of those */
    size_t n_packages;
    int64_t packages[SOCKETS_MAX]; /* the kernel's numbers, as they were met */
};

/* Looks up those of the CPUs that are new to it. */
void topology_learn(struct topology *topology, const struct cpuset *cpus);
/* The sockets that hold any of the CPUs. */
struct cpuset topology_sockets(const struct topology *topology, const struct cpuset *cpus);
/* How many cores hold any of the CPUs. One that sysfs says nothing of is a core of its own. */
size_t topology_count_cores(const struct topology *topology, const struct cpuset *cpus);
