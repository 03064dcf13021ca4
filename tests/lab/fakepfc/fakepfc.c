// SPDX-License-Identifier: GPL-2.0
/*
 * Test NICs with PFC: pfc0 and pfc1, wired to each other like a veth pair, with
 * ethtool counters and IEEE DCB. The counters are made up. In /sys/class/net/IF/fake:
 *
 *   echo rx_prio3_pause 1000 >rate     # per second; several pairs change at one instant
 *   echo rx_prio3_pause 0    >value    # jump or reset
 *   echo NAME...             >names    # another driver's counters; empty: mlx5's again
 *   echo KNOB N              >knob     # see enum knob; reading the file lists them
 *   echo ice                 >profile  # behave as a real driver does: see profiles.c
 *
 * As on mlx5, a priority's pause counters are listed only while PFC is on for it, so
 * `dcb pfc set` changes the number and the positions of the ethtool strings.
 */
#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/module.h>
#include <linux/rtnetlink.h>
#include <linux/sched/signal.h>
#include <net/dcbnl.h>

#define PRIOS IEEE_8021QAZ_MAX_TCS
enum { RX_PACKETS = 1, TX_PACKETS = 4, RX_PAUSE = 5, TX_PAUSE = 7 }; /* indexes into per_prio */
static const char *const per_prio[] = {
	"rx_prio%d_bytes", "rx_prio%d_packets", "rx_prio%d_discards",
	"tx_prio%d_bytes", "tx_prio%d_packets",
	"rx_prio%d_pause", "rx_prio%d_pause_duration",
	"tx_prio%d_pause", "tx_prio%d_pause_duration", "rx_prio%d_pause_transition",
};
static const char *const per_port[] = {
	"rx_pause_ctrl_phy", "tx_pause_ctrl_phy", "rx_discards_phy", "rx_crc_errors_phy",
	"tx_pause_storm_warning_events", "tx_pause_storm_error_events",
};
#define KINDS ((int)ARRAY_SIZE(per_prio))
#define MLX5_COUNTERS (PRIOS * KINDS + (int)ARRAY_SIZE(per_port))
#define COUNTERS (MLX5_COUNTERS + 64)

enum knob {
	SPEED,		/* Mb/s; 0 is unknown */
	CARRIER,
	READ_DELAY_MS,	/* each read of the counters holds the RTNL lock this long */
	READ_ERRNO,	/* each read of the counters fails with this error */
	CACHE_MS,	/* counters move only this often */
	TRAFFIC_PRIO,	/* real packets count on this priority; 8 or more: on none */
	SET_ERRNO,	/* a PFC change reports this error */
	SET_IGNORED,	/* a PFC change has no effect */
	KILL_AT,	/* the caller of the Nth PFC get or set from now gets SIGKILL */
	PEER_PFC,	/* the switch's PFC mask; 256 or more: no peer */
	MELLANOX,	/* the driver calls itself mlx5_core */
	PFC_SETS,	/* how many PFC changes were asked for */
	READS,		/* how many times the counters were read */
	REFUSED,	/* how many times READ_ERRNO was given instead */
	FIRMWARE_DCBX,	/* with a profile: the firmware owns DCBX */
	REFUSALS,	/* how many changes a profile has refused */
	FLAPS,		/* how many times a profile has interrupted the link */
	KNOBS
};
static const char *const knob_names[KNOBS] = {
	"speed", "carrier", "read_delay_ms", "read_errno", "cache_ms", "traffic_prio", "set_errno",
	"set_ignored", "kill_at", "peer_pfc", "mellanox", "pfc_sets", "reads", "refused",
	"firmware_dcbx", "refusals", "flaps",
};

struct counter { char name[ETH_GSTRING_LEN]; u64 base, rate, since_ns; atomic64_t real; };
struct nic { /* under the RTNL lock */
	struct counter counter[COUNTERS];
	int custom; /* how many counters follow mlx5's, which they hide */
	u64 knob[KNOBS];
	struct ieee_pfc pfc;
	struct ieee_ets ets;
	struct dcbnl_buffer buffer;
	struct ethtool_pauseparam pause;
	u16 stall_timeout;
	u8 dcbx;
	/* The rest is for profiles. */
	enum { MLX5, ICE, BNXT } profile;
	int dscp_entries;
	bool has_ets;
	struct ethtool_ops ethtool_ops;
	struct dcbnl_rtnl_ops dcbnl_ops;
};
static struct net_device *devs[2];

