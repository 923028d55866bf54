package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/decide/explain"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/drift"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// abandonReason is why a move is called off.
type abandonReason struct {
	why string
	// backOff is true when trying again at once would end the same way.
	backOff bool
	// lostRoom is true when other pods took the move's room. That says nothing about a rollout's new settings.
	lostRoom bool
}

// step is one move in one round.
type step struct {
	*Mover
	w *disruption.World
	// sources are the move's nodes that are left. It is the first one's turn.
	sources []*fleet.Node
}

// advanceMoves takes each move one step on, and reports whether any needs another step soon.
func (m *Mover) advanceMoves(ctx context.Context, w *disruption.World) (busy bool, err error) {
	if w.Shadow {
		return false, nil
	}
	steps := m.stepsOf(w)
	tidied, tidyErr := m.tidyUp(ctx, w)
	busy = tidied || slices.ContainsFunc(steps, func(s step) bool { return s.move().Phase != v1alpha1.MoveFinishing })
	return busy, errors.Join(tidyErr, each(m.Parallel, steps, func(_ int, s step) error {
		problem, err := s.advance(ctx)
		if problem != nil {
			return s.abandon(ctx, *problem)
		}
		return err
	}))
}

// stepsOf groups the nodes that are in a move. An empty node, or one that only waits for Jobs, goes on by itself.
func (m *Mover) stepsOf(w *disruption.World) (steps []step) {
	known := m.progress
	m.progress = map[string]*time.Time{}
	byID := map[string][]*fleet.Node{}
	for _, node := range w.Nodes {
		move := node.Move()
		if move == nil {
			continue
		}
		m.progress[node.Name] = cmp.Or(known[node.Name], new(w.Now))
		if move.Reason == v1alpha1.ReasonEmpty || move.Phase == v1alpha1.MoveFinishing {
			steps = append(steps, step{m, w, []*fleet.Node{node}})
		} else {
			byID[move.ID] = append(byID[move.ID], node)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		slices.SortFunc(byID[id], func(a, b *fleet.Node) int { return cmp.Compare(a.Move().Order, b.Move().Order) })
		steps = append(steps, step{m, w, byID[id]})
	}
	return steps
}

// tidyUp makes taints and surges follow from the claims' status, which also undoes whatever a crash left half done.
// It reports whether there was anything to do.
func (m *Mover) tidyUp(ctx context.Context, w *disruption.World) (bool, error) {
	var writes []func() error
	for _, node := range w.Nodes {
		if node.Claim == nil || node.Object == nil || node.Disrupting() {
			continue
		}
		if kube.HasDisruptedTaint(node.Object) {
			writes = append(writes, func() error { return m.editNode(ctx, node, kube.Reopen) })
		}
		stay := node.Claim.Status.Stay
		if wanted := stay != nil && stay.Reason == disruption.BlockedEmptying && !w.Paused; wanted != kube.Emptying(node.Object) {
			writes = append(writes, func() error { return m.editNode(ctx, node, kube.SetEmptying(wanted)) })
		}
		for _, pod := range node.Pods {
			if kube.Surged(pod.Object) && pod.Object.DeletionTimestamp == nil {
				writes = append(writes, func() error { return m.undoSurge(ctx, w, node, pod.Object) })
			}
		}
	}
	return len(writes) > 0, each(m.Parallel, writes, func(_ int, write func() error) error { return write() })
}

func (s step) move() *v1alpha1.Move { return s.sources[0].Claim.Status.Move }

// idle returns how long ago the move of the first source last got further.
func (s step) idle() time.Duration { return s.w.Now.Sub(*s.progress[s.sources[0].Name]) }

func (s step) noteProgress(nodes ...*fleet.Node) {
	for _, node := range nodes {
		*s.progress[node.Name] = s.w.Now
	}
}

// advance takes one move a step on.
func (s step) advance(ctx context.Context) (*abandonReason, error) {
	if s.move().Phase == v1alpha1.MoveRemoving {
		return nil, s.remove(ctx)
	}
	ready, problem := s.review()
	if problem != nil {
		return problem, nil
	}
	// Every source is tainted one step before any is read, so that a binding that was on its way has landed.
	open := slices.DeleteFunc(slices.Clone(s.sources), func(node *fleet.Node) bool { return kube.HasDisruptedTaint(node.Object) })
	if len(open) > 0 || !ready {
		s.noteProgress(s.sources...)
		return nil, each(s.Parallel, open, func(_ int, node *fleet.Node) error { return s.editNode(ctx, node, kube.TaintDisrupted) })
	}
	s.noteProgress(s.sources[1:]...)
	if s.move().Phase == v1alpha1.MoveFinishing && !s.sources[0].Empty() && !s.graceIsOver() {
		return nil, nil
	}

	node, err := s.reread(ctx)
	switch {
	case node == nil:
		return nil, err
	case s.move().Phase == v1alpha1.MoveWaiting:
		return s.begin(ctx, node)
	}
	return s.drain(ctx, node)
}

// review reports whether a move's replacements are all usable, or returns why the move is off.
func (s step) review() (ready bool, problem *abandonReason) {
	w, first, move := s.w, s.sources[0], s.move()
	if w.Paused {
		return false, &abandonReason{why: "voluntary disruption was paused"}
	}
	for _, node := range s.sources {
		if !node.Ready() || !w.HasPool(node) {
			return false, &abandonReason{why: node.Name + " is no longer in service"}
		}
	}
	if move.Reason == v1alpha1.ReasonDrifted && w.Retargeted(first) {
		return false, &abandonReason{why: "the settings have changed again"}
	}
	if move.Phase == v1alpha1.MoveFinishing {
		return true, nil
	}
	found, usable := int32(0), int32(0)
	for _, node := range w.Nodes {
		if node.Claim == nil || node.Claim.Spec.Decision != move.ID || node.Deleting() || node.Late {
			continue
		}
		found++
		if !node.Booting {
			usable++
		}
		again := slices.IndexFunc(w.Changes(node), func(own drift.Change) bool { return slices.Contains(w.Changes(first), own) })
		if move.Reason == v1alpha1.ReasonDrifted && again >= 0 {
			return false, &abandonReason{why: fmt.Sprintf("its replacement was drifted from birth (%s)", w.Changes(node)[again]), backOff: true}
		}
	}
	switch {
	case found >= move.Replacements:
		return usable == found, nil
	case move.Phase == v1alpha1.MoveDraining:
		return false, &abandonReason{why: "a replacement came up, but was then lost", backOff: true}
	}
	return false, &abandonReason{why: "a replacement did not come up", backOff: true}
}

// reread returns the first source as the API server has it, with its pods. It returns nil if the Node is gone.
func (s step) reread(ctx context.Context) (*fleet.Node, error) {
	cached := s.sources[0]
	object, err := s.Writer.EditNode(ctx, cached.Object, kube.TaintDisrupted)
	if object == nil {
		return nil, err
	}
	pods, err := s.Writer.ReadPods(ctx, object.Name)
	if err != nil {
		return nil, err
	}
	node := &fleet.Node{Node: new(*cached.Node), Object: object, Claim: cached.Claim}
	node.Pods = fleet.Named(pods)
	return node, nil
}

// begin checks all over again that a node may go, and that its pods fit on nodes that are Ready now.
func (s step) begin(ctx context.Context, node *fleet.Node) (*abandonReason, error) {
	w, move := s.w, *s.move()
	pods := w.ToEvict(node)
	switch why := w.Recheck(node, move.Reason); {
	case why != nil && why.Reason == disruption.BlockedPDB && s.idle() < w.PendingTimeout:
		// The PDB's status may not yet count the successors of the last node's pods, or of another move's.
		return nil, nil
	case why != nil && why.Reason != disruption.BlockedJobs:
		return &abandonReason{why: why.Message, backOff: why.Reason == disruption.BlockedPDB}, nil
	case move.Reason == v1alpha1.ReasonEmpty && !node.Empty():
		return &abandonReason{why: "pod " + node.Movable()[0].Name + " arrived"}, nil
	case node.Empty() || move.DeleteFirst:
		return nil, s.remove(ctx)
	}
	if pod := s.unschedulablePod(node, pods); pod != "" {
		// A new pod may have taken the room while its own node boots. That node will then have the room.
		booting := slices.ContainsFunc(w.Nodes, func(n *fleet.Node) bool { return n.Booting && !n.Unschedulable })
		if booting && s.idle() < w.ReadyTimeout {
			return nil, nil
		}
		return &abandonReason{why: "pod " + pod + " would have no room", backOff: true, lostRoom: true}, nil
	}
	move.Phase, move.Since, move.Workloads = v1alpha1.MoveDraining, metav1.NewTime(w.Now), workloadsOf(pods)
	s.noteProgress(node)
	s.Decisions.Amend(move.ID, explain.Note(w.Now, v1alpha1.MoveDraining, node.Name))
	return nil, s.setMove(ctx, node.Claim, move)
}

// unschedulablePod names a pod that would not fit on the nodes that are Ready once the given one is gone, or returns "".
func (s step) unschedulablePod(node *fleet.Node, pods []scheduling.Pod) string {
	if len(pods) == 0 {
		return ""
	}
	scenario := s.w.Scenario(func(other *fleet.Node) bool {
		return other.Name != node.Name && other.Move() != nil && other.Move().Phase == v1alpha1.MoveDraining
	}).Closing(func(n *scheduling.Node) bool { return n.Booting })
	request := planner.Request{Pods: pods, Without: []string{node.Name}, NoLaunch: true}
	stranded := scenario.LikelyStranded(request)
	// A tight fit is worth the risk for a node that has to go, but not for a saving.
	if len(stranded) == 0 || s.move().Reason != v1alpha1.ReasonUnderutilized && len(scenario.Plan(request).Unschedulable) == 0 {
		return ""
	}
	return stranded[0].Name
}

// remove deletes the claim of the source whose turn it is.
func (s step) remove(ctx context.Context) error {
	claim := s.sources[0].Claim
	if err := s.Writer.DeleteClaim(ctx, claim); err != nil {
		return err
	}
	s.Observer.NodeRemoved(claim)
	if len(s.sources) == 1 {
		s.Decisions.Amend(s.move().ID, explain.Finish(s.w.Now, v1alpha1.OutcomeCompleted))
	}
	return nil
}

// abandon calls off what is left of a move. The sources are opened again, and take back any pod that found no place.
func (s step) abandon(ctx context.Context, problem abandonReason) error {
	s.Observer.MoveAbandoned(ctx, s.sources[0].Pool, *s.move(), problem.why)
	s.recordAbandoned(problem.why)
	// The first source is the one that met the problem. It is written last, so that it meets the problem again if this
	// is cut short.
	for _, node := range slices.Backward(s.sources) {
		move := *node.Claim.Status.Move
		move.Phase, move.Since, move.Message = v1alpha1.MoveAbandoned, metav1.NewTime(s.w.Now), kube.EventText(problem.why)
		move.Failures++
		if !problem.backOff {
			move.Failures = 0
		}
		if problem.lostRoom {
			// Only a move that has a target can halt a rollout.
			move.Target = ""
		}
		if err := s.setMove(ctx, node.Claim, move); err != nil {
			return err
		}
		s.Events.Eventf(node.Claim, nil, corev1.EventTypeWarning, "MoveAbandoned", "Disrupt", "%s", kube.EventText("the node stays, as "+problem.why))
		if err := s.editNode(ctx, node, kube.Reopen); err != nil {
			return err
		}
	}
	return nil
}

// recordAbandoned takes back the saving of the nodes that stay. A Decision about several empty nodes is still Completed
// if any of them goes.
func (s step) recordAbandoned(why string) {
	price := 0.0
	for _, node := range s.sources {
		price += node.Price
	}
	note, covered := explain.Note(s.w.Now, v1alpha1.StepAbandoned, why), s.w.Covered(s.sources...)
	s.Decisions.Amend(s.move().ID, func(spec *v1alpha1.DecisionSpec) {
		note(spec)
		spec.Price.Change, spec.Price.Covered = spec.Price.Change+price, spec.Price.Covered+covered
		if spec.Outcome == v1alpha1.OutcomeInProgress {
			spec.Outcome = v1alpha1.OutcomeAbandoned
		}
	})
}
