package planner

import (
	"cmp"
	"math"
	"slices"
)

// maxSingleWork bounds the options tried for upgrading and merging planned nodes. Past it, a single pod still gets
// spare room or a node of its own. A question to a launch policy counts as policyWork options.
const (
	maxSingleWork = 20e6
	policyWork    = 1000
)

func (s *search) spent() bool { return s.work+s.budget.asked*policyWork > maxSingleWork }

// placeFollowers places the pods that need another on their node. Those others go first, each to a node of its own, so
// that the followers have as much room as there can be; mergeLoose later joins what fits together.
func (s *search) placeFollowers(batch []*group) {
	for _, leader := range s.queue {
		wanted := 0
		for _, c := range leader.shape.raises {
			followers := 0
			for _, follower := range c.followers {
				if slices.Contains(batch, follower.group) && follower.group != leader {
					followers += follower.left
				}
			}
			wanted = max(wanted, min(followers, followers+c.runningTotal-c.total))
		}
		if sh := leader.shape; wanted > 0 && !sh.follows() {
			s.survey([]*group{leader})
			for ; wanted > 0 && sh.left > 0 && s.placeOne(sh, true); wanted-- {
			}
		}
	}
	s.placeSingly(slices.DeleteFunc(slices.Clone(batch), func(g *group) bool { return !g.shape.follows() }))
	s.mergeLoose()
}

// placeSingly places pods one at a time, and reports whether it placed any. It finds a place whenever there is one
// beside the pods placed so far.
func (s *search) placeSingly(groups []*group) bool {
	if len(groups) == 0 {
		return false
	}
	s.survey(groups)
	placed := false
	for _, g := range groups {
		for g.shape.left > 0 && s.placeOne(g.shape, false) {
			placed = true
		}
	}
	return placed
}

// move is a way to place one pod: bin takes the place of old, which is nil for a further node.
type move struct {
	step
	bin, old *bin
	// extra is what it adds to the cost.
	extra float64
}

// placeOne puts a pod on an existing node, or else where it adds least to the cost. With alone, a new node is preferred
// to a planned one.
func (s *search) placeOne(sh *shape, alone bool) bool {
	defer func() { s.steps = nil }()
	p := s.prepareRules(sh)
	if st, ok := s.onExisting(sh, 1, p); ok {
		s.commit(st)
		return true
	}
	if s.request.NoLaunch {
		return false
	}
	var best *move
	consider := func(m *move) {
		if m != nil && (best == nil || cmp.Or(p.of(best.domain)-p.of(m.domain), s.planned(m.bin).pool.tier-s.planned(best.bin).pool.tier,
			falseFirst(alone && m.old != nil, alone && best.old != nil), cmp.Compare(m.extra, best.extra-1e-9)) < 0) {
			best = m
		}
	}
	for _, c := range sh.cells {
		if !sh.admits(c) {
			continue
		}
		st := step{shape: sh, count: 1, cell: c, options: c.options}
		for _, b := range s.bought {
			if best != nil && best.extra <= 0 {
				break
			}
			consider(s.growing(b, st))
		}
		consider(s.growing(nil, st))
	}
	if best == nil {
		return false
	}
	if best.old == nil {
		s.bought = append(s.bought, best.bin)
	} else {
		s.budget.charge(best.old, -1)
		*best.old = *best.bin
	}
	s.budget.charge(best.bin, 1)
	s.commit(best.step)
	return true
}

// growing returns the move that adds the step's pod to the planned node, or to a further one if that is nil.
func (s *search) growing(old *bin, st step) *move {
	if old == nil {
		b := &bin{node: isNew, allowed: st.options.Set, loose: true}
		if st.lacksCompany(b) != nil {
			return nil
		}
		b.add(st.shape, 1)
		for _, tier := range s.market.ofTier {
			if b.offers = s.firstAllowed(b, b.allowed.And(tier), math.Inf(1)); b.offers != nil {
				return &move{st, b, nil, s.planned(b).Cost}
			}
		}
		return nil
	}
	if st.lacksCompany(old) != nil || old.headroom(st.shape, 1) == 0 || !old.allowed.Meets(st.options.Set) {
		return nil
	}
	most := math.Inf(1)
	if s.spent() {
		if most = s.planned(old).Cost; !st.need.fitsBeside(old.load, s.planned(old).room.free) {
			return nil
		}
	}
	b := old.copyForTrial()
	b.add(st.shape, 1)
	b.restrict(st.options.Set)
	if b.offers = s.offersInPlaceOf(b, most, old); b.offers == nil {
		return nil
	}
	return &move{st, b, old, s.planned(b).Cost - s.planned(old).Cost}
}

// offersInPlaceOf is firstAllowed for a node that would replace planned ones, within their tier.
func (s *search) offersInPlaceOf(b *bin, most float64, old ...*bin) []int {
	options := b.allowed.And(s.market.ofTier[s.planned(old[0]).pool.tier])
	s.work += 50
	if i := s.market.cheapest(options, b.load, 0); i < 0 || s.market.options[i].Cost > most {
		s.work += options.Count() / 2
		return nil
	}
	s.chargeAll(old, -1)
	offers := s.firstAllowed(b, options, most)
	s.chargeAll(old, 1)
	return offers
}

// replace puts b in place of the first of the old nodes and empties the others, if it can be had for at most the cost.
func (s *search) replace(b *bin, most float64, old ...*bin) bool {
	if b.offers = s.offersInPlaceOf(b, most, old...); b.offers == nil {
		return false
	}
	s.chargeAll(old, -1)
	s.budget.charge(b, 1)
	for _, gone := range old {
		gone.shares = nil
	}
	*old[0] = *b
	return true
}

// mergeLoose joins nodes that were planned apart where one costs no more than the two, and reports whether it did.
func (s *search) mergeLoose() bool {
	before := len(s.bought)
	for _, b := range s.bought {
		for _, other := range s.bought {
			if !b.loose || b.shares == nil || s.spent() {
				break
			}
			if other == b || other.shares == nil || s.planned(other).pool.tier != s.planned(b).pool.tier {
				continue
			}
			if joined := join(other, b); joined != nil && !s.thin(joined, b.offers[0]) {
				s.replace(joined, s.planned(b).Cost+s.planned(other).Cost+1e-9, other, b)
			}
			s.work += 20
		}
	}
	s.bought = slices.DeleteFunc(s.bought, func(b *bin) bool { return b.shares == nil })
	return len(s.bought) < before
}

func join(a, b *bin) *bin {
	if !a.allowed.Meets(b.allowed) {
		return nil
	}
	joined := a.copyForTrial()
	for _, share := range b.shares {
		if joined.headroom(share.shape, share.count) < share.count {
			return nil
		}
		joined.add(share.shape, share.count)
	}
	joined.restrict(b.allowed)
	return joined
}
