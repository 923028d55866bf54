package startup

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

var start = time.Unix(1e9, 0)

func heldReadyNode(name string) (*v1alpha1.NodeClaim, *corev1.Node) {
	claim := &v1alpha1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.NodeClaimSpec{NodePool: "p", Decision: "launch"}}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	Register(node, claim, true)
	claim.Status.NodeName = name
	Done(&claim.Status, v1alpha1.ConditionRegistered, start)
	Waiting(&claim.Status, v1alpha1.ConditionInitialized, ReasonHandingOff, "", start)
	return claim, node
}

func TestWhatKeepsANewNodeFromItsPods(t *testing.T) {
	wantGPU := func(n *NewNode) {
		n.Claim.Spec.Requests = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}
	servedByDRA := func(resource string) func(*NewNode) {
		return func(n *NewNode) {
			wantGPU(n)
			Open(n.Node)
			status := &corev1.PodExtendedResourceClaimStatus{RequestMappings: []corev1.ContainerExtendedResourceRequest{{ResourceName: resource}}}
			n.Bound = []*corev1.Pod{{}, {Status: corev1.PodStatus{ExtendedResourceClaimStatus: status}}}
		}
	}
	taint := corev1.Taint{Key: "example.com/agent", Effect: corev1.TaintEffectNoSchedule}
	for name, c := range map[string]struct {
		edit  func(*NewNode)
		after time.Duration
		want  string
	}{
		"only the hold":                         {func(*NewNode) {}, 0, ReasonHandingOff},
		"nothing, once it is open":              {func(n *NewNode) { Open(n.Node) }, 0, ""},
		"a device plugin, before the hand-off":  {wantGPU, time.Minute, "ResourceMissing"},
		"but it is opened in the end":           {wantGPU, holdForDevices, ReasonHandingOff},
		"and is still not usable then":          {func(n *NewNode) { wantGPU(n); Open(n.Node) }, time.Hour, "ResourceMissing"},
		"unless DRA serves the resource":        {servedByDRA("nvidia.com/gpu"), time.Hour, ""},
		"and not just another one":              {servedByDRA("example.com/nic"), time.Hour, "ResourceMissing"},
		"a DRA driver that its pods claim from": {func(n *NewNode) { n.Claim.Spec.DeviceDrivers = []string{"gpu.nvidia.com"} }, time.Minute, "DevicesMissing"},
		"the EBS driver":                        {func(n *NewNode) { n.LacksEBSDriver = true }, 0, "VolumeDriverMissing"},
		"but not for ever":                      {func(n *NewNode) { n.LacksEBSDriver = true }, waitForEBSDriver, ReasonHandingOff},
		"a declared start-up taint": {func(n *NewNode) {
			n.Node.Spec.Taints, n.Claim.Spec.StartupTaints = []corev1.Taint{taint}, []corev1.Taint{taint}
		}, 0, "StartupTaint"},
		"an unknown taint that repels its pod": {func(n *NewNode) {
			n.Node.Spec.Taints, n.Planned = []corev1.Taint{taint}, []*corev1.Pod{{}}
		}, 0, ReasonUndeclaredTaint},
	} {
		var n NewNode
		n.Claim, n.Node = heldReadyNode("n")
		c.edit(&n)
		if got, _ := n.Obstacle(start.Add(c.after)); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestWhichPodsTakeAnAddress(t *testing.T) {
	daemon := func(spec corev1.PodSpec) *appsv1.DaemonSet {
		return &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: spec}}}
	}
	onHost, elsewhere := corev1.PodSpec{HostNetwork: true}, corev1.PodSpec{NodeSelector: map[string]string{"team": "other"}}
	claim := &v1alpha1.NodeClaim{Spec: v1alpha1.NodeClaimSpec{Pods: []string{"a/web", "a/proxy", "a/not-created-yet"}}}
	planned := []*corev1.Pod{
		{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "web"}},
		{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "proxy"}, Spec: onHost},
	}
	daemons := []*appsv1.DaemonSet{daemon(corev1.PodSpec{}), daemon(corev1.PodSpec{}), daemon(onHost), daemon(elsewhere)}
	if got := AddressedPods(claim, &scheduling.Offering{Machine: &scheduling.Machine{}}, planned, daemons); got != 4 {
		t.Errorf("got %d, want two planned pods and two DaemonSet pods", got)
	}
}

// scene is one held node with one planned pod, and perhaps a fellow that has not joined.
type scene struct {
	claims []*v1alpha1.NodeClaim
	node   *corev1.Node
	pod    *corev1.Pod
	active time.Time
	// daemons never get their pods bound. queued are the pods that they have made.
	daemons []*appsv1.DaemonSet
	queued  []*corev1.Pod
}

