/* Remembers what a case has opened, and releases it in an order that libfabric allows. */
#include "harness.h"

enum stage { GROUP, ENDPOINT, SHARED, DOMAIN_CHILD, DOMAIN, EQ, FABRIC, INFO, MEMORY, STAGES };

struct owned {
	void *object;
	struct owned *next;
};

static struct owned *owned[STAGES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static enum stage stage_of(const struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_MC:
		return GROUP;
	case FI_CLASS_EP:
		return ENDPOINT;
	case FI_CLASS_PEP:
	case FI_CLASS_SRX_CTX:
	case FI_CLASS_STX_CTX:
		return SHARED;
	case FI_CLASS_DOMAIN:
		return DOMAIN;
	case FI_CLASS_EQ:
		return EQ;
	case FI_CLASS_FABRIC:
		return FABRIC;
	default:
		return DOMAIN_CHILD;
	}
}

static void *own(enum stage stage, void *object)
{
	struct owned *entry = malloc(sizeof(*entry));

	CHECK(entry && object);
	pthread_mutex_lock(&lock);
	*entry = (struct owned){ object, owned[stage] };
	owned[stage] = entry;
	pthread_mutex_unlock(&lock);
	return object;
}

void own_fid(struct fid *fid)
{
	own(stage_of(fid), fid);
}

struct fid *disown_fid(struct fid *fid)
{
	struct owned **at = &owned[stage_of(fid)], *entry;

	pthread_mutex_lock(&lock);
	while (*at && (*at)->object != fid)
		at = &(*at)->next;
	if ((entry = *at))
		*at = entry->next;
	pthread_mutex_unlock(&lock);
	free(entry);
	return fid;
}

struct fi_info *own_info(struct fi_info *info)
{
	return own(INFO, info);
}

void *zeroed(size_t size)
{
	return own(MEMORY, calloc(1, size));
}

void close_all(void)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		for (struct owned *entry; (entry = owned[stage]); free(entry)) {
			owned[stage] = entry->next;
			if (stage == MEMORY)
				free(entry->object);
			else if (stage == INFO)
				fi_freeinfo(entry->object);
			else
				OK(fi_close(entry->object));
		}
	}
}
