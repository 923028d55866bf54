package planner

import (
	"math"
	"slices"

	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/decide/planner/pack"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// bin is a node, new or existing, that the plan puts pods on.
type bin struct {
	// node is an index into the cluster's nodes, or isNew.
	node   int
	shares []share
	// kept are the pods that stay here because an earlier plan put them here. The shares count them too.
	kept []scheduling.Pod
	// load is the sum of the pods' resources, and addresses is the number of subnet addresses that they need.
	load        vector
	addresses   int
	binCounters []binCounter

	// allowed are the options that all of a new node's pods may use. Bins share these sets, so replace it and never
	// edit it.
	allowed bitset.Set
	// offers holds the planned option first, and then its alternatives so far.
	offers []int
	// passedOver are the spot options that diversifySpot turned down. It may be nil.
	passedOver bitset.Set
	// cramped are the options that addHeadroom turned down, and may be nil. extraPrice is what it added to the price.
	cramped    bitset.Set
	extraPrice float64
	// supply is set for a new node that was picked because it is paid for already.
	supply *supply
	// mergeable is true for a new node that was planned apart from the others, so that mergeNodes should look at it.
	mergeable bool
}

const isNew = -1

// share is the pods of one group that are in a bin.
type share struct {
	*pendingPods
	// count is their number, and kept is how many of them an earlier plan put here.
	count, kept int
}

// binCounter is the value of one counter in one bin. It counts only planned pods.
type binCounter struct {
	counter *counter
	count   int
	// hard is the lowest cap that the bin's pods require for the counter, and soft is the lowest that they prefer.
	hard, soft int
}

// counter counts some pods on each node, such as the pods that a selector matches or the users of a host port.
// Constraints on the key kubernetes.io/hostname are caps on counters.
type counter struct {
	id      int
	running perNode
	// runningTotal counts the running pods on all nodes, and total adds the planned pods to that.
	runningTotal, total int
	// dependents are the pods whose affinity needs a counted pod on their own node.
	dependents []*pendingPods
}

// nodeCap is the most that a counter may reach on a pod's node. The count includes the pod itself.
type nodeCap struct {
	*counter
	max int
	// term is the constraint behind the cap. It is nil for a host port, and for devices.
	term *term
}

func (c nodeCap) soft() bool { return c.term != nil && c.term.soft }

func (b *bin) binCounter(c *counter) *binCounter {
	for i := range b.binCounters {
		if b.binCounters[i].counter == c {
			return &b.binCounters[i]
		}
	}
	return nil
}

func (b *bin) ensureBinCounter(c *counter) *binCounter {
	if m := b.binCounter(c); m != nil {
		return m
	}
	b.binCounters = append(b.binCounters, binCounter{c, 0, math.MaxInt32, math.MaxInt32})
	return &b.binCounters[len(b.binCounters)-1]
}

func (b *bin) count(c *counter) int {
	n := c.running[b.node]
	if m := b.binCounter(c); m != nil {
		n += m.count
	}
	return n
}

// headroom returns how many of the pods, up to most, the caps on counters allow in the bin. Pods that have had to give
// up a preference of their own also ignore the preferences of the pods already there.
func (b *bin) headroom(pp *pendingPods, most int) int {
	for _, c := range pp.nodeCaps {
		slack := c.max - b.count(c.counter)
		if slack < 0 {
			return 0
		}
		if slices.Contains(pp.countsTowards, c.counter) {
			most = min(most, slack)
		}
	}
	for _, c := range pp.countsTowards {
		if m := b.binCounter(c); m != nil && pp.relaxed {
			most = min(most, m.hard-b.count(c))
		} else if m != nil {
			most = min(most, min(m.hard, m.soft)-b.count(c))
		}
	}
	return max(most, 0)
}

func (b *bin) add(pp *pendingPods, n int) {
	if last := len(b.shares) - 1; last >= 0 && b.shares[last].pendingPods == pp {
		b.shares[last].count += n
	} else {
		b.shares = append(b.shares, share{pendingPods: pp, count: n})
	}
	b.load = b.load.add(pp.need, n)
	b.addresses += n * pp.addresses
	for _, c := range pp.countsTowards {
		b.ensureBinCounter(c).count += n
	}
	for _, c := range pp.nodeCaps {
		if m := b.ensureBinCounter(c.counter); c.soft() {
			m.soft = min(m.soft, c.max)
		} else {
			m.hard = min(m.hard, c.max)
		}
	}
}

// takeBack removes the n pods that were added last.
func (b *bin) takeBack(n int) {
	shares := slices.Clone(b.shares)
	shares[len(shares)-1].count -= n
	b.shares, b.load, b.addresses, b.binCounters = nil, nil, 0, nil
	for _, s := range shares {
		if s.count > 0 {
			b.add(s.pendingPods, s.count)
			b.shares[len(b.shares)-1].kept += s.kept
		}
	}
}

// copyForTrial returns a copy of a new node, which the caller may change freely.
func (b *bin) copyForTrial() *bin {
	return &bin{
		node: isNew, shares: slices.Clone(b.shares), load: slices.Clone(b.load), addresses: b.addresses,
		binCounters: slices.Clone(b.binCounters), allowed: b.allowed, supply: b.supply, mergeable: true,
	}
}

func (b *bin) priority() int32 {
	highest := int32(math.MinInt32)
	for _, s := range b.shares {
		highest = max(highest, s.priority)
	}
	return highest
}

// item describes the pods for the packer.
func (pp *pendingPods) item(count, set int) pack.Item {
	it := pack.Item{Demand: pp.need, Count: count, Set: set}
	for _, c := range pp.countsTowards {
		it.Adds = append(it.Adds, c.id)
	}
	for _, c := range pp.nodeCaps {
		it.Caps = append(it.Caps, pack.Cap{Counter: c.id, Max: c.max})
	}
	return it
}