static struct nic *nic(struct net_device *dev) { return netdev_priv(dev); }

static u64 value_at(const struct counter *c, u64 now)
{
	return c->base + atomic64_read(&c->real) +
	       (now > c->since_ns ? mul_u64_u64_div_u64(c->rate, now - c->since_ns, NSEC_PER_SEC) : 0);
}

static bool listed(const struct nic *n, int i)
{
	if (n->custom || i >= MLX5_COUNTERS)
		return i >= MLX5_COUNTERS && i < MLX5_COUNTERS + n->custom;
	return i >= PRIOS * KINDS || i % KINDS < RX_PAUSE || n->pfc.pfc_en & BIT(i / KINDS);
}

#define for_each_listed(dev, i) for (i = 0; i < COUNTERS; i++) if (listed(nic(dev), i))

static int get_sset_count(struct net_device *dev, int set)
{
	int i, n = 0;

	if (nic(dev)->knob[READ_ERRNO]) {
		nic(dev)->knob[REFUSED]++;
		return -(int)nic(dev)->knob[READ_ERRNO];
	}
	for_each_listed(dev, i)
		n++;
	return set == ETH_SS_STATS ? n : -EOPNOTSUPP;
}

static void put_string(u8 **out, const char *name)
{
	strscpy((char *)*out, name, ETH_GSTRING_LEN);
	*out += ETH_GSTRING_LEN;
}

static void get_strings(struct net_device *dev, u32 set, u8 *out)
{
	int i;

	for_each_listed(dev, i)
		put_string(&out, nic(dev)->counter[i].name);
}

static void get_stats(struct net_device *dev, struct ethtool_stats *stats, u64 *out)
{
	struct nic *n = nic(dev);
	u64 now, period = n->knob[CACHE_MS] * NSEC_PER_MSEC;
	int i;

	n->knob[READS]++;
	if (n->knob[READ_DELAY_MS])
		msleep(n->knob[READ_DELAY_MS]);
	now = ktime_get_ns();
	for_each_listed(dev, i)
		*out++ = value_at(&n->counter[i], period ? now - now % period : now);
}

static void get_drvinfo(struct net_device *dev, struct ethtool_drvinfo *info)
{
	strscpy(info->driver, nic(dev)->knob[MELLANOX] ? "mlx5_core" : KBUILD_MODNAME, sizeof(info->driver));
	strscpy(info->fw_version, "1.0", sizeof(info->fw_version));
}

static int get_link_ksettings(struct net_device *dev, struct ethtool_link_ksettings *link)
{
	link->base.speed = nic(dev)->knob[SPEED] ?: SPEED_UNKNOWN;
	link->base.duplex = DUPLEX_FULL;
	return 0;
}

static int get_tunable(struct net_device *dev, const struct ethtool_tunable *t, void *data)
{
	if (t->id != ETHTOOL_PFC_PREVENTION_TOUT)
		return -EINVAL;
	*(u16 *)data = nic(dev)->stall_timeout;
	return 0;
}

static int set_tunable(struct net_device *dev, const struct ethtool_tunable *t, const void *data)
{
	u16 ms = t->id == ETHTOOL_PFC_PREVENTION_TOUT ? *(const u16 *)data : 1;

	if (ms == PFC_STORM_PREVENTION_AUTO)
		ms = 100;
	if (ms && (ms < 80 || ms > 8000))
		return -EINVAL;
	nic(dev)->stall_timeout = ms;
	return 0;
}

static void get_pause(struct net_device *dev, struct ethtool_pauseparam *p)
{
	p->rx_pause = nic(dev)->pause.rx_pause;
	p->tx_pause = nic(dev)->pause.tx_pause;
}

static int set_pause(struct net_device *dev, struct ethtool_pauseparam *p) { nic(dev)->pause = *p; return 0; }

static void pfc_step(struct nic *n)
{
	if (n->knob[KILL_AT] && !--n->knob[KILL_AT])
		send_sig(SIGKILL, current, 1);
}

static int getpfc(struct net_device *dev, struct ieee_pfc *pfc)
{
	struct nic *n = nic(dev);
	u64 now = ktime_get_ns();
	int p;

	pfc_step(n);
	*pfc = n->pfc;
	pfc->pfc_cap = PRIOS;
	for (p = 0; p < PRIOS; p++) {
		pfc->requests[p] = value_at(&n->counter[p * KINDS + TX_PAUSE], now);
		pfc->indications[p] = value_at(&n->counter[p * KINDS + RX_PAUSE], now);
	}
	return 0;
}

