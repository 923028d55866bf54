package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/drift"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/ledger"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Move is a voluntary removal that has been decided on.
type Move struct {
	Reason string
	// Sources are the nodes that go, in the order of their drains.
	Sources []*fleet.Node
	Plan    planner.Plan
	// Changes are the drift of the source, if it has any.
	Changes []drift.Change
	// DeleteFirst is true when the source goes before its replacement is launched.
	DeleteFirst bool

	// weighed is what consolidation compared.
	weighed *consolidation.Move
}

// Result is what one search decided.
type Result struct {
	Moves []*Move
	// Blockers holds the nodes that the search reached, by name. A nil entry means that nothing keeps the node.
	Blockers map[string]*Blocker
	// Next is when to search again if nothing changes before then.
	Next time.Time
}

// decider is one search under way.
type decider struct {
	*World
	result Result
	// settled returns afterMoves, which it works out once.
	settled func() *consolidation.Scenario
	// planned is what scenario returns. It is nil until that is first called.
	planned *consolidation.Scenario
	// ledger counts every node, the moves' sources included, since those run beside their replacements for a while.
	ledger *ledger.Ledger
	// taken holds the sources of this search's moves.
	taken map[string]bool
	// ownReplicaTaken is true once one of them runs Purlin.
	ownReplicaTaken bool
	// atLimitUsed holds the pools whose atLimit mode this search has used.
	atLimitUsed map[string]bool
	// poolBlockers remembers poolBlocker's answers, by pool and reason.
	poolBlockers map[[2]string]*Blocker
	// canSpare holds the workloads that were found to have a Ready replica to spare.
	canSpare map[*kube.Workload]bool
	// halts says, by pool, why no pods may be moved to new nodes.
	halts map[string]*Blocker
	// spare holds the buffers' placeholders, by the node that has their room.
	spare map[string][]scheduling.Pod
}

// Decide searches for new moves. Empty nodes go first, since that disturbs nobody. Then come the nodes that are drifted
// or expired, and last those that cost too much.
func Decide(w *World) Result {
	w.memory.searches++
	d := &decider{
		World: w, result: Result{Blockers: map[string]*Blocker{}, Next: w.Now.Add(lookAgainAfter)},
		ledger: w.Ledger(func(*fleet.Node) bool { return true }),
		taken:  map[string]bool{}, atLimitUsed: map[string]bool{}, poolBlockers: map[[2]string]*Blocker{}, halts: map[string]*Blocker{},
		canSpare: map[*kube.Workload]bool{nil: true}, settled: sync.OnceValue(w.afterMoves),
	}
	if len(w.Spare) > 0 {
		d.spare = placeSpare(d.settled(), w.Spare)
	}
	for _, p := range w.pools {
		d.halts[p.name] = w.halt(p)
		d.explainUnhealthy(p)
	}
	if w.BuffersResolving {
		// Any node may hold the room of a buffer that is not known yet.
		d.lookAgainAt(w.Now.Add(w.Interval))
		d.retire()
		return d.result
	}
	for _, p := range w.pools {
		d.removeEmpty(p)
	}
	// A node that has to go may use a buffer's room, which is then refilled. A saving may not.
	d.retire()
	if len(d.spare) > 0 {
		d.scenario().Hold(d.spare)
	}
	d.consolidate()
	return d.result
}

// afterMoves returns the cluster as it will be once the moves that are under way are done.
func (w *World) afterMoves() *consolidation.Scenario {
	return w.Scenario(func(node *fleet.Node) bool { return node.Move() != nil })
}

// scenario returns the cluster that new moves are planned on, with this search's moves so far. It is made when first
// needed, since most searches look at no move at all.
func (d *decider) scenario() *consolidation.Scenario {
	if d.planned == nil {
		d.planned = d.settled().Closing(func(n *scheduling.Node) bool {
			node := d.Node(n.Name)
			return n.Booting || d.Reserved(node) || d.Shifted(node)
		})
	}
	return d.planned
}

// lookAgainAt asks for a search at a time when a node may become free to go.
func (d *decider) lookAgainAt(at time.Time) {
	if at.Before(d.result.Next) {
		d.result.Next = at
	}
}

// free reports whether a node is in service, and no move or waiting pod counts on it.
func (d *decider) free(node *fleet.Node) bool {
	return node.InService() && !d.taken[node.Name] && node.Awaited == 0 && !d.scenario().Awaits(node.Name) && !d.Reserved(node)
}

func (d *decider) take(m *Move) {
	d.result.Moves = append(d.result.Moves, m)
	for _, node := range m.Sources {
		d.taken[node.Name] = true
		d.ownReplicaTaken = d.ownReplicaTaken || d.hostsOwnReplica(node)
		d.poolByName[node.Pool].out++
		delete(d.result.Blockers, node.Name)
	}
}

