package disruption

import (
	"fmt"
	"slices"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/drift"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// awaitingCanary returns a blocker while one of a pool's nodes is being replaced by one with settings that no
// replacement has proved yet. That first replacement is the rollout's canary.
func (d *decider) awaitingCanary(p *pool) *Blocker {
	isCanary := func(node *fleet.Node) bool {
		return (node.Move() != nil && !finishing(node) || d.taken[node.Name]) && len(d.changes[node.Name]) > 0 && !p.proved(d.changes[node.Name])
	}
	if p.settings.Canary != v1alpha1.CanaryNone && slices.ContainsFunc(p.nodes, isCanary) {
		return &Blocker{Reason: BlockedRollout, Object: p.name, Message: "a rollout goes one node at a time until a replacement's pods are Ready"}
	}
	return nil
}

// proved reports whether a replacement has shown that nodes with some changes work. An image proves nothing about the
// image of another architecture.
func (p *pool) proved(changes []drift.Change) bool {
	return slices.ContainsFunc(p.provedImages(), func(image string) bool {
		return !slices.ContainsFunc(changes, func(c drift.Change) bool { return c.Field == drift.FieldImage && c.New != image })
	})
}

// provedImages returns the images of the nodes that a drift move launched, and that have today's settings and run Ready
// pods. A node that is older than the pool's last failed move proves nothing.
func (w *World) provedImages(p *pool) (images []string) {
	var failed time.Time
	for _, node := range p.nodes {
		if w.failedRollout(node) && node.AbandonedMove().Since.After(failed) {
			failed = node.AbandonedMove().Since.Time
		}
	}
	for _, node := range p.nodes {
		own, known := w.changes[node.Name]
		image := node.Claim.Status.ImageID
		if node.Claim.Spec.Reason != v1alpha1.ReasonDrifted || !known || len(own) > 0 || !node.InService() || slices.Contains(images, image) {
			continue
		}
		ready := slices.ContainsFunc(node.Movable(), func(pod scheduling.Pod) bool { return kube.Ready(pod.Object) })
		if ready && w.Replacing(node) == nil && node.Claim.CreationTimestamp.After(failed) {
			images = append(images, image)
		}
	}
	return images
}

// halt says why a pool's rollout has stopped, or returns nil. While it has, no move of any kind puts pods on new nodes.
func (w *World) halt(p *pool) *Blocker {
	for _, node := range p.nodes {
		if w.haltsRollout(node) {
			return &Blocker{Reason: BlockedHalted, Object: p.name, Message: fmt.Sprintf(
				"the rollout of NodePool %s is halted: replacing %s was abandoned, as %s", p.name, node.Name, node.AbandonedMove().Message)}
		}
	}
	return nil
}

// haltsRollout reports whether a node's failed replacement still holds up its pool. It does so during the back-off, and
// for as long as a workload that was Ready on the node is not Ready on the replacement.
func (w *World) haltsRollout(node *fleet.Node) bool {
	if !w.failedRollout(node) {
		return false
	}
	move := node.AbandonedMove()
	return w.backingOff(node) != nil || slices.ContainsFunc(w.Nodes, func(other *fleet.Node) bool {
		return other.Claim != nil && other.Claim.Spec.Decision == move.ID && brokenBy(move, other)
	})
}

// brokenBy reports whether a workload that was Ready before a move has a pod on a replacement that is not.
func brokenBy(move *v1alpha1.Move, replacement *fleet.Node) bool {
	return slices.ContainsFunc(replacement.Movable(), func(pod scheduling.Pod) bool {
		return !kube.Ready(pod.Object) && slices.ContainsFunc(move.Workloads, func(moved v1alpha1.MovedWorkload) bool {
			return moved.Ready > 0 && moved.UID == kube.OwnerUID(pod.Object)
		})
	})
}

// failedRollout reports whether a node's last move failed to replace it by one with the settings that are wanted now.
func (w *World) failedRollout(node *fleet.Node) bool {
	move := node.AbandonedMove()
	return move != nil && move.Target != "" && move.Failures > 0 && !node.Deleting() && !w.Retargeted(node)
}

// Retargeted reports whether the settings have been edited again since a node's last move began.
func (w *World) Retargeted(node *fleet.Node) bool {
	move := node.Claim.Status.Move
	changes, known := w.changes[node.Name]
	if move == nil || move.Target == "" || !known {
		return false
	}
	// A DaemonSet's pod finds room as soon as the drain has evicted something, and the drain should still finish.
	if len(changes) == 0 && move.Phase != v1alpha1.MoveWaiting && move.Target == drift.Target(daemonSetChanges) {
		return false
	}
	return drift.Target(changes) != move.Target
}
