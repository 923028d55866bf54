package writer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/kube"
)

// evictTimeout cuts short the client's own retries, which can last minutes while a new PDB is being counted.
const evictTimeout = 5 * time.Second

// ReadPods lists a Node's pods from the API server.
func (w *Writer) ReadPods(ctx context.Context, nodeName string) ([]*corev1.Pod, error) {
	var list corev1.PodList
	if err := w.Live.List(ctx, &list, client.MatchingFields{"spec.nodeName": nodeName}); err != nil {
		return nil, fmt.Errorf("listing the pods of node %s: %w", nodeName, err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// Evict asks the Eviction API to remove a pod from a claim's node. It returns nil once the pod is terminating or gone.
func (w *Writer) Evict(ctx context.Context, claim *v1alpha1.NodeClaim, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, evictTimeout)
	defer cancel()
	// The UID spares a StatefulSet's successor, which has the same name.
	request := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	err := w.Client.SubResource("eviction").Create(ctx, pod, request)
	if cause, refused := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); refused {
		// The cache is asked first, so that an ordinary refusal costs no further request.
		if !evictionGranted(ctx, w.Client, pod) || !evictionGranted(ctx, w.Live, pod) {
			return fmt.Errorf("evicting pod %s: %s", kube.PodName(pod), cause.Message)
		}
		err = w.finishEviction(ctx, pod)
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("evicting pod %s: %w", kube.PodName(pod), err)
	}
	countEviction(claim, pod)
	return nil
}

// evictionGranted reports whether an earlier eviction of a pod got past its PDB. It is false if the PDBs cannot be read.
func evictionGranted(ctx context.Context, reader client.Reader, pod *corev1.Pod) bool {
	var pdbs policyv1.PodDisruptionBudgetList
	err := reader.List(ctx, &pdbs, client.InNamespace(pod.Namespace))
	return err == nil && slices.ContainsFunc(pdbs.Items, func(pdb policyv1.PodDisruptionBudget) bool {
		return kube.EvictionGranted(&pdb, pod, time.Now())
	})
}

// finishEviction does what the API server does once a PDB has granted an eviction. The condition tells a Job's failure
// policy that the pod did not fail by its own fault.
func (w *Writer) finishEviction(ctx context.Context, known *corev1.Pod) error {
	pod := known.DeepCopy()
	pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", LastTransitionTime: metav1.Now(),
		Message: "Purlin is finishing an eviction that was cut off",
	})
	if err := w.Client.Status().Patch(ctx, pod, client.StrategicMergeFrom(known, client.MergeFromWithOptimisticLock{})); err != nil {
		return err
	}
	return w.Client.Delete(ctx, pod, client.Preconditions{UID: &known.UID})
}

// DeletePod deletes a pod whatever protects it.
func (w *Writer) DeletePod(ctx context.Context, claim *v1alpha1.NodeClaim, pod *corev1.Pod, grace time.Duration) error {
	// Zero would drop the pod from the API while it still runs, and a StatefulSet would then have two.
	seconds := max(int64(grace/time.Second), 1)
	err := w.Client.Delete(ctx, pod, client.GracePeriodSeconds(seconds), client.Preconditions{UID: &pod.UID})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting pod %s: %w", kube.PodName(pod), err)
	}
	w.Events.Eventf(pod, claim, corev1.EventTypeWarning, "DrainDeadline", "Terminate",
		"deleted with %d s to end, as the drain of NodeClaim %s has reached its deadline", seconds, claim.Name)
	countEviction(claim, pod)
	return nil
}

func countEviction(claim *v1alpha1.NodeClaim, pod *corev1.Pod) {
	reason := "Deleted"
	if move := claim.Status.Move; move != nil && move.Phase != v1alpha1.MoveAbandoned {
		reason = move.Reason
	}
	if !kube.BelongsToNode(pod) {
		evictions.WithLabelValues(claim.Spec.NodePool, reason).Inc()
	}
}

// EditPod changes a pod's labels and annotations. It does nothing to a pod that has changed since it was read.
func (w *Writer) EditPod(ctx context.Context, known *corev1.Pod, edit func(*corev1.Pod)) error {
	pod := known.DeepCopy()
	edit(pod)
	err := w.Client.Patch(ctx, pod, client.MergeFromWithOptions(known, client.MergeFromWithOptimisticLock{}))
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("relabelling pod %s, which --surge needs the right to do: %w", kube.PodName(pod), err)
	}
	return nil
}

// Nominate sets a pending pod's nominated node, unless that field has changed since the pod was read.
func (w *Writer) Nominate(ctx context.Context, pod *corev1.Pod, nodeName string) error {
	// kube-scheduler rewrites a pending pod's condition whenever a node joins, so a lock on the whole pod would mostly
	// fail just now. The patch tests only this field, which is absent when it is empty.
	const field = "/status/nominatedNodeName"
	var was any
	if pod.Status.NominatedNodeName != "" {
		was = pod.Status.NominatedNodeName
	}
	patch, err := json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": pod.UID}, {"op": "test", "path": field, "value": was}, {"op": "add", "path": field, "value": nodeName},
	})
	if err != nil {
		return err
	}
	target := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	// Invalid means that the pod has meanwhile been nominated, bound or replaced.
	if err := w.Client.Status().Patch(ctx, target, client.RawPatch(types.JSONPatchType, patch)); !apierrors.IsInvalid(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}
