#include "daemon/collect/time/libraries.h"

#include <pthread.h>

#define SEPARATORS ", \t"

/* The first class that has a match is taken. */
static const enum time_class order[] = {TIME_COMPUTING, TIME_MPI, TIME_OPENMP, TIME_GPU};

static const char *const built_in[TIME_CLASSES] = {
    [TIME_MPI] =
        /* Open MPI, and MPICH with Intel's, MVAPICH and Cray's, which keep its names */
    "libmpi. libmpi_ libmpich libmpifort libmpicxx libmpl. libopa. libopen-pal libopen-rte "
    "libopen-orte libmca_ mca_ libompi liboshmem libhcoll libsharp libucc. libucc_ "
    /* what they start with */
    "libpmi libpals "
    /* UCX, libfabric with Intel's providers, and the drivers below them */
    "libucp. libuct. libuct_ libucs. libucs_ libucm. libucm_ libfabric libshm-fi librxm-fi "
    "libtcp-fi libverbs- libmlx libpsm libefa libibverbs librdmacm libhfi1 libirdma "
    "libbnxt_re libinfinipath libcxi libxpmem libugni libportals "
    /* collectives on GPUs */
    "libnccl librccl",
    [TIME_OPENMP] = "libgomp libomp. libomp- libiomp5 libnvomp libcraymp",
    [TIME_GPU] = "libcuda. libcudart libnvidia-opencl libamdhip64 libhsa-runtime libhsakmt "
                 "libamdocl libdrm_amdgpu",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *of_site[TIME_CLASSES];
static _Atomic unsigned n_changes;

void libraries_extend(enum time_class class, const char *prefixes)
{
    pthread_mutex_lock(&lock);
    free(of_site[class]);
    of_site[class] = strdup(prefixes);
    n_changes++;
    pthread_mutex_unlock(&lock);
}

/* A name may have been cut short, so a prefix is too. */
static bool matches(const char *name, const char *prefixes)
{
    for (size_t length; prefixes && *(prefixes += strspn(prefixes, SEPARATORS));
         prefixes += length) {
        length = strcspn(prefixes, SEPARATORS);
        if (strncmp(name, prefixes, MIN(length, CODE_NAME_SIZE - 1)) == 0)
            return true;
    }
    return false;
}

static enum time_class search(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(order); i++)
        if (matches(name, of_site[order[i]]))
            return order[i];
    for (size_t i = 0; i < ARRAY_SIZE(order); i++)
        if (matches(name, built_in[order[i]]))
            return order[i];
    return TIME_COMPUTING;
}

enum time_class library_class(const char *name)
{
    static _Thread_local struct recent {
        char name[CODE_NAME_SIZE];
        unsigned n_changes;
        enum time_class class;
    } cache[32];
    size_t length = strnlen(name, CODE_NAME_SIZE - 1), hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (unsigned char)name[i];
    struct recent *recent = &cache[hash % ARRAY_SIZE(cache)];
    if (recent->n_changes != n_changes || strncmp(recent->name, name, CODE_NAME_SIZE - 1) != 0) {
        pthread_mutex_lock(&lock);
        *recent = (struct recent){.n_changes = n_changes, .class = search(name)};
        pthread_mutex_unlock(&lock);
        memcpy(recent->name, name, length);
    }
    return recent->class;
}

bool library_is_mpi(const char *name)
{
    pthread_mutex_lock(&lock);
    bool is_mpi = skip_prefix(name, "libmpi") || matches(name, of_site[TIME_MPI]);
    pthread_mutex_unlock(&lock);
    return is_mpi;
}

void thread_add_sample(struct thread_reading *thread, enum cpu_mode mode,
                       const struct code_place *place, bool yields)
{
    enum time_class class = place ? library_class(place->name) : TIME_UNKNOWN;
    /* Whoever else yields is waiting for another thread, as OpenBLAS's idle ones do. */
    if (class == TIME_COMPUTING)
        class = yields ? TIME_OPENMP : mode == CPU_SYSTEM ? TIME_KERNEL : TIME_COMPUTING;
    thread->samples[mode][class]++;
    thread->latest = class;
    thread->in_program |=
        place && place->inode && !skip_prefix(place->name, "lib") && !strstr(place->name, ".so");
}
