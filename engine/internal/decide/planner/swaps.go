package planner

import (
	"slices"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// This file spreads replicas for nothing, by swapping pods between the new nodes of a finished search. In a large plan
// that is usually enough, and it is much quicker than searching again. goals.go deals with what it leaves.

const (
	// nodesTried is about how many nodes are sampled as a place for one replica.
	nodesTried = 64
	// maxSwapWork bounds the work of all the swaps across groups together. One unit is one call to overflowAfter.
	maxSwapWork = 5_000_000
)

// swapper knows which pods are on each new node. A search itself knows only how many of each group are there, and one
// group may have pods of many workloads.
type swapper struct {
	*search
	nodes []*swapNode
	// holders lists, for each group's pods, the nodes that had some of them at the start.
	holders map[*pendingPods][]*swapNode
	// tallies are indexed by workload. The entry is nil for a workload that is not to be spread.
	tallies []*tally
	// reordered are the groups that have had a pod moved.
	reordered map[*group]bool
	// turn changes with each sample of nodes, so that the swaps do not all go to the same few.
	turn int
	work int
}

type swapNode struct {
	*bin
	zone    int32
	batches []batch
	// lightened is true if the node's load may have fallen.
	lightened bool
}

// batch is pods on one node that are of the same group and workload. tally is nil if they need not be spread.
type batch struct {
	*pendingPods
	tally *tally
	pods  []scheduling.Pod
}

// tally follows where the replicas of one workload are.
type tally struct {
	// most is how many of them one node may hold, and minZones is how many zones they should be in.
	most, minZones int
	inZone         zoneCounts
	// nodes are the new nodes that have, or had, some of them.
	nodes []*swapNode
}

// spreadBySwapping spreads the workloads that are crowded on a new node or in a zone, as far as swaps can do that.
// No swap makes another workload less spread.
func (s *search) spreadBySwapping() {
	if len(s.bought) < 2 || s.allSpread() {
		return
	}
	sw := s.newSwapper()
	for _, t := range sw.tallies {
		if t != nil {
			sw.spread(t)
		}
	}
	if len(sw.reordered) == 0 {
		return
	}
	sw.reorderPods()
	s.findLayouts()
	for _, n := range sw.nodes {
		if n.lightened {
			s.downsize(n.bin)
		}
	}
	// The swaps relied on the planned zones, so those must now hold.
	s.separateAllZones(false)
}

func (s *search) newSwapper() *swapper {
	sw := &swapper{search: s, holders: map[*pendingPods][]*swapNode{}, tallies: make([]*tally, len(s.workloads.all)), reordered: map[*group]bool{}}
	for i, l := range s.layouts {
		if w := s.workloads.all[i]; w.wantsSpread() {
			sw.tallies[i] = s.newTally(w, l)
		}
	}
	s.handOut(func(b *bin, pp *pendingPods, pods []scheduling.Pod) {
		if b.node != isNew {
			return
		}
		if len(sw.nodes) == 0 || sw.nodes[len(sw.nodes)-1].bin != b {
			sw.nodes = append(sw.nodes, &swapNode{bin: b, zone: s.plannedZone(b), batches: make([]batch, 0, len(b.shares))})
		}
		n := sw.nodes[len(sw.nodes)-1]
		sw.holders[pp] = append(sw.holders[pp], n)
		for w, run := range s.workloads.runs(pods) {
			var t *tally
			if w != nil {
				t = sw.tallies[w.index]
			}
			n.receive(batch{pp, t, run})
		}
	})
	return sw
}

func (s *search) newTally(w *workload, l layout) *tally {
	t := &tally{inZone: zoneCounts{}}
	replicas := l.elsewhere
	for _, h := range l.bins {
		replicas += h.replicas
		t.inZone.add(s.plannedZone(h.bin), h.replicas)
	}
	t.most, t.minZones = half(replicas), min(2, replicas, len(s.inventory.zones()))
	if w.oneNode {
		t.most = replicas
	}
	if w.oneZone {
		t.minZones = 1
	}
	return t
}

// mayMove returns how many replicas can go from one node to another without the workload becoming less spread.
func (t *tally) mayMove(from, to *swapNode) int {
	most := t.most - to.replicasOf(t)
	if from.zone != to.zone && t.inZone[to.zone] > 0 && len(t.inZone) <= t.minZones {
		most = min(most, t.inZone[from.zone]-1)
	}
	return most
}

func (n *swapNode) replicasOf(t *tally) (replicas int) {
	for i := range n.batches {
		if n.batches[i].tally == t {
			replicas += len(n.batches[i].pods)
		}
	}
	return replicas
}

func (n *swapNode) receive(b batch) {
	if t := b.tally; t != nil && (len(t.nodes) == 0 || t.nodes[len(t.nodes)-1] != n) {
		t.nodes = append(t.nodes, n)
	}
	n.batches = append(n.batches, b)
}

// spread moves replicas off each of the workload's nodes for as long as that spreads it better.
func (sw *swapper) spread(t *tally) {
	for _, from := range t.nodes {
		for moved := true; moved; {
			moved = false
			if len(t.inZone) < t.minZones {
				moved = sw.moveReplica(t, from, true)
			}
			if !moved && from.replicasOf(t) > t.most {
				moved = sw.moveReplica(t, from, false)
			}
		}
	}
}

// moveReplica moves one of a workload's replicas off a node, and reports whether it could. It first tries the nodes
// that hold the same group, because two pods of one group can always trade places.
func (sw *swapper) moveReplica(t *tally, from *swapNode, toOtherZone bool) bool {
	at := slices.IndexFunc(from.batches, func(b batch) bool { return b.tally == t && len(b.pods) > 0 })
	if at < 0 {
		return false
	}
	try := func(nodes []*swapNode, swap func(from *swapNode, at int, to *swapNode) bool) (swapped bool) {
		sw.turn++
		stride := max(1, len(nodes)/nodesTried)
		for i := 0; i < len(nodes) && !swapped; i += stride {
			to := nodes[(sw.turn+i)%len(nodes)]
			if to != from && (!toOtherZone || to.zone != from.zone) && t.mayMove(from, to) > 0 {
				swapped = swap(from, at, to)
			}
		}
		return swapped
	}
	moved := try(sw.holders[from.batches[at].pendingPods], sw.swapWithinGroup)
	if !moved {
		moved = try(sw.nodes, sw.swapAcrossGroups)
	}
	return moved
}

// swapWithinGroup trades one pod of a batch for a pod of the same group and another workload. Neither bin changes.
func (sw *swapper) swapWithinGroup(from *swapNode, at int, to *swapNode) bool {
	replica := from.batches[at]
	partner := slices.IndexFunc(to.batches, func(b batch) bool {
		return b.pendingPods == replica.pendingPods && b.tally != replica.tally && b.mayMove(to, from) > 0
	})
	if partner < 0 {
		return false
	}
	sw.move(from, at, 1, to)
	sw.move(to, partner, 1, from)
	return true
}

// mayMove returns how many of the batch's pods can go from one node to another without harm to their workload's spread.
func (b batch) mayMove(from, to *swapNode) int {
	if b.tally == nil || len(b.pods) == 0 {
		return len(b.pods)
	}
	return min(len(b.pods), b.tally.mayMove(from, to))
}

// move records that n pods of a batch have gone to another node.
func (sw *swapper) move(from *swapNode, at, n int, to *swapNode) {
	moved := from.batches[at]
	moved.pods, from.batches[at].pods = moved.pods[:n], moved.pods[n:]
	to.receive(moved)
	sw.reordered[moved.group] = true
	if moved.tally != nil {
		moved.tally.inZone.add(from.zone, -n)
		moved.tally.inZone.add(to.zone, n)
	}
}

// reorderPods puts each group's pods in the order in which report hands them to their new nodes.
func (sw *swapper) reorderPods() {
	for g := range sw.reordered {
		// The batches still point at the old order, which may also be the request's own slice.
		g.unassigned = slices.Clone(g.unassigned)
	}
	nodes := sw.nodes
	sw.handOut(func(b *bin, pp *pendingPods, places []scheduling.Pod) {
		if b.node != isNew || !sw.reordered[pp.group] {
			return
		}
		for nodes[0].bin != b {
			nodes = nodes[1:]
		}
		for i := range nodes[0].batches {
			if held := &nodes[0].batches[i]; held.pendingPods == pp {
				n := copy(places, held.pods)
				places, held.pods = places[n:], held.pods[n:]
			}
		}
	})
}

// downsize plans a new node that has lost some load as a cheaper type in the same zone, if one now holds it. It leaves
// a plan with prepaid capacity alone, since a lower list price may add more to that bill.
func (s *search) downsize(b *bin) {
	inv, was := s.inventory, s.planned(b)
	if len(inv.supplies) > 0 {
		return
	}
	s.limits.charge(b, -1)
	defer s.limits.charge(b, 1)
	for i := range b.allowed.All() {
		o := &inv.options[i]
		if o.Cost >= was.Cost {
			return
		}
		if !b.load.fits(o.room.free) || o.Zone != was.Zone || o.spot() != was.spot() || !inv.sameLaunch(i, b.offers[0]) {
			continue
		}
		if offers := s.withMinValues(b, i); offers != nil && s.limits.allows(i, b.addresses) {
			b.offers = offers
			return
		}
	}
}
