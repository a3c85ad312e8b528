/* The node's Ethernet interfaces and RDMA ports. */
#include <net/if_arp.h>

#include "daemon/collect/counter_files.h"
#include "daemon/collect/traffic.h"

/* The kernel gives a port's data in words. */
#define INFINIBAND_WORD_BYTES 4

static const struct measurement ethernet_measurements[] = {
    {"network.ethernet_received_bytes", MEASUREMENT_SUM, "Received over Ethernet", .of = OF_NODE},
    {"network.ethernet_sent_bytes", MEASUREMENT_SUM, "Sent over Ethernet", .of = OF_NODE},
    {"network.alone_ns", MEASUREMENT_SUM, .title = "Alone on the node"},
};

/* Only hardware has a `device`, which leaves out loopback, bonds, VLANs, bridges and tunnels. IPoIB
 * has another type. A virtual function that backs a paravirtual interface is counted by that. */
static void scan_ethernet(struct traffic *traffic)
{
    AUTO_GLOB glob_t found = counter_glob(node_root(), "/sys/class/net/*/device");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *folder = found.gl_pathv[i];
        *strrchr(folder, '/') = '\0';
        AUTO_GLOB glob_t masters = counter_glob(folder, "/master/device");
        uint64_t type, values[TRAFFIC_COUNTERS] = {0};
        int r = counter_read(folder, "type", &type);
        if (masters.gl_pathc > 0 || (r == 0 && type != ARPHRD_ETHER))
            continue;
        if (r < 0 || counter_read(folder, "statistics/rx_bytes", &values[0]) < 0 ||
            counter_read(folder, "statistics/tx_bytes", &values[1]) < 0)
            traffic_fail(traffic, NULL);
        else
            traffic_note(traffic, folder, values, UINT64_MAX);
    }
}

/* It is never absent, since it has the time alone to give. */
static struct traffic ethernet = {2, scan_ethernet,
                                  .none = "hpcd sees no physical Ethernet interface"};
TRAFFIC_COLLECTOR(ethernet);

static const struct measurement infiniband_measurements[] = {
    {"network.infiniband_received_bytes", MEASUREMENT_SUM, "Received over InfiniBand",
     .of = OF_NODE},
    {"network.infiniband_sent_bytes", MEASUREMENT_SUM, "Sent over InfiniBand", .of = OF_NODE},
};

/* A port with no extended counters has 32 bits, and they stop at their maximum. */
static void scan_infiniband(struct traffic *traffic)
{
    AUTO_GLOB glob_t found = counter_glob(node_root(), "/sys/class/infiniband/*/ports/*/counters");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        uint64_t received, sent;
        if (counter_read(folder, "port_rcv_data", &received) < 0 ||
            counter_read(folder, "port_xmit_data", &sent) < 0)
            traffic_fail(traffic, NULL);
        else if (received == UINT32_MAX || sent == UINT32_MAX)
            traffic_fail(traffic, "a port's 32-bit counter is stuck at its maximum");
        else
            traffic_note(traffic, folder,
                         (uint64_t[TRAFFIC_COUNTERS]){received * INFINIBAND_WORD_BYTES,
                                                      sent * INFINIBAND_WORD_BYTES},
                         UINT64_MAX);
    }
}

static const char *infiniband_absent(void)
{
    return node_has("/sys/class/infiniband") ? NULL : "the node has no InfiniBand";
}

static struct traffic infiniband = {2, scan_infiniband, .none = "no InfiniBand port has counters"};
TRAFFIC_COLLECTOR(infiniband, .absent = infiniband_absent);
