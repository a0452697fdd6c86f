/* Finds the rig from the environment and the loaded libraries. */
#include <netinet/in.h>
#include <time.h>

#include "harness.h"

static const char *setting(const char *name, const char *otherwise)
{
	const char *value = getenv(name);

	return value && *value ? value : otherwise;
}

/* Asked once: a search that fails allocates, and some cases count allocations. */
bool on_sim(void)
{
	static _Atomic int answer = -1;

	if (answer < 0)
		answer = simnic() != NULL;
	return answer;
}

bool has_profile(const char *name)
{
	return on_sim() && simnic()->has_profile(name);
}

void check_sim_clean(void)
{
	CHECK_EQ(simnic()->violations(), 0);
	for (enum simnic_object kind = 0; kind < SIMNIC_ANY_OBJECT; kind++)
		if (simnic()->live(kind))
			FAIL("leaked %d of simnic_object %d", (int)simnic()->live(kind), kind);
}

const char *provider_name(void)
{
	return setting("FI_PROVIDER", "rustverbs");
}

const char *test_addr(void)
{
	return setting("RUSTVERBS_TEST_ADDR", SIMNIC_ADDR);
}

const char *test_addr6(void)
{
	require(DEV_IPV6);
	return setting("RUSTVERBS_TEST_ADDR6", SIMNIC_ADDR6);
}

int name_server_port(void)
{
	return atoi(setting("FI_VERBS_DGRAM_NAME_SERVER_PORT", "0"));
}

int free_port(void)
{
	/* Neighbouring processes start far enough apart not to pick each other's. */
	static unsigned taken;

	for (int tries = 0; tries < 1000; tries++) {
		int port = 10000 + (getpid() * 16u + taken++) % 22000;
		struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
		int fd = socket(AF_INET, SOCK_STREAM, 0);
		int refused = bind(fd, (struct sockaddr *)&any, sizeof(any));

		close(fd);
		if (!refused)
			return port;
	}
	FAIL("no free TCP port");
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

void sleep_ms(int ms)
{
	usleep(ms * 1000);
}

bool keep_waiting(int64_t deadline)
{
	usleep(50);
	return now_ms() < deadline;
}
