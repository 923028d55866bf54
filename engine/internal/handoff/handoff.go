// Package handoff opens new nodes to the pods that they were bought for. Left alone, kube-scheduler would spread
// whatever is pending over the first nodes to join, and the pods that a tight plan was built around would fit nowhere.
package handoff

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/cluster"
)

const (
	tick           = 100 * time.Millisecond
	parallelWrites = 32
	// daemonWait bounds the wait for a node's DaemonSet pods, some of which may never come.
	daemonWait = 3 * time.Second
)

// Handoff is a manager Runnable for the leader.
type Handoff struct {
	Client client.Client
	State  *cluster.State
	// Nominate is false when nodes are only to be opened: those that an earlier process left held.
	Nominate bool
	// Hold is the longest that a usable node waits for the others of its plan.
	Hold time.Duration

	// usableSince is by claim, for nodes that only the hold keeps closed.
	usableSince map[string]time.Time
}

// heldNode is a node that has joined and is still cordoned.
type heldNode struct {
	claim *v1alpha1.NodeClaim
	node  *corev1.Node
	// pods are those that the latest plan gives it.
	pods []*corev1.Pod
}

// Start opens nodes until ctx ends.
func (h *Handoff) Start(ctx context.Context) error {
	wait.UntilWithContext(log.IntoContext(ctx, log.FromContext(ctx).WithName("handoff")), h.pass, tick)
	return nil
}

func (h *Handoff) pass(ctx context.Context) {
	due := h.due(time.Now())
	if len(due) == 0 {
		return
	}
	// Every nomination goes before any node opens, since each opening makes the scheduler try all pending pods.
	if h.Nominate {
		h.write(ctx, func(do func(func() error)) {
			for _, held := range due {
				for _, pod := range held.pods {
					do(func() error { return h.nominate(ctx, pod, held.node.Name) })
				}
			}
		})
	}
	h.write(ctx, func(do func(func() error)) {
		for _, held := range due {
			do(func() error { return h.open(ctx, held.node) })
		}
	})
}

// due returns the held nodes that should open now.
func (h *Handoff) due(now time.Time) []*heldNode {
	held := map[string]*heldNode{}
	usableSince := map[string]time.Time{}
	unfinishedPlans := map[string]bool{}
	for _, claim := range h.State.Booting() {
		if node := h.State.Node(claim.Status.NodeName); node != nil && cluster.Held(node) {
			held[claim.Name] = &heldNode{claim: claim, node: node}
		}
		if !handingOff(claim) {
			unfinishedPlans[claim.Spec.Decision] = true
		} else if since, known := h.usableSince[claim.Name]; known {
			usableSince[claim.Name] = since
		} else {
			usableSince[claim.Name] = now
		}
	}
	h.usableSince = usableSince
	if len(held) == 0 {
		return nil
	}
	for name, claim := range h.State.Planned() {
		if node := held[claim]; node != nil {
			if pod := h.State.Pod(name); pod != nil && h.State.Waiting(pod) {
				node.pods = append(node.pods, pod)
			}
		}
	}

	return slices.DeleteFunc(slices.Collect(maps.Values(held)), func(n *heldNode) bool {
		since, usable := usableSince[n.claim.Name]
		if !usable {
			return !n.blocksItsOwnStart()
		}
		waited := now.Sub(since)
		awaitsDaemons := waited < daemonWait && !daemonsPlaced(h.State, n.node)
		awaitsFellows := waited < h.Hold && unfinishedPlans[n.claim.Spec.Decision] && slices.ContainsFunc(n.pods, cluster.DependsOnOthers)
		return awaitsDaemons || awaitsFellows
	})
}

func handingOff(claim *v1alpha1.NodeClaim) bool {
	condition := meta.FindStatusCondition(claim.Status.Conditions, v1alpha1.ConditionInitialized)
	return condition != nil && condition.Reason == cluster.ReasonHandingOff
}

// blocksItsOwnStart reports whether only the hold keeps out a pod that is made for unready nodes, such as a CNI's
// operator. The node may never be usable without it.
func (n *heldNode) blocksItsOwnStart() bool {
	taints := slices.DeleteFunc(cluster.WithoutTaints(n.node.Spec.Taints, corev1.TaintNodeUnschedulable), func(t corev1.Taint) bool {
		return cluster.HasTaint(n.claim.Spec.Taints, t)
	})
	return len(taints) > 0 && slices.ContainsFunc(n.pods, func(pod *corev1.Pod) bool { return toleratesAll(pod.Spec.Tolerations, taints) })
}

// nominate asks kube-scheduler to keep a pod's room and to try that node first. It is a hint, and never replaces another's.
func (h *Handoff) nominate(ctx context.Context, pod *corev1.Pod, nodeName string) error {
	if current := pod.Status.NominatedNodeName; current != "" && h.State.Node(current) != nil {
		return nil
	}
	nominated := pod.DeepCopy()
	nominated.Status.NominatedNodeName = nodeName
	err := h.Client.Status().Patch(ctx, nominated, client.MergeFromWithOptions(pod, client.MergeFromWithOptimisticLock{}))
	if !apierrors.IsConflict(err) {
		return err
	}
	// The scheduler rewrites a pending pod's condition whenever a node comes or goes.
	if latest := h.State.Pod(cluster.PodName(pod)); latest != nil && latest.ResourceVersion != pod.ResourceVersion && h.State.Waiting(latest) {
		return h.nominate(ctx, latest, nodeName)
	}
	return err
}

func (h *Handoff) open(ctx context.Context, cached *corev1.Node) error {
	node := h.State.Node(cached.Name)
	if node == nil {
		return nil
	}
	opened := node.DeepCopy()
	delete(opened.Annotations, v1alpha1.AnnotationHeld)
	opened.Spec.Unschedulable = false
	// kube-controller-manager would remove the cordon's taint too, but the scheduler would first try and fail every pod.
	opened.Spec.Taints = cluster.WithoutTaints(opened.Spec.Taints, corev1.TaintNodeUnschedulable)
	return h.Client.Patch(ctx, opened, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
}

// write runs API writes in parallel. One that fails is logged and left: a node is tried again, and a pod is planned again.
func (h *Handoff) write(ctx context.Context, each func(do func(func() error))) {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	each(func(write func() error) {
		group.Go(func() error {
			if err := write(); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	})
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "handing pods to their nodes")
	}
}
