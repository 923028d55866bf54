package simulate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/model/kube"
)

// The drills in this file are those in which Purlin itself could harm a healthy workload.

// job creates a Job of one pod that fails if that pod is evicted.
func (f *fixture) job(name, cpu string, runsFor time.Duration, edits ...func(*corev1.Pod)) *workload {
	spec := template(name, cpu, edits...)
	metav1.SetMetaDataAnnotation(&spec.ObjectMeta, v1alpha1.AnnotationRunsFor, runsFor.String())
	spec.Spec.RestartPolicy = corev1.RestartPolicyNever
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0))}}
	return f.setWorkload("Job", job, 1, spec)
}

func TestAMoveKeepsToEachWorkloadsOwnPace(t *testing.T) {
	for name, c := range map[string]struct {
		replicas, leastReady int
		maxUnavailable       *intstr.IntOrString
		pacing               string
	}{
		"three replicas lose one at a time":  {replicas: 3, leastReady: 2},
		"twelve lose a quarter":              {replicas: 12, leastReady: 9},
		"or what their strategy says":        {replicas: 12, leastReady: 10, maxUnavailable: new(intstr.FromInt(2))},
		"but never the last Ready one":       {replicas: 4, leastReady: 1, maxUnavailable: new(intstr.FromString("100%"))},
		"unless the pool turns the pace off": {replicas: 3, leastReady: 0, pacing: v1alpha1.PacingNone},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.unspread()
			f.editDisruption(func(d *v1alpha1.Disruption) { d.Pacing = c.pacing })
			f.add(large, f.pods("a", c.replicas, "100m"), f.pods("b", c.replicas, "100m"), f.newPods(f.job("batch", "5", time.Minute)))
			f.workloads[0].object.(*appsv1.Deployment).Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: c.maxUnavailable}
			least := c.replicas
			f.run(20*time.Minute, func() { least = min(least, f.ready("a")) })
			f.want(len(f.evicted) == 2*c.replicas && least == c.leastReady && f.ready("a") == c.replicas, "at one time only %d were Ready", least)
		})
	}
}

func TestMovesSideBySideShareAWorkloadsAllowance(t *testing.T) {
	f := newFixture(t)
	f.full(8)
	f.budget("100%")
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Template.Spec.ExpireAfter = "1h" })
	most := 0
	f.run(90*time.Minute, f.atLeastReady("web", 6), func() { most = max(most, f.count(disrupted)) })
	f.want(most == 8 && len(f.evicted) == 8, "%d nodes went at once", most)
}

func TestNodesThatReachMaxAgeTogetherLeaveTheServiceUp(t *testing.T) {
	f := newFixture(t)
	nodes := f.full(4)
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Template.Spec.MaxAge = "1h" })
	f.run(70*time.Minute, f.atLeastReady("web", 3), f.nonePending)
	f.want(!slices.ContainsFunc(nodes, f.has) && f.ready("web") == 4, "the nodes stayed")
}

func TestAWorkloadThatIsAlreadyShortKeepsItsNodes(t *testing.T) {
	f := newFixture(t)
	nodes := f.full(2)
	f.neverReady = func(m *machine) bool { return m != nodes[0] }
	f.setPodReady(nodes[1].pods[0], false)
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Template.Spec.ExpireAfter = "1m" })
	f.run(5*time.Minute, f.atLeastReady("web", 1))
	f.want(f.has(nodes[0]) && !slices.Contains(f.evicted, nodes[0].pods[0].Name), "the last Ready replica was evicted")
}

func TestJobsFinishAndTheirNodesThenGo(t *testing.T) {
	f := newFixture(t)
	var jobs []*workload
	for i := range 60 {
		jobs = append(jobs, f.job(fmt.Sprint("ci", i), "900m", time.Duration(20+f.random.IntN(100))*time.Second))
		f.run(5 * time.Second)
	}
	f.run(10 * time.Minute)
	failed := slices.ContainsFunc(jobs, func(w *workload) bool { return w.succeeded != 1 })
	f.want(!failed && len(f.evicted) == 0 && len(f.machines) == 0, "a Job failed, or a node stayed")
}

func TestANodeThatOnlyJobsKeepIsClosedToNewPods(t *testing.T) {
	f := newFixture(t)
	emptying := f.add(large, f.newPods(f.job("long", "100m", time.Hour)))
	other := f.add(medium, f.pods("web", 1, "3", protected))
	f.run(time.Minute)
	f.wantStay(emptying, disruption.BlockedEmptying)

	late := f.deploy("late", 1, "500m")
	f.run(time.Minute)
	f.want(late.pods[0].machine == other, "a new pod went to the node that is emptying")
	f.run(time.Hour)
	f.want(!f.has(emptying) && len(f.evicted) == 0, "the node stayed")
}

