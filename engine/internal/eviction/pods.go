// Package eviction says which pods may leave a node, closes the node to new ones, and evicts them.
package eviction

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/cluster"
	"purlin.dev/purlin/engine/internal/planner"
)

const (
	// criticalPriority is that of system-cluster-critical.
	criticalPriority = 2_000_000_000
	// evictTimeout cuts short the client's own retries, which can last minutes while a new PDB is being counted.
	evictTimeout = 5 * time.Second
	// stuckAfter is how long past its grace period a terminating pod is waited for.
	stuckAfter = time.Minute
)

var doNotDisrupt = []string{v1alpha1.AnnotationDoNotDisrupt, v1alpha1.AnnotationKarpenterDoNotDisrupt}

// Protects reports whether a node's or a claim's annotations forbid voluntary disruption.
func Protects(annotations map[string]string) bool {
	return slices.ContainsFunc(doNotDisrupt, func(key string) bool { return annotations[key] == "true" })
}

// Protected reports whether a pod asks not to be disrupted: for good, or for a time from its start that has not passed.
func Protected(pod *corev1.Pod, now time.Time) bool {
	if len(pod.Annotations) == 0 || pod.DeletionTimestamp != nil || cluster.Ended(pod) {
		return false
	}
	return Protects(pod.Annotations) || slices.ContainsFunc(doNotDisrupt, func(key string) bool {
		span, err := time.ParseDuration(pod.Annotations[key])
		return err == nil && span > 0 && (pod.Status.StartTime == nil || now.Before(pod.Status.StartTime.Add(span)))
	})
}

// Movable reports whether a drain would evict a pod. DaemonSet pods stay to the end: the others need their networks and disks.
func Movable(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !cluster.Ended(pod) && !cluster.BelongsToNode(pod)
}

// Departing reports whether a pod is terminating and still worth waiting for.
func Departing(pod *corev1.Pod, now time.Time) bool {
	return pod.DeletionTimestamp != nil && !cluster.Ended(pod) && !cluster.BelongsToNode(pod) &&
		now.Before(pod.DeletionTimestamp.Add(stuckAfter))
}

// Returned reports whether a pod came to a closed node because it tolerates the taint. Evicting it would never end.
func Returned(pod *corev1.Pod, closed time.Time) bool {
	return cluster.Tolerates(pod.Spec.Tolerations, taint) && !pod.CreationTimestamp.Time.Before(closed)
}

// Ready reports whether a pod is Ready.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Critical reports whether others may depend on a pod, which therefore leaves after them.
func Critical(pod *corev1.Pod) bool { return ptr.Deref(pod.Spec.Priority, 0) >= criticalPriority }

// Size is a pod's requests as one number, in which a core weighs as much as 4 GiB.
func Size(requests corev1.ResourceList) float64 {
	return requests.Cpu().AsApproximateFloat64() + requests.Memory().AsApproximateFloat64()/(4<<30)
}

// SortLargestFirst puts pods in the order of eviction. kube-scheduler takes successors as they come, and small ones
// that come first leave no gap that a large one fits.
func SortLargestFirst(pods []*corev1.Pod) {
	sizes := make(map[*corev1.Pod]float64, len(pods))
	for _, pod := range pods {
		sizes[pod] = Size(planner.Requests(pod))
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// PodsOn lists a node's pods. The reader must be the API server: a cache can miss a pod that was just bound.
func PodsOn(ctx context.Context, api client.Reader, nodeName string) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := api.List(ctx, &list, client.MatchingFields{"spec.nodeName": nodeName}); err != nil {
		return nil, fmt.Errorf("listing the pods of node %s: %w", nodeName, err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// Evict asks the Eviction API to remove a pod. It returns nil once the pod is going or gone. Any error, a PDB's refusal
// included, is worth another try.
func Evict(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evictTimeout)
	defer cancel()
	// The UID spares a StatefulSet's successor, which has the same name.
	request := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	err := c.SubResource("eviction").Create(ctx, pod, request)
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return fmt.Errorf("evicting pod %s: %s", cluster.PodName(pod), cause.Message)
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("evicting pod %s: %w", cluster.PodName(pod), err)
	}
	return nil
}
