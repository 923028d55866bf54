package planner

import (
	"cmp"
	"slices"

	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// search is one attempt at a request. It gives pods existing nodes or cells one after another, in an order in which
// kube-scheduler would accept them. It then packs the pods that have cells into the cheapest new nodes.
type search struct {
	*Planner
	request Request
	// workloads is nil in a search that only plays kube-scheduler.
	workloads *workloads
	goals     map[goal]bool
	inventory *inventory
	limits    *launchLimits
	without   bitset.Set
	// occupied are the domains in which an earlier attempt at this request put a node.
	occupied map[domain]bool
	// groups are in the request's order. queue has those that can be placed, in the order of placing.
	groups, queue []*group

	domainCounters      map[domainCounterKey]*domainCounter
	domainCounterList   []*domainCounter
	domainCountersOf    map[*podSet][]*domainCounter
	antiAffinityAgainst map[*podSet][]domainCounterKey
	counters            map[any]*counter
	replicaRules        map[*workload]*replicaRule
	// firstZone is the zone that the first replica of each workload goes to, or absent until one has gone.
	firstZone int32
	// affordable are the options that could be launched when findChoices last ran.
	affordable bitset.Set

	// used holds the bins of existing nodes, by node index. bought holds the new nodes.
	used   []*bin
	bought []*bin
	// layouts says where the finished search leaves each workload, by the workload's index.
	layouts []layout
	// steps are the placements that the current round may still take back.
	steps []step
	// crowding is the CPU given to each cell so far.
	crowding map[*optionSet]int64
	// arrangement is how pods choose among equally good cells. With 0 they stay together, with 1 they go evenly, and
	// any higher number seeds a random choice.
	arrangement int
	// occupiedDomainsOnly makes spreads count only the domains that have a node, as kube-scheduler does. It is the last
	// resort for pods that would otherwise stay Pending.
	occupiedDomainsOnly bool
	// growthWork is the work done so far towards maxGrowthWork.
	growthWork int
}

func (p *Planner) newSearch(request Request, workloads *workloads, goals map[goal]bool, occupied map[domain]bool) *search {
	s := &search{
		Planner: p, request: request, workloads: workloads, goals: goals, occupied: occupied,
		without: p.removedNodes(request), used: make([]*bin, len(p.cluster.nodes)),
		replicaRules: map[*workload]*replicaRule{}, firstZone: absent,
		domainCounters: map[domainCounterKey]*domainCounter{}, domainCountersOf: map[*podSet][]*domainCounter{}, antiAffinityAgainst: map[*podSet][]domainCounterKey{},
		counters: map[any]*counter{}, crowding: map[*optionSet]int64{},
	}
	s.groups = p.groupPods(request.Pods, func(pod scheduling.Pod) *replicaRule { return s.replicaRuleFor(workloads.of(pod)) })
	s.inventory = p.inventoryFor(s.groups)
	s.limits = p.newLaunchLimits(s.inventory, request, s.without)

	var enforced [][]preference
	for _, g := range s.groups {
		g.unassigned = g.pods
		if g.fault.Reason != "" {
			continue
		}
		g.compatible = s.compatible(g, g.nodeFilter)
		g.permitted = s.inventory.permittedOf(g.compatible, g.placement)
		if scheduling.Denied(g.denials) {
			g.permitted = s.inventory.set(bitset.New(len(s.inventory.options)))
		}
		s.queue = append(s.queue, g)
	}
	s.setSpecialisedAside()
	for _, g := range s.queue {
		enforced = append(enforced, s.preferencesToEnforce(g))
		s.createCounters(g, enforced[len(enforced)-1])
	}
	for i, g := range s.queue {
		s.newPendingPods(g, enforced[i], len(g.pods))
	}
	s.sortQueue()
	return s
}

// sortQueue puts pods of higher priority first, then those with the least choice, and then the largest.
func (s *search) sortQueue() {
	type entry struct {
		*group
		pools, cells int
		size         int64
	}
	entries := make([]entry, len(s.queue))
	for i, g := range s.queue {
		e := entry{group: g, cells: len(g.pendingPods.cells), size: g.need.size()}
		for _, options := range s.inventory.ofPool {
			if g.permitted.Meets(options) {
				e.pools++
			}
		}
		if len(g.pendingPods.rules)+len(g.pendingPods.nodeCaps) == 0 {
			e.cells = len(s.inventory.options)
		}
		entries[i] = e
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), a.pools-b.pools, a.cells-b.cells, cmp.Compare(b.size, a.size))
	})
	for i, e := range entries {
		s.queue[i], e.rank = e.group, i
	}
}

