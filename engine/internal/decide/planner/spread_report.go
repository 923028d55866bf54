package planner

import (
	"fmt"
	"maps"
	"slices"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// replicaNode is a node that holds some of a workload's replicas, running or planned.
type replicaNode struct {
	bin      *bin
	replicas int
}

// layout is where a finished search leaves one workload.
type layout struct {
	// bins are the nodes that receive replicas, and then the fullest other node of each zone.
	bins []replicaNode
	// elsewhere counts the replicas on the remaining nodes, of which there may be thousands.
	elsewhere int
	// chosen counts the replicas whose node this search chose. It leaves out those that an earlier plan had placed.
	chosen int
}

// findLayouts sets the search's layouts. It must be called again whenever a pod changes its node.
func (s *search) findLayouts() {
	s.layouts = make([]layout, len(s.workloads.all))
	if len(s.layouts) == 0 {
		return
	}
	s.handOut(func(b *bin, pp *pendingPods, pods []scheduling.Pod) {
		for w, replicas := range s.workloads.runs(pods) {
			if w == nil {
				continue
			}
			l := &s.layouts[w.index]
			if len(l.bins) == 0 || l.bins[len(l.bins)-1].bin != b {
				l.bins = append(l.bins, replicaNode{b, w.running[b.node]})
			}
			l.bins[len(l.bins)-1].replicas += len(replicas)
			if pp != nil {
				l.chosen += len(replicas)
			}
		}
	})
	for i, w := range s.workloads.all {
		if len(w.running) > 0 {
			s.addUntouched(&s.layouts[i], w.running)
		}
	}
}

// addUntouched adds the replicas on the nodes that the search neither removes nor gives more of them.
func (s *search) addUntouched(l *layout, running perNode) {
	receiving := map[int]bool{}
	for _, h := range l.bins {
		receiving[h.bin.node] = true
	}
	type held struct{ node, replicas int }
	fullest := map[int32]held{}
	for node, replicas := range running {
		if receiving[node] || s.without.Has(node) {
			continue
		}
		l.elsewhere += replicas
		if zone := s.cluster.zoneOf(node); replicas > fullest[zone].replicas {
			fullest[zone] = held{node, replicas}
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(fullest)) {
		l.bins = append(l.bins, replicaNode{&bin{node: fullest[zone].node}, fullest[zone].replicas})
		l.elsewhere -= fullest[zone].replicas
	}
}

func (s *search) spreadOf(l layout) spreadState {
	state := spreadState{replicas: l.elsewhere}
	var zones []int32
	for _, h := range l.bins {
		state.replicas, state.mostOnNode = state.replicas+h.replicas, max(state.mostOnNode, h.replicas)
		if zone := s.plannedZone(h.bin); zone != absent {
			zones = appendNew(zones, zone)
		}
	}
	state.zones = len(zones)
	return state
}

// allSpread reports whether every workload that its pool wants spread is spread.
func (s *search) allSpread() bool {
	for i, w := range s.workloads.all {
		if state := s.spreadOf(s.layouts[i]); w.wantsSpread() && (w.excess(state) > 0 || w.lacksZone(state)) {
			return false
		}
	}
	return true
}

// excess is how many replicas too many the workload's fullest node holds.
func (w *workload) excess(state spreadState) int {
	if w.oneNode {
		return 0
	}
	return max(0, state.mostOnNode-half(state.replicas))
}

func (w *workload) lacksZone(state spreadState) bool {
	return !w.oneZone && state.replicas > 1 && state.zones < 2
}

// findPools gives each workload the pool that its pods would be launched in, unless it has one. It also notes which
// workloads their own selectors and volumes keep in one zone.
func (s *search) findPools() {
	if len(s.workloads.all) == 0 {
		return
	}
	inv := s.inventory
	zonesIn := func(options bitset.Set) []int32 {
		return slices.DeleteFunc(slices.Clone(inv.zones()), func(zone int32) bool { return !options.Meets(inv.optionsIn(zone)) })
	}
	selected, poolsHaveMore := make([][]int32, len(s.workloads.all)), make([]bool, len(s.workloads.all))
	for _, g := range s.queue {
		var zones []int32
		for w := range s.workloads.runs(g.pods) {
			if w == nil {
				continue
			}
			if zones == nil {
				zones = zonesIn(g.compatible.Set)
			}
			if w.pool == nil && s.poolFor(g) != nil {
				w.pool = s.poolFor(g).Pool
			}
			for _, zone := range zones {
				selected[w.index] = appendNew(selected[w.index], zone)
			}
			if len(zones) == 1 {
				// A pool that has only one zone is not a constraint of the pod's.
				poolsHaveMore[w.index] = poolsHaveMore[w.index] || len(zonesIn(s.tolerated(inv, g.nodeFilter))) > 1
			}
		}
	}
	for i, w := range s.workloads.all {
		w.oneZone = w.oneZone || len(selected[i]) == 1 && poolsHaveMore[i] && s.runsOnlyIn(w, selected[i][0])
	}
}

func (s *search) runsOnlyIn(w *workload, zone int32) bool {
	for node := range w.running {
		if !s.without.Has(node) && s.cluster.zoneOf(node) != zone {
			return false
		}
	}
	return true
}

// poolFor returns the pool of the best node for one of the group's pods alone, or nil.
func (s *search) poolFor(g *group) *pool {
	if !g.poolKnown {
		g.poolKnown = true
		options := g.permitted.Set
		for _, p := range s.pools {
			// A pool that discourages the pod is its last resort.
			if discourages(p.Pool, g.nodeFilter) && s.inventory.best(options.Minus(s.inventory.ofPool[p.index]), g.need) >= 0 {
				options = options.Minus(s.inventory.ofPool[p.index])
			}
		}
		if best := s.inventory.best(options, g.need); best >= 0 {
			g.pool = s.inventory.options[best].pool
		}
	}
	return g.pool
}

// reportSpread fills in the plan's NotSpread and LessSpread. It must run before the pods are handed to their nodes.
func (s *search) reportSpread(plan *Plan) {
	for i, l := range s.layouts {
		w, state := s.workloads.all[i], s.spreadOf(l)
		switch {
		case s.request.Quick:
		case w.excess(state) > 0:
			plan.NotSpread = append(plan.NotSpread, NotSpread{w.name, "it has " + state.onOneNode() + whyNotSpread(w, l)})
		case w.lacksZone(state):
			plan.NotSpread = append(plan.NotSpread, NotSpread{w.name, "it has " + state.inOneZone() + whyNotSpread(w, l)})
		}
		switch {
		case w.before.replicas == 0 || !w.wantsSpread():
		case !w.oneNode && state.mostOnNode > w.nodeLimit():
			plan.LessSpread = append(plan.LessSpread, fmt.Sprintf("%s %s would have %s", w.kind, w.name, state.onOneNode()))
		case w.before.zones > 1 && w.lacksZone(state):
			plan.LessSpread = append(plan.LessSpread, fmt.Sprintf("%s %s would have %s", w.kind, w.name, state.inOneZone()))
		}
	}
	plan.LessSpread = append(plan.LessSpread, s.lostPreferences()...)
}

func (state spreadState) onOneNode() string {
	return fmt.Sprintf("%d of its %d replicas on one node", state.mostOnNode, state.replicas)
}

func (state spreadState) inOneZone() string {
	return fmt.Sprintf("all its %d replicas in one zone", state.replicas)
}

func whyNotSpread(w *workload, l layout) string {
	switch {
	case w.pool == nil:
		return ", and no pool can launch a node for it"
	case !w.wantsSpread():
		return ", and the replicaSpread of pool " + w.pool.Name + " is Never"
	case l.chosen == 0 || w.before.replicas > 0:
		return ""
	case w.pool.ReplicaSpread == v1alpha1.ReplicaSpreadAlways:
		return "; its running replicas, its constraints, or the zones and limits of pool " + w.pool.Name + " allow no better"
	}
	return fmt.Sprintf("; no better place was found within the replicaSpread.maxExtraCostPercent of pool %s, which is %.3g", w.pool.Name, 100*w.pool.SpreadMargin)
}

// paidFor reports whether the group's pods are being moved off a node of a pool that pays for preferences.
func (s *search) paidFor(g *group) bool {
	if s.workloads == nil {
		return false
	}
	node, moved := s.workloads.origins[g.pods[0].Name]
	if !moved {
		return false
	}
	pool := s.poolsByName[s.cluster.nodes[node].Pool]
	return pool != nil && pool.Preferences == v1alpha1.PreferencesPay
}

// lostPreferences describes the paid preferences that are met better now than after the move.
func (s *search) lostPreferences() []string {
	var lost []string
	var e *explainer
	for _, g := range s.queue {
		if len(g.preferences) == 0 || !s.paidFor(g) {
			continue
		}
		if e == nil {
			e = s.newExplainer()
		}
		for _, p := range g.preferences {
			if !e.meets(g, p) && e.metBetterNow(g, p) {
				lost = append(lost, fmt.Sprintf("pod %s would lose its %s, which its pool pays for", g.pods[0].Name, p))
			}
		}
	}
	return lost
}

// metBetterNow compares the cluster as it is with a plan that does not meet the preference.
func (e *explainer) metBetterNow(g *group, p preference) bool {
	origin := &bin{node: e.workloads.origins[g.pods[0].Name]}
	if p.term == nil {
		return p.nodes != nil && e.cluster.labels.selected(*p.nodes).Has(origin.node)
	}
	now := map[any]int{}
	for node, n := range e.running(p.term.pods) {
		now[e.domainOf(p.term, &bin{node: node})] += n
	}
	beside := now[e.domainOf(p.term, origin)]
	if p.term.kind == podAffinity {
		return beside > g.countsIn(p.term)
	}
	after := e.termCountsOf(p.term).counts
	return slices.ContainsFunc(e.bins[g], func(b *bin) bool { return after[e.domainOf(p.term, b)] > beside })
}

// WithoutPerNodeLimits returns the snapshot with every pool's perNode limits removed, and whether there were any.
// Planning both shows what the limits cost.
func WithoutPerNodeLimits(snapshot scheduling.Snapshot) (scheduling.Snapshot, bool) {
	limited := false
	snapshot.Pools = slices.Clone(snapshot.Pools)
	for i, pool := range snapshot.Pools {
		if pool.MaxPodsPerNode > 0 || pool.MaxVCPUsPerNode > 0 {
			free := *pool
			free.MaxPodsPerNode, free.MaxVCPUsPerNode = 0, 0
			snapshot.Pools[i], limited = &free, true
		}
	}
	return snapshot, limited
}
