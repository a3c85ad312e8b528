/* object_load(), with libbpf. */
#include "daemon/base/bpf/object.h"

#include <bpf/libbpf.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>

/* Defines NAME_image and NAME_end around the compiled program, a file of the build tree. They are
 * global because link-time optimisation may put them and their users in different objects. */
#define EMBED(folder, name)                                                   \
    extern const char name##_image[], name##_end[];                           \
    __asm__(".pushsection .rodata\n"                                          \
            ".globl " #name "_image, " #name "_end\n"                         \
            ".hidden " #name "_image, " #name "_end\n"                        \
            ".balign 8\n" #name "_image:\n"                                   \
            ".incbin \"daemon/" folder "/" #name ".bpf.o\"\n" #name "_end:\n" \
            ".popsection")

EMBED("source/bpf", accounting);
EMBED("source/bpf", cgroup_ring);
EMBED("source/bpf", foreign_probe);
EMBED("collect/tasks", tracker);
EMBED("collect/time", bpf_sampler);

static const struct {
    const char *start;
    const char *end;
} images[] = {
    [OBJECT_ACCOUNTING] = {accounting_image, accounting_end},
    [OBJECT_CGROUP_RING] = {cgroup_ring_image, cgroup_ring_end},
    [OBJECT_FOREIGN_PROBE] = {foreign_probe_image, foreign_probe_end},
    [OBJECT_TRACKER] = {tracker_image, tracker_end},
    [OBJECT_SAMPLER] = {bpf_sampler_image, bpf_sampler_end},
};

#define LIBRARY "libbpf.so.1"
#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
/* Before Linux 6.4, a full log loses its end, which has the reason. Only a failure touches it. */
#define LOG_SIZE ((size_t)16 << 20)

#define LIBRARY_FUNCTIONS(F)            \
    F(bpf_map__fd)                      \
    F(bpf_map__set_initial_value)       \
    F(bpf_map__set_max_entries)         \
    F(bpf_map__set_value_size)          \
    F(bpf_object__close)                \
    F(bpf_object__find_map_by_name)     \
    F(bpf_object__find_program_by_name) \
    F(bpf_object__load)                 \
    F(bpf_object__open_mem)             \
    F(bpf_program__fd)                  \
    F(libbpf_set_print)

struct library {
    void *handle;
#define DECLARE(name) __typeof__(name) *(name);
    LIBRARY_FUNCTIONS(DECLARE)
};

/* libbpf's printer takes no context, and is one for the process. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static char first_warning[200];

static PRINTF(2, 0) int keep_warning(enum libbpf_print_level level, const char *format,
                                     va_list args)
{
    if (level == LIBBPF_WARN && !*first_warning) {
        vsnprintf(first_warning, sizeof(first_warning), format, args);
        first_warning[strcspn(first_warning, "\n")] = '\0';
    }
    return 0;
}

static void library_close(struct library *library)
{
    if (library->handle)
        dlclose(TAKE(library->handle));
}

static int library_open(struct library *library, struct error *error)
{
    library->handle = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    bool complete = library->handle != NULL;
#define FIND(name) complete = complete && (library->name = dlsym(library->handle, #name)) != NULL;
    LIBRARY_FUNCTIONS(FIND)
    if (!complete)
        return error_set(error, ERROR_UNAVAILABLE,
                         "cannot load libbpf (%s); install libbpf1 (Debian) or libbpf (RHEL)",
                         dlerror());
    library->libbpf_set_print(keep_warning);
    return 0;
}

/* The verifier gives its reason last, but for a line of statistics. */
static const char *verdict(char *log)
{
    const char *last = NULL;
    for (char *rest = NULL, *line = strtok_r(log, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        if (!skip_prefix(line, "processed "))
            last = line;
    return last;
}

static int explain(const struct object *object, int r, char *log, struct error *error)
{
    const char *reason = verdict(log);
    if (is_shortage(r))
        return error_system(error, r, "cannot load a BPF program");
    if (r == -ENOSYS)
        return error_set(error, ERROR_UNAVAILABLE,
                         "this kernel has no BPF; use one built with CONFIG_BPF_SYSCALL");
    if (r == -EPERM)
        return error_set(error, ERROR_KERNEL_DENIED,
                         "the kernel does not let hpcd load BPF programs; it needs CAP_BPF, "
                         "CAP_PERFMON and the bpf system call, so run it with the shipped "
                         "hpcd.service or as root");
    if (reason && (strstr(reason, "unknown func") || strstr(reason, "cannot use helper")))
        return error_set(error, ERROR_UNAVAILABLE,
                         "this kernel refuses a BPF helper that hpcd needs (%s); use another "
                         "release of the kernel, and one not in lockdown for confidentiality",
                         reason);
    return error_set(error, ERROR_UNAVAILABLE,
                     "this kernel refuses hpcd's BPF program (%s: %s); it needs Linux %s, or "
                     "5.18 on arm64, built with CONFIG_BPF_EVENTS",
                     strerror(-r), reason ?: first_warning,
                     object->image == OBJECT_SAMPLER ? "5.17" : "5.14");
}

static int adjust(const struct library *library, struct bpf_object *opened,
                  const struct object *object)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < object->n_maps; i++) {
        const struct object_map *wanted = &object->maps[i];
        struct bpf_map *map = library->bpf_object__find_map_by_name(opened, wanted->name);
        if (!map)
            return -ENOENT;
        if (wanted->n_entries > 0)
            r = library->bpf_map__set_max_entries(map, wanted->n_entries);
        if (r == 0 && wanted->value_size > 0)
            r = library->bpf_map__set_value_size(map, wanted->value_size);
    }
    if (r < 0)
        return r;
    struct bpf_map *map = library->bpf_object__find_map_by_name(opened, ".rodata");
    return map ? library->bpf_map__set_initial_value(map, object->constants, object->constants_size)
               : -ENOENT;
}