static int setpfc(struct net_device *dev, struct ieee_pfc *pfc)
{
	struct nic *n = nic(dev);

	pfc_step(n);
	n->knob[PFC_SETS]++;
	if (!n->knob[SET_IGNORED])
		n->pfc = *pfc;
	return -(int)n->knob[SET_ERRNO];
}

static int peer_getpfc(struct net_device *dev, struct ieee_pfc *pfc)
{
	pfc->pfc_cap = PRIOS;
	pfc->pfc_en = nic(dev)->knob[PEER_PFC];
	return nic(dev)->knob[PEER_PFC] > 255 ? -ENODATA : 0;
}

static int getets(struct net_device *dev, struct ieee_ets *ets) { *ets = nic(dev)->ets; return 0; }
static int setets(struct net_device *dev, struct ieee_ets *ets) { nic(dev)->ets = *ets; return 0; }
static int getbuffer(struct net_device *dev, struct dcbnl_buffer *b) { *b = nic(dev)->buffer; return 0; }
static int setbuffer(struct net_device *dev, struct dcbnl_buffer *b) { nic(dev)->buffer = *b; return 0; }
static u8 getdcbx(struct net_device *dev) { return nic(dev)->dcbx; }
static u8 setdcbx(struct net_device *dev, u8 mode) { nic(dev)->dcbx = mode; return 0; }

#include "profiles.c"

static void count_packet(struct net_device *dev, int packets, unsigned int bytes)
{
	u64 prio = READ_ONCE(nic(dev)->knob[TRAFFIC_PRIO]);

	if (prio < PRIOS) {
		atomic64_inc(&nic(dev)->counter[prio * KINDS + packets].real);
		atomic64_add(bytes, &nic(dev)->counter[prio * KINDS + packets - 1].real);
	}
}

static netdev_tx_t xmit(struct sk_buff *skb, struct net_device *dev)
{
	struct net_device *peer = devs[dev == devs[0]];

	count_packet(dev, TX_PACKETS, skb->len);
	count_packet(peer, RX_PACKETS, skb->len);
	skb_orphan(skb);
	dev_forward_skb(peer, skb);
	return NETDEV_TX_OK;
}

static int store_names(struct nic *n, const char *buf)
{
	struct counter *c = &n->counter[MLX5_COUNTERS];
	int used;

	memset(c, 0, sizeof(*c) * (COUNTERS - MLX5_COUNTERS));
	for (n->custom = 0; MLX5_COUNTERS + n->custom < COUNTERS; n->custom++, buf += used)
		if (sscanf(buf, "%31s%n", c[n->custom].name, &used) != 1)
			return 0;
	return -E2BIG;
}

static int store_pair(struct net_device *dev, const char *file, const char *name, u64 number, u64 now)
{
	struct nic *n = nic(dev);
	struct counter *c;
	int i;

	if (!strcmp(file, "knob")) {
		i = match_string(knob_names, KNOBS, name);
		if (i < 0)
			return -ENOENT;
		n->knob[i] = number;
		if (i == CARRIER)
			(number ? netif_carrier_on : netif_carrier_off)(dev);
		return 0;
	}
	/* Backwards, so that a custom name wins over the same name of mlx5's. */
	for (i = MLX5_COUNTERS + n->custom - 1; strcmp(n->counter[i].name, name); i--)
		if (!i)
			return -ENOENT;
	c = &n->counter[i];
	c->base = (strcmp(file, "rate") ? number : value_at(c, now)) - atomic64_read(&c->real);
	c->rate = strcmp(file, "rate") ? c->rate : number;
	c->since_ns = now;
	return 0;
}

static ssize_t store(struct device *d, struct device_attribute *attr, const char *buf, size_t len)
{
	char name[ETH_GSTRING_LEN];
	int used, err = -EINVAL;
	u64 number, now;

	if (!rtnl_trylock())
		return restart_syscall();
	now = ktime_get_ns();
	if (!strcmp(attr->attr.name, "names"))
		err = store_names(nic(to_net_dev(d)), buf);
	else if (!strcmp(attr->attr.name, "profile"))
		err = store_profile(to_net_dev(d), buf);
	else
		for (; sscanf(buf, "%31s %llu%n", name, &number, &used) == 2; buf += used)
			if ((err = store_pair(to_net_dev(d), attr->attr.name, name, number, now)))
				break;
	rtnl_unlock();
	return err ?: len;
}

