#include "daemon/collect/time/file_calls.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "daemon/base/proc.h"
#include "daemon/collect/time/code_map.h"
#include "util/units.h"

static const short calls[] = {
    SYS_openat,     SYS_openat2,    SYS_close,     SYS_newfstatat, SYS_fstat,    SYS_statx,
    SYS_faccessat,  SYS_faccessat2, SYS_unlinkat,  SYS_mkdirat,    SYS_renameat, SYS_renameat2,
    SYS_getdents64, SYS_readlinkat, SYS_linkat,    SYS_symlinkat,  SYS_fchmod,   SYS_fchmodat,
    SYS_fchown,     SYS_fchownat,   SYS_utimensat,
#ifdef SYS_open
    SYS_open,       SYS_creat,      SYS_stat,      SYS_lstat,      SYS_access,   SYS_unlink,
    SYS_mkdir,      SYS_rmdir,      SYS_rename,    SYS_readlink,   SYS_link,     SYS_symlink,
    SYS_chmod,      SYS_chown,      SYS_lchown,
#endif
};

static const char *const functions[] = {
    "open",      "openat",     "creat",    "__open_nocancel", "close",      "__close_nocancel",
    "stat",      "lstat",      "fstat",    "fstatat",         "statx",      "__xstat",
    "__lxstat",  "__fxstat",   "access",   "faccessat",       "unlink",     "unlinkat",
    "mkdir",     "mkdirat",    "rmdir",    "rename",          "renameat",   "renameat2",
    "readlink",  "readlinkat", "link",     "linkat",          "symlink",    "symlinkat",
    "chmod",     "fchmod",     "fchmodat", "chown",           "fchown",     "fchownat",
    "utimensat", "futimens",   "lchown",   "getdents64",      "__fxstatat",
};

static struct {
    struct code_place start;
    uint64_t size;
} extents[ARRAY_SIZE(functions)];

bool is_file_call(long call)
{
    for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
        if (calls[i] == call)
            return true;
    return false;
}

bool is_file_wait(long call)
{
    return call != SYS_close && is_file_call(call);
}

static void find_extents(void)
{
    struct user self = user_self();
    struct code_map own = code_map_read(getpid(), getpid(), &self);
    void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
        void *address = dlsym(libc, functions[i]);
        const ElfW(Sym) *symbol = NULL;
        if (address && dladdr1(address, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT) &&
            symbol && code_map_find(&own, (uintptr_t)address, &extents[i].start))
            extents[i].size = symbol->st_size;
    }
    code_map_free(&own);
}

bool is_file_function(const struct code_place *place)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_extents);
    for (size_t i = 0; i < ARRAY_SIZE(extents); i++)
        if (place->offset - extents[i].start.offset < extents[i].size &&
            place->inode == extents[i].start.inode && place->device == extents[i].start.device)
            return true;
    return false;
}

/* "NUMBER ARGUMENT... STACK ADDRESS" */
uint32_t file_wait_of(pid_t pid, pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    proc_read(pid, label_printf("task/%d/syscall", tid).text, &text);
    char *rest = (char *)buffer_text(&text);
    long call = strtol(rest, &rest, 10);
    __u64 words[8];
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        words[i] = strtoull(rest, &rest, 16);
    return is_native_stack(words[6]) && is_file_wait(call) ? mark_of(words, ARRAY_SIZE(words)) : 0;
}
