package disruption

import (
	"fmt"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/model/fleet"
)

// The pods that a node was bought for may find other room while it boots. Its pool has still just run out of room, so if
// pods keep coming there, the next ones would wait for another boot. Such a node is kept for them for a while.
const (
	// unusedFor is how long it is kept. It is also how lately the pods of other nodes must have changed.
	unusedFor = 5 * time.Minute
	// leastChanged is how many other nodes that must be.
	leastChanged = 2
	// unusedShare bounds the price of the pool's unused nodes, as a share of its whole price.
	unusedShare = 0.1
)

// keptUnused returns a blocker while a node that has never had a pod is kept for the next ones, and otherwise nil.
func (d *decider) keptUnused(p *pool, node *fleet.Node) *Blocker {
	seen := d.memory.nodes[node.Name]
	until := seen.changed.Add(unusedFor)
	if seen.used || node.Claim.Spec.Reason != v1alpha1.ReasonPendingPods || fleet.Patience(p.settings) == v1alpha1.PatienceLow || !d.Now.Before(until) {
		return nil
	}
	var price, unusedPrice float64
	changed := 0
	for _, other := range p.nodes {
		price += other.Price
		switch seen := d.memory.nodes[other.Name]; {
		case seen.used && d.Now.Sub(seen.changed) < unusedFor:
			changed++
		case !seen.used && other.InService():
			unusedPrice += other.Price
		}
	}
	if changed < leastChanged || unusedPrice > unusedShare*price {
		return nil
	}
	d.lookAgainAt(until)
	return &Blocker{
		Reason:  consolidation.ReasonPatience,
		Message: fmt.Sprintf("its pods found other room while it booted, but NodePool %s keeps getting new ones, so it waits up to %s for them", p.name, unusedFor),
	}
}
