package disruption

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// The reasons for which a node stays, beside those of package consolidation. They are shown in status.stay.
const (
	BlockedDoNotDisrupt     = "DoNotDisrupt"
	BlockedPDB              = "PodDisruptionBudget"
	BlockedNoController     = "PodHasNoController"
	BlockedJobs             = "JobsRunning"
	BlockedEmptying         = "Emptying"
	BlockedWorkload         = "WorkloadUnavailable"
	BlockedOwnReplica       = "OwnReplica"
	BlockedPolicy           = "PolicyDenied"
	BlockedZonalShift       = "ZonalShift"
	BlockedZoneSpread       = "RequiredZoneSpread"
	BlockedPaused           = "Paused"
	BlockedInvalid          = "InvalidSchedule"
	BlockedWindow           = "OutsideWindow"
	BlockedBudget           = "Budget"
	BlockedBudgetInUse      = "BudgetInUse"
	BlockedLimit            = "LimitReached"
	BlockedBackOff          = "BackingOff"
	BlockedRollout          = "RolloutWaiting"
	BlockedHalted           = "RolloutHalted"
	BlockedConsolidationOff = "ConsolidationOff"
	BlockedConsolidateAfter = "ConsolidateAfter"
	BlockedManyUnhealthy    = "TooManyUnhealthy"
)

// After a failed move, a node waits for firstBackOff. The wait doubles with each further failure, up to MaxBackOff.
const (
	firstBackOff = 30 * time.Second
	MaxBackOff   = 4 * time.Hour
)

// Blocker is why a node is not removed.
type Blocker struct {
	Reason, Message string
	// Object and Pod name the thing that blocks, if it is one thing.
	Object, Pod string
	// Saving is what removing or replacing the node would save per hour.
	Saving  float64
	Denials []scheduling.Denial
}

func (b *Blocker) forgoing(saving float64) *Blocker {
	priced := *b
	priced.Saving = saving
	return &priced
}

// Recheck returns what forbids a node's removal now, or nil. A move calls it again just before it starts to evict.
func (w *World) Recheck(node *fleet.Node, reason string) *Blocker {
	if why, _ := w.nodeBlocker(node, reason); why != nil {
		return why
	}
	return w.poolBlocker(w.poolByName[node.Pool], reason)
}

// allowance is how many more of a pool's nodes may go for a reason.
func (w *World) allowance(p *pool, reason string) int {
	if w.Paused || p.invalid != nil {
		return 0
	}
	out := p.out
	if reason == v1alpha1.ReasonUnderutilized && !p.rules.Written(reason, w.Now) {
		// A Job may run for days, so its node holds up no saving under the default budget. A budget that the operator wrote
		// counts every node, as it does in Karpenter.
		out -= p.finishing
	}
	return p.rules.Limit(reason, p.size, w.Now) - out
}

// poolBlocker says why none of a pool's nodes may go for a reason just now, however few are going. Otherwise it is nil.
func (w *World) poolBlocker(p *pool, reason string) *Blocker {
	switch {
	case w.Paused:
		return &Blocker{Reason: BlockedPaused, Message: "voluntary disruption is paused by --pause-disruption"}
	case p.invalid != nil:
		return &Blocker{Reason: BlockedInvalid, Object: p.name, Message: fmt.Sprintf("NodePool %s has a bad %v", p.name, p.invalid)}
	case p.rules.Limit(reason, p.size, w.Now) > 0:
		return nil
	}
	why := &Blocker{Reason: BlockedBudget, Object: p.name, Message: fmt.Sprintf("NodePool %s has a budget of 0 for the reason %s", p.name, reason)}
	if !p.rules.Open(reason, w.Now) {
		why.Reason, why.Message = BlockedWindow, fmt.Sprintf("NodePool %s has no open window for the reason %s", p.name, reason)
	}
	if next, ok := p.rules.Next(reason, p.size, w.Now); ok {
		why.Message += "; the next allowed time is " + next.Format(time.RFC3339)
	}
	return why
}