static ssize_t show_knobs(struct device *d, struct device_attribute *attr, char *buf)
{
	int i, len = 0;

	for (i = 0; i < KNOBS; i++)
		len += sysfs_emit_at(buf, len, "%s %llu\n", knob_names[i], nic(to_net_dev(d))->knob[i]);
	return len;
}

static DEVICE_ATTR(rate, 0200, NULL, store);
static DEVICE_ATTR(value, 0200, NULL, store);
static DEVICE_ATTR(names, 0200, NULL, store);
static DEVICE_ATTR(profile, 0200, NULL, store);
static DEVICE_ATTR(knob, 0600, show_knobs, store);
static struct attribute *attrs[] = {
	&dev_attr_rate.attr, &dev_attr_value.attr, &dev_attr_names.attr, &dev_attr_knob.attr,
	&dev_attr_profile.attr, NULL
};
static const struct attribute_group group = { .name = "fake", .attrs = attrs };
static const struct net_device_ops netdev_ops = { .ndo_start_xmit = xmit, .ndo_set_mac_address = eth_mac_addr };
static const struct ethtool_ops ethtool_ops = {
	.get_drvinfo = get_drvinfo, .get_link = ethtool_op_get_link, .get_strings = get_strings,
	.get_sset_count = get_sset_count, .get_ethtool_stats = get_stats,
	.get_link_ksettings = get_link_ksettings, .get_tunable = get_tunable, .set_tunable = set_tunable,
	.get_pauseparam = get_pause, .set_pauseparam = set_pause,
};
static const struct dcbnl_rtnl_ops dcbnl_ops = {
	.ieee_getpfc = getpfc, .ieee_setpfc = setpfc, .ieee_peer_getpfc = peer_getpfc,
	.ieee_getets = getets, .ieee_setets = setets, .getdcbx = getdcbx, .setdcbx = setdcbx,
	.dcbnl_getbuffer = getbuffer, .dcbnl_setbuffer = setbuffer,
};

static void setup(struct net_device *dev)
{
	struct nic *n = nic(dev);
	int i;

	ether_setup(dev);
	eth_hw_addr_random(dev);
	dev->max_mtu = 9216;
	dev->priv_flags |= IFF_LIVE_ADDR_CHANGE;
	dev->netdev_ops = &netdev_ops;
	dev->ethtool_ops = &ethtool_ops;
	dev->dcbnl_ops = &dcbnl_ops;
	dev->sysfs_groups[0] = &group;
	for (i = 0; i < PRIOS * KINDS; i++)
		snprintf(n->counter[i].name, ETH_GSTRING_LEN, per_prio[i % KINDS], i / KINDS);
	for (; i < MLX5_COUNTERS; i++)
		strscpy(n->counter[i].name, per_port[i - PRIOS * KINDS], ETH_GSTRING_LEN);
	n->knob[SPEED] = SPEED_100000;
	n->knob[CARRIER] = 1;
	n->knob[TRAFFIC_PRIO] = PRIOS;
	n->knob[PEER_PFC] = 256;
	n->pfc.pfc_en = BIT(3);
	n->ets.ets_cap = PRIOS;
	n->buffer.buffer_size[0] = 262144;
	n->buffer.total_size = 524288;
	n->stall_timeout = 8000;
	n->dcbx = DCB_CAP_DCBX_HOST | DCB_CAP_DCBX_VER_IEEE;
}

static void remove_all(void)
{
	int i;

	for (i = 0; i < 2; i++) /* both go before either is freed: each sends to the other */
		if (devs[i] && devs[i]->reg_state == NETREG_REGISTERED)
			unregister_netdev(devs[i]);
	for (i = 0; i < 2; i++)
		if (devs[i])
			free_netdev(devs[i]);
}

static int __init add_all(void)
{
	int i, err = 0;

	for (i = 0; i < 2; i++)
		devs[i] = alloc_netdev(sizeof(struct nic), "pfc%d", NET_NAME_ENUM, setup);
	for (i = 0; i < 2 && !err; i++)
		err = devs[0] && devs[1] ? register_netdev(devs[i]) : -ENOMEM;
	if (err)
		remove_all();
	return err;
}

module_init(add_all);
module_exit(remove_all);
MODULE_DESCRIPTION("Test NICs with PFC counters and DCB");
MODULE_LICENSE("GPL");
