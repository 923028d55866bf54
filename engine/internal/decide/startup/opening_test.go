package startup

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// crowd is several held nodes that are Ready at once. Their pods are bound as soon as they open.
type crowd struct {
	scene
	nodes      map[string]*corev1.Node
	waiting    map[string][]*corev1.Pod
	writeTakes time.Duration
}

func (c *crowd) Node(name string) *corev1.Node         { return c.nodes[name] }
func (c *crowd) Unbound() []*corev1.Pod                { return nil }
func (c *crowd) WaitingPods() map[string][]*corev1.Pod { return c.waiting }

func newCrowd(podsEach int, spec corev1.PodSpec) *crowd {
	c := &crowd{nodes: map[string]*corev1.Node{}, waiting: map[string][]*corev1.Pod{}}
	for _, name := range []string{"a", "b", "c"} {
		claim, node := heldReadyNode(name)
		c.claims, c.nodes[name] = append(c.claims, claim), node
		for range podsEach {
			c.waiting[name] = append(c.waiting[name], &corev1.Pod{Spec: spec})
		}
	}
	return c
}

// openings plays the hand-off to its end, with a scheduler that is busy at first and after each opening.
func (c *crowd) openings(t *testing.T, busyFor time.Duration) (story []string) {
	h, active := &Handoff{Nominate: true, WriteTakes: c.writeTakes}, start
	for now := start; !now.IsZero(); {
		if now.Sub(start) < busyFor {
			active = now
		}
		step := h.Decide(c, active, now)
		for _, n := range step.Nominate {
			n.Pod.Status.NominatedNodeName = n.Node
		}
		for _, node := range step.Open {
			if slices.ContainsFunc(c.waiting[node.Name], func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName != node.Name }) {
				t.Errorf("%s opened before its pods were nominated", node.Name)
			}
			Open(node)
			delete(c.waiting, node.Name)
			active, story = now, append(story, fmt.Sprint(node.Name, " ", now.Sub(start)))
		}
		now = step.Next
	}
	if len(c.waiting) > 0 {
		t.Errorf("%v never opened", slices.Sorted(maps.Keys(c.waiting)))
	}
	return story
}

func TestNodesTakeTurnsWhileFewPodsWait(t *testing.T) {
	spread := corev1.PodSpec{TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule}}}
	slow := newCrowd(4, corev1.PodSpec{})
	slow.writeTakes = time.Second
	for name, c := range map[string]struct {
		crowd   *crowd
		busyFor time.Duration
		want    []string
	}{
		"a few pods":                   {newCrowd(4, corev1.PodSpec{}), 0, []string{"a 300ms", "b 600ms", "c 900ms"}},
		"a few, after a busy while":    {newCrowd(4, corev1.PodSpec{}), 5 * time.Second, []string{"a 5.2s", "b 5.5s", "c 5.8s"}},
		"a few, and no quiet moment":   {newCrowd(4, corev1.PodSpec{}), time.Hour, []string{"a 10s", "b 10s", "c 10s"}},
		"a few that need other nodes":  {newCrowd(4, spread), 0, []string{"a 300ms", "b 300ms", "c 300ms"}},
		"a few, and a slow API server": {slow, 0, []string{"a 4.3s", "b 8.6s", "c 9.6s"}},
		"many pods":                    {newCrowd(40, corev1.PodSpec{}), 0, []string{"a 300ms", "b 300ms", "c 300ms"}},
		"many, and no quiet moment":    {newCrowd(40, corev1.PodSpec{}), time.Hour, []string{"a 1s", "b 1s", "c 1s"}},
	} {
		if got := c.crowd.openings(t, c.busyFor); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestNodesWaitForTheRetryOfPodsThatWereRefusedInAnEmptyCluster(t *testing.T) {
	refused := func(verdict string) []corev1.PodCondition {
		return []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: verdict}}
	}
	for verdict, want := range map[string][]string{
		"no nodes available to schedule pods":                   {"a 10s", "b 10s", "c 10s"},
		"0/3 nodes are available: 3 node(s) were unschedulable": {"a 300ms", "b 600ms", "c 900ms"},
	} {
		crowd := newCrowd(4, corev1.PodSpec{})
		crowd.waiting["a"][2].Status.Conditions = refused(verdict)
		if got := crowd.openings(t, 0); !slices.Equal(got, want) {
			t.Errorf("after %q: got %v, want %v", verdict, got, want)
		}
	}
}

func TestANodeDoesNotOpenAloneIfItWouldDrawPodsThatWerePlannedApart(t *testing.T) {
	cpu := func(cores string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cores)}
	}
	replica := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{UID: "web", Controller: new(true)}}
	}
	prefers := func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{}}
	}
	inTurn, together := []string{"a 300ms", "b 600ms", "c 900ms"}, []string{"a 300ms", "b 300ms", "c 300ms"}
	for name, c := range map[string]struct {
		edit  func(*corev1.Pod)
		cores []string
		want  []string
	}{
		"unrelated pods":             {func(*corev1.Pod) {}, []string{"4", "4", "4"}, inTurn},
		"replicas":                   {replica, []string{"4", "4", "4"}, together},
		"pods with a preference":     {prefers, []string{"4", "4", "4"}, together},
		"replicas on full nodes":     {replica, []string{"1", "1", "1"}, inTurn},
		"the roomy node opens after": {replica, []string{"4", "1", "1"}, []string{"b 300ms", "c 600ms", "a 900ms"}},
	} {
		crowd := newCrowd(1, corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpu("1")}}}})
		for i, node := range []string{"a", "b", "c"} {
			crowd.nodes[node].Status.Allocatable = cpu(c.cores[i])
			c.edit(crowd.waiting[node][0])
		}
		if got := crowd.openings(t, 0); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestATaintOfAnUnreadyNodeDoesNotCostItsDaemonSetsTheirRoom(t *testing.T) {
	// Admission gives every pod this toleration.
	usual := corev1.Toleration{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}
	for name, c := range map[string]struct {
		effect     corev1.TaintEffect
		toleration corev1.Toleration
		want       string
	}{
		"the taint that goes last":         {corev1.TaintEffectNoExecute, usual, "open 3.1s"},
		"one that a stale Node still has":  {corev1.TaintEffectNoSchedule, usual, "open 3.1s"},
		"one that the planned pod ignores": {corev1.TaintEffectNoSchedule, corev1.Toleration{Operator: corev1.TolerationOpExists}, "open 300ms"},
	} {
		s := newScene()
		s.daemons, s.pod.Spec.Tolerations = []*appsv1.DaemonSet{{}}, []corev1.Toleration{c.toleration}
		s.node.Spec.Taints = append(s.node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: c.effect})
		if got := s.play(func(time.Duration) bool { return false }); !slices.Contains(got, c.want) {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}