func budgetInUse(p *pool) *Blocker {
	return &Blocker{Reason: BlockedBudgetInUse, Object: p.name, Message: fmt.Sprintf("the budget of NodePool %s is taken up by nodes that are going or not Ready", p.name)}
}

// backingOff says when a node whose last move failed may be tried again. It returns nil if that time has come.
func (w *World) backingOff(node *fleet.Node) *Blocker {
	move := node.AbandonedMove()
	if move == nil || move.Failures == 0 {
		return nil
	}
	retry := move.Since.Add(min(firstBackOff<<min(move.Failures-1, 16), MaxBackOff))
	if !w.Now.Before(retry) {
		return nil
	}
	return &Blocker{Reason: BlockedBackOff, Message: fmt.Sprintf("its last move was abandoned, as %s; the next try is at %s", move.Message, retry.UTC().Format(time.RFC3339))}
}

// GracePeriod returns the pool's terminationGracePeriod if it applies to a move. A drifted or expired node then goes
// even if its pods object, since the operator has put a bound on drains.
func (w *World) GracePeriod(node *fleet.Node, reason string) (time.Duration, bool) {
	p := w.poolByName[node.Pool]
	if p == nil || reason != v1alpha1.ReasonDrifted && reason != v1alpha1.ReasonExpired {
		return 0, false
	}
	return p.Object.Spec.Template.Spec.TerminationGracePeriod.Duration(v1alpha1.Never)
}

// nodeBlocker returns what, on the node itself, forbids its voluntary removal, or nil. It also returns the verdicts of
// the disruption policies.
func (w *World) nodeBlocker(node *fleet.Node, reason string) (*Blocker, []scheduling.Denial) {
	if why := Annotated(node); why != nil {
		return why, nil
	}
	if w.Shifted(node) {
		return zonalShift, nil
	}
	if _, bounded := w.GracePeriod(node, reason); !bounded {
		for _, pod := range node.Pods {
			if why := w.podBlocker(node, pod, reason); why != nil {
				return why, nil
			}
		}
	}
	if why := w.ownReplicaBlocker(node); why != nil {
		return why, nil
	}
	var denials []scheduling.Denial
	if w.Policies != nil {
		denials = w.Policies.Disruption(scheduling.Removal{
			Node: node.Node, Name: node.Object.Name, Annotations: node.Object.Annotations, Created: node.Object.CreationTimestamp.Time,
			Namespaces: w.Snapshot.Namespaces, Reason: reason, Now: w.Now,
		})
	}
	if at := slices.IndexFunc(denials, func(d scheduling.Denial) bool { return !d.Advisory }); at >= 0 {
		d := denials[at]
		return &Blocker{Reason: BlockedPolicy, Object: d.Policy, Denials: denials, Message: fmt.Sprintf("policy %s denies it: %s", d.Policy, d.Message)}, denials
	}
	if job := w.firstJob(node); job != "" && reason == v1alpha1.ReasonUnderutilized {
		return &Blocker{Reason: BlockedJobs, Pod: job, Message: "it runs Jobs, which are not evicted for a saving"}, denials
	}
	return nil, denials
}

var zonalShift = &Blocker{Reason: BlockedZonalShift, Message: "a zonal shift has moved traffic away from its zone, and it is kept for when the shift ends"}

// Annotated returns a blocker if a node or its claim is annotated do-not-disrupt, and otherwise nil.
func Annotated(node *fleet.Node) *Blocker {
	if kube.Protects(node.Claim.Annotations) || node.Object != nil && kube.Protects(node.Object.Annotations) {
		return &Blocker{Reason: BlockedDoNotDisrupt, Message: "the node is annotated do-not-disrupt"}
	}
	return nil
}

