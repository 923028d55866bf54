package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
)

// This file makes one search spread the replicas of some workloads while it packs. goals.go chooses the workloads.
//
// Spread over nodes is a soft cap on the replicas of one node, which the packer honours. Spread over zones confines
// only two replicas: one to a zone, and one to any other. The rest go wherever they are cheapest.

// replicaRule is the state, in one search, of a workload that is being spread.
type replicaRule struct {
	*workload
	overNodes, overZones bool
	// unplaced counts its pods that have no place yet.
	unplaced int
	// inZone counts its replicas whose zone is certain, running and planned.
	inZone zoneCounts
}

// zoneCounts counts replicas by the number of their zone. A zone with none has no entry.
type zoneCounts map[int32]int

func (c zoneCounts) add(zone int32, n int) {
	if zone == absent {
		return
	}
	c[zone] += n
	if c[zone] == 0 {
		delete(c, zone)
	}
}

// anotherZone is the key in replicaRule.inZone for a replica that may be in any zone but that of the others.
const anotherZone = -2

// replicaSpreadTerm marks the cap of a replicaRule as a preference.
var replicaSpreadTerm = &term{kind: spread, key: corev1.LabelHostname, soft: true}

// replicaRuleFor returns nil unless the search is to spread the workload, which may itself be nil.
func (s *search) replicaRuleFor(w *workload) *replicaRule {
	if w == nil {
		return nil
	}
	overNodes, overZones := s.goals[goal{kind: spreadOverNodes, workload: w}], s.goals[goal{kind: spreadOverZones, workload: w}]
	if s.replicaRules[w] == nil && (overNodes || overZones) {
		r := &replicaRule{workload: w, overNodes: overNodes, overZones: overZones, unplaced: w.pending, inZone: zoneCounts{}}
		for node, n := range w.running {
			if !s.without.Has(node) {
				r.inZone.add(s.cluster.zoneOf(node), n)
			}
		}
		s.replicaRules[w] = r
	}
	return s.replicaRules[w]
}

// countReplicas records n more pods of a step, or takes them back if n is negative.
func (s *search) countReplicas(st step, n int) {
	r := st.replicaRule
	if r == nil {
		return
	}
	r.unplaced -= n
	switch {
	case st.bin != nil:
		r.inZone.add(s.cluster.zoneOf(st.bin.node), n)
	case st.confined:
		r.inZone.add(st.zone, n)
	}
}

func (s *search) addReplicaCap(pp *pendingPods) {
	r := pp.replicaRule
	if r == nil || !r.overNodes {
		return
	}
	c := s.counterFor(r, func() perNode { return r.running })
	pp.countsTowards = append(pp.countsTowards, c)
	if !pp.mayCrowd {
		pp.nodeCaps = append(pp.nodeCaps, nodeCap{c, r.nodeLimit(), replicaSpreadTerm})
	}
}

// towardsSecondZone places one pod so that its workload comes nearer to being in two zones. It returns false if the
// workload needs no such pod, or if the pod has no such place.
func (s *search) towardsSecondZone(pp *pendingPods, p affinityDemand) (step, bool) {
	r := pp.replicaRule
	if r == nil || !r.overZones || len(r.inZone) > 1 || len(r.inZone)+r.unplaced < 2 {
		return step{}, false
	}
	taken := int32(absent)
	for zone := range r.inZone {
		taken = zone
	}
	inOtherZone := func(node int) bool { return s.cluster.zoneOf(node) != taken && s.cluster.zoneOf(node) != absent }
	if st, ok := s.onExistingWhere(pp, 1, p, inOtherZone); ok {
		return st, true
	}
	usual := s.chooseCell(pp, pp.choices, p)
	if usual == nil || s.request.NoLaunch || taken == anotherZone {
		return step{}, false
	}
	if taken == absent {
		zone, options := s.firstZoneFor(pp, usual)
		return step{pendingPods: pp, count: 1, cell: usual.cell, options: options, confined: true, zone: zone}, options != nil
	}
	var elsewhere []choice
	for _, c := range pp.choices {
		if narrowed, ok := s.narrowChoice(pp, c, zoneKeep{c.options, taken, false}, usual); ok {
			elsewhere = append(elsewhere, narrowed)
		}
	}
	c := s.chooseCell(pp, elsewhere, p)
	if c == nil {
		return step{}, false
	}
	return step{pendingPods: pp, count: 1, cell: c.cell, options: c.options, confined: true, zone: anotherZone}, true
}

