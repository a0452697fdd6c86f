/* Loads libfabric as a plug-in host does, privately and more than once, and sends a datagram. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#define NEED(condition) ((condition) ? (void)0 : (fprintf(stderr, "not true: %s\n", #condition), exit(1)))
#define SYMBOL(library, name) ((__typeof__(&name))dlsym(library, #name))

static void send_to_self(struct fid_domain *domain, struct fi_info *info)
{
	static char buf[16];
	struct fi_cq_entry entry;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_ep *ep;
	struct fid_mr *mr;
	char name[64];
	size_t len = sizeof(name);
	fi_addr_t self;
	ssize_t result;

	NEED(!fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &cq, NULL));
	NEED(!fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	NEED(!fi_mr_reg(domain, memset(buf, 0, sizeof(buf)), sizeof(buf), FI_RECV, 0, 0, 0, &mr, NULL));
	NEED(!fi_endpoint(domain, info, &ep, NULL));
	NEED(!fi_ep_bind(ep, &av->fid, 0) && !fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	NEED(!fi_enable(ep) && !fi_getname(&ep->fid, name, &len));
	NEED(fi_av_insert(av, name, 1, &self, 0, NULL) == 1);
	NEED(!fi_recv(ep, buf, sizeof(buf), fi_mr_desc(mr), FI_ADDR_UNSPEC, buf));
	NEED(!fi_inject(ep, "hello", 6, self));
	while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		continue;
	NEED(result == 1 && !strcmp(buf, "hello"));
	NEED(!fi_close(&ep->fid) && !fi_close(&mr->fid) && !fi_close(&av->fid) && !fi_close(&cq->fid));
}

static void use(void *library)
{
	struct fi_info *info, *hints = SYMBOL(library, fi_dupinfo)(NULL);
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_DGRAM;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	NEED(!SYMBOL(library, fi_getinfo)(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	NEED(!strcmp(info->fabric_attr->prov_name, "rustverbs"));
	NEED(!SYMBOL(library, fi_fabric)(info->fabric_attr, &fabric, NULL));
	NEED(!fi_domain(fabric, info, &domain, NULL));
	send_to_self(domain, info);
	NEED(!fi_close(&domain->fid) && !fi_close(&fabric->fid));
	SYMBOL(library, fi_freeinfo)(info);
	SYMBOL(library, fi_freeinfo)(hints);
}

int main(void)
{
	int rounds = 0;

	NEED(!dlsym(RTLD_DEFAULT, "fi_getinfo"));
	for (; rounds < 2; rounds++) {
		void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);

		NEED(library);
		use(library);
		NEED(!dlclose(library));
	}
	printf("%d\n", rounds);
	return 0;
}
