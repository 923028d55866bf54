package e2e

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

// checkBudgets looks at whole lists, each of which is the state at one moment. A list fails while the API server is down.
func (r *faultRun) checkBudgets(ctx context.Context) {
	if r.t.Failed() {
		return
	}
	if pods, err := r.Clientset.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: "app=guarded"}); err == nil {
		available := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || !kubelet.Ready(&pod) })
		if len(available) < guardedPods-1 {
			r.t.Errorf("the PDB was broken: %d of %d pods were available", len(available), guardedPods)
			r.logDrains(ctx)
		}
	}
	nodes, err := r.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelInitialized})
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var going []string
	for _, node := range nodes.Items {
		instance, _ := r.Cloud.Instance(node.Spec.ProviderID)
		tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == v1alpha1.TaintDisrupted })
		if instance.Live() && !r.ordered[node.Name] && (tainted || node.DeletionTimestamp != nil) {
			going = append(going, node.Name)
		}
	}
	if len(going) > faultsBudget {
		r.t.Errorf("the budget of %d was broken: %v were going at once", faultsBudget, going)
		for _, node := range going {
			r.t.Logf("%s was going as %s; it had waited for Jobs: %t", node, r.reasons[node], r.finished[node])
		}
	}
}

// logDrains shows what the PDB allows, and what the recent drains were waiting for.
func (r *faultRun) logDrains(ctx context.Context) {
	if pdb, err := r.Clientset.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault).Get(ctx, "guarded", metav1.GetOptions{}); err == nil {
		r.t.Logf("the PDB's status: %+v", pdb.Status)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.t.Logf("what each deleted claim last waited for: %q", r.waits)
}

// checkEviction runs after each eviction, before the controller hears that it went through. No eviction may take the
// last Ready pod of steady. The other apps are left out, since the test's own rollouts take all their pods down.
func (r *faultRun) checkEviction(name string) {
	app, _, _ := strings.Cut(name, "-")
	if app != "steady" && app != "batch" {
		return
	}
	pods, err := r.Clientset.CoreV1().Pods(metav1.NamespaceDefault).List(r.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.evictions[app]++
	if app == "steady" && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && kubelet.Ready(&pod) }) {
		r.t.Errorf("the eviction of %s left its workload with no Ready pod", name)
	}
	for _, pod := range pods.Items {
		if app == "batch" && pod.Name == name && pod.Status.Phase != corev1.PodSucceeded && !r.ordered[pod.Spec.NodeName] {
			r.t.Errorf("a voluntary move evicted the Job's pod %s from %s", name, pod.Spec.NodeName)
		}
	}
}

// checkDrained fails if an instance is terminated under a pod that was never evicted.
func (r *faultRun) checkDrained(call awssim.Call) (drop bool) {
	for key := range call.Params {
		instance, known := r.Cloud.Instance(call.Params.Get(key))
		if !strings.HasPrefix(key, "InstanceId.") || !known || !instance.Live() {
			continue
		}
		options := metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + instance.PrivateDNSName, LabelSelector: "app!=agent"}
		pods, err := r.Clientset.CoreV1().Pods(metav1.NamespaceDefault).List(r.t.Context(), options)
		if err == nil && len(pods.Items) > 0 {
			r.t.Errorf("%s was terminated while %s still ran on it", instance.ID, pods.Items[0].Name)
		}
	}
	return false
}

func (r *faultRun) awaitCalm() {
	start, last := time.Now(), error(nil)
	r.Eventually("pods run, and instances, claims and nodes match", func() error {
		err := r.settled()
		last = cmp.Or(err, last)
		return err
	})
	r.t.Logf("settled after %s; the last thing amiss: %v", time.Since(start).Round(time.Second), last)
}

func (r *faultRun) settled() error {
	var instances, claims, nodes []string
	var faults []error
	for _, instance := range r.Cloud.LiveInstances() {
		instances = append(instances, instance.ProviderID())
	}
	for _, claim := range r.Claims() {
		claims = append(claims, claim.Status.ProviderID)
		faults = append(faults, harness.Want(claim.DeletionTimestamp == nil, "%s is being deleted: %v", claim.Name, claim.Status.Conditions))
	}
	for _, node := range r.Nodes() {
		nodes = append(nodes, node.Spec.ProviderID)
		faults = append(faults, harness.Want(len(node.Spec.Taints) == 0, "%s has the taints %v", node.Name, node.Spec.Taints))
	}
	wanted := map[string]int{"guarded": guardedPods, "steady": steadyPods, "batch": 0, "agent": len(nodes)}
	for _, app := range r.apps {
		wanted[app.Name] = int(*app.Spec.Replicas)
	}
	for app, count := range wanted {
		ready := slices.DeleteFunc(r.Pods(app), func(pod corev1.Pod) bool { return !kubelet.Ready(&pod) })
		faults = append(faults, harness.Want(len(ready) == count, "%d of %s's %d pods run", len(ready), app, count))
	}
	slices.Sort(instances)
	slices.Sort(claims)
	slices.Sort(nodes)
	return errors.Join(append(faults, harness.Want(slices.Equal(instances, claims) && slices.Equal(claims, nodes), "instances %q, claims %q, nodes %q", instances, claims, nodes))...)
}

func (r *faultRun) checkHistory() {
	byClaim := map[string]string{}
	for _, instance := range r.Cloud.Instances() {
		uid := instance.Tags[harness.ClaimUIDTag]
		if earlier, twice := byClaim[uid]; twice || uid == "" {
			r.t.Errorf("the claim %q had both %s and %s", uid, earlier, instance.ID)
		}
		byClaim[uid] = instance.ID
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, replica := range r.replicas {
		if !r.leaders[name] {
			r.t.Errorf("the %s replica never led", name)
		}
		if _, trace, panicked := strings.Cut(replica.Log(), "panic"); panicked {
			r.t.Errorf("the %s replica logged a panic%.2000s", name, trace)
		}
	}
	outcomes := map[string]int{}
	for _, call := range r.Cloud.Calls("ec2:CreateFleet") {
		outcomes[cmp.Or(call.Error, "OK")]++
	}
	for _, fault := range []string{"RequestLimitExceeded", "InternalError", "Dropped"} {
		if outcomes[fault] == 0 {
			r.t.Errorf("no launch met the fault %s", fault)
		}
	}
	r.t.Logf("the evictions that were checked: %v", r.evictions)
	r.t.Logf("%d instances were launched; CreateFleet's outcomes were %v", len(byClaim), outcomes)
}
