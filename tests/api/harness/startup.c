/* Spares every case the slowest part of libfabric's start-up. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/*
 * The built-in verbs provider reads all of /proc/kallsyms, twice, in search of GPU support,
 * even when FI_PROVIDER leaves it out. That would be most of a case's time.
 */
FILE *fopen(const char *path, const char *mode)
{
	typeof(fopen) *real = dlsym(RTLD_NEXT, "fopen");

	if (strcmp(path, "/proc/kallsyms"))
		return real(path, mode);
	errno = EACCES;
	return NULL;
}
