/* Runs each case in a child process and prints the tally. */
#include <sys/wait.h>
#include <unistd.h>

#include "selftest.h"

static struct test_case {
	const char *name, *profile;
	void (*run)(void);
	unsigned violations;
} cases[64];
static size_t case_count;

const struct simnic *nic;

void add_case(const char *name, void (*run)(void), const char *profile, unsigned violations)
{
	REQUIRE(case_count < sizeof(cases) / sizeof(*cases));
	cases[case_count++] = (struct test_case){ name, profile, run, violations };
}

static bool passes(const struct test_case *test)
{
	int status;

	fflush(stdout);
	if (!fork()) {
		alarm(60);
		setenv("SIMNIC_PROFILE", test->profile, 1);
		REQUIRE(!test->violations || freopen("/dev/null", "w", stderr));
		test->run();
		REQUIRE(nic->violations() == test->violations);
		exit(0);
	}
	return wait(&status) > 0 && status == 0;
}

int main(void)
{
	size_t passed = 0;

	REQUIRE(nic = simnic());
	for (const struct test_case *test = cases; test < cases + case_count; test++) {
		bool ok = passes(test);

		printf("%s %s\n", ok ? "ok" : "FAIL", test->name);
		passed += ok;
	}
	printf("%zu passed, %zu failed\n", passed, case_count - passed);
	return passed != case_count;
}