func newScene() *scene {
	claim, node := heldReadyNode("n")
	return &scene{claims: []*v1alpha1.NodeClaim{claim}, node: node, pod: &corev1.Pod{}, active: start}
}

func (s *scene) Booting() []*v1alpha1.NodeClaim        { return s.claims }
func (s *scene) PodsOn(string) []*corev1.Pod           { return nil }
func (s *scene) Unbound() []*corev1.Pod                { return append(slices.Clone(s.queued), s.pod) }
func (s *scene) DaemonSets() []*appsv1.DaemonSet       { return s.daemons }
func (s *scene) NodeOfClaim(claim string) string       { return claim }
func (s *scene) WaitingPods() map[string][]*corev1.Pod { return map[string][]*corev1.Pod{"n": {s.pod}} }

func (s *scene) Node(name string) *corev1.Node {
	if name == s.node.Name {
		return s.node
	}
	return nil
}

// play runs the hand-off to its end. The scheduler clears the nomination before each round for which clears is true.
func (s *scene) play(clears func(since time.Duration) bool) (story []string) {
	h := &Handoff{Nominate: true, Hold: 15 * time.Second}
	for now := start; !now.IsZero(); {
		since := now.Sub(start)
		if clears(since) {
			s.pod.Status.NominatedNodeName, s.active = "", now
		}
		step := h.Decide(s, s.active, now)
		for _, n := range step.Nominate {
			n.Pod.Status.NominatedNodeName, story = n.Node, append(story, fmt.Sprint("nominate ", since))
		}
		for _, node := range step.Open {
			Open(node)
			story = append(story, fmt.Sprint("open ", since))
		}
		now = step.Next
	}
	return story
}

func TestANodeOpensOnlyOnceItsNominationsStand(t *testing.T) {
	at := func(when time.Duration) func(time.Duration) bool {
		return func(since time.Duration) bool { return since == when }
	}
	for name, c := range map[string]struct {
		clears func(time.Duration) bool
		want   []string
	}{
		"a quiet scheduler":            {at(-1), []string{"nominate 200ms", "open 300ms"}},
		"one that clears it":           {at(300 * time.Millisecond), []string{"nominate 200ms", "nominate 500ms", "open 600ms"}},
		"one that clears it too late":  {at(400 * time.Millisecond), []string{"nominate 200ms", "open 300ms", "nominate 400ms"}},
		"one that never comes to rest": {func(since time.Duration) bool { return since <= nominateFor }, []string{"nominate 1s", "open 1s"}},
	} {
		if got := newScene().play(c.clears); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestDaemonSetPodsAreWaitedForWhileTheSchedulerIsBusy(t *testing.T) {
	for busyFor, want := range map[time.Duration]string{0: "open 3.1s", 10 * time.Second: "open 11s", time.Minute: "open 31s"} {
		s := newScene()
		s.daemons = []*appsv1.DaemonSet{{}}
		if got := s.play(func(since time.Duration) bool { return since < busyFor }); !slices.Contains(got, want) {
			t.Errorf("busy for %s: got %v", busyFor, got)
		}
	}
}

func TestAQueuedDaemonSetPodIsNominatedSoThatItsNodeNeedNotWait(t *testing.T) {
	for name, c := range map[string]struct {
		plannedPriority int32
		want            string
	}{
		"beside pods of its own priority":            {0, "open 2.1s"},
		"but a more important pod would ignore that": {1000, "open 31s"},
	} {
		s := newScene()
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{UID: "logs"}}
		daemon := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			UID: "logs-n", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))},
		}}
		daemon.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Values: []string{"n"}}}}},
		}}}
		s.daemons, s.queued, s.pod.Spec.Priority = []*appsv1.DaemonSet{set}, []*corev1.Pod{daemon}, &c.plannedPriority
		got := s.play(func(since time.Duration) bool { return since < time.Minute })
		if !slices.Contains(got, c.want) || daemon.Status.NominatedNodeName != "n" {
			t.Errorf("%s: got %v, with the DaemonSet's pod nominated to %q", name, got, daemon.Status.NominatedNodeName)
		}
	}
}

func TestOnlyASpreadPodsNodeWaitsForTheRestOfItsPlan(t *testing.T) {
	for spread, want := range map[bool]string{false: "open 300ms", true: "open 15.1s"} {
		s := newScene()
		s.claims = append(s.claims, &v1alpha1.NodeClaim{Spec: v1alpha1.NodeClaimSpec{Decision: "launch"}})
		if spread {
			s.pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule}}
		}
		if got := s.play(func(time.Duration) bool { return false }); !slices.Contains(got, want) {
			t.Errorf("with a spread: %t, got %v", spread, got)
		}
	}
}