// firstZoneFor chooses the zone of a workload's first replica, and returns the choice's options there, or nil.
// All workloads start in the same zone if they can, so that two nodes may be enough for all of them.
func (s *search) firstZoneFor(pp *pendingPods, c *choice) (int32, *optionSet) {
	var best choice
	bestZone := int32(absent)
	nodesIn := func(option int) int { return s.cluster.inZone[s.inventory.options[option].Zone] }
	for _, zone := range s.inventory.zones() {
		narrowed, ok := s.narrowChoice(pp, *c, zoneKeep{c.options, zone, true}, c)
		switch {
		case !ok:
			continue
		case zone == s.firstZone:
			return zone, narrowed.options
		case bestZone == absent:
			best, bestZone = narrowed, zone
			continue
		}
		order := s.inventory.compare(narrowed.best, best.best)
		if order < 0 || order == 0 && nodesIn(narrowed.best) < nodesIn(best.best) {
			best, bestZone = narrowed, zone
		}
	}
	if s.firstZone == absent {
		s.firstZone = bestZone
	}
	return bestZone, best.options
}

// narrowChoice keeps part of a choice's options. It returns false if the pod fits none of them, or only those of a
// lighter pool than its usual choice's: a pool's weight counts for more than spread.
func (s *search) narrowChoice(pp *pendingPods, c choice, keep zoneKeep, usual *choice) (choice, bool) {
	inv := s.inventory
	c.options = s.flexibleIn(inv.byZone(keep), pp.need)
	c.best = inv.best(c.options.And(s.affordable), pp.need)
	return c, c.best >= 0 && inv.options[c.best].pool.tier <= inv.options[usual.best].pool.tier
}

// zoneKeep names the part of some options that is inside one zone, or outside it.
type zoneKeep struct {
	options *optionSet
	zone    int32
	inside  bool
}

func (inv *inventory) byZone(keep zoneKeep) *optionSet {
	if inv.zoneParts[keep] == nil {
		inv.zoneParts[keep] = inv.set(inv.keepZone(keep.options.Set, keep.zone, keep.inside))
	}
	return inv.zoneParts[keep]
}

func (inv *inventory) keepZone(options bitset.Set, zone int32, inside bool) bitset.Set {
	if inside {
		return options.And(inv.optionsIn(zone))
	}
	return options.Minus(inv.optionsIn(zone))
}

// optionsIn returns the options of a zone. The caller must not edit the result.
func (inv *inventory) optionsIn(zone int32) bitset.Set {
	if inv.ofZone[zone] == nil {
		name := inv.labels.dictionaries.of(corev1.LabelTopologyZone).values[zone]
		inv.ofZone[zone] = inv.labels.meeting(v1alpha1.Requirement{Key: corev1.LabelTopologyZone, Operator: "In", Values: []string{name}})
	}
	return inv.ofZone[zone]
}

func (inv *inventory) zoneOf(option int) int32 {
	return inv.labels.column(corev1.LabelTopologyZone)[option]
}

// zones returns the numbers of the zones that have options, in the order of their cheapest options.
func (inv *inventory) zones() []int32 {
	if inv.zoneList == nil {
		for _, zone := range inv.labels.column(corev1.LabelTopologyZone) {
			inv.zoneList = appendNew(inv.zoneList, zone)
		}
	}
	return inv.zoneList
}

