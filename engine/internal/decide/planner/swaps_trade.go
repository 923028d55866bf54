package planner

import (
	"cmp"
	"slices"
)

// The packer leaves little room on a node, so a replica that comes usually overfills it. Other pods must then go back,
// which may in turn overfill the first node. This file looks for a trade of several pods after which both nodes fit.

const (
	// maxOpenings is how many first steps are tried for one pair of nodes, and maxTradeSteps how many steps may follow.
	// A step adds one pod to the trade.
	maxOpenings   = 4
	maxTradeSteps = 24
	// These are the units of work in listing one batch as movable, and in one call to exchange.
	listingWork  = 10
	exchangeWork = 200
)

// trade is the search for pods to exchange between two new nodes. Side 0 is the node that the replica leaves, and the
// replica's batch is its first movable.
type trade struct {
	*swapper
	sides [2]tradeSide
	// unit is the amount of each resource that counts as one in overflow.
	unit []float64
}

type tradeSide struct {
	*swapNode
	// free is what the node would have free after the trade so far. It is negative where the node is overfull.
	free     vector
	movables []movable
}

// movable is a batch that may go to the other node, by its index. taken of its pods are in the trade, up to most.
type movable struct {
	*pendingPods
	at, taken, most int
}

// swapAcrossGroups moves one pod of a batch, with any others that must move to make room. It reports whether it could.
func (sw *swapper) swapAcrossGroups(from *swapNode, at int, to *swapNode) bool {
	replica := from.batches[at]
	if sw.work > maxSwapWork || sw.planned(from.bin).pool != sw.planned(to.bin).pool || !sw.mayPass(replica.pendingPods, from.bin, to.bin) {
		return false
	}
	t := &trade{swapper: sw, sides: [2]tradeSide{{swapNode: from, free: sw.spareRoom(from.bin)}, {swapNode: to, free: sw.spareRoom(to.bin)}}}
	for _, room := range sw.inventory.offers[from.offers[0]].Room {
		t.unit = append(t.unit, float64(max(room, 1)))
	}
	// If a cap keeps the replica out, one may still go in place of a pod that competes with it.
	most := max(1, to.headroom(replica.pendingPods, replica.mayMove(from, to)))
	t.sides[0].movables = []movable{{pendingPods: replica.pendingPods, at: at, most: most}}
	t.findMovables()
	t.take(0, &t.sides[0].movables[0], 1)
	found := t.complete()
	if !found {
		return false
	}
	for i, side := range t.sides {
		side.lightened = true
		for _, c := range side.movables {
			if c.taken > 0 {
				sw.move(side.swapNode, c.at, c.taken, t.sides[1-i].swapNode)
			}
		}
	}
	return true
}

// findMovables lists the batches that may change sides. It leaves out pods with preferences, which the search may
// have met where they are. It lists one batch of a workload at most, so that mayMove holds for the whole trade.
func (t *trade) findMovables() {
	replica := t.sides[0].batches[t.sides[0].movables[0].at]
	listed := []*tally{replica.tally}
	for _, i := range []int{1, 0} {
		side, other := &t.sides[i], t.sides[1-i].swapNode
		t.work += listingWork * len(side.batches)
		for at, b := range side.batches {
			if len(b.preferences) > 0 || slices.Contains(listed, b.tally) || !t.mayPass(b.pendingPods, side.bin, other.bin) {
				continue
			}
			most := b.mayMove(side.swapNode, other)
			if i == 1 && b.competesWith(replica.pendingPods) {
				// Such a pod may fit under its cap once the replica has left. exchange has the last word.
				most = min(most, 1)
			} else {
				most = other.headroom(b.pendingPods, most)
			}
			if most < 1 {
				continue
			}
			side.movables = append(side.movables, movable{pendingPods: b.pendingPods, at: at, most: most})
			if b.tally != nil {
				listed = append(listed, b.tally)
			}
		}
	}
}

// competesWith reports whether either group's pods count towards a cap that the other's need on their node.
func (pp *pendingPods) competesWith(other *pendingPods) bool {
	capped := func(a, b *pendingPods) bool {
		return slices.ContainsFunc(a.nodeCaps, func(c nodeCap) bool { return slices.Contains(b.countsTowards, c.counter) })
	}
	return capped(pp, other) || capped(other, pp)
}

// complete finishes a trade that has only the replica so far, and exchanges its pods. It reports whether it could.
func (t *trade) complete() bool {
	replica := t.sides[0].movables[0].pendingPods
	capped := t.sides[1].headroom(replica, 1) == 0
	if !capped && t.overfull() < 0 {
		return t.exchangeTaken()
	}
	var openings []*movable
	for i := range t.sides[1].movables {
		if c := &t.sides[1].movables[i]; !capped || c.competesWith(replica) {
			openings = append(openings, c)
		}
	}
	slices.SortStableFunc(openings, func(a, b *movable) int { return cmp.Compare(t.overflowAfter(1, a), t.overflowAfter(1, b)) })
	// Pods of one size would all lead to the same result.
	openings = slices.CompactFunc(openings, func(a, b *movable) bool { return slices.Equal(a.need, b.need) })
	for _, opening := range openings[:min(len(openings), maxOpenings)] {
		t.take(1, opening, 1)
		done := t.settle(maxTradeSteps)
		if done {
			return true
		}
		t.take(1, opening, -1)
	}
	return false
}

// settle adds the pod that leaves the least overflow, up to the given number of times, until both nodes fit. It then
// exchanges the pods. It reports whether it did, and otherwise takes back what it added.
func (t *trade) settle(steps int) bool {
	full := t.overfull()
	if full < 0 {
		return t.exchangeTaken()
	}
	var best *movable
	least := 0.0
	for i := range t.sides[full].movables {
		c := &t.sides[full].movables[i]
		if c.taken == c.most {
			continue
		}
		if overflow := t.overflowAfter(full, c); best == nil || overflow < least {
			best, least = c, overflow
		}
	}
	if best == nil || steps == 0 {
		return false
	}
	t.take(full, best, 1)
	done := t.settle(steps - 1)
	if !done {
		t.take(full, best, -1)
	}
	return done
}

// overfull returns a side whose node has too little room after the trade so far, or -1.
func (t *trade) overfull() int {
	for i := range t.sides {
		if slices.Min(t.sides[i].free) < 0 {
			return i
		}
	}
	return -1
}

// overflowAfter sums how far both nodes would be overfull if one more of a batch's pods left the given side.
func (t *trade) overflowAfter(side int, c *movable) float64 {
	t.work++
	overflow := 0.0
	for dim, unit := range t.unit {
		n := c.need.at(dim)
		overflow += float64(max(0, -t.sides[side].free[dim]-n)+max(0, n-t.sides[1-side].free[dim])) / unit
	}
	return overflow
}

func (t *trade) take(side int, c *movable, n int) {
	c.taken += n
	t.sides[side].free.add(c.need, n)
	t.sides[1-side].free.add(c.need, -n)
}

func (t *trade) exchangeTaken() bool {
	t.work += exchangeWork
	var leaving [2][]share
	for i, side := range t.sides {
		for _, c := range side.movables {
			if c.taken > 0 {
				leaving[i] = append(leaving[i], share{pendingPods: c.pendingPods, count: c.taken})
			}
		}
	}
	return t.exchange(t.sides[0].bin, t.sides[1].bin, leaving[0], leaving[1])
}