func (w *World) podBlocker(node *fleet.Node, pod scheduling.Pod, reason string) *Blocker {
	if kube.Protected(pod.Object, w.Now) {
		return &Blocker{Reason: BlockedDoNotDisrupt, Pod: pod.Name, Message: "pod " + pod.Name + " is annotated do-not-disrupt"}
	}
	if w.WaitsFor(node, pod.Object) {
		return nil
	}
	// A surge adds the Ready pod that the PDB is short of.
	if pdb, why := w.PDBs.Refusal(pod.Object); pdb != "" && !w.Surges(pod.Object) {
		return &Blocker{Reason: BlockedPDB, Object: pdb, Pod: pod.Name, Message: why}
	}
	if reason == v1alpha1.ReasonUnderutilized && kube.Movable(pod.Object) && kube.OwnerKind(pod.Object) == "" {
		return &Blocker{Reason: BlockedNoController, Pod: pod.Name, Message: "pod " + pod.Name + " has no controller that would make it again"}
	}
	return nil
}

// PacedWorkload returns the workload whose pace a pod's eviction keeps to, or nil if the pod is not paced.
func (w *World) PacedWorkload(node *fleet.Node, pod *corev1.Pod) *kube.Workload {
	if w.DrainSettings(node).Pacing == v1alpha1.PacingNone && !kube.Surged(pod) {
		return nil
	}
	return w.Workload(pod)
}

// workloadBlocker keeps a move from starting while one of the node's workloads has no replica to spare. Its drain would
// only wait, with the node closed and its replacement on the bill.
func (d *decider) workloadBlocker(node *fleet.Node, reason string) *Blocker {
	if _, bounded := d.GracePeriod(node, reason); bounded {
		return nil
	}
	for _, pod := range node.Pods {
		if !kube.Movable(pod.Object) || !kube.Ready(pod.Object) {
			continue
		}
		workload := d.PacedWorkload(node, pod.Object)
		if d.canSpare[workload] {
			continue
		}
		if why := d.pacer.Refusal(workload, pod.Object, d.Now); why != "" {
			return &Blocker{Reason: BlockedWorkload, Object: workload.Namespace + "/" + workload.Name, Pod: pod.Name, Message: why}
		}
		d.canSpare[workload] = true
	}
	return nil
}

// Surges reports whether a move starts a pod's successor before it evicts the pod. That is done for a Deployment that
// can spare no replica, and whose own rolling update starts a new pod first. A pod with a volume claim is left out,
// since its successor may be unable to attach the volume.
func (w *World) Surges(pod *corev1.Pod) bool {
	if !w.Surge || !kube.Ready(pod) || kube.Surged(pod) {
		return false
	}
	workload := w.Workload(pod)
	return workload != nil && workload.Surges && (workload.Replicas == 1 || workload.MaxUnavailable == 0) &&
		!slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}

func (w *World) isOwnReplica(pod scheduling.Pod) bool {
	return kube.OwnReplica(pod.Object, w.Namespace) && kube.Movable(pod.Object)
}

func (w *World) hostsOwnReplica(node *fleet.Node) bool {
	return slices.ContainsFunc(node.Pods, w.isOwnReplica)
}

var anotherOwnReplicaGoes = &Blocker{Reason: BlockedOwnReplica, Message: "it runs a replica of Purlin, and the node of another is going"}

// ownReplicaBlocker lets the nodes that run Purlin go one at a time, and only while a replica is Ready elsewhere.
func (w *World) ownReplicaBlocker(node *fleet.Node) *Blocker {
	at := slices.IndexFunc(node.Pods, w.isOwnReplica)
	if at < 0 {
		return nil
	}
	ours := func(moved v1alpha1.MovedWorkload) bool { return moved.UID == kube.OwnerUID(node.Pods[at].Object) }
	spare := false
	for _, other := range w.Nodes {
		switch {
		case other.Name == node.Name:
		case !other.Disrupting():
			spare = spare || slices.ContainsFunc(other.Pods, func(pod scheduling.Pod) bool { return w.isOwnReplica(pod) && kube.Ready(pod.Object) })
		case w.hostsOwnReplica(other), other.Claim != nil && other.Claim.Status.Move != nil && slices.ContainsFunc(other.Claim.Status.Move.Workloads, ours):
			return anotherOwnReplicaGoes
		}
	}
	if !spare {
		return &Blocker{Reason: BlockedOwnReplica, Message: "it runs Purlin, which has no Ready replica on another node"}
	}
	return nil
}
