/* Which class of time a sample belongs to, by the library that it was taken in. */
#pragma once

#include "daemon/collect/time/reading.h"

/* `prefixes` are how the names of the site's libraries of that class begin, with commas or spaces
 * between them. They go before the built-in ones, and replace those that it gave before. Safe on
 * any thread, like the rest. */
void libraries_extend(enum time_class class, const char *prefixes);

/* TIME_COMPUTING for a file that is in no table. */
enum time_class library_class(const char *name);
/* Whether it is an MPI itself, and not one of the libraries below. */
bool library_is_mpi(const char *name);

/* Adds a sample to a thread, oldest first. `place` is where the thread was in user
 * mode, or had entered the kernel from; or its caller's, as code_serves_caller() says. It is NULL
 * if that could not be found out. `yields` says that the thread was in sched_yield(). */
void thread_add_sample(struct thread_reading *thread, enum cpu_mode mode,
                       const struct code_place *place, bool yields);
