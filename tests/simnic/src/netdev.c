/* The network interfaces that the process sees: lo, and one for each port. */
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>

#include "cm.h"

struct interface {
	struct ifaddrs public;
	union address address, netmask;
};

static struct ifaddrs **add(struct ifaddrs **link, struct interface *entry, const char *name,
			    unsigned flags, const union ibv_gid *ip)
{
	address_from_ip(&entry->address, ip);
	entry->netmask = entry->address;
	if (gid_is_ipv4(ip))
		entry->netmask.in.sin_addr.s_addr =
			htobe32(flags & IFF_LOOPBACK ? IN_CLASSA_NET : IN_CLASSC_NET);
	else
		memset(&entry->netmask.in6.sin6_addr, 0xff, sizeof(struct in6_addr));
	entry->public = (struct ifaddrs){
		.ifa_name = (char *)name,
		.ifa_flags = flags | IFF_UP,
		.ifa_addr = &entry->address.any,
		.ifa_netmask = &entry->netmask.any,
	};
	*link = &entry->public;
	return &entry->public.ifa_next;
}

int getifaddrs(struct ifaddrs **list)
{
	if (enter(SIMNIC_getifaddrs))
		return -1;

	struct interface *entry = heap_zalloc((1 + 2 * MAX_PORTS) * sizeof(*entry));
	union ibv_gid loopback = gid_from_ipv4((struct in_addr){ htobe32(INADDR_LOOPBACK) });

	list = add(list, entry++, "lo", IFF_LOOPBACK | IFF_RUNNING, &loopback);
	for (const struct port *port = profile.ports; port < profile.ports + profile.port_count; port++)
		for (unsigned i = 0; i < port->ip_count; i++)
			list = add(list, entry++, port->netdev,
				   IFF_MULTICAST | (port->down ? 0 : IFF_RUNNING), &port->ips[i]);
	return 0;
}

void freeifaddrs(struct ifaddrs *list)
{
	heap_free(list);
}

unsigned if_nametoindex(const char *name)
{
	profile_load();
	for (unsigned i = 0; i < profile.port_count; i++)
		if (!strcmp(profile.ports[i].netdev, name))
			return profile.ports[i].ifindex;
	return ((__typeof__(if_nametoindex) *)dlsym(RTLD_NEXT, __func__))(name);
}

char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
	profile_load();
	for (unsigned i = 0; i < profile.port_count; i++)
		if (profile.ports[i].ifindex == index)
			return strcpy(name, profile.ports[i].netdev);
	return ((__typeof__(if_indextoname) *)dlsym(RTLD_NEXT, __func__))(index, name);
}
