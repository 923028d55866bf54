package planner

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"purlin.dev/purlin/engine/internal/decide/planner/pack"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// report turns the search's state into a plan. It changes that state, so it may be called only once.
func (s *search) report() Plan {
	s.addHeadroom()
	s.diversifySpot()
	if !s.request.Quick {
		s.addAlternatives()
	}
	var plan Plan
	s.reportSpread(&plan)
	for _, b := range s.used {
		if b != nil && len(b.shares) > 0 {
			plan.Existing = append(plan.Existing, Assignment{s.cluster.nodes[b.node].Name, takePods(b)})
		}
	}
	slices.SortFunc(plan.Existing, func(a, b Assignment) int { return cmp.Compare(a.Node, b.Node) })
	numbers := map[*pool]int{}
	for _, b := range s.bought {
		o := s.planned(b)
		numbers[o.pool]++
		plan.Nodes = append(plan.Nodes, s.newNode(o.pool.Name+"-"+strconv.Itoa(numbers[o.pool]), b))
		plan.Price, plan.Cost = plan.Price+o.Price, plan.Cost+o.Cost
	}
	for i, covered := range s.boughtCoverage() {
		plan.Nodes[i].Covered = covered.Price
		plan.Cost, plan.CoveredCost = plan.Cost-covered.Cost, plan.CoveredCost+covered.Cost
	}
	if s.request.Quick {
		for _, g := range s.groups {
			if len(g.unassigned) > 0 {
				plan.Unschedulable = append(plan.Unschedulable, s.quickRefusal(g))
			}
		}
		return plan
	}
	plan.LowerBound = min(s.lowerBound(), plan.Price)
	s.explain(&plan)
	return plan
}

// handOut visits each bin in turn with the pods that report will give it, one share at a time. The pods are a part of
// their group's unassigned pods. Those that an earlier plan put in the bin come first, with a nil pp.
func (s *search) handOut(visit func(b *bin, pp *pendingPods, pods []scheduling.Pod)) {
	given := make([]int, len(s.queue))
	for _, b := range slices.Concat(s.used, s.bought) {
		if b == nil {
			continue
		}
		if len(b.kept) > 0 {
			visit(b, nil, b.kept)
		}
		for _, share := range b.shares {
			from := given[share.rank]
			given[share.rank] += share.count - share.kept
			visit(b, share.pendingPods, share.unassigned[from:given[share.rank]])
		}
	}
}

// takePods takes the bin's pods from their groups' unassigned pods, and returns them.
func takePods(b *bin) []scheduling.Pod {
	pods := slices.Grow(b.kept, int(b.load[dimPods])-len(b.kept))
	for _, share := range b.shares {
		n := share.count - share.kept
		pods, share.unassigned = append(pods, share.unassigned[:n]...), share.unassigned[n:]
	}
	return pods
}

func (s *search) newNode(name string, b *bin) *NewNode {
	o := s.planned(b)
	if o.room.daemonRequests == nil {
		o.room.daemonRequests = s.resources.list(o.room.daemons)
	}
	node := &NewNode{
		Name: name, Offering: o.own(), Labels: maps.Clone(o.open), Pods: takePods(b), Headroom: b.extraPrice,
		Requests: s.resources.list(slices.Clone(b.load).add(o.room.daemons, 1)), DaemonRequests: o.room.daemonRequests,
	}
	if !s.request.Quick {
		node.Alternatives = make([]*scheduling.Offering, 0, len(b.offers)-1)
		for _, i := range b.offers[1:] {
			node.Alternatives = append(node.Alternatives, s.inventory.options[i].own())
		}
	}
	return node
}

// lowerBound returns a price that no plan for the pods on the new nodes can beat. It ignores their topology, their
// preferences and the launch limits.
func (s *search) lowerBound() float64 {
	var items []podsToPack
	at := map[*pendingPods]int{}
	for _, b := range s.bought {
		for _, share := range b.shares {
			if _, ok := at[share.pendingPods]; !ok {
				at[share.pendingPods], items = len(items), append(items, podsToPack{pendingPods: withHardCapsOnly(share.pendingPods), options: share.permitted})
			}
			items[at[share.pendingPods]].count += share.count
		}
	}
	return s.boundOf(items)
}

func withHardCapsOnly(pods *pendingPods) *pendingPods {
	hard := *pods
	hard.nodeCaps = slices.DeleteFunc(slices.Clone(hard.nodeCaps), nodeCap.soft)
	return &hard
}

func (s *search) boundOf(items []podsToPack) float64 {
	offers := slices.Clone(s.inventory.offers)
	for i := range offers {
		offers[i].Cost = s.inventory.options[i].Price
	}
	return pack.LowerBound(problem(items, s.inventory.available, offers))
}
