#include "client/threads/snapshot.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "util/file.h"
#include "util/units.h"

#define PATIENCE_S 5

struct snapshot *snapshot_new(void)
{
    void *memory = mmap(NULL, sizeof(struct snapshot), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void snapshot_free(struct snapshot *snapshot)
{
    munmap(snapshot, sizeof(*snapshot));
}

/* It gets as far as the memory is mapped. */
static int read_stack(struct snapshot *snapshot, pid_t tid)
{
    struct iovec ours = {snapshot->words, sizeof(snapshot->words)};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct iovec theirs = {(void *)snapshot->copy.registers[REGISTER_SP], ours.iov_len};
    ssize_t n = process_vm_readv(tid, &ours, 1, &theirs, 1, 0);
    snapshot->copy.n_words = (size_t)MAX(n, 0) / sizeof(uint64_t);
    return n < 0 && errno != EFAULT ? negative_errno() : 0;
}

/* The line ends with the two, or is "running". */
static int read_sleeper(struct snapshot *snapshot, pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(AT_FDCWD, label_printf("/proc/%d/syscall", tid).text, 512, &text);
    char *line = (char *)buffer_text(&text), *pc = strrchr(line, ' ');
    const char *sp = pc ? memrchr(line, ' ', (size_t)(pc - line)) : NULL;
    if (r < 0 || !sp)
        return r ?: -EBUSY;
    snapshot->copy.registers[REGISTER_SP] = strtoull(sp, NULL, 16);
    snapshot->copy.registers[REGISTER_PC] = strtoull(pc, NULL, 16);
    return read_stack(snapshot, tid);
}

static int read_registers(pid_t tid, uint64_t registers[REGISTERS])
{
    struct user_regs_struct r;
    struct iovec place = {&r, sizeof(r)};
    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &place) < 0)
        return negative_errno();
    if (place.iov_len != sizeof(r))
        return -ENOEXEC;
#if defined(__x86_64__)
    const uint64_t ordered[] = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
                                r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
    memcpy(registers, ordered, sizeof(ordered));
#else
    memcpy(registers, &r, REGISTERS * sizeof(*registers));
#endif
    return 0;
}

static int stop_and_read(struct snapshot *snapshot, pid_t tid)
{
    int status;
    if (ptrace(PTRACE_SEIZE, tid, NULL, NULL) < 0 ||
        ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) < 0 || waitpid(tid, &status, __WALL) < 0)
        return negative_errno();
    if (!WIFSTOPPED(status))
        return -ESRCH;
    int r = read_registers(tid, snapshot->copy.registers) ?: read_stack(snapshot, tid);
    /* It may have stopped on its way to a signal, which it must still get. */
    ptrace(PTRACE_DETACH, tid, NULL, (long)(status >> 16 == 0 ? WSTOPSIG(status) : 0));
    return r;
}

int snapshot_take(struct snapshot *snapshot, pid_t tid, bool stops)
{
    snapshot->copy = (struct stack_copy){.words = snapshot->words};
    snapshot->result = -ETIMEDOUT;
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid < 0)
        return negative_errno();
    if (pid == 0) {
        setsid(); /* so that ^Z cannot stop it while it holds the thread */
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGALRM, SIG_DFL);
        alarm(PATIENCE_S);
        snapshot->result = (stops ? stop_and_read : read_sleeper)(snapshot, tid);
        _exit(EXIT_SUCCESS);
    }
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return snapshot->result;
}