static int copy_descriptor(int fd, int *copy)
{
    *copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return *copy < 0 ? negative_errno() : 0;
}

static int take_descriptors(const struct library *library, struct bpf_object *loaded,
                            const struct object *object)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < object->n_maps; i++) {
        struct bpf_map *map = library->bpf_object__find_map_by_name(loaded, object->maps[i].name);
        if (object->maps[i].fd)
            r = copy_descriptor(library->bpf_map__fd(map), object->maps[i].fd);
    }
    for (size_t i = 0; r == 0 && i < object->n_programs; i++) {
        struct bpf_program *program =
            library->bpf_object__find_program_by_name(loaded, object->programs[i].name);
        r = program ? copy_descriptor(library->bpf_program__fd(program), object->programs[i].fd)
                    : -ENOENT;
    }
    return r;
}

static int load(const struct object *object, struct error *error)
{
    CLEANUP(library_close) struct library library = {0};
    int r = library_open(&library, error);
    if (r < 0)
        return r;
    AUTO_FREE char *log = calloc(1, LOG_SIZE);
    struct bpf_object_open_opts options = {
        .sz = sizeof(options),
        .object_name = "hpcd",
        .kernel_log_buf = log,
        .kernel_log_size = LOG_SIZE,
    };
    *first_warning = '\0';
    const char *start = images[object->image].start, *end = images[object->image].end;
    struct bpf_object *opened =
        library.bpf_object__open_mem(start, (uintptr_t)end - (uintptr_t)start, &options);
    r = opened ? adjust(&library, opened, object) : negative_errno();
    if (r == 0)
        r = library.bpf_object__load(opened);
    if (r == 0)
        r = take_descriptors(&library, opened, object);
    library.bpf_object__close(opened);
    return r < 0 ? explain(object, r, log, error) : 0;
}

int object_load(const struct object *object, struct error *error)
{
    if (access(KERNEL_BTF, R_OK) < 0)
        return error_set(error, ERROR_UNAVAILABLE,
                         "cannot read the kernel's description of its types, " KERNEL_BTF
                         " (%s); use a kernel built with CONFIG_DEBUG_INFO_BTF",
                         strerror(errno));
    pthread_mutex_lock(&library_lock);
    int r = load(object, error);
    pthread_mutex_unlock(&library_lock);
    /* libbpf has had the kernel's BTF in memory twice over, some 12 MB. */
    malloc_trim(0);
    return r;
}
