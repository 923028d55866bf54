package planner

import (
	"cmp"
	"slices"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

const (
	// alternativeMargin is how much more than the planned offering an alternative may cost.
	alternativeMargin = 0.2
	// maxAlternatives and maxFallbacks bound the number of offerings in one launch. The types that spot or minValues
	// need are added on top of these.
	maxAlternatives = 40
	maxFallbacks    = 20
)

// breakTies chooses among each new node's options of equal cost. It takes the one that best meets the pods' preferred
// node affinity, and then the zone with the fewest nodes.
func (s *search) breakTies() {
	inv := s.inventory
	inZone := map[string]int{}
	for _, b := range s.bought {
		was := b.offers[0]
		var preferred []preferredOptions
		for _, share := range b.shares {
			preferred = append(preferred, s.preferredOptionsOf(share)...)
		}
		rank := func(i int) (unmet, crowd int) {
			for _, w := range preferred {
				if !w.options.Has(i) {
					unmet += w.weight
				}
			}
			return unmet, inZone[inv.options[i].Zone] + s.cluster.inZone[inv.options[i].Zone]
		}
		first, _ := slices.BinarySearchFunc(inv.options, inv.options[was].Cost, func(o option, cost float64) int { return cmp.Compare(o.Cost, cost) })
		best := was
		for i := range b.allowed.From(first) {
			if inv.options[i].Cost > inv.options[was].Cost {
				break
			}
			unmet, crowd := rank(i)
			bestUnmet, bestCrowd := rank(best)
			if inv.options[i].pool.tier == inv.options[was].pool.tier && b.load.fits(inv.offers[i].Room) &&
				cmp.Or(unmet-bestUnmet, inv.compare(i, best), inv.options[i].variant-inv.options[best].variant, crowd-bestCrowd) < 0 {
				best = i
			}
		}
		if best != was {
			s.limits.charge(b, -1)
			if offers := s.withMinValues(b, best); offers != nil && s.limits.allows(best, b.addresses) && (!s.tooFewAlternatives(b, best) || s.tooFewAlternatives(b, was)) {
				b.offers = offers
			}
			s.limits.charge(b, 1)
		}
		inZone[s.planned(b).Zone]++
	}
}

// addAlternatives gives each new node more offerings to launch as, as far as the launch limits allow. Every node counts
// against those limits at its dearest alternative. So all nodes get the types that spot needs before any gets more.
func (s *search) addAlternatives() {
	needed := make([][]int, len(s.bought))
	for i, b := range s.bought {
		needed[i] = slices.Clip(b.offers)
	}
	for _, widen := range []func(*bin){s.addSpotTypes, s.addNearest} {
		for _, b := range s.bought {
			s.limits.charge(b, -1)
			widen(b)
			s.limits.charge(b, 1)
		}
	}
	if s.limits.policies != nil && !s.launchable() {
		// A launch policy would deny some node if an earlier one launched as a dear alternative, so drop those.
		for i, b := range s.bought {
			s.limits.charge(b, -1)
			b.offers = append(needed[i], slices.DeleteFunc(b.offers[len(needed[i]):], func(other int) bool {
				o, planned := &s.inventory.options[other], s.planned(b)
				return o.Price > planned.Price || o.Type.VCPU > planned.Type.VCPU
			})...)
			s.limits.charge(b, 1)
		}
	}
	for _, b := range s.bought {
		slices.Sort(b.offers[1:])
	}
}

// launchable reports whether the launch policies allow every new node, if those before it launch at their dearest.
func (s *search) launchable() bool {
	s.chargeAll(s.bought, -1)
	all := true
	for _, b := range s.bought {
		all = all && !scheduling.Denied(s.limits.verdict(b.offers[0]))
		s.limits.charge(b, 1)
	}
	return all
}

func (s *search) suitsAsAlternative(b *bin, i int, spot bool) bool {
	inv := s.inventory
	return inv.options[i].spot() == spot && inv.sameLaunch(i, b.offers[0]) && b.load.fits(inv.offers[i].Room) &&
		!slices.Contains(b.offers, i) && s.limits.allows(i, b.addresses)
}

func (s *search) addSpotTypes(b *bin) {
	if !s.planned(b).spot() {
		return
	}
	v := s.inventory.newMinValues(s.planned(b).pool, spotTypes)
	for _, i := range b.offers {
		if s.inventory.options[i].spot() {
			v.add(i)
		}
	}
	b.offers = append(b.offers, s.inventory.pickAlternatives(v, b.allowed, b.load, func(i int) bool { return s.suitsAsAlternative(b, i, true) })...)
}

// addNearest adds the alternatives whose cost is within the margin. A spot node also gets an on-demand fallback: the
// cheapest on-demand option, and those within the margin of it.
func (s *search) addNearest(b *bin) {
	planned := s.planned(b)
	s.addWithin(b, planned.spot(), planned.Cost, maxAlternatives)
	if !planned.spot() {
		return
	}
	for i := range b.allowed.All() {
		if s.suitsAsAlternative(b, i, false) {
			s.addWithin(b, false, s.inventory.options[i].Cost, maxFallbacks)
			return
		}
	}
}

func (s *search) addWithin(b *bin, spot bool, cost float64, most int) {
	b.offers = slices.Grow(b.offers, most)
	for i := range b.allowed.All() {
		if most == 0 || s.inventory.offers[i].Cost > cost*(1+alternativeMargin+1e-9) {
			return
		}
		if s.suitsAsAlternative(b, i, spot) {
			b.offers, most = append(b.offers, i), most-1
		}
	}
}
