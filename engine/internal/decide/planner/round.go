package planner

import (
	"cmp"
	"math"
	"slices"
)

// round gives each pod an existing node or a cell, and then buys nodes for the cells. It returns how many pods it
// placed.
//
// If the launch limits cannot hold them all, it keeps the longest prefix of its steps that they can hold. Any prefix is
// a valid plan. cut is then the first pods that were left out.
func (s *search) round(groups []*group) (placed int, cut *pendingPods) {
	for {
		deniedSome := s.limits.deniedSome
		s.findChoices(groups)
		restore := s.checkpoint()
		s.arrange(groups, restore)
		bought := s.buy(s.steps, s.request.Quick)
		if deniedSome != s.limits.deniedSome {
			// A launch policy has denied a node for the first time. The cells were chosen without asking it, so start
			// again.
			s.chargeAll(bought, -1)
			s.bought = s.bought[:len(s.bought)-len(bought)]
			restore()
			continue
		}
		if bought == nil {
			cut = s.buyLongestPrefix()
		}
		break
	}
	placed, s.steps = podsIn(s.steps), nil
	return placed, cut
}

func podsIn(steps []step) int {
	pods := 0
	for _, st := range steps {
		pods += st.count
	}
	return pods
}

// checkpoint returns a function that takes back all of a round's steps, and their assumptions about empty domains.
func (s *search) checkpoint() (restore func()) {
	presumed := make([][]bool, len(s.domainCounterList))
	for i, t := range s.domainCounterList {
		presumed[i] = slices.Clone(t.presumedEmpty)
	}
	return func() {
		s.undo(0)
		for i, t := range s.domainCounterList {
			copy(t.presumedEmpty, presumed[i])
		}
	}
}

// A spread may have a choice of domains for its last few pods, and sets of pods with affinity have a choice of which
// share a domain. That changes the price noticeably only in a small batch, so only there are several arrangements
// tried.
const (
	arrangements    = 8
	maxArrangedPods = 150
)

// arrange assigns the pods. For a small batch it tries several arrangements, and keeps the one that places the most
// pods at the least cost.
func (s *search) arrange(groups []*group, restore func()) {
	assign := func(arrangement int) {
		s.arrangement = arrangement
		for _, g := range groups {
			g.pendingPods.retries = maxRetries
			s.assign(g.pendingPods)
		}
		for _, t := range s.domainCounterList {
			t.waiters = nil
		}
		s.arrangement = 0
	}
	pods, choosers, steps := 0, 0, len(groups)
	for _, g := range groups {
		pods += g.pendingPods.left
		if len(g.pendingPods.choices) > 1 {
			choosers += g.pendingPods.left
		}
		if len(g.pendingPods.parts) > 0 {
			// These go one at a time.
			steps += g.pendingPods.left
		}
	}
	s.steps = slices.Grow(s.steps, steps)
	best := 0
	if choosers > 1 && pods <= maxArrangedPods && !s.request.Quick && !s.request.NoLaunch {
		var most purchaseScore
		for arrangement := range arrangements {
			assign(arrangement)
			if a := s.scoreSteps(); arrangement == 0 || a.compare(most) < 0 {
				best, most = arrangement, a
			}
			restore()
		}
	}
	assign(best)
}

// purchaseScore ranks a purchase. Lower is better in every field.
type purchaseScore struct {
	// priority is the highest priority among the pods left out, and pods is their number.
	priority int64
	pods     int
	// tiers sums, over the placed pods, the tier of their pool.
	tiers int
	cost  float64
}

func (a purchaseScore) compare(b purchaseScore) int {
	// Costs are rounded because the same costs, summed in another order, differ in their last bits.
	return cmp.Or(cmp.Compare(a.priority, b.priority), a.pods-b.pods, a.tiers-b.tiers, cmp.Compare(math.Round(a.cost*1e8), math.Round(b.cost*1e8)))
}

func (s *search) scorePurchase(p purchase) purchaseScore {
	a := purchaseScore{priority: math.MinInt64}
	for _, l := range p.left {
		a.priority, a.pods = max(a.priority, int64(l.priority)), a.pods+l.count
	}
	for _, b := range p.bins {
		a.tiers += s.planned(b).pool.tier * int(b.load[dimPods])
		a.cost += s.planned(b).Cost
	}
	for _, covered := range s.coverage(p.bins) {
		a.cost -= covered.Cost
	}
	return a
}

func (s *search) scoreSteps() purchaseScore {
	p := s.purchase(podsToPackIn(s.steps), true)
	s.chargeAll(p.bins, -1)
	for _, g := range s.queue {
		if g.pendingPods.left > 0 {
			p.left = append(p.left, podsToPack{pendingPods: g.pendingPods, count: g.pendingPods.left})
		}
	}
	return s.scorePurchase(p)
}

// buyLongestPrefix finds the longest prefix of the round's steps that can be bought, by bisection. It buys that, takes
// back the other steps, and returns the first pods that were left out.
func (s *search) buyLongestPrefix() *pendingPods {
	start := func(pods int) []step {
		steps := slices.Clone(s.steps)
		for i := range steps {
			if steps[i].count >= pods {
				steps[i].count = pods
				return steps[:i+1]
			}
			pods -= steps[i].count
		}
		return steps
	}
	// Bisection stops within 1% of the answer, because the next round places the remainder just as well.
	can, cannot := 0, podsIn(s.steps)
	for cannot-can > 1+can/100 {
		trial := s.purchase(podsToPackIn(start((can+cannot)/2)), true)
		s.chargeAll(trial.bins, -1)
		if len(trial.left) == 0 {
			can = (can + cannot) / 2
		} else {
			cannot = (can + cannot) / 2
		}
	}
	kept, next := start(can), start(can+1)
	var bought []*bin
	if can > 0 && !s.request.Quick {
		bought = s.buy(kept, false)
	}
	if can > 0 && bought == nil {
		// The bisection used the quick packer, whose nodes may fit the limits where the thorough one's do not.
		bought = s.buy(kept, true)
	}
	if bought == nil {
		kept = nil
	}
	last := len(kept) - 1
	s.undo(max(last, 0))
	if last >= 0 {
		s.apply(kept[last])
	}
	return next[len(next)-1].pendingPods
}