// zonesOf returns the zones in which a node may end up, whichever of its alternatives is launched.
func (s *search) zonesOf(b *bin) []int32 {
	if b.node != isNew {
		return slices.DeleteFunc([]int32{s.cluster.zoneOf(b.node)}, func(zone int32) bool { return zone == absent })
	}
	return slices.DeleteFunc(slices.Clone(s.inventory.zones()), func(zone int32) bool { return !b.allowed.Meets(s.inventory.optionsIn(zone)) })
}

// separateAllZones runs separateZones for each workload that should be in two zones.
func (s *search) separateAllZones(mayRezone bool) {
	for i, l := range s.layouts {
		if w := s.workloads.all[i]; w.wantsSpread() && !w.oneZone {
			s.separateZones(l.bins, mayRezone)
		}
	}
}

// maxZonePairs bounds the pairs of nodes that separateZones tries for one workload.
const maxZonePairs = 16

// separateZones makes sure that two of a workload's nodes are in different zones, if that costs nothing. It confines
// their alternatives too, since EC2 could otherwise launch both in one zone. Unless mayRezone is true, it takes
// only two nodes that are already planned in different zones.
func (s *search) separateZones(bins []replicaNode, mayRezone bool) {
	zones := make([][]int32, len(bins))
	var distinct [][]int32
	for i, h := range bins {
		zones[i] = s.zonesOf(h.bin)
		if len(zones[i]) == 0 || slices.ContainsFunc(distinct, func(other []int32) bool { return slices.Equal(other, zones[i]) }) {
			continue
		}
		for _, other := range distinct {
			if !slices.ContainsFunc(other, func(zone int32) bool { return slices.Contains(zones[i], zone) }) {
				return
			}
		}
		distinct = append(distinct, zones[i])
	}
	// The first node of a pair keeps its zone. Those whose zone is already certain are tried first.
	tries := 0
	for _, certain := range []bool{true, false} {
		for i, first := range bins {
			if len(zones[i]) == 0 || (len(zones[i]) == 1) != certain {
				continue
			}
			zone := s.plannedZone(first.bin)
			for j, second := range bins {
				if j == i || second.bin.node != isNew || len(zones[j]) < 2 || !mayRezone && s.plannedZone(second.bin) == zone {
					continue
				}
				if tries == maxZonePairs {
					return
				}
				tries++
				separated := s.confine(second.bin, zone, false) && (certain || s.confine(first.bin, zone, true))
				if separated {
					return
				}
			}
		}
	}
}

// plannedZone returns the zone of an existing node, or of a new node's planned option.
func (s *search) plannedZone(b *bin) int32 {
	if b.node == isNew {
		return s.inventory.zoneOf(b.offers[0])
	}
	return s.cluster.zoneOf(b.node)
}

// confine keeps a new node inside a zone or outside it. It does nothing, and returns false, if the node would then cost
// more or have too few alternatives.
func (s *search) confine(b *bin, zone int32, inside bool) bool {
	confined := b.copyForTrial()
	confined.allowed = s.inventory.keepZone(b.allowed, zone, inside)
	if s.tooFewAlternatives(confined, b.offers[0]) && !s.tooFewAlternatives(b, b.offers[0]) {
		return false
	}
	if !slices.ContainsFunc(b.offers, func(i int) bool { return !confined.allowed.Has(i) }) {
		b.allowed = confined.allowed
		return true
	}
	if !confined.allowed.Has(b.offers[0]) {
		return s.replace(confined, s.planned(b).Cost, b)
	}
	// Only the alternatives must change. The planned zone stays, since other workloads may count on it.
	s.limits.charge(b, -1)
	defer s.limits.charge(b, 1)
	offers := s.withMinValues(confined, b.offers[0])
	if offers != nil {
		b.allowed, b.offers = confined.allowed, offers
	}
	return offers != nil
}
