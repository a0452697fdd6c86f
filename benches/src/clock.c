/* Stands in front of libc's clock_gettime. */
#include <dlfcn.h>
#include <time.h>

#include "bench.h"
#include "clock.h"

static _Thread_local bool is_stopped;
static struct timespec stopped_at;

int clock_gettime(clockid_t clock, struct timespec *time)
{
	static typeof(clock_gettime) *real;

	if (is_stopped && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)) {
		*time = stopped_at;
		return 0;
	}
	if (!real)
		real = dlsym(RTLD_NEXT, "clock_gettime");
	return real(clock, time);
}

void stop_clock(bool stopped)
{
	clock_gettime(CLOCK_MONOTONIC, &stopped_at);
	is_stopped = stopped;
}

double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}
