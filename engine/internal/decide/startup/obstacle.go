package startup

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/nodespec"
)

// Two of the reasons for which a claim is not initialized.
const (
	// ReasonHandingOff means that only the hold keeps pods off the node.
	ReasonHandingOff      = "HandingOff"
	ReasonUndeclaredTaint = "UndeclaredTaint"
)

const (
	// holdForDevices bounds the time from registration for which a node stays held because a device plugin has not
	// started. The plugin may itself depend on a pod that the hold keeps out.
	holdForDevices = 3 * time.Minute
	// waitForEBSDriver bounds the wait for the EBS driver, which may not run on this node at all.
	waitForEBSDriver = time.Minute
)

// NewNode is a node that has joined and is not yet initialized.
type NewNode struct {
	Claim *v1alpha1.NodeClaim
	Node  *corev1.Node
	// Planned are the pods that it was bought for, or that a later plan has given it.
	Planned []*corev1.Pod
	// Bound are the pods that are on the node already.
	Bound []*corev1.Pod
	// LacksEBSDriver is true if a planned pod has an EBS volume, and the driver has not registered on the node.
	LacksEBSDriver bool
	// Devices are those that DRA drivers have published for the node. It may be nil.
	Devices *dra.Node
}

// Obstacle returns the first thing that keeps a registered node from its pods. The reason is "" if there is none.
func (n NewNode) Obstacle(now time.Time) (reason, message string) {
	name := n.Node.Name
	declared, undeclared := n.passingTaints()
	missing := slices.DeleteFunc(missingResources(n.Claim.Spec.Requests, n.Node.Status.Allocatable), n.servedByDRA)
	unpublished := slices.DeleteFunc(slices.Clone(n.Claim.Spec.DeviceDrivers), n.Devices.Has)
	var sinceJoined time.Duration
	if registered, ok := kube.Reached(n.Claim, v1alpha1.ConditionRegistered); ok {
		sinceJoined = now.Sub(registered)
	}
	held := kube.Held(n.Node)
	switch {
	case len(undeclared) > 0:
		return ReasonUndeclaredTaint, fmt.Sprintf("node %s has the taint %s, which NodePool %q does not declare; add it to startupTaints if it passes, or to taints if it stays",
			name, strings.Join(undeclared, ", "), n.Claim.Spec.NodePool)
	case !kube.NodeReady(n.Node):
		return "NodeNotReady", "waiting for node " + name + " to be Ready"
	case len(declared) > 0:
		return "StartupTaint", "waiting for the taint " + strings.Join(declared, ", ") + " to be removed"
	case len(missing) > 0 && (!held || sinceJoined < holdForDevices):
		// If the node opened now, kube-scheduler would refuse the planned pods and give their room to others.
		return "ResourceMissing", "waiting for node " + name + " to report " + strings.Join(missing, ", ") + "; is its device plugin running?"
	case len(unpublished) > 0 && (!held || sinceJoined < holdForDevices):
		return "DevicesMissing", "waiting for " + strings.Join(unpublished, ", ") + " to publish the devices of node " + name + "; does that DRA driver run there?"
	case n.LacksEBSDriver && sinceJoined < waitForEBSDriver:
		// Until the driver registers, kube-scheduler does not know how many volumes the node can attach.
		return "VolumeDriverMissing", "waiting for the EBS CSI driver to register on node " + name
	case held:
		return ReasonHandingOff, "handing the planned pods to node " + name
	}
	return "", ""
}

// passingTaints returns the taints that are waited out. An undeclared one counts if it is a well-known start-up taint,
// or if it keeps a planned pod away.
func (n NewNode) passingTaints() (declared, undeclared []string) {
	for _, taint := range n.Node.Spec.Taints {
		repels := func(pod *corev1.Pod) bool { return !kube.Tolerates(pod.Spec.Tolerations, taint) }
		switch {
		case taint.Effect == corev1.TaintEffectPreferNoSchedule, kube.HasTaint(n.Claim.Spec.Taints, taint),
			taint.Key == corev1.TaintNodeUnschedulable, taint.Key == v1alpha1.TaintDisrupted:
		case expectedToPass(n.Claim, taint):
			declared = append(declared, taint.ToString())
		case nodespec.StartupTaint(nil, taint), slices.ContainsFunc(n.Planned, repels):
			undeclared = append(undeclared, taint.ToString())
		}
	}
	return declared, undeclared
}

// servedByDRA reports whether the node's devices stand in for an extended resource, or have done so for one of its pods.
// The node works, although it will never list that resource as allocatable.
func (n NewNode) servedByDRA(resource string) bool {
	return n.Devices.Serves(corev1.ResourceName(resource)) || slices.ContainsFunc(n.Bound, func(pod *corev1.Pod) bool {
		status := pod.Status.ExtendedResourceClaimStatus
		return status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool {
			return m.ResourceName == resource
		})
	})
}

// expectedToPass reports whether a taint is one of the claim's start-up taints, or one that Kubernetes sets and removes.
func expectedToPass(claim *v1alpha1.NodeClaim, taint corev1.Taint) bool {
	return kube.HasTaint(claim.Spec.StartupTaints, taint) ||
		strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/")
}

func missingResources(requests, allocatable corev1.ResourceList) []string {
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if wanted, have := requests[name], allocatable[name]; !wanted.IsZero() && have.IsZero() {
			missing = append(missing, string(name))
		}
	}
	return missing
}