// run places all the pods. It packs all priorities together, since that is cheapest. If a launch limit cuts a round
// short, it finishes the pods at or above the priority of the cut before any lower ones may use up the limit.
func (s *search) run() {
	s.keepPlanned()
	for todo := s.queue; len(todo) > 0; {
		batch := todo
		if at := slices.IndexFunc(todo, func(g *group) bool { return g.pendingPods.needsPeerOnNode() }); at >= 0 {
			// Dependents are placed before the rest of their batch, so the batch must have no pod of higher priority.
			batch = above(todo, int64(todo[at].priority))
			if len(batch) == 0 {
				batch = above(todo, int64(todo[at].priority)-1)
			}
			s.placeDependents(batch)
		}
		_, cut := s.round(batch)
		if cut != nil {
			batch = above(batch, int64(cut.priority)-1)
		}
		s.finish(batch)
		todo = todo[len(batch):]
		if len(todo) == 0 && len(batch) < len(s.queue) {
			// A pod's affinity or spread may have been waiting for a pod of lower priority.
			s.finish(s.queue)
		}
	}
	s.mergeNodes()
}

// above returns the groups at the front of a queue whose priority is higher than the given one.
func above(groups []*group, priority int64) []*group {
	if at := slices.IndexFunc(groups, func(g *group) bool { return int64(g.priority) <= priority }); at >= 0 {
		return groups[:at]
	}
	return groups
}

// finish places every pod that can be placed. When pods are stuck it gives up their preferences one by one, and finally
// stops counting empty domains towards their spread.
func (s *search) finish(groups []*group) {
	// Each round that a limit cuts short rules out some options, so few rounds are needed. What is left after them is
	// placed pod by pod.
	rounds := 4 + 2*len(s.pools)
	groups = slices.Clone(groups)
	s.occupiedDomainsOnly = false
	for {
		groups = slices.DeleteFunc(groups, func(g *group) bool { return g.pendingPods.left == 0 })
		if len(groups) == 0 {
			break
		}
		if rounds > 0 {
			placed, _ := s.round(groups)
			if placed > 0 {
				rounds--
				continue
			}
		}
		// Merging frees room under the limits, so it is tried before any preference is given up.
		progressed := s.placeSingly(groups) || s.mergeNodes() || s.relax(groups)
		if progressed {
			continue
		}
		if s.occupiedDomainsOnly || s.request.NoLaunch || len(s.request.Without) > 0 {
			break
		}
		s.occupiedDomainsOnly = true
	}
	s.occupiedDomainsOnly = false
}

// keepPlanned leaves pods on the nodes that an earlier plan gave them.
func (s *search) keepPlanned() {
	for _, g := range s.queue {
		if !slices.ContainsFunc(g.pods, func(pod scheduling.Pod) bool { return pod.Planned != "" }) {
			continue
		}
		pp, open := g.pendingPods, s.cluster.within(g.nodeFilter)
		g.unassigned = slices.DeleteFunc(slices.Clone(g.pods), func(pod scheduling.Pod) bool {
			node, ok := s.cluster.byName[pod.Planned]
			if !ok || !open.Has(node) || s.without.Has(node) || slices.Contains(g.avoid, pod.Planned) || !s.stillFits(pp, node) {
				return false
			}
			s.apply(step{pendingPods: pp, count: 1, bin: s.binOf(node)})
			s.used[node].kept = append(s.used[node].kept, pod)
			s.used[node].shares[len(s.used[node].shares)-1].kept++
			return true
		})
	}
	s.steps = nil
}

// stillFits reports whether a pod's planned node still has the room and the ports for it, and no pod that its required
// anti-affinity forbids. Spread and affinity are not checked, because they may be met once other pods are placed.
func (s *search) stillFits(pp *pendingPods, node int) bool {
	b := s.binOf(node)
	for _, c := range pp.nodeCaps {
		own := 0
		if slices.Contains(pp.countsTowards, c.counter) {
			own = 1
		}
		if (c.term == nil || c.term.kind == podAntiAffinity && !c.soft()) && b.count(c.counter)+own > c.max {
			return false
		}
	}
	for i := range pp.rules {
		if r := &pp.rules[i]; r.kind == podAntiAffinity && !r.soft && !r.allows(r.domainCounter.ofNode[node]) {
			return false
		}
	}
	return s.roomFor(pp, node, 1) > 0
}

func (s *search) planned(b *bin) *option { return &s.inventory.options[b.offers[0]] }
