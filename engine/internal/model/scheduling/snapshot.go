// Package scheduling holds the planner's input: the pools, nodes and pods of a cluster, and the verdicts of policies.
package scheduling

import (
	"iter"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"purlin.dev/purlin/engine/internal/model/commitment"
	"purlin.dev/purlin/engine/internal/model/dra"
)

// Snapshot is a cluster at one moment.
type Snapshot struct {
	Pools []*Pool
	// Nodes are all the nodes that exist or are booting, whoever launched them.
	Nodes []*Node

	DaemonSets      []*appsv1.DaemonSet
	Namespaces      []*corev1.Namespace
	LimitRanges     []*corev1.LimitRange
	VolumeClaims    []*corev1.PersistentVolumeClaim
	Volumes         []*corev1.PersistentVolume
	StorageClasses  []*storagev1.StorageClass
	PriorityClasses []*schedulingv1.PriorityClass
	RuntimeClasses  []*nodev1.RuntimeClass

	// Policies may be nil.
	Policies Policies
	// Unavailable says why an offering cannot be launched just now, or returns "" if it can. It may be nil.
	// The offering names its pool but may lack the pool's labels, and the function must not keep it.
	Unavailable func(*Offering) string
	// Subnets gives, by pool and then by zone, the subnet that a launch would use.
	// The planner does not count addresses where there is no entry.
	Subnets map[string]map[string]Subnet
	// Reservations gives, by ID, how many more instances each capacity reservation takes. A node keeps its place in one
	// until it is gone, so a request that removes the node frees nothing.
	Reservations map[string]int
	// Commitments may be nil.
	Commitments *commitment.Book
	// Devices is nil in a cluster that makes no use of dynamic resource allocation.
	Devices *dra.Cluster
}

// Subnet is the number of free addresses in one subnet. Several pools may use the same subnet.
type Subnet struct {
	ID            string
	FreeAddresses int
}

// Node is a node that exists or is booting.
type Node struct {
	// Name is the NodeClaim's name for Purlin's nodes in a live cluster, and otherwise the Node's name.
	Name string
	// Pool is "" for a node that Purlin does not manage.
	Pool   string
	Labels map[string]string
	// Taints leave out start-up taints while the node is booting.
	Taints      []corev1.Taint
	Capacity    corev1.ResourceList
	Allocatable corev1.ResourceList
	// VolumeLimit is how many EBS volumes its pods may attach. Zero means unknown.
	VolumeLimit int
	// Devices may be nil. A booting node then has those that are predicted for it, and any other has none.
	Devices *dra.Node
	// Pods are those bound to it that have not ended, DaemonSet pods included.
	Pods []Pod
	// Booting nodes keep room for the DaemonSet pods that they do not have yet.
	Booting bool
	// Unschedulable nodes take no pods: cordoned, not Ready, or on their way out.
	Unschedulable bool
	// Offering is what placement policies judge the node by. It is nil where the type is unknown.
	Offering *Offering
	// Price counts towards the fleet's price. For a launch in flight it is that of the dearest alternative.
	Price float64
}

// Pod is one pod.
type Pod struct {
	// Name is namespace/name.
	Name string
	// Object may be shared by the replicas of a workload, so its own name means nothing.
	Object *corev1.Pod
	// Planned names the node that an earlier plan gave this pending pod. The pod keeps that place while the node is open
	// and has room, and its spread is not judged again. A tight packing would not survive being redone pod by pod.
	Planned string
	// Avoid names nodes that kube-scheduler keeps refusing for this pod.
	Avoid []string
	// Placeholder is true for a pod that is planned only to keep room free. It is not counted as a replica.
	Placeholder bool
	// Buffer is the namespace/name of the CapacityBuffer that a placeholder belongs to, or "".
	Buffer string
}

// Runs splits pods into runs that share one object, as the replicas from a manifest do, so that the object is read once.
// Placeholders and real pods are never in the same run.
func Runs(pods []Pod) iter.Seq2[*corev1.Pod, []Pod] {
	return func(yield func(*corev1.Pod, []Pod) bool) {
		for len(pods) > 0 {
			n := 1
			for n < len(pods) && pods[n].Object == pods[0].Object && pods[n].Placeholder == pods[0].Placeholder {
				n++
			}
			if !yield(pods[0].Object, pods[:n:n]) {
				return
			}
			pods = pods[n:]
		}
	}
}
