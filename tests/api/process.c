/* The case's own process: its threads and its privileges. */
#include "process.h"

#include <dirent.h>
#include <grp.h>
#include <signal.h>

#include "core/common.h"

/* The first word of a line in the thread's status; empty if the thread has gone. */
static const char *status_of(pid_t thread, const char *field)
{
	static char word[64];
	char line[256];
	FILE *status = fopen(text("/proc/self/task/%d/status", thread), "r");

	word[0] = 0;
	if (!status)
		return word;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, field, strlen(field)))
			sscanf(line + strlen(field), "%63s", word);
	fclose(status);
	return word;
}

pid_t thread_named(const char *name)
{
	DIR *tasks = opendir("/proc/self/task");
	pid_t found = 0;

	for (struct dirent *task; !found && (task = readdir(tasks));)
		if (!strcmp(status_of(atoi(task->d_name), "Name:"), name))
			found = atoi(task->d_name);
	closedir(tasks);
	return found;
}

void check_takes_no_signal(pid_t thread)
{
	uint64_t blocked = strtoull(status_of(thread, "SigBlk:"), NULL, 16);

	for (int signal = 1; signal <= SIGSYS; signal++)
		CHECK(blocked >> (signal - 1) & 1 || signal == SIGKILL || signal == SIGSTOP);
}

void become_nobody(rlim_t memlock)
{
	struct fi_param *params;
	int count;

	/* Loads the provider while its directory can still be read. */
	OK(fi_getparams(&params, &count));
	fi_freeparams(params);
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ memlock, memlock }));
	OK(setgroups(0, NULL) || setgid(65534) || setuid(65534));
}
