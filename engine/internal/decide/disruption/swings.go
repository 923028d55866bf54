package disruption

import (
	"fmt"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// A pool swings when it removes a node that it launched only minutes ago, and then soon needs another. The nodes that it
// launches while it swings are kept through the next fall.
const (
	// swingWithin bounds both the age of the node that is removed, and the time until another is needed.
	swingWithin = 5 * time.Minute
	// leastSwings is how many swings in a row show a pattern.
	leastSwings = 2
)

// swings is what a pool has done lately.
type swings struct {
	// shrank is when it last removed a node, and regrew is when it last launched one soon after that.
	shrank, regrew time.Time
	inARow         int
}

// noteSwing looks at one node, and reports whether it is a new one that its pool launched while swinging.
func (m *Memory) noteSwing(node *fleet.Node, isNew bool, now time.Time) bool {
	if node.Claim == nil {
		return false
	}
	if m.swings == nil {
		m.swings = map[string]*swings{}
	}
	if m.swings[node.Pool] == nil {
		m.swings[node.Pool] = &swings{}
	}
	s := m.swings[node.Pool]
	if now.Sub(s.regrew) >= 2*swingWithin {
		s.inARow = 0
	}
	// Once the pattern is known, older nodes count too, since their pods may have been moved into the room that was kept.
	young, move := now.Sub(node.Claim.CreationTimestamp.Time) < swingWithin, node.Move()
	if (young || s.inARow >= leastSwings) && move != nil && (move.Reason == v1alpha1.ReasonEmpty || move.Reason == v1alpha1.ReasonUnderutilized) {
		s.shrank = now
	}
	if !isNew || !young || node.Claim.Spec.Reason != v1alpha1.ReasonPendingPods || now.Sub(s.shrank) >= swingWithin {
		return false
	}
	if s.shrank.After(s.regrew) {
		s.inARow, s.regrew = s.inARow+1, now
	}
	return s.inARow >= leastSwings
}

// keptForSwing returns a blocker while a node is kept for its pool's next rise, and otherwise nil.
func (d *decider) keptForSwing(p *pool, node *fleet.Node) *Blocker {
	seen := d.memory.nodes[node.Name]
	until := seen.idle.since.Add(swingWithin)
	if !seen.forSwings || fleet.Patience(p.settings) == v1alpha1.PatienceLow || !d.Now.Before(until) {
		return nil
	}
	d.lookAgainAt(until)
	return &Blocker{
		Reason:  consolidation.ReasonPatience,
		Message: fmt.Sprintf("NodePool %s keeps needing nodes again soon after it removes them, so this one stays until its room has been idle for %s", p.name, swingWithin),
	}
}

// closeKeptForSwings keeps consolidation from filling the room that is kept for the next rise.
func (d *decider) closeKeptForSwings() {
	kept := map[string]bool{}
	for _, p := range d.pools {
		for _, node := range p.nodes {
			if d.keptForSwing(p, node) != nil {
				kept[node.Name] = true
			}
		}
	}
	if len(kept) > 0 {
		d.planned = d.scenario().Closing(func(node *scheduling.Node) bool { return kept[node.Name] })
	}
}
