package startup

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/kube"
)

const (
	// daemonWait bounds the wait for a node's DaemonSet pods, some of which may never come.
	daemonWait = 3 * time.Second
	// busyDaemonWait takes its place while kube-scheduler is busy, since other pods could then take their room.
	busyDaemonWait = 30 * time.Second
	// busyWithin is how recently the scheduler must have been active to count as busy.
	busyWithin = time.Second
	// recheck is the pace of rounds while a node is held.
	recheck = 100 * time.Millisecond
	// A pod whose nomination is cleared in the afterOpening that follows its node's opening is nominated once more.
	afterOpening = 2 * time.Second
)

// Handoff opens new nodes to the pods that they were bought for. Left alone, kube-scheduler would spread whatever is
// pending over the first nodes to join, and the pods that a tight plan was built around would then fit nowhere.
// It is for one goroutine at a time.
type Handoff struct {
	// Nominate is false when the hand-off is turned off. Nodes that an earlier process left held are still opened.
	Nominate bool
	// Hold is the longest that a usable node waits for the other nodes of its plan.
	Hold time.Duration
	// WriteTakes is how long the API server took over the latest nomination.
	WriteTakes time.Duration

	progress   map[string]*progress
	lastOpened time.Time
}

// progress is how far the hand-off of one claim's node has got.
type progress struct {
	// ready is when only the hold was left in the way. due is when the node was first free to open, and nominated
	// is when its pods were last nominated.
	ready, due, nominated time.Time
	opened                time.Time
	// nominatedOnce holds the pods that have had the one nomination that they get outside the opening itself.
	nominatedOnce map[types.UID]bool
}

// Cluster is what the hand-off reads.
type Cluster interface {
	// Booting returns the claims that are not yet initialized.
	Booting() []*v1alpha1.NodeClaim
	// Node returns a Node by its name, or nil.
	Node(name string) *corev1.Node
	PodsOn(nodeName string) []*corev1.Pod
	// Unbound returns the pods that have no node.
	Unbound() []*corev1.Pod
	DaemonSets() []*appsv1.DaemonSet
	// WaitingPods returns the unschedulable pods that have a place in the latest plan, by the name of their claim.
	WaitingPods() map[string][]*corev1.Pod
	// NodeOfClaim returns the name of a claim's Node, or "".
	NodeOfClaim(claim string) string
}

// Nomination asks kube-scheduler to keep a pod's room on a node, and to try that node first.
type Nomination struct {
	Pod  *corev1.Pod
	Node string
}

// Step is what to do now. Write every nomination before opening any node.
type Step struct {
	Nominate []Nomination
	Open     []*corev1.Node
	// Next is when to look again, or the zero time if only a change to a node or a claim can bring more work.
	Next time.Time
}

// heldNode is a node that has joined and is still cordoned.
type heldNode struct {
	*progress
	claim *v1alpha1.NodeClaim
	node  *corev1.Node
	pods  []*corev1.Pod
	// usable is true once it is Ready, is free of start-up taints and keeps the room of its DaemonSet pods.
	usable bool
}

// Decide returns the next step. schedulerActive is when kube-scheduler was last seen trying the pending pods, or was
// last given a reason to.
func (h *Handoff) Decide(cluster Cluster, schedulerActive, now time.Time) Step {
	booting := cluster.Booting()
	forDaemons := daemonWait
	if now.Sub(schedulerActive) < busyWithin {
		forDaemons = busyDaemonWait
	}
	daemons := &daemonRoom{cluster: cluster, nominate: h.Nominate}
	held := h.heldNodes(cluster, booting, daemons, forDaemons, now)
	if len(h.progress) == 0 {
		return Step{}
	}
	step := Step{Nominate: daemons.nominations, Next: now.Add(recheck)}
	waiting := cluster.WaitingPods()
	for _, n := range held {
		n.pods = waiting[n.claim.Name]
	}

	h.open(&step, cluster, h.due(booting, held, now), waiting, now.Sub(schedulerActive), now)

	for _, claim := range slices.Sorted(maps.Keys(h.progress)) {
		p := h.progress[claim]
		if held[claim] != nil || !h.Nominate {
			continue
		}
		for _, pod := range waiting[claim] {
			if !nominated(pod, cluster) && !p.nominatedOnce[pod.UID] {
				p.nominatedOnce[pod.UID] = true
				step.Nominate = append(step.Nominate, Nomination{pod, cluster.NodeOfClaim(claim)})
			}
		}
	}
	return step
}

