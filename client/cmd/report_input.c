#include "client/cmd/report_input.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "client/render/output.h"
#include "util/units.h"

#define SSH_PATIENCE_MS 1000

/* As is a pipe that sshd or cron gives to all that it starts, unlike one of a shell's pipeline. */
static bool is_the_sessions(const struct stat *own)
{
    struct stat leaders;
    return stat(label_printf("/proc/%d/fd/0", getsid(0)).text, &leaders) == 0 &&
           leaders.st_dev == own->st_dev && leaders.st_ino == own->st_ino;
}

bool report_input_is_log(void)
{
    struct stat status;
    if (fstat(STDIN_FILENO, &status) < 0 || S_ISCHR(status.st_mode))
        return false;
    if (S_ISREG(status.st_mode) || !is_the_sessions(&status))
        return true;
    /* Through ssh a pipe is there whether or not anything is sent, and only time can tell. */
    struct pollfd input = {STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, getenv("SSH_CONNECTION") ? SSH_PATIENCE_MS : -1) == 0) {
        say("nothing has come on standard input, so this is of your latest job; '-' would wait");
        return false;
    }
    int waiting = 0;
    return ioctl(STDIN_FILENO, FIONREAD, &waiting) < 0 || waiting > 0;
}
