#include "daemon/regions/programs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/proc.h"
#include "daemon/regions/totals.h"

/* A last reading cannot be put off. So where a user's programs are that far past their share of the
 * loop's time, it takes in only so much more memory. */
#define OVERDRAWN_NS NS_PER_S
#define OVERDRAWN_ROOM ((size_t)256 << 10)

static void program_free(struct program *program)
{
    scope_unobserve(&program->observer);
    scope_unref(program->scope);
    if (program->reader.memory)
        munmap((void *)program->reader.memory, REGION_MEMORY_SIZE);
    region_reader_free(&program->reader);
    fd_close(&program->fd);
    quota_remove_program(program->quota, program->charged);
    free(program->cgroup);
    program->programs->n--;
    LIST_REMOVE(program, link);
    free(program);
}

void programs_destroy(struct programs *programs)
{
    struct program *program;
    LIST_FOREACH_SAFE(program, &programs->list, link)
        program_free(program);
    cleanup_drop(&programs->departed);
    programs->timer = sd_event_source_disable_unref(programs->timer);
}

bool program_read(struct program *program, bool last)
{
    struct quota *quota = program->quota;
    uint64_t round = program->programs->watches->scheduler->round, started = monotonic_ns();
    if (program->read_round == round + 1 && !last)
        return true;
    if (quota && !last && started < quota->regions_rested_ns)
        return false;
    program->read_round = round + 1;
    bool alive = !program->scope->gone;
    size_t room = quota_memory_left(quota, REGION_MEMORY);
    if (quota && quota->regions_rested_ns > started + OVERDRAWN_NS)
        room = MIN(room, OVERDRAWN_ROOM);
    struct region_reading reading = {
        /* Its scope has no descriptor if it exited while no daemon ran. */
        .now_ns = program->scope->fd >= 0 ? started : 0,
        .uptime_ns = clock_ns(CLOCK_BOOTTIME) + NS_PER_DAY,
        .room = program->charged + room,
        .pid = alive && program->shares_pids ? program->ancestors[0] : 0,
    };
    region_reader_read(&program->reader, &reading);
    size_t extent = region_reader_extent(&program->reader);
    quota_change_memory(quota, REGION_MEMORY, program->charged, extent);
    program->charged = extent;
    if (quota)
        quota->regions_rested_ns = rest_after(quota->regions_rested_ns, started, monotonic_ns());
    return true;
}

unsigned program_flaws(const struct program *program)
{
    const struct region_reader *reader = &program->reader;
    return reader->flaws ?: program->scope->gone && !reader->ready ? REGIONS_UNSHARED : 0;
}

static void on_exit_seen(struct scope_observer *observer)
{
    struct program *program = CONTAINER_OF(observer, struct program, observer);
    struct programs *programs = program->programs;
    if (!LIST_EMPTY(&program->shares))
        program_read(program, true);
    region_totals_retire(program);
    region_reader_add_cost(&program->reader, &programs->past_calls, &programs->past_cost_ns);
    cleanup_add(&programs->departed, program);
    program_free(program);
    programs_touch(programs);
}

void programs_reap(struct programs *programs)
{
    struct program *program;
    LIST_FOREACH_SAFE(program, &programs->list, link)
        if (program->scope->gone)
            on_exit_seen(&program->observer);
}

static void find_ancestors(struct program *program)
{
    pid_t pid = (pid_t)program->scope->id;
    AUTO_BUFFER struct buffer cgroup = {0};
    if (proc_cgroup(pid, &cgroup) == 0)
        program->cgroup = strdup(buffer_text(&cgroup));
    program->shares_pids = proc_shares_pids(pid) > 0;
    for (; pid > 0 && program->n_ancestors < ANCESTORS_MAX; pid = proc_parent(pid))
        program->ancestors[program->n_ancestors++] = pid;
}

