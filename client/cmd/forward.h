/* Passes hpcctl's signals on to the command that it runs, so that each arrives once.
 *
 * The command stays in hpcctl's process group, where the terminal and the shell expect it. A signal
 * to that group reaches it by itself, and nothing in a signal says whether it was sent to the
 * group. So an idle child, the witness, stays in the group too, and a signal that it has also got
 * is not passed on. That covers a scheduler that signals each process of a job in turn as well.
 *
 * Nothing here allocates, so it still works once hpcctl has run out of memory. */
#pragma once

#include <sys/signalfd.h>

#include "util/error.h"

/* Both descriptors start at -1, and the rest at 0. */
struct forwarder {
    int signal_fd;
    pid_t command;
    pid_t witness;
    int witness_fd;
    bool interrupted;  /* by the terminal */
    int told_to_end;   /* by this signal, which hpcctl was not started to ignore; or 0 */
    bool told_to_stop; /* by ^Z, and the command has not stopped since */
};

/* Blocks every signal. `argv` is the end of main's, whose text the witness overwrites. */
int forwarder_start(struct forwarder *forwarder, pid_t command, char **argv, struct error *error);
void forwarder_free(struct forwarder *forwarder);
/* Deals with this signal and all that are waiting. The command must not have been reaped. */
void forwarder_pass(struct forwarder *forwarder, const struct signalfd_siginfo *first);
/* The command has stopped. This stops hpcctl in the same way, until either is continued. */
void forwarder_stop(struct forwarder *forwarder, int signal);
/* Gives this process the signal, with its default action. */
void signal_self(int number);
