package planner

import "slices"

// This file moves pods between two new nodes of a finished search. Both nodes keep their offers, so it costs nothing.

// mayPass reports whether a pod's topology, and that of the pods that depend on it, is the same on both nodes.
func (s *search) mayPass(pod *pendingPods, from, to *bin) bool {
	if len(pod.hostAffinity) > 0 || slices.ContainsFunc(pod.countsTowards, func(c *counter) bool { return len(c.dependents) > 0 }) {
		return false
	}
	c := pod.cellOf(from)
	return c != nil && !slices.ContainsFunc(to.offers, func(i int) bool { return !c.options.Has(i) })
}

// cellOf returns the cell that the pods are in on a new node, or nil.
func (pp *pendingPods) cellOf(b *bin) *cell {
	for _, c := range pp.cells {
		if c.options.Has(b.offers[0]) {
			return c
		}
	}
	return nil
}

// exchange sends some pods from a new node to another, and some back. It does nothing, and returns false, if that
// would break a cap or a launch limit. The caller has checked mayPass for each pod, and that both nodes have the room.
func (s *search) exchange(from, to *bin, sent, returning []share) bool {
	newTo := s.exchanged(to, sent, returning)
	if newTo == nil {
		return false
	}
	newFrom := s.exchanged(from, returning, sent)
	if newFrom == nil {
		return false
	}
	s.chargeAll([]*bin{from, to}, -1)
	allowed := s.subnetsHold(newFrom, newTo)
	if allowed {
		*from, *to = *newFrom, *newTo
	}
	s.chargeAll([]*bin{from, to}, 1)
	return allowed
}

// exchanged returns a copy of a new node after some pods have come and some have gone. It returns nil if that breaks a
// cap, leaves the node too few alternatives, or takes away the pods that it was chosen for.
func (s *search) exchanged(b *bin, coming, going []share) *bin {
	after := &bin{node: isNew, allowed: b.allowed, offers: b.offers, supply: b.supply, shares: make([]share, 0, len(b.shares)+len(coming))}
	going = slices.Clone(going)
	for _, stays := range b.shares {
		for i := range going {
			if going[i].pendingPods == stays.pendingPods {
				gone := min(going[i].count, stays.count)
				going[i].count, stays.count = going[i].count-gone, stays.count-gone
			}
		}
		if stays.count > 0 {
			after.add(stays.pendingPods, stays.count)
		}
	}
	for _, comes := range coming {
		if after.headroom(comes.pendingPods, comes.count) < comes.count {
			return nil
		}
		after.add(comes.pendingPods, comes.count)
		after.restrict(comes.cellOf(b).options.Set)
	}
	if len(after.shares) == 0 || b.specialtiesNeeded()&^after.specialtiesNeeded() != 0 {
		return nil
	}
	if s.tooFewAlternatives(after, b.offers[0]) && !s.tooFewAlternatives(b, b.offers[0]) {
		return nil
	}
	return after
}

// subnetsHold reports whether the subnets have the addresses for two nodes that are not yet counted.
func (s *search) subnetsHold(first, second *bin) bool {
	holds := func(b *bin) bool {
		return !slices.ContainsFunc(b.offers, func(i int) bool { return s.limits.shortage(i, b.addresses).reason == ReasonNoAddresses })
	}
	if !holds(first) {
		return false
	}
	s.limits.charge(first, 1)
	defer s.limits.charge(first, -1)
	return holds(second)
}

// spareRoom returns what a new node has free, whichever of its offers is launched.
func (s *search) spareRoom(b *bin) vector {
	room := make(vector, len(s.resources.names))
	for dim := range room {
		room[dim] = plenty
		for _, i := range b.offers {
			room[dim] = min(room[dim], vector(s.inventory.offers[i].Room).at(dim))
		}
		room[dim] = max(0, room[dim]-b.load.at(dim))
	}
	return room
}
