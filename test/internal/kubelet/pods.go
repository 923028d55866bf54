package kubelet

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"
)

// admission is a pod that a kubelet has taken on.
type admission struct {
	Run
	node           *node
	requests       corev1.ResourceList
	start, stopped time.Time
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (k *Kubelets) podChanged(object any) {
	pod := object.(*corev1.Pod)
	if finished(pod) {
		k.release(pod)
	}
	k.queue.Add(cache.MetaObjectToName(pod).String())
}

func (k *Kubelets) podDeleted(object any) { k.release(deleted[*corev1.Pod](object)) }

func (k *Kubelets) release(pod *corev1.Pod) {
	defer k.locked()()
	if a := k.admitted[pod.UID]; a != nil {
		delete(k.admitted, pod.UID)
		for name, request := range a.requests {
			used := a.node.used[name]
			used.Sub(request)
			a.node.used[name] = used
		}
	}
}

func (k *Kubelets) wakePods(nodeName string) {
	keys, _ := k.pods.GetIndexer().IndexKeys(byNode, nodeName)
	for _, key := range keys {
		k.queue.Add(key)
	}
}

func (k *Kubelets) syncPods() {
	for key, done := k.queue.Get(); !done; key, done = k.queue.Get() {
		if object, exists, _ := k.pods.GetStore().GetByKey(key); exists {
			again, err := k.syncPod(object.(*corev1.Pod))
			if err != nil && !apierrors.IsNotFound(err) {
				k.queue.AddRateLimited(key)
			} else {
				k.queue.Forget(key)
			}
			if again > 0 {
				k.queue.AddAfter(key, again)
			}
		}
		k.queue.Done(key)
	}
}

// syncPod takes a pod one step further, and says when its next step is due.
func (k *Kubelets) syncPod(pod *corev1.Pod) (time.Duration, error) {
	k.mu.Lock()
	n, known := k.nodes[pod.Spec.NodeName]
	a, decide := k.admitted[pod.UID], k.runOf
	silent, ready := n != nil && n.silent, n != nil && n.ready
	k.mu.Unlock()
	switch {
	case !known || silent:
		return 0, nil
	case n == nil:
		return 0, k.remove(pod, corev1.PodFailed)
	case pod.DeletionTimestamp != nil:
		if left := stopsIn(pod, a); left > 0 {
			return left, nil
		}
		return 0, k.remove(pod, corev1.PodSucceeded)
	case finished(pod), a == nil && !ready && !pod.Spec.HostNetwork:
		return 0, nil
	case a == nil:
		a = &admission{Run: decide(pod, n.instance), node: n, start: time.Now()}
		if lacking := k.admit(pod, a); lacking != "" {
			return 0, k.report(pod, corev1.PodFailed, false, "OutOf"+lacking)
		}
	}
	return k.run(pod, a)
}

func stopsIn(pod *corev1.Pod, a *admission) time.Duration {
	if a == nil {
		return 0
	}
	if a.stopped.IsZero() {
		a.stopped = time.Now()
	}
	return time.Until(a.stopped.Add(min(a.StopDelay, time.Duration(*pod.DeletionGracePeriodSeconds)*time.Second)))
}

// admit books the pod's requests on its node, or names the resource that the node lacks, as kubelet would for a pod
// that was bound without the scheduler.
func (k *Kubelets) admit(pod *corev1.Pod, a *admission) (lacking string) {
	a.requests = resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	a.requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	defer k.locked()()
	// A pod that went while it was being looked at must not be booked: nothing would release it.
	if current, exists, _ := k.pods.GetStore().Get(pod); !exists || current.(*corev1.Pod).UID != pod.UID {
		return ""
	}
	after := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		used := a.node.used[name].DeepCopy()
		used.Add(a.requests[name])
		if used.Cmp(a.node.allocatable[name]) > 0 {
			return string(name)
		}
		after[name] = used
	}
	a.node.used, k.admitted[pod.UID] = after, a
	if a.node.cni != nil && a.node.cni(pod) {
		a.node.cniRunning = true
	}
	return ""
}

func (k *Kubelets) run(pod *corev1.Pod, a *admission) (time.Duration, error) {
	age := time.Since(a.start)
	if a.Duration > 0 && age >= a.Duration {
		return 0, k.report(pod, corev1.PodSucceeded, false, "")
	}
	next := max(a.Duration-age, 0)
	ready := age >= a.ReadyDelay
	if !ready && (next == 0 || a.ReadyDelay-age < next) {
		next = a.ReadyDelay - age
	}
	if pod.Status.Phase == corev1.PodRunning && Ready(pod) == ready {
		return next, nil
	}
	return next, k.report(pod, corev1.PodRunning, ready, "")
}

// Ready reports whether a pod's Ready condition is true.
func Ready(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

func (k *Kubelets) remove(pod *corev1.Pod, phase corev1.PodPhase) error {
	// The Job controller lifts its finalizer only from a pod that has finished.
	if len(pod.Finalizers) > 0 && !finished(pod) {
		return k.report(pod, phase, false, "")
	}
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64(0))
	return k.client.CoreV1().Pods(pod.Namespace).Delete(k.ctx, pod.Name, *options)
}

// report writes a pod's status. Pods get no address: nothing is there to be reached.
func (k *Kubelets) report(pod *corev1.Pod, phase corev1.PodPhase, ready bool, reason string) error {
	pod = pod.DeepCopy()
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.Reason = phase, reason
	if status.StartTime == nil {
		status.StartTime = &now
	}
	for kind, holds := range map[corev1.PodConditionType]bool{corev1.PodInitialized: true, corev1.ContainersReady: ready, corev1.PodReady: ready} {
		setCondition(status, kind, holds)
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *status.StartTime}}
		if finished(pod) {
			state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: *status.StartTime, FinishedAt: now}}
		}
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: ready, State: state})
	}
	if _, err := k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(k.ctx, pod, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("reporting %s as %s: %w", pod.Name, phase, err)
	}
	return nil
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	wanted := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		wanted.Status = corev1.ConditionTrue
	}
	for i, condition := range status.Conditions {
		if condition.Type == kind {
			if condition.Status != wanted.Status {
				status.Conditions[i] = wanted
			}
			return
		}
	}
	status.Conditions = append(status.Conditions, wanted)
}