// obstacle returns what keeps a node from going for a reason, or nil. It names the longest-lasting obstacle first.
func (d *decider) obstacle(p *pool, node *fleet.Node, reason string) *Blocker {
	if why, _ := d.nodeBlocker(node, reason); why != nil {
		return why
	}
	key := [2]string{p.name, reason}
	if _, known := d.poolBlockers[key]; !known {
		d.poolBlockers[key] = d.poolBlocker(p, reason)
	}
	occupied := !node.Empty()
	switch {
	case d.poolBlockers[key] != nil:
		return d.poolBlockers[key]
	case d.halts[p.name] != nil && (occupied || d.haltsRollout(node)):
		return d.halts[p.name]
	case occupied && !d.Retargeted(node) && d.backingOff(node) != nil:
		return d.backingOff(node)
	case d.ownReplicaTaken && d.hostsOwnReplica(node):
		return anotherOwnReplicaGoes
	case d.allowance(p, reason) < 1:
		return budgetInUse(p)
	}
	return d.workloadBlocker(node, reason)
}

// notConsolidatable says why a pool's settings keep consolidation from a node, or returns nil.
// It also reports whether the node's pods have been unchanged for long enough.
func (d *decider) notConsolidatable(p *pool, node *fleet.Node) (why *Blocker, steady bool) {
	after, enabled := p.settings.ConsolidateAfter.Duration("0s")
	changed := d.memory.nodes[node.Name].changed
	steadyAt := changed.Add(max(after, d.Interval))
	steady = !d.Now.Before(steadyAt)
	if !steady {
		d.lookAgainAt(steadyAt)
	}
	switch {
	case !enabled:
		why = &Blocker{Reason: BlockedConsolidationOff, Message: fmt.Sprintf("NodePool %s has consolidateAfter: Never", p.name)}
	case p.settings.ConsolidationPolicy == v1alpha1.ConsolidateWhenEmpty && !node.Empty():
		why = &Blocker{Reason: BlockedConsolidationOff, Message: fmt.Sprintf("it is not empty, and NodePool %s has consolidationPolicy: WhenEmpty", p.name)}
	case !steady && after > d.Interval:
		why = &Blocker{Reason: BlockedConsolidateAfter, Message: fmt.Sprintf("its pods have changed within the last %s, the pool's consolidateAfter", p.settings.ConsolidateAfter)}
	}
	return why, steady
}

// keep notes why consolidation leaves a node. If the node is drifted or expired, what delays its replacement matters more.
func (d *decider) keep(node *fleet.Node, why *Blocker) {
	if len(d.Due(node)) == 0 {
		d.result.Blockers[node.Name] = why
	}
}

func (d *decider) removeEmpty(p *pool) {
	var empty []*fleet.Node
	for _, node := range p.nodes {
		if !node.Empty() || !d.free(node) {
			continue
		}
		if p.fixed() {
			d.keep(node, fixedSize(p))
			continue
		}
		if placeholders := d.spare[node.Name]; placeholders != nil {
			d.keep(node, keptForBuffer(placeholders))
			continue
		}
		why, steady := d.notConsolidatable(p, node)
		if why == nil {
			why = cmp.Or(d.keptForSwing(p, node), d.keptUnused(p, node))
		}
		// A replacement that its move never used goes whatever the pool says of consolidation.
		unused := d.Replacing(node) != nil && d.Now.Sub(d.memory.nodes[node.Name].changed) >= d.Interval
		switch {
		case unused || why == nil && steady:
			empty = append(empty, node)
		case why != nil:
			d.keep(node, why.forgoing(node.Price))
		}
	}
	slices.SortStableFunc(empty, func(a, b *fleet.Node) int { return cmp.Compare(b.Price, a.Price) })
	together := &Move{Reason: v1alpha1.ReasonEmpty}
	var names []string
	above := d.aboveMinimum(p)
	for _, node := range empty {
		if len(names) >= above {
			d.keep(node, &Blocker{Reason: consolidation.ReasonMinNodes, Object: p.name, Message: consolidation.AtMinimum(p.name)})
			continue
		}
		why := d.obstacle(p, node, v1alpha1.ReasonEmpty)
		if why == nil && len(names) >= d.allowance(p, v1alpha1.ReasonEmpty) {
			why = budgetInUse(p)
		}
		if why != nil {
			d.keep(node, why.forgoing(node.Price))
			continue
		}
		together.Sources, names = append(together.Sources, node), append(names, node.Name)
	}
	if len(names) > 0 {
		d.take(together)
		d.scenario().Apply(names, planner.Plan{})
	}
}
