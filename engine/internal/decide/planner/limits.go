package planner

import (
	"fmt"
	"maps"
	"slices"

	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// usage is what some nodes count towards their pool's limits and the fleet's totals.
type usage struct {
	scheduling.FleetTotals
	capacity vector
}

func (u usage) plus(other usage, times int) usage {
	return usage{u.Plus(other.FleetTotals, times), slices.Clone(u.capacity).add(other.capacity, times)}
}

func (u usage) of(dim int) int64 {
	if dim == dimNodes {
		return int64(u.Nodes)
	}
	return u.capacity.at(dim)
}

func (p *Planner) usageOf(n *scheduling.Node) usage {
	capacity := p.resources.vector(n.Capacity)
	return usage{scheduling.FleetTotals{Nodes: 1, VCPU: capacity[dimCPU] / 1000, PricePerHour: n.Price}, capacity}
}

func (o *option) usage() usage {
	return usage{scheduling.FleetTotals{Nodes: 1, VCPU: o.Type.VCPU, PricePerHour: o.Price}, o.capacity()}
}

// launchLimits tracks what can forbid a launch: the pools' limits, the subnets' free addresses, the room in capacity
// reservations, and launch policies.
type launchLimits struct {
	*inventory
	prepaid
	// constrained is false if the snapshot has none of these.
	constrained bool
	// policies is nil if there is no launch policy.
	policies scheduling.Policies
	reason   string
	used     map[string]usage
	// addresses counts, by subnet, the addresses that the plan takes.
	addresses map[string]int
	// verdictCaches remembers the launch policies' verdicts for each state of the fleet so far. now is the cache for
	// the present state, or nil if it has yet to be looked up.
	verdictCaches map[string]*verdictCache
	now           *verdictCache
	// deniedSome is true once a launch policy has denied a node. Asking policies is slow, so until then they are asked
	// only about the nodes that the search has chosen.
	deniedSome bool
	// asked counts the calls to launch policies.
	asked int
}

type verdictCache struct {
	fleet    scheduling.Fleet
	verdicts map[int][]scheduling.Denial
}

// blocker says why a node may not be launched. The zero value means that it may be.
type blocker struct {
	reason string
	// limit is the limit that was reached, if the reason is ReasonLimitReached.
	limit limit
}

func (p *Planner) newLaunchLimits(inv *inventory, request Request, without bitset.Set) *launchLimits {
	b := &launchLimits{inventory: inv, reason: request.Reason, used: maps.Clone(p.cluster.usage), addresses: map[string]int{}, verdictCaches: map[string]*verdictCache{}}
	if policies := p.snapshot.Policies; policies != nil && policies.GatesLaunches() {
		b.policies = policies
	}
	b.prepaid, _ = p.newPrepaid(without)
	b.constrained = b.policies != nil || len(p.snapshot.Subnets)+len(p.snapshot.Reservations) > 0
	for _, pool := range p.pools {
		b.constrained = b.constrained || len(pool.limits) > 0
	}
	for _, pool := range p.snapshot.Pools {
		// A policy may read the totals of a pool that has no node yet.
		b.used[pool.Name] = p.cluster.usage[pool.Name]
	}
	for i := range without.All() {
		if n := p.cluster.nodes[i]; n.Pool != "" {
			b.used[n.Pool] = b.used[n.Pool].plus(p.usageOf(n.Node), -1)
		}
	}
	return b
}

// blockerOf says what forbids one more node of an option. The node's pods need the given number of addresses.
func (b *launchLimits) blockerOf(i, addresses int) blocker {
	if found := b.shortage(i, addresses); found.reason != "" || !scheduling.Denied(b.verdict(i)) {
		return found
	}
	b.deniedSome = true
	return blocker{reason: ReasonPolicyDenied}
}

func (b *launchLimits) allows(i, addresses int) bool { return b.blockerOf(i, addresses).reason == "" }

// shortage is like blockerOf, but does not ask the launch policies.
func (b *launchLimits) shortage(i, addresses int) blocker {
	o := &b.options[i]
	if b.full(o.Offering) {
		return blocker{reason: ReasonUnavailable}
	}
	for _, l := range o.pool.limits {
		// A pool that is over its limit for a resource may still launch a node that has none of it.
		if more := o.usage().of(l.dim); more > 0 && b.used[o.pool.Name].of(l.dim)+more > l.max {
			return blocker{ReasonLimitReached, l}
		}
	}
	if o.subnet.ID != "" && b.addresses[o.subnet.ID]+o.addresses(addresses) > o.subnet.FreeAddresses {
		return blocker{reason: ReasonNoAddresses}
	}
	return blocker{}
}

func (b *launchLimits) verdict(i int) []scheduling.Denial {
	if b.policies == nil {
		return nil
	}
	if b.now == nil {
		b.now = b.verdictCache()
	}
	denials, ok := b.now.verdicts[i]
	if !ok {
		denials = b.policies.Launch(b.labelled(i), b.reason, b.now.fleet)
		b.now.verdicts[i] = denials
		b.asked++
	}
	return denials
}

func (b *launchLimits) verdictCache() *verdictCache {
	fleet := scheduling.Fleet{Pools: make(map[string]scheduling.FleetTotals, len(b.used))}
	for name, used := range b.used {
		fleet.Pools[name], fleet.FleetTotals = used.FleetTotals, fleet.Plus(used.FleetTotals, 1)
	}
	key := fmt.Sprint(fleet.Pools)
	if b.verdictCaches[key] == nil {
		b.verdictCaches[key] = &verdictCache{fleet, map[int][]scheduling.Denial{}}
	}
	return b.verdictCaches[key]
}

// affordable returns the options that could be launched for one pod, as far as is known so far.
func (b *launchLimits) affordable(options bitset.Set) bitset.Set {
	if !b.constrained {
		return options
	}
	return options.Filter(func(i int) bool {
		return b.shortage(i, 1).reason == "" && (!b.deniedSome || !scheduling.Denied(b.verdict(i)))
	})
}

// largest returns the most that a new node takes of each thing, whichever of its offers is launched.
func (b *launchLimits) largest(n *bin) usage {
	most := usage{FleetTotals: scheduling.FleetTotals{Nodes: 1}}
	for _, i := range n.offers {
		o := &b.options[i]
		most.VCPU, most.PricePerHour = max(most.VCPU, o.Type.VCPU), max(most.PricePerHour, o.Price)
		most.capacity = most.capacity.atLeast(o.capacity())
	}
	return most
}

// charge counts a node against the limits if times is 1, and takes it back if times is -1. The node counts as the most
// that any of its offers would take.
func (b *launchLimits) charge(n *bin, times int) {
	b.take(b.options[n.offers[0]].Offering, times)
	if !b.constrained {
		// Nothing reads the totals, and a large plan would spend much of its time on them.
		return
	}
	var subnets []string
	addresses := 0
	for _, i := range n.offers {
		o := &b.options[i]
		addresses = max(addresses, o.addresses(n.addresses))
		if o.subnet.ID != "" {
			subnets = appendNew(subnets, o.subnet.ID)
		}
	}
	pool := b.options[n.offers[0]].pool.Name
	b.used[pool] = b.used[pool].plus(b.largest(n), times)
	for _, id := range subnets {
		b.addresses[id] += times * addresses
	}
	b.now = nil
}
