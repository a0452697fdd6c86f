/* Picks the cases that apply to this rig and runs each in a process of its own. */
#include <execinfo.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "harness.h"

#define DEFAULT_TIMEOUT 60
#define MAX_JOBS 16
/* Two guests cannot agree on free ports, so each case has two fixed ones from here. */
#define PAIR_PORTS 7000

static const char usage[] =
	"usage: api [OPTION...] [PATTERN...]\n"
	"Runs the cases whose names contain a PATTERN (a shell glob) and apply to this rig.\n"
	"  --list                 name them instead\n"
	"  --device               name the device and libfabric's release instead\n"
	"  --all                  with --list: whatever the rig\n"
	"  --basic                only those that the stock provider passes too\n"
	"  --light                leave out the long ones\n"
	"  --slow                 only the longest ones, which are otherwise left out\n"
	"  --every N              only one in N of them, as a sample\n"
	"  --pair server|client   the two-guest cases\n"
	"  --jobs N               run N at a time\n"
	"  --verbose              show the output and time of passed cases too\n";

struct job {
	const struct test_case *test;
	pid_t pid;
	int output;
	int64_t started;
};

static struct test_case *cases;
static struct job jobs[MAX_JOBS];
static int list, device, all, basic, light, slow, verbose, max_jobs = 1, every = 1;
static int running, passed, failed, skipped;

/* Kept in name order, so that two guests agree on it. */
void register_case(struct test_case *test)
{
	struct test_case **at = &cases;

	while (*at && strcmp((*at)->name, test->name) < 0)
		at = &(*at)->next;
	test->next = *at;
	*at = test;
}

static bool applies(const struct test_case *test)
{
	if ((basic && !(test->tags & BASIC)) || (light && test->tags & HEAVY))
		return false;
	if (all)
		return true;
	if (!(test->tags & PAIR) != (role == SINGLE) || !(test->tags & SLOW) != !slow)
		return false;
	if (test->profile)
		return on_sim() && !getenv("SIMNIC_PROFILE");
	if (test->tags & RXE)
		return !on_sim() && getenv("RUSTVERBS_GUEST");
	return on_sim() || !(test->tags & SIM);
}

static bool matches(const char *name, char **patterns)
{
	char glob[256];

	for (char **pattern = patterns; *pattern; pattern++) {
		snprintf(glob, sizeof(glob), "*%s*", *pattern);
		if (!fnmatch(glob, name, 0))
			return true;
	}
	return !*patterns;
}

/* By its name, so that adding a case moves no other into the sample or out of it. */
static bool in_sample(const char *name)
{
	unsigned sum = 0;

	while (*name)
		sum += *name++;
	return sum % every == 0;
}

static void set_environment(const struct test_case *test, int port)
{
	char number[8];

	snprintf(number, sizeof(number), "%d", port);
	/* Stock's name for the setting reaches both providers. */
	setenv("FI_VERBS_DGRAM_NAME_SERVER_PORT", number, 1);
	setenv("FI_PROVIDER", "rustverbs", 0);
	setenv("FI_LOG_LEVEL", "warn", 0);
	/* To start stock's cache, libfabric rewrites munmap, and crashes any thread that is in it. */
	setenv("FI_MR_CACHE_MONITOR", "disabled", 0);
	if (test->profile)
		setenv("SIMNIC_PROFILE", test->profile, 1);
	for (size_t i = 0; i < COUNT(test->env) && test->env[i]; i++)
		putenv((char *)test->env[i]);
}

static void show_where(int fatal)
{
	void *frames[32];

	backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDOUT_FILENO);
	raise(fatal);
}

__attribute__((noreturn)) static void run_case(const struct test_case *test, int output)
{
	int pair_port = PAIR_PORTS + 2 * (passed + failed + skipped);

	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* Some of libfabric's dependencies catch these to write backtrace files. */
	for (const int *fatal = (const int[]){ SIGSEGV, SIGBUS, SIGILL, SIGABRT, 0 }; *fatal; fatal++)
		sigaction(*fatal, &(struct sigaction){ .sa_handler = show_where, .sa_flags = SA_RESETHAND }, NULL);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	alarm(test->timeout ? test->timeout : DEFAULT_TIMEOUT);

	set_environment(test, role == SINGLE ? free_port() : pair_port);
	require(test->needs);
	if (role != SINGLE)
		link_guests(pair_port + 1);
	test->body();
	if (role != SINGLE)
		meet(other_guest);
	close_all();
	if (on_sim())
		check_sim_clean();
	exit(0);
}

