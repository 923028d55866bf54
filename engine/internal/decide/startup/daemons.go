package startup

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/internal/model/kube"
)

// daemonQueuesFor is how long a node is Ready before its DaemonSet pods are nominated. An idle kube-scheduler binds them
// sooner, and a needless nomination could make it try the pending pods again just as the node opens.
const daemonQueuesFor = time.Second

// daemonRoom keeps other pods out of the room of new nodes' DaemonSet pods, for one round. In a large scale-up such a
// pod can queue for a minute behind the other pending pods. A nomination keeps its room meanwhile, so its node need not wait.
type daemonRoom struct {
	cluster  Cluster
	nominate bool
	// queued holds the DaemonSet pods that are not bound yet, by their node. It is filled when first needed.
	queued map[string][]*corev1.Pod
	// highest is the highest priority among the other unbound pods. A nomination keeps no room from a more important pod.
	highest     int32
	nominations []Nomination
}

func (d *daemonRoom) readQueue() {
	d.queued, d.highest = map[string][]*corev1.Pod{}, math.MinInt32
	for _, pod := range d.cluster.Unbound() {
		if node := kube.DaemonNode(pod); node != "" {
			d.queued[node] = append(d.queued[node], pod)
		} else {
			d.highest = max(d.highest, ptr.Deref(pod.Spec.Priority, 0))
		}
	}
}

// keep nominates a node's queued DaemonSet pods, and reports whether the room of every DaemonSet is safe there.
func (d *daemonRoom) keep(n *heldNode, now time.Time) bool {
	node := n.node
	if d.queued == nil {
		d.readQueue()
	}
	safe := slices.Clone(d.cluster.PodsOn(node.Name))
	for _, pod := range d.queued[node.Name] {
		switch {
		case pod.Status.NominatedNodeName == "" && d.nominate && !n.nominatedOnce[pod.UID] && now.Sub(n.ready) >= daemonQueuesFor:
			// If kube-scheduler clears it, the pod does not fit, and another nomination would not help.
			n.nominatedOnce[pod.UID] = true
			d.nominations = append(d.nominations, Nomination{pod, node.Name})
		case pod.Status.NominatedNodeName == node.Name && ptr.Deref(pod.Spec.Priority, 0) >= d.highest:
			safe = append(safe, pod)
		}
	}
	// The cached Node may still show a taint that has passed, and which would seem to keep every DaemonSet away.
	started := *node
	started.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return expectedToPass(n.claim, t) })
	for _, set := range d.cluster.DaemonSets() {
		if kube.RunsOn(set, &started) && !slices.ContainsFunc(safe, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, set) }) {
			return false
		}
	}
	return true
}
