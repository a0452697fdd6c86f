/* The clock that every library in the process sees. */
#ifndef BENCH_CLOCK_H
#define BENCH_CLOCK_H

#include <stdbool.h>

/* Counting slows a program fiftyfold, so its timers would fire that much more often a message. */
void stop_clock(bool stopped);

#endif