func TestAJobMayOptInToEviction(t *testing.T) {
	for name, arrange := range map[string]func(*fixture) *workload{
		"by its annotation": func(f *fixture) *workload {
			return f.job("ci", "1", time.Hour, annotation(v1alpha1.AnnotationSafeToEvict, "true"))
		},
		"by its pool": func(f *fixture) *workload {
			f.editDisruption(func(d *v1alpha1.Disruption) { d.Jobs = v1alpha1.JobsEvict })
			return f.job("ci", "1", time.Hour)
		},
	} {
		f := newFixture(t)
		f.add(large, f.newPods(arrange(f)))
		f.run(10 * time.Minute)
		f.want(len(f.evicted) == 1, "%s: the Job kept its node", name)
	}
}

func TestADriftedNodeWaitsForItsJobsAndHoldsUpSavingsOnlyUnderAWrittenBudget(t *testing.T) {
	for budget, holdsUp := range map[string]bool{"": false, "1": true} {
		f := newFixture(t)
		if budget != "" {
			f.budget(budget)
		}
		job := f.job("training", "1", 5*time.Hour)
		drifted := f.add(medium, f.newPods(job), f.pods("web", 1, "1"))
		f.publish("ami-new")
		f.run(10 * time.Minute)
		f.want(len(f.evicted) == 1, "under the budget %q, %d pods were evicted", budget, len(f.evicted))
		empty, oversized := f.add(small), f.add(large, f.pods("api", 2, "100m"))
		f.editNode(empty, func(node *corev1.Node) { node.Spec.Unschedulable = true })
		f.run(time.Hour)
		f.want(f.has(drifted) && kube.HasDisruptedTaint(drifted.node), "under the budget %q, the move is %+v", budget, drifted.claim.Status.Move)
		f.want(f.has(empty) == holdsUp && f.has(oversized) == holdsUp, "under the budget %q, the nodes are %s", budget, f.types())
		f.run(4 * time.Hour)
		f.want(job.succeeded == 1 && !f.has(drifted) && f.decided(v1alpha1.DecisionDrift).Outcome == v1alpha1.OutcomeCompleted, "the node stayed")
		f.want(!f.has(empty) && !f.has(oversized), "under the budget %q, the nodes are still %s", budget, f.types())
	}
}

func TestALoneReplicaMovesOnlyForASubstantialSaving(t *testing.T) {
	f := newFixture(t)
	node := f.add(medium, f.pods("a", 1, "500m"), f.pods("b", 1, "500m"), f.pods("c", 1, "500m"))
	f.run(time.Hour)
	f.wantStay(node, "NoSaving", "only replica", "$0.15 an hour")
}

func surging(s *settings) { s.disruption.Surge = true }

func TestALoneReplicaSurgesWithNoDowntime(t *testing.T) {
	for _, guarded := range []bool{false, true} {
		f := newFixture(t)
		f.withFlags(surging)
		f.add(medium, f.pods("a", 1, "500m"), f.pods("b", 1, "500m"), f.pods("c", 1, "500m"))
		if guarded {
			f.pdb("a", 0)
		}
		f.run(time.Hour, f.atLeastReady("a", 1), f.atLeastReady("b", 1))
		f.want(f.types() == "small" && len(f.machines[0].pods) == 3 && f.workloads[0].replicas == 1, "with a PDB: %t, the move did not finish", guarded)
	}
}

func TestASurgeIsUndoneWhenItsSuccessorFails(t *testing.T) {
	f := newFixture(t)
	f.withFlags(surging)
	node := f.full(1)[0]
	original := node.pods[0]
	f.neverReady = running("ami-bad")
	f.publish("ami-bad")
	f.run(5 * time.Minute)
	f.want(kube.Surged(original.Pod), "the pod was not surged")
	// The next leader has no right to start surges, and remembers nothing of this one.
	f.withFlags(func(s *settings) { s.disruption.Surge, s.disruption.Paused = false, true })
	f.run(time.Minute, f.atLeastReady("web", 1))
	f.want(!kube.Surged(original.Pod) && len(original.workload.pods) == 1 && len(f.evicted) == 0, "the surge was not undone")
}

func TestADeletedPoolDrainsWithinItsBudgetAndCanBeAppliedAgain(t *testing.T) {
	f := newFixture(t)
	f.full(18)
	pool := f.pool("p")
	f.deletePool("p")
	f.run(5*time.Second, f.atMost(2))
	f.setPool(pool)
	f.run(10*time.Minute, f.atLeastReady("web", 16))
	f.want(len(f.evicted) <= 2 && f.ready("web") == 18, "the service did not recover")

	f.deletePool("p")
	f.run(time.Hour, func() {
		draining := f.count(func(m *machine) bool { return disrupted(m) && len(m.pods) > 0 })
		f.want(draining <= 2, "%d nodes are draining at once", draining)
	})
	f.want(len(f.machines) == 0, "the pool's nodes stayed")
}

