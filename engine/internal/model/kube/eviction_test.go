package kube

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

func TestDoNotDisruptTakesTrueOrATime(t *testing.T) {
	start := metav1.Now()
	for value, want := range map[string]bool{"true": true, "false": false, "": false, "yes": false, "2h": true, "59m": false, "-2h": false} {
		for _, key := range []string{v1alpha1.AnnotationDoNotDisrupt, v1alpha1.AnnotationKarpenterDoNotDisrupt} {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}}, Status: corev1.PodStatus{StartTime: &start}}
			if got := Protected(pod, start.Add(time.Hour)); got != want {
				t.Errorf("%s: %q protects an hour later: %t", key, value, got)
			}
			if pod.Status.Phase = corev1.PodSucceeded; Protected(pod, start.Time) {
				t.Errorf("%s: %q protects a pod that has ended", key, value)
			}
		}
	}
}

func TestPDBsForetellTheEvictionAPI(t *testing.T) {
	type pdb = policyv1.PodDisruptionBudget
	unready := func(pod *corev1.Pod) { pod.Status.Conditions = nil }
	cases := map[string]struct {
		pdb     func(*pdb)
		pod     func(*corev1.Pod)
		copies  int
		refused bool
	}{
		"none allowed":                 {refused: true},
		"one allowed":                  {pdb: func(p *pdb) { p.Status.DisruptionsAllowed = 1 }},
		"a status that is out of date": {pdb: func(p *pdb) { p.Status.DisruptionsAllowed, p.Generation = 1, 2 }, refused: true},
		"two that both allow":          {pdb: func(p *pdb) { p.Status.DisruptionsAllowed = 1 }, copies: 1, refused: true},
		"another namespace":            {pdb: func(p *pdb) { p.Namespace = "other" }},
		"no selector matches nothing":  {pdb: func(p *pdb) { p.Spec.Selector = nil }},
		"a label that the pod lacks":   {pdb: func(p *pdb) { p.Spec.Selector.MatchLabels = map[string]string{"tier": "front"} }},
		"a label that it has": {refused: true, pod: func(p *corev1.Pod) { p.Labels = map[string]string{"app": "web", "tier": "front"} },
			pdb: func(p *pdb) { p.Spec.Selector.MatchLabels = map[string]string{"app": "web", "tier": "front"} }},
		"an expression alone": {refused: true, pdb: func(p *pdb) {
			p.Spec.Selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "tier", Operator: metav1.LabelSelectorOpDoesNotExist}}}
		}},
		"a pod that has not started":    {pod: func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }},
		"an unready pod, budget met":    {pod: unready},
		"an unready pod, budget broken": {pod: unready, pdb: func(p *pdb) { p.Status.CurrentHealthy = 1 }, refused: true},
		"an unready pod, AlwaysAllow": {pod: unready, pdb: func(p *pdb) {
			p.Status.CurrentHealthy, p.Spec.UnhealthyPodEvictionPolicy = 1, new(policyv1.AlwaysAllow)
		}},
		"a DaemonSet's pod is never evicted": {pod: func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			budget := pdb{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "all"},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
				Status:     policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, DesiredHealthy: 2},
			}
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default"}, Status: corev1.PodStatus{
				Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			}}
			if c.pdb != nil {
				c.pdb(&budget)
			}
			if c.pod != nil {
				c.pod(pod)
			}
			if got, why := IndexPDBs([]*pdb{&budget, &budget}[:1+c.copies]).Refusal(pod); (got == "default/all") != c.refused {
				t.Errorf("got %q, %q", got, why)
			}
		})
	}
}

func TestReopenLeavesTheUsersOwnExclusion(t *testing.T) {
	for _, theirs := range []bool{false, true} {
		node := &corev1.Node{}
		if theirs {
			node.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""}
		}
		Withdraw(time.Now())(node)
		Reopen(node)
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; excluded != theirs || HasDisruptedTaint(node) || len(node.Annotations) > 0 {
			t.Errorf("the node is left as %+v", node)
		}
	}
}

func TestADrainCordonsAndReopenLeavesTheUsersOwnCordon(t *testing.T) {
	for _, theirs := range []bool{false, true} {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: theirs}}
		Withdraw(time.Now())(node)
		if !node.Spec.Unschedulable {
			t.Error("a draining node is not cordoned")
		}
		Reopen(node)
		if node.Spec.Unschedulable != theirs {
			t.Errorf("cordoned before: %t, and afterwards: %t", theirs, node.Spec.Unschedulable)
		}
	}
}

func TestAnEvictionStaysGrantedOnlyWhileItsPDBHolds(t *testing.T) {
	type pdb = policyv1.PodDisruptionBudget
	now := time.Now()
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }
	cases := map[string]struct {
		edit    func(*pdb, *corev1.Pod)
		granted bool
	}{
		"the request was cut off":      {func(*pdb, *corev1.Pod) {}, true},
		"another pod has the share":    {edit: func(_ *pdb, p *corev1.Pod) { p.Name = "db-1" }},
		"a successor of the same name": {edit: func(_ *pdb, p *corev1.Pod) { p.CreationTimestamp = ago(10 * time.Second) }},
		"another pod has since failed": {edit: func(p *pdb, _ *corev1.Pod) { p.Status.CurrentHealthy-- }},
		"the PDB has since changed":    {edit: func(p *pdb, _ *corev1.Pod) { p.Generation++ }},
		"the share is about to lapse":  {edit: func(p *pdb, _ *corev1.Pod) { p.Status.DisruptedPods["db-0"] = ago(115 * time.Second) }},
	}
	for name, c := range cases {
		budget := &pdb{Status: policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, DesiredHealthy: 2, DisruptedPods: map[string]metav1.Time{"db-0": ago(10 * time.Second)}}}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", CreationTimestamp: ago(time.Hour)}}
		c.edit(budget, pod)
		if got := EvictionGranted(budget, pod, now); got != c.granted {
			t.Errorf("%s: granted is %t", name, got)
		}
	}
}