static void show_output(int output)
{
	FILE *file = fdopen(dup(output), "r");
	char line[4096];

	rewind(file);
	while (fgets(line, sizeof(line), file))
		printf("    %s", line);
	fclose(file);
}

/* The rest of the first line of a case's output that holds the mark, or NULL. */
static const char *find_in_output(int output, const char *mark)
{
	static char line[4096];
	FILE *file = fdopen(dup(output), "r");
	const char *found = NULL;

	rewind(file);
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, mark);
	fclose(file);
	return found ? found + strlen(mark) : NULL;
}

static void report(const struct job *job, int status)
{
	/* The provider turns a panic into an error code, which a case might take for a refusal. */
	bool panicked = find_in_output(job->output, " panicked at ");
	bool bad = status || panicked;
	const char *reason = status == SIGKILL && !panicked ? find_in_output(job->output, SKIP_MARK) : NULL;

	if (reason) {
		printf("skip %s: %s", job->test->name, reason);
		skipped++;
		return;
	}
	printf("%s %s\n", bad ? "FAIL" : "ok", job->test->name);
	if (bad || verbose) {
		show_output(job->output);
		printf("    after %d ms\n", (int)(now_ms() - job->started));
	}
	if (panicked)
		printf("    the provider panicked\n");
	if (WIFSIGNALED(status))
		printf("    %s\n",
		       WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status)));
	++*(bad ? &failed : &passed);
}

static void wait_until_running(int most)
{
	while (running > most) {
		struct job *job = jobs;
		siginfo_t ended;
		int status;

		/* Not reaped yet, so that the id still names the case's process group. */
		OK(waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT));
		while (job < jobs + running && job->pid != ended.si_pid)
			job++;
		if (job < jobs + running)
			kill(-job->pid, SIGKILL);
		waitpid(ended.si_pid, &status, 0);
		if (job == jobs + running)
			continue;
		report(job, status);
		fflush(stdout);
		close(job->output);
		*job = jobs[--running];
	}
}

static void start(const struct test_case *test)
{
	bool alone = test->tags & (ALONE | LAST | PAIR);

	wait_until_running(alone ? 0 : max_jobs - 1);
	struct job job = { test, 0, memfd_create("output", MFD_CLOEXEC), now_ms() };

	OK(fcntl(job.output, F_SETFL, O_APPEND));
	CHECK_GE(job.pid = fork(), 0);
	if (!job.pid)
		run_case(test, job.output);
	jobs[running++] = job;
	if (alone)
		wait_until_running(0);
}

static bool parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "list", no_argument, &list, 1 },	  { "all", no_argument, &all, 1 },
		{ "basic", no_argument, &basic, 1 },	  { "light", no_argument, &light, 1 },
		{ "verbose", no_argument, &verbose, 1 },  { "pair", required_argument, NULL, 'p' },
		{ "jobs", required_argument, NULL, 'j' }, { "slow", no_argument, &slow, 1 },
		{ "device", no_argument, &device, 1 },	  { "every", required_argument, NULL, 'e' },
		{ 0 },
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 'j')
			max_jobs = atoi(optarg);
		else if (option == 'e')
			every = atoi(optarg);
		else if (option == 'p' && !strcmp(optarg, "server"))
			role = SERVER;
		else if (option == 'p' && !strcmp(optarg, "client"))
			role = CLIENT;
		else if (option)
			return false;
	}
	return every >= 1 && max_jobs >= 1 && max_jobs <= MAX_JOBS && (list || !all);
}

int main(int argc, char **argv)
{
	if (!parse_options(argc, argv)) {
		fputs(usage, stderr);
		return 2;
	}
	if (!list && !on_sim())
		probe_device();
	if (device)
		return printf("%s %d.%d\n", test_device(), FI_MAJOR(fi_version()), FI_MINOR(fi_version())) < 0;
	for (unsigned last = 0; last <= LAST; last += LAST) {
		for (struct test_case *test = cases; test; test = test->next) {
			if ((test->tags & LAST) != last || !applies(test) ||
			    !matches(test->name, argv + optind) || !in_sample(test->name))
				continue;
			if (list)
				puts(test->name);
			else
				start(test);
		}
	}
	if (list)
		return 0;
	wait_until_running(0);
	printf("%d passed, %d failed", passed, failed);
	printf(skipped ? ", %d skipped\n" : "\n", skipped);
	return failed || !(passed + skipped);
}