func TestADeletedPoolsGracePeriodEndsABlockedDrain(t *testing.T) {
	f := newFixture(t)
	f.full(1)
	f.pdb("web", 0)
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Template.Spec.TerminationGracePeriod = "45s" })
	f.deletePool("p")
	f.run(50 * time.Second)
	f.want(len(f.machines) == 0, "the drain is still blocked")
}

// spotPool gives every toy type a spot price of a third, and lets pool p buy only spot.
func (f *fixture) spotPool() {
	for _, instanceType := range f.catalog.InstanceTypes {
		instanceType.Prices[v1alpha1.CapacitySpot] = instanceType.Prices[v1alpha1.CapacityOnDemand] / 3
	}
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) {
		p.Template.Spec.Requirements = []v1alpha1.Requirement{in(v1alpha1.LabelCapacityType, v1alpha1.CapacitySpot)}
	})
}

func TestAWarningsTwoMinutesAreUsed(t *testing.T) {
	f := newFixture(t)
	f.spotPool()
	f.deploy("web", 20, "1800m", apartByHost)
	f.run(10 * time.Minute)
	f.want(f.count(inZone("a")) < 20 && len(f.machines) == 20, "all the spot nodes are in one zone")

	warned := slices.DeleteFunc(slices.Clone(f.machines), func(m *machine) bool { return !inZone("a")(m) })[:6]
	for _, m := range warned {
		f.interrupt(m)
	}
	f.run(2*time.Minute, f.atLeastReady("web", 15), f.nonePending)
	f.want(len(f.evicted) == 6 && f.ready("web") == 20, "not every pod was moved in time")

	reclaimed := warned[0].offering
	f.run(10 * time.Minute)
	for _, m := range f.machines {
		f.want(m.launched.Before(warned[0].ready) || m.offering.Type != reclaimed.Type || m.offering.Zone != reclaimed.Zone, "%s went back to the reclaimed capacity", m.name)
	}
	f.want(len(f.evicted) == 6, "pods were moved again")
}

func TestAPodLeavesAWarnedNodeInTimeEvenIfNoReplacementComes(t *testing.T) {
	f := newFixture(t)
	f.spotPool()
	f.deploy("web", 1, "1")
	f.run(5 * time.Minute)
	f.neverJoins = func(*machine) bool { return true }
	f.interrupt(f.machines[0])
	f.run(75 * time.Second)
	f.want(len(f.evicted) == 0, "the pod left early")
	f.run(10 * time.Second)
	f.want(len(f.evicted) == 1, "the pod does not get its 30 s to stop")
}

func preferApart(pod *corev1.Pod) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Labels["app"]}}},
	}}}}
}

func TestAPreferenceThatCostsNothingIsMetAndKept(t *testing.T) {
	f := newFixture(t)
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) {
		p.Template.Spec.Requirements = append(p.Template.Spec.Requirements, in(corev1.LabelInstanceTypeStable, medium))
	})
	for i := range 12 {
		f.deploy(fmt.Sprint("svc", i), 3, "600m", preferApart)
	}
	f.run(time.Hour)
	f.want(len(f.machines) == 6, "the pods need six nodes")
	for _, w := range f.workloads {
		hosts := map[*machine]bool{}
		for _, p := range w.pods {
			hosts[p.machine] = true
		}
		f.want(len(hosts) == 3, "%s is on %d nodes", w.Name, len(hosts))
	}
}

func TestADaemonSetThatIsAddedGetsItsRoom(t *testing.T) {
	for setting, wantRunning := range map[string]int{"": 4, v1alpha1.PendingDaemonSetsIgnore: 0} {
		f := newFixture(t)
		f.full(4)
		f.editDisruption(func(d *v1alpha1.Disruption) { d.PendingDaemonSets = setting })
		f.setDaemonSet(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent"}, Spec: appsv1.DaemonSetSpec{Template: template("agent", "500m")}})
		f.run(time.Hour, f.atMost(1), f.atLeastReady("web", 3))
		served := 0
		for _, m := range f.machines {
			if slices.ContainsFunc(m.pods, func(p *pod) bool { return p.workload.Name == "agent" }) {
				served += len(m.pods) - 1
			}
		}
		f.want(served == wantRunning && f.history.movesAbandoned == 0, "with %q, %d pods run beside the agent", setting, served)
		f.want(strings.Contains(f.decided(v1alpha1.DecisionRefusal).Summary, "too full"), "the Pending pods are not explained")
	}
}
