package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

func onlyType(pool *v1alpha1.NodePool, instanceType string) *v1alpha1.NodePool {
	spec := &pool.Spec.Template.Spec
	spec.Requirements = append(spec.Requirements, harness.In(corev1.LabelInstanceTypeStable, instanceType))
	return pool
}

func TestPodsReachTheirPlannedNodes(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Options{})
	// One node joins, then two together, then the last. Each wave waits for the one before, because a node that joins
	// in the very moment of another's opening can cost a pod its place, and a nomination cannot prevent that.
	second, third, launched := make(chan struct{}), make(chan struct{}), 0
	e.Kubelets.OnBoot(func(awssim.Instance) kubelet.Boot {
		launched++
		return kubelet.Boot{After: map[int]chan struct{}{2: second, 3: second, 4: third}[launched]}
	})
	awaitBound := func(want int) {
		e.Eventually("the nodes that have joined are full", func() error {
			bound := slices.DeleteFunc(append(e.Pods("small"), e.Pods("large")...), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
			return harness.Want(len(bound) >= want, "%d pods are bound, want %d", len(bound), want)
		})
	}
	// Each node holds one large pod, three small ones and the agent. The scheduler alone would give the first node
	// the small pods, which are older, and leave large ones over. The agent tolerates no taint.
	agent := harness.DaemonSet("agent", "300m", "10Mi")
	agent.Spec.Template.Spec.Tolerations = nil
	e.Create(harness.Class("default"), onlyType(harness.Pool("default", "default"), "toy1.medium"), agent, harness.Deployment("small", 12, "500m", "10Mi"))
	awaitUnschedulable(e, "small", 12)
	e.Create(harness.Deployment("large", 4, "2100m", "10Mi"))
	awaitUnschedulable(e, "large", 4)
	e.Purlin()
	awaitBound(4)
	close(second)
	awaitBound(12)
	close(third)

	pods := append(e.Running("small", 12), e.Running("large", 4)...)
	e.Running("agent", 4)
	claims := e.Claims()
	if len(claims) != 4 {
		t.Fatalf("%d nodes for a plan of 4", len(claims))
	}
	for _, pod := range pods {
		if !slices.ContainsFunc(claims, func(c v1alpha1.NodeClaim) bool {
			return c.Status.NodeName == pod.Spec.NodeName && slices.Contains(c.Spec.Pods, "default/"+pod.Name)
		}) {
			t.Errorf("%s runs on %s, which was not planned for it", pod.Name, pod.Spec.NodeName)
		}
	}
}

func TestANodeIsNotHeldForAFellowThatNeverJoins(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Options{})
	e.Kubelets.OnBoot(func(instance awssim.Instance) kubelet.Boot {
		if instance.Zone == "c" {
			return kubelet.Boot{Delay: kubelet.Forever}
		}
		return kubelet.Boot{}
	})
	web := harness.Deployment("web", 3, "1", "1Gi")
	web.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: web.Spec.Selector,
	}}
	e.Create(harness.Class("default"), harness.Pool("default", "default"), web)
	awaitUnschedulable(e, "web", 3)
	e.Purlin("--handoff-hold=2s")

	e.Eventually("the two nodes that joined run pods", func() error {
		running := slices.DeleteFunc(e.Pods("web"), func(pod corev1.Pod) bool { return !kubelet.Ready(&pod) })
		return harness.Want(len(running) >= 2, "%d run", len(running))
	})
	if launches := launchesIn(e, "default"); launches != 3 {
		t.Errorf("%d launches for three zones", launches)
	}
}

func TestTheSchedulerRefusingAPlannedPodIsBoundedAndExplained(t *testing.T) {
	t.Parallel()
	// The test plays a scheduler with a rule that Purlin does not know.
	e := harness.New(t, harness.Options{NoScheduler: true})
	const verdict = "0/3 nodes are available: a plugin of our own says no"
	pod := harness.Pod("picky", "1", "1Gi")
	e.Create(harness.Class("default"), harness.Pool("default", "default"), pod)
	pod.Status.NominatedNodeName = "a-node-that-is-gone"
	pod.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: verdict, LastTransitionTime: metav1.Now(),
	}}
	e.Must(e.Client.Status().Update(t.Context(), pod))
	e.Purlin("--scheduler-patience=1s")

	e.Eventually("a Decision gives both verdicts", func() error {
		return harness.Want(slices.ContainsFunc(e.Decisions(), func(d v1alpha1.Decision) bool {
			return d.Spec.Reason == "SchedulerDisagrees" && d.Spec.SchedulerVerdict == verdict && strings.Contains(d.Spec.Summary, "no more are tried")
		}), "none does")
	})
	awaitEvent(e, "picky", "SchedulerDisagrees", verdict)
	e.Consistently("three nodes were tried", severalPlans, func() error {
		return harness.Want(launchesIn(e, "default") == 3, "%d were", launchesIn(e, "default"))
	})
}