// nominated reports whether a pod is nominated to a node that exists. The hand-off never replaces such a nomination.
func nominated(pod *corev1.Pod, cluster Cluster) bool {
	return pod.Status.NominatedNodeName != "" && cluster.Node(pod.Status.NominatedNodeName) != nil
}

// heldNodes returns the cordoned nodes of booting claims, by claim. It forgets the nodes that opened a while ago.
func (h *Handoff) heldNodes(cluster Cluster, booting []*v1alpha1.NodeClaim, daemons *daemonRoom, forDaemons time.Duration, now time.Time) map[string]*heldNode {
	held := map[string]*heldNode{}
	known := h.progress
	h.progress = map[string]*progress{}
	for name, p := range known {
		if !p.opened.IsZero() && now.Sub(p.opened) < afterOpening {
			h.progress[name] = p
		}
	}
	for _, claim := range booting {
		node := cluster.Node(claim.Status.NodeName)
		if node == nil || !kube.Held(node) {
			continue
		}
		n := &heldNode{claim: claim, node: node, progress: cmp.Or(known[claim.Name], &progress{nominatedOnce: map[types.UID]bool{}})}
		condition := meta.FindStatusCondition(claim.Status.Conditions, v1alpha1.ConditionInitialized)
		if condition != nil && condition.Reason == ReasonHandingOff {
			n.ready = cmp.Or(n.ready, now)
			// A node that was due stays so, even if the scheduler becomes busy again.
			kept := daemons.keep(n, now)
			n.usable = !n.due.IsZero() || now.Sub(n.ready) >= forDaemons || kept
		}
		held[claim.Name], h.progress[claim.Name] = n, n.progress
	}
	return held
}

// due returns the held nodes that should open now, in order of name. A node whose pods have a required spread or
// affinity waits for the rest of its plan, until one of the plan's nodes has waited for Hold.
func (h *Handoff) due(booting []*v1alpha1.NodeClaim, held map[string]*heldNode, now time.Time) (due []*heldNode) {
	incomplete := map[string]bool{}
	for _, claim := range booting {
		n := held[claim.Name]
		if n == nil && claim.Status.NodeName == "" || n != nil && !n.usable {
			incomplete[claim.Spec.Decision] = true
		}
	}
	for _, n := range held {
		if n.usable && now.Sub(n.ready) >= h.Hold {
			delete(incomplete, n.claim.Spec.Decision)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(held)) {
		n := held[name]
		waitsForPlan := incomplete[n.claim.Spec.Decision] && slices.ContainsFunc(n.pods, kube.DependsOnOthers)
		if n.usable && !waitsForPlan || !n.usable && n.blocksItsOwnStart() {
			due = append(due, n)
		}
	}
	return due
}

// blocksItsOwnStart reports whether only the hold keeps out a pod that is made for unready nodes, such as a CNI's
// operator. The node may never be usable without that pod.
func (n *heldNode) blocksItsOwnStart() bool {
	taints := slices.DeleteFunc(kube.WithoutTaints(n.node.Spec.Taints, corev1.TaintNodeUnschedulable), func(t corev1.Taint) bool {
		return kube.HasTaint(n.claim.Spec.Taints, t)
	})
	// Every pod tolerates this taint by default, and a node keeps it for some seconds after it is Ready.
	taints = slices.DeleteFunc(taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeNotReady && t.Effect == corev1.TaintEffectNoExecute
	})
	return len(taints) > 0 && slices.ContainsFunc(n.pods, func(pod *corev1.Pod) bool { return kube.ToleratesAll(pod.Spec.Tolerations, taints) })
}
