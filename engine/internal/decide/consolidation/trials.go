package consolidation

import (
	"cmp"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// groupSizes are the numbers of nodes that are tried together.
var groupSizes = []int{2, 3, 4, 6, 8}

// pairedNodes is how many of the most wasteful nodes are tried in every pair. One that is short of CPU goes well with
// one that is short of memory, and those need not be neighbours in waste.
const pairedNodes = 6

// trials lists the sets of nodes to try, most promising first: each node alone, and runs and pairs of the most wasteful ones
// within the cluster, a pool and a zone. The list depends on the problem alone, so a cluster in which none of it saves
// anything is at rest.
func (p *Problem) trials() [][]*Candidate {
	waste := p.waste()
	ranked := slices.Clone(p.Candidates)
	slices.SortFunc(ranked, func(a, b *Candidate) int {
		return cmp.Or(cmp.Compare(waste[b]/b.Weight, waste[a]/a.Weight), cmp.Compare(a.Name, b.Name))
	})

	type trial struct {
		sources []*Candidate
		// rank interleaves the kinds of trial, so that a bounded search sees the best of each.
		rank int
	}
	var all []trial
	movable, held := 0, 0
	scopes := map[string][]*Candidate{}
	for _, c := range ranked {
		if p.cannotMove(c) {
			if c.Recent == nil {
				all = append(all, trial{[]*Candidate{c}, 2 * held})
				held++
			}
			continue
		}
		if !p.trustsRecent(c) {
			all = append(all, trial{[]*Candidate{c}, movable})
			movable++
		}
		for _, scope := range []string{"", c.Pool, c.Pool + " " + c.Labels[corev1.LabelTopologyZone]} {
			scopes[scope] = append(scopes[scope], c)
		}
	}
	seen := map[[8]*Candidate]bool{}
	add := func(group []*Candidate, place int) {
		var key [8]*Candidate
		copy(key[:], group)
		if !seen[key] && p.affords(group, nil) && mayPay(group, waste) {
			seen[key] = true
			all = append(all, trial{group, (place + 1) * len(group) * len(scopes) / 2})
		}
	}
	for _, scope := range slices.Sorted(maps.Keys(scopes)) {
		nodes := scopes[scope]
		for _, size := range groupSizes {
			for start := 0; start+2 <= len(nodes); start += max(size-1, 1) {
				add(nodes[start:min(start+size, len(nodes))], start)
			}
		}
		for j, second := range nodes[:min(len(nodes), pairedNodes)] {
			for i, first := range nodes[:j] {
				add([]*Candidate{first, second}, (i+1)*j)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b trial) int { return cmp.Compare(a.rank, b.rank) })
	trials := make([][]*Candidate, len(all))
	for i := range all {
		trials[i] = all[i].sources
	}
	return trials
}

// cannotMove reports whether a node is appraised only for the saving that is forgone.
func (p *Problem) cannotMove(c *Candidate) bool {
	return c.Held || p.Allowed[c.Pool] < 1 || c.EvictionHurdle > c.Cost
}

// nearlyDue is how many times its last known saving a node's evictions may ask for, and the node still be tried again.
const nearlyDue = 1.25

// trustsRecent reports whether a node's earlier appraisal stands in for trying it alone.
func (p *Problem) trustsRecent(c *Candidate) bool {
	return c.Recent != nil && (p.cannotMove(c) || c.Recent.Reason != "" && c.EvictionHurdle > nearlyDue*c.Recent.Saving)
}

// mayPay reports whether repacking some nodes together might save what their patience asks for. They may save more than
// their waste by filling other nodes' room, but the trials of single nodes find that.
func mayPay(group []*Candidate, waste map[*Candidate]float64) bool {
	move := Move{Sources: group}
	patient := move.evictionHurdle() > 0
	return !patient || move.sum(func(c *Candidate) float64 { return c.Cost - waste[c] }) <= move.ceiling()
}

// rate is an offering's cost divided by its cores, and its cost divided by its bytes of memory.
type rate struct{ cpu, memory float64 }

// waste estimates, for each candidate, how much more it costs than its pods would on full nodes. It only picks and orders trials.
func (p *Problem) waste() map[*Candidate]float64 {
	rates := map[string][]rate{}
	for _, pool := range p.Scenario.snapshot.Pools {
		rates[pool.Name] = bestRates(pool.Offerings)
	}
	waste := make(map[*Candidate]float64, len(p.Candidates))
	for _, c := range p.Candidates {
		worth := c.Cost
		for _, r := range rates[c.Pool] {
			worth = min(worth, max(c.cpu*r.cpu, c.memory*r.memory))
		}
		waste[c] = c.Cost - worth
	}
	return waste
}

// bestRates keeps the rates that no other beats on both resources.
func bestRates(offerings []*scheduling.Offering) []rate {
	var all, best []rate
	for _, o := range offerings {
		if cpu, memory := o.Allocatable.Cpu().AsApproximateFloat64(), o.Allocatable.Memory().AsApproximateFloat64(); cpu > 0 && memory > 0 {
			all = append(all, rate{o.Cost / cpu, o.Cost / memory})
		}
	}
	slices.SortFunc(all, func(a, b rate) int { return cmp.Or(cmp.Compare(a.cpu, b.cpu), cmp.Compare(a.memory, b.memory)) })
	cheapestMemory := math.Inf(1)
	for _, r := range all {
		if r.memory < cheapestMemory {
			best, cheapestMemory = append(best, r), r.memory
		}
	}
	return best
}
