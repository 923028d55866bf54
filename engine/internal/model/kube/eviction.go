package kube

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

const (
	// criticalPriority is that of system-cluster-critical.
	criticalPriority = 2_000_000_000
	// stuckAfter is how long past its grace period a terminating pod is waited for.
	stuckAfter = time.Minute
)

var doNotDisrupt = []string{v1alpha1.AnnotationDoNotDisrupt, v1alpha1.AnnotationKarpenterDoNotDisrupt}

// Protects reports whether a node's or a claim's annotations forbid voluntary disruption.
func Protects(annotations map[string]string) bool {
	return slices.ContainsFunc(doNotDisrupt, func(key string) bool { return annotations[key] == "true" })
}

// Protected reports whether a pod asks not to be disrupted. The annotation's value is "true", or a length of time that
// counts from the pod's start.
func Protected(pod *corev1.Pod, now time.Time) bool {
	if len(pod.Annotations) == 0 || pod.DeletionTimestamp != nil || Ended(pod) {
		return false
	}
	return Protects(pod.Annotations) || slices.ContainsFunc(doNotDisrupt, func(key string) bool {
		span, err := time.ParseDuration(pod.Annotations[key])
		return err == nil && span > 0 && (pod.Status.StartTime == nil || now.Before(pod.Status.StartTime.Add(span)))
	})
}

// Movable reports whether a drain would evict a pod. DaemonSet pods are not movable, since they belong to the node.
func Movable(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !Ended(pod) && !BelongsToNode(pod)
}

// Departing reports whether a pod is terminating and still worth waiting for.
func Departing(pod *corev1.Pod, now time.Time) bool {
	return pod.DeletionTimestamp != nil && !Ended(pod) && !BelongsToNode(pod) &&
		now.Before(pod.DeletionTimestamp.Add(stuckAfter))
}

// Returned reports whether a pod was scheduled to a node after Purlin tainted it, because the pod tolerates the taint.
// A drain leaves such a pod alone, since each successor could come back again.
func Returned(pod *corev1.Pod, closed time.Time) bool {
	return ToleratesDisruption(pod) && !pod.CreationTimestamp.Time.Before(closed)
}

// Critical reports whether others may depend on a pod, which therefore leaves after them.
func Critical(pod *corev1.Pod) bool { return ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority }

// Size is a pod's requests as one number, in which a core weighs as much as 4 GiB.
func Size(pod *corev1.Pod) float64 {
	cores, bytes := CoresAndBytes(pod)
	return cores + bytes/(4<<30)
}

// SortLargestFirst puts pods in the order of eviction. kube-scheduler places successors in the order of their
// creation. If the small ones came first, they could leave no gap that a large one fits.
func SortLargestFirst(pods []*corev1.Pod) {
	sizes := make(map[*corev1.Pod]float64, len(pods))
	for _, pod := range pods {
		sizes[pod] = Size(pod)
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// RunsToCompletion reports whether a pod will end by itself, and would lose its work if it were evicted. That is true of
// a Job's pod, and of any other pod that is not restarted, unless it is annotated as safe to evict.
func RunsToCompletion(pod *corev1.Pod) bool {
	policy := pod.Spec.RestartPolicy
	if policy != corev1.RestartPolicyNever && policy != corev1.RestartPolicyOnFailure && OwnerKind(pod) != "Job" {
		return false
	}
	return pod.Annotations[v1alpha1.AnnotationSafeToEvict] != "true" && pod.Annotations[v1alpha1.AnnotationClusterAutoscalerSafeToEvict] != "true"
}

// GracePeriod returns how long a pod is given to stop.
func GracePeriod(pod *corev1.Pod) time.Duration {
	return time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
}

// ToleratesDisruption reports whether a pod may be scheduled to a node that has the disrupted taint.
func ToleratesDisruption(pod *corev1.Pod) bool {
	return Tolerates(pod.Spec.Tolerations, disruptedTaint)
}
