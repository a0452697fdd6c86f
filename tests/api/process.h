/* The case's own process: its threads and its privileges. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

/* The id of the thread with this name, or 0. */
pid_t thread_named(const char *name);

/* The thread blocks every signal that a program may handle. */
void check_takes_no_signal(pid_t thread);

/* Gives up root for good, under this memlock limit. */
void become_nobody(rlim_t memlock);
