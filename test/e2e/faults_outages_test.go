package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

// sufferOutages runs each outage once, in the seed's order. In each, the controller dies if it reaches a step that the
// seed picks.
func (r *faultRun) sufferOutages() {
	outages := []func(){r.darkenZone, r.breakImage, r.reclaimSpot, r.deletePool}
	for _, i := range r.random.Perm(len(outages)) {
		r.mu.Lock()
		r.kills = map[string]int{fatalSteps[r.random.IntN(len(fatalSteps))]: 0}
		r.mu.Unlock()
		outages[i]()
	}
}

// keepFromJoining starts an outage, or ends it if pick is nil. pick is called under the run's lock.
func (r *faultRun) keepFromJoining(pick func(awssim.Instance) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.neverJoins = pick
}

// awaitNewcomer waits until the pod that needs this round's new node runs.
func (r *faultRun) awaitNewcomer(when string) {
	r.Eventually("a pod gets a new node "+when, func() error {
		runs := slices.ContainsFunc(r.Pods(r.apps[0].Name), func(pod corev1.Pod) bool {
			return pod.Spec.NodeSelector[roundLabel] == fmt.Sprint(r.round) && kubelet.Ready(&pod)
		})
		return harness.Want(runs, "it does not run")
	})
}

// darkenZone picks the zone of the next launch, so that the outage is sure to be met.
func (r *faultRun) darkenZone() {
	r.t.Logf("%s a zone goes dark", time.Now().Format("15:04:05.000"))
	var dark string
	r.keepFromJoining(func(instance awssim.Instance) bool {
		dark = cmp.Or(dark, instance.Zone)
		return instance.Zone == dark
	})
	r.changeWorkload()
	r.awaitNewcomer("while a zone is dark")
	r.keepFromJoining(nil)
}

// breakImage drifts every node to an image that never joins. It reverts the edit once a pod has got a node in spite of it.
func (r *faultRun) breakImage() {
	r.t.Logf("%s the image breaks", time.Now().Format("15:04:05.000"))
	bad := r.Cloud.Instances()[0].Image
	bad.ID, bad.Name = "", brokenImage
	bad = r.Cloud.AddImage(bad)
	broken := func(instance awssim.Instance) bool { return instance.Image.ID == bad.ID }
	class := harness.Class("default")
	good := class.Spec.DeepCopy()
	awaitLastGood(r.Test, class)
	r.keepFromJoining(broken)
	r.Update(class, func() {
		class.Spec.AMIFamily, class.Spec.AMISelectorTerms = v1alpha1.FamilyAL2023, []v1alpha1.AMISelectorTerm{{ID: bad.ID}}
	})
	r.AwaitReady(class, metav1.ConditionTrue, "")
	r.changeWorkload()
	r.Eventually("a node with the broken image is given up", func() error {
		ended := slices.ContainsFunc(r.Cloud.Instances(), func(instance awssim.Instance) bool { return broken(instance) && !instance.Live() })
		return harness.Want(ended, "none is")
	})
	r.awaitNewcomer("while the image is broken")
	r.Update(class, func() { class.Spec = *good })
	r.keepFromJoining(nil)
}

// reclaimSpot warns every spot node that has a replica of steady, so that the whole workload may have to move at once.
func (r *faultRun) reclaimSpot() {
	r.t.Logf("%s spot nodes are reclaimed", time.Now().Format("15:04:05.000"))
	r.changeWorkload()
	var warned []awssim.Instance
	r.Eventually("steady runs on spot nodes", func() error {
		pods := r.Pods("steady")
		warned = slices.DeleteFunc(r.Cloud.LiveInstances(), func(instance awssim.Instance) bool {
			hosts := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == instance.PrivateDNSName })
			return !hosts || instance.CapacityType != awssim.Spot
		})
		return harness.Want(len(warned) > 0, "it does not")
	})
	for _, instance := range warned {
		r.mu.Lock()
		r.ordered[instance.PrivateDNSName] = true
		r.mu.Unlock()
		r.Cloud.InterruptSpot(instance.ID, 2*time.Minute)
	}
	for _, instance := range warned {
		awaitInstanceGone(r.Test, instance)
	}
}

// deletePool deletes the only pool, and applies it again once its nodes have begun to go.
func (r *faultRun) deletePool() {
	r.t.Logf("%s the pool is deleted", time.Now().Format("15:04:05.000"))
	r.changeWorkload()
	again := &v1alpha1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: r.pool.Name}, Spec: *r.pool.Spec.DeepCopy()}
	r.Delete(r.pool)
	r.Eventually("the pool is gone and one of its nodes is going", func() error {
		going := slices.ContainsFunc(r.Claims(), func(claim v1alpha1.NodeClaim) bool {
			return claim.DeletionTimestamp != nil && metav1.HasAnnotation(claim.ObjectMeta, v1alpha1.AnnotationPoolDeleted)
		})
		return harness.Want(going && !r.Get(r.pool), "a node is going: %t", going)
	})
	r.pool = again
	r.Create(r.pool)
	r.Running("guarded", guardedPods)
	r.Running("steady", steadyPods)
}

// noteClaim remembers what a write shows of a node's removal. One that is removed with its pool counts as ordered.
func (r *faultRun) noteClaim(write harness.Write) {
	var claim v1alpha1.NodeClaim
	// Replies about other kinds do not decode, or have no node's name in their status.
	_ = json.Unmarshal(write.Reply, &claim)
	node := claim.Status.NodeName
	if node == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, condition := range claim.Status.Conditions {
		if condition.Reason == "Draining" || condition.Reason == "DrainBlocked" {
			r.waits[claim.Name] = condition.Message
		}
	}
	if move := claim.Status.Move; move != nil {
		r.reasons[node] = move.Reason
		r.ordered[node] = r.ordered[node] || move.Reason == v1alpha1.ReasonPoolDeleted
		// A new move starts as Waiting.
		r.finished[node] = move.Phase == v1alpha1.MoveFinishing || r.finished[node] && move.Phase != v1alpha1.MoveWaiting
	}
}
