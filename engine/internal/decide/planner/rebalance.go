package planner

import (
	"slices"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

// maxRebalanceWork bounds the moves and swaps that rebalance considers.
const maxRebalanceWork = 2_000_000

// rebalance evens out, over the new nodes, the pods that prefer not to share a node. It moves them into spare room or
// swaps them with other pods, and changes no node, so it costs nothing. A search with the preference as a goal meets it
// wholly or not at all, and this gets what can be had in between.
func (s *search) rebalance() {
	if len(s.bought) < 2 {
		return
	}
	work := 0
	for _, g := range s.queue {
		if !g.prefersOwnNode() || work > maxRebalanceWork {
			continue
		}
		counts := make([]int, len(s.bought))
		for i, b := range s.bought {
			counts[i] = b.podsOf(g)
			work += len(b.shares)
		}
		for from := range s.bought {
			preferences := s.planned(s.bought[from]).pool.Preferences
			if counts[from] < 2 || preferences == v1alpha1.PreferencesIgnore {
				continue
			}
			s.thinOut(g, from, counts, &work)
		}
	}
}

// thinOut passes the group's pods from one new node to those that have at least two fewer, the emptiest first.
func (s *search) thinOut(g *group, from int, counts []int, work *int) {
	refused := make([]bool, len(counts))
	for most := 0; most+2 <= counts[from]; most++ {
		for to, b := range s.bought {
			if *work > maxRebalanceWork || most+2 > counts[from] {
				return
			}
			*work++
			if counts[to] != most || refused[to] {
				continue
			}
			*work += len(b.shares)
			passed := s.passOne(g, s.bought[from], b)
			if passed {
				counts[from], counts[to] = counts[from]-1, counts[to]+1
			}
			refused[to] = !passed
		}
	}
}

// prefersOwnNode reports whether the group's pods prefer not to share a node with each other.
func (g *group) prefersOwnNode() bool {
	return slices.ContainsFunc(g.preferences, func(p preference) bool {
		return p.term != nil && p.term.kind != podAffinity && p.term.onHost() && g.countsIn(p.term) == 1
	})
}

func (b *bin) podsOf(g *group) int {
	pods := 0
	for _, share := range b.shares {
		if share.group == g {
			pods += share.count
		}
	}
	return pods
}

// passOne moves one of the group's pods between two new nodes, in exchange for another pod if there is no room for it.
// It reports whether it could.
func (s *search) passOne(g *group, from, to *bin) bool {
	pod := from.shares[slices.IndexFunc(from.shares, func(sh share) bool { return sh.group == g })].pendingPods
	if s.planned(from).pool != s.planned(to).pool || !s.mayPass(pod, from, to) {
		return false
	}
	partners := []*pendingPods{nil}
	for _, share := range to.shares {
		if share.group != g {
			partners = append(partners, share.pendingPods)
		}
	}
	for _, partner := range partners {
		if !s.hasRoomAfter(to, pod, partner) || !s.hasRoomAfter(from, partner, pod) || partner != nil && !s.mayReturn(partner, to, from) {
			continue
		}
		var returning []share
		if partner != nil {
			returning = []share{{pendingPods: partner, count: 1}}
		}
		exchanged := s.exchange(from, to, []share{{pendingPods: pod, count: 1}}, returning)
		if exchanged {
			return true
		}
	}
	return false
}

// mayReturn reports whether a pod can be given in exchange without being worse off.
func (s *search) mayReturn(pod *pendingPods, from, to *bin) bool {
	if pod.prefersOwnNode() && to.podsOf(pod.group) >= from.podsOf(pod.group) {
		return false
	}
	// The last of a workload's pods on a node may be the one that gives it a second zone.
	if pod.replicaRule != nil && pod.replicaRule.overZones && from.podsOf(pod.group) == 1 && !slices.Equal(s.zonesOf(from), s.zonesOf(to)) {
		return false
	}
	return s.mayPass(pod, from, to)
}

// hasRoomAfter reports whether all of a new node's offers hold it once one pod has come and one has gone. Either may be nil.
func (s *search) hasRoomAfter(b *bin, coming, going *pendingPods) bool {
	if coming == nil {
		return true
	}
	for _, i := range b.offers {
		room := s.inventory.offers[i].Room
		for dim, n := range coming.need {
			load := b.load.at(dim) + n
			if going != nil {
				load -= going.need.at(dim)
			}
			if n > 0 && load > vector(room).at(dim) {
				return false
			}
		}
	}
	return true
}