/* NULL if the memory cannot be mapped. */
static struct program *program_new(struct programs *programs, struct scope *process,
                                   const struct user *user, struct quota *quota, int *fd)
{
    struct program *program = malloc(sizeof(*program));
    *program = (struct program){.programs = programs,
                                .fd = -1,
                                .scope = scope_ref(process),
                                .observer.ended = on_exit_seen,
                                .user = *user,
                                .quota = quota};
    LIST_INSERT_HEAD(&programs->list, program, link);
    programs->n++;
    struct stat status;
    void *memory = fstat(*fd, &status) < 0 || status.st_size != REGION_MEMORY_SIZE
                       ? MAP_FAILED
                       : mmap(NULL, REGION_MEMORY_SIZE, PROT_READ, MAP_SHARED, *fd, 0);
    if (memory == MAP_FAILED) {
        program_free(program);
        return NULL;
    }
    madvise(memory, REGION_MEMORY_SIZE, MADV_NOHUGEPAGE);
    madvise(memory, REGION_MEMORY_SIZE, MADV_DONTDUMP);
    program->reader.memory = memory;
    program->key = status.st_ino;
    program->fd = fd_take(fd);
    program->charged = region_reader_extent(&program->reader);
    quota_change_memory(quota, REGION_MEMORY, 0, program->charged);
    if (!process->gone) {
        find_ancestors(program);
        scope_observe(process, &program->observer);
    }
    return program;
}

/* An ancestor's pid may have been reused since, but only by a process that is younger. */
static bool descends_from(const struct program *program, const struct scope *process)
{
    for (size_t i = 0; i < program->n_ancestors; i++)
        if ((uint64_t)program->ancestors[i] == process->id)
            return process->birth <= program->scope->birth;
    return false;
}

static bool belongs(const struct program *program, const struct watch *watch)
{
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link) {
        const struct scope *scope = binding->spec.scope;
        if (scope->kind == SCOPE_PROCESS)
            return (watch->user.admin || watch->user.uid == program->user.uid) &&
                   descends_from(program, scope);
        const char *rest = scope->kind == SCOPE_CGROUP && watch->outlives_scopes && !scope->gone
                               ? skip_prefix(program->cgroup ?: "", scope->name)
                               : NULL;
        if (rest && (*rest == '\0' || *rest == '/'))
            return true;
    }
    return false;
}

void programs_offer(struct watch *watch)
{
    const struct programs *programs = attachment_context(watch, &attachment_regions);
    struct program *program;
    LIST_FOREACH(program, &programs->list, link)
        if (belongs(program, watch))
            region_totals_add(watch, program);
}

static int make_memory(struct error *error)
{
    AUTO_CLOSE int fd = memfd_create("hpcd-regions", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, REGION_MEMORY_SIZE) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_errno(error, "hpcd cannot make memory for regions");
    return fd_take(&fd);
}

int programs_register(struct programs *programs, struct scope *process, const struct user *user,
                      struct program **result, struct error *error)
{
    if (programs->n >= PROGRAMS_MAX)
        return error_set(error, ERROR_RESOURCES,
                         "hpcd collects the regions of %d processes at a time; try again later",
                         PROGRAMS_MAX);
    struct quota *quota = NULL;
    AUTO_CLOSE int fd = make_memory(error);
    int r = fd < 0 ? fd
            : user->admin
                ? 0
                : quota_table_add_program(programs->quota_table, user->uid, &quota, error);
    if (r < 0)
        return r;
    *result = program_new(programs, process, user, quota, &fd);
    if (!*result)
        return error_memory(error);
    struct watch *watch;
    TAILQ_FOREACH(watch, &programs->watches->list, link)
        if (belongs(*result, watch))
            region_totals_add(watch, *result);
    programs_touch(programs);
    return 0;
}

void programs_restore(struct programs *programs, struct scope *process, const struct user *user,
                      int *fd)
{
    struct quota *quota =
        user->admin ? NULL : quota_table_restore_program(programs->quota_table, user->uid);
    program_new(programs, process, user, quota, fd);
}

struct program *programs_find(const struct programs *programs, uint64_t key)
{
    struct program *program;
    LIST_FOREACH(program, &programs->list, link)
        if (program->key == key)
            break;
    return program;
}

void programs_add_cost(const struct programs *programs, uint64_t *calls, uint64_t *cost_ns)
{
    *calls = region_add(*calls, programs->past_calls);
    *cost_ns = region_add(*cost_ns, programs->past_cost_ns);
    const struct program *program;
    LIST_FOREACH(program, &programs->list, link)
        region_reader_add_cost(&program->reader, calls, cost_ns);
}
