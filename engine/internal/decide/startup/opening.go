package startup

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/model/kube"
)

// kube-scheduler tries the pending pods again whenever a node changes or a nomination is cleared. While a pod's node is
// held, each such try fails and clears the pod's nomination, and another pod may then take its room.
const (
	// Pods are nominated only once the scheduler has been quiet for quietFor. Their node opens only if the nominations
	// still stand confirmAfter later.
	quietFor     = 200 * time.Millisecond
	confirmAfter = 100 * time.Millisecond
	// Each try is a write, so a slow API server can make a busy scheduler look quiet. The confirmation therefore also
	// lasts for as long as confirmWrites of Purlin's own writes.
	confirmWrites = 4
	// fewPods is the most pods that the scheduler gets through in well under a second. With more, it is seldom quiet
	// while nodes are joining, and it reaches only a small share of them in the moment that an opening takes.
	fewPods = 32
	// The nodes that are due open in any case once none has opened for nominateFor. If a few pods wait for several
	// nodes, the limit is nominateFewFor, because a quiet moment will come and a lost place could cost a whole node.
	nominateFor    = time.Second
	nominateFewFor = 10 * time.Second
)

// open adds to a step the nominations and the openings of the nodes that are due. idleFor is how long
// kube-scheduler has been quiet.
func (h *Handoff) open(step *Step, cluster Cluster, due []*heldNode, waiting map[string][]*corev1.Pod, idleFor time.Duration, now time.Time) {
	pods := 0
	for _, planned := range waiting {
		pods += len(planned)
	}
	few, limit := len(waiting) > 1 && pods <= fewPods, nominateFor
	if few {
		limit = nominateFewFor
	}
	overdue := !h.Nominate
	for _, n := range due {
		n.due = cmp.Or(n.due, now)
		overdue = overdue || min(now.Sub(n.due), now.Sub(h.lastOpened)) >= limit
	}
	if few && !overdue && len(due) > 1 {
		due = nextTurn(cluster, due)
	}

	retryComing := few && slices.ContainsFunc(due, func(n *heldNode) bool { return slices.ContainsFunc(n.pods, awaitsTimedRetry) })
	quiet, confirmFor := idleFor >= quietFor && !retryComing, confirmAfter+confirmWrites*h.WriteTakes
	confirmed := quiet && idleFor >= confirmFor
	for _, n := range due {
		for _, pod := range n.pods {
			if !h.Nominate || nominated(pod, cluster) {
				continue
			}
			confirmed = false
			if quiet || overdue {
				step.Nominate = append(step.Nominate, Nomination{pod, n.node.Name})
				n.nominated = now
			}
		}
		confirmed = confirmed && now.Sub(n.nominated) >= confirmFor
	}
	for _, n := range due {
		if confirmed || overdue || len(n.pods) == 0 && len(due) == 1 {
			step.Open = append(step.Open, n.node)
			n.opened, h.lastOpened = now, now
		}
	}
}

// awaitsTimedRetry reports whether kube-scheduler last tried a pod while the cluster had no node. It tries such a pod
// again only when its back-off ends, so that try can come after any length of quiet.
func awaitsTimedRetry(pod *corev1.Pod) bool {
	verdict, _ := kube.SchedulerVerdict(pod)
	return strings.HasPrefix(verdict, "no nodes available to schedule pods")
}

// nextTurn returns the node to open next, or all of them if none can open alone. No two nodes open at quite the same
// moment, and the first makes the scheduler try the second's pods too soon, so taking turns keeps more nominations.
func nextTurn(cluster Cluster, due []*heldNode) []*heldNode {
	if slices.ContainsFunc(due, func(n *heldNode) bool { return slices.ContainsFunc(n.pods, kube.DependsOnOthers) }) {
		return due
	}
	for _, n := range slices.SortedStableFunc(slices.Values(due), func(a, b *heldNode) int { return a.due.Compare(b.due) }) {
		if !n.wouldDraw(cluster, due) {
			return []*heldNode{n}
		}
	}
	return due
}

// wouldDraw reports whether the node, if it opened alone, could take a pod that the plan has a reason to keep on
// another. That is a pod with an affinity or a spread, or a replica of one of the node's own pods.
func (n *heldNode) wouldDraw(cluster Cluster, due []*heldNode) bool {
	allocatable := n.node.Status.Allocatable
	spareCores, spareBytes := allocatable.Cpu().AsApproximateFloat64(), allocatable.Memory().AsApproximateFloat64()
	owners := map[string]bool{}
	for _, pod := range slices.Concat(cluster.PodsOn(n.node.Name), n.pods) {
		cores, bytes := kube.CoresAndBytes(pod)
		spareCores, spareBytes = spareCores-cores, spareBytes-bytes
		owners[kube.OwnerUID(pod)] = true
	}
	delete(owners, "")
	drawn := func(pod *corev1.Pod) bool {
		cores, bytes := kube.CoresAndBytes(pod)
		keptApart := pod.Spec.Affinity != nil || len(pod.Spec.TopologySpreadConstraints) > 0 || owners[kube.OwnerUID(pod)]
		return keptApart && cores <= spareCores && bytes <= spareBytes
	}
	return slices.ContainsFunc(due, func(other *heldNode) bool { return other != n && slices.ContainsFunc(other.pods, drawn) })
}
