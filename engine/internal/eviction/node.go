package eviction

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/cluster"
)

// annotationExcluded holds the time at which Purlin took a node out of load balancers. It also shows that the label
// is Purlin's to remove.
const annotationExcluded = "purlin.dev/excluded-from-load-balancers"

var taint = corev1.Taint{Key: v1alpha1.TaintDisrupted, Effect: corev1.TaintEffectNoSchedule}

// Closed reports whether a node has the disrupted taint.
func Closed(node *corev1.Node) bool { return cluster.HasTaint(node.Spec.Taints, taint) }

// Excluded returns when Purlin took a node out of load balancers, if it did.
func Excluded(node *corev1.Node) (time.Time, bool) {
	since, err := time.Parse(time.RFC3339, node.Annotations[annotationExcluded])
	return since, err == nil
}

// Close keeps new pods off a node.
func Close(node *corev1.Node) {
	if !Closed(node) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
}

// Withdraw returns an edit that closes a node and takes it out of load balancers.
func Withdraw(now time.Time) func(*corev1.Node) {
	return func(node *corev1.Node) {
		Close(node)
		if _, already := node.Labels[corev1.LabelNodeExcludeBalancers]; !already {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "purlin")
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationExcluded, now.UTC().Format(time.RFC3339))
		}
	}
}

// Reopen undoes Close and Withdraw.
func Reopen(node *corev1.Node) {
	node.Spec.Taints = cluster.WithoutTaints(node.Spec.Taints, v1alpha1.TaintDisrupted)
	if _, ours := node.Annotations[annotationExcluded]; ours {
		delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		delete(node.Annotations, annotationExcluded)
	}
}

// EditNode applies an edit to a node as the API server has it, and returns the result. It returns nil if the node is
// gone, or if its name now belongs to another.
func EditNode(ctx context.Context, c client.Client, api client.Reader, known *corev1.Node, edit func(*corev1.Node)) (*corev1.Node, error) {
	var edited *corev1.Node
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		edited = nil
		var current corev1.Node
		if err := api.Get(ctx, client.ObjectKeyFromObject(known), &current); err != nil || current.Spec.ProviderID != known.Spec.ProviderID {
			return err
		}
		edited = current.DeepCopy()
		if edit(edited); equality.Semantic.DeepEqual(edited, &current) {
			return nil
		}
		// Taints are replaced as a whole list, so the patch must not land on a newer node.
		return c.Patch(ctx, edited, client.MergeFromWithOptions(&current, client.MergeFromWithOptimisticLock{}))
	})
	if err != nil {
		return nil, client.IgnoreNotFound(fmt.Errorf("editing node %s: %w", known.Name, err))
	}
	return edited, nil
}
