package simulate

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/adapter/gate"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

func annotation(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{key: value} }
}

var protected = annotation(v1alpha1.AnnotationKarpenterDoNotDisrupt, "true")

func TestConsolidationReachesTheCheapestFleetAndRests(t *testing.T) {
	cases := map[string]struct {
		arrange func(*fixture)
		want    string
		evicted int
	}{
		"removes empty nodes": {func(f *fixture) { f.add(small); f.add(large); f.add(small, f.pods("a", 1, "1")) }, "small", 0},
		"deletes a node whose pods fit elsewhere": {func(f *fixture) {
			f.add(medium, f.pods("a", 3, "1"))
			f.add(small, f.pods("b", 1, "500m"))
		}, "medium", 1},
		"replaces a node by a cheaper one": {func(f *fixture) { f.add(large, f.pods("a", 1, "3")) }, "medium", 1},
		"splits a large node": {func(f *fixture) {
			f.editDisruption(func(d *v1alpha1.Disruption) { d.SingleReplicaMinSavingPerHour = new(0.0) })
			f.add(large, f.pods("a", 1, "3"), f.pods("b", 1, "1"))
		}, "medium small", 2},
		"merges nodes of which none could go alone": {func(f *fixture) {
			f.budget("100%")
			f.unspread()
			for range 3 {
				f.add(medium, f.pods("a", 1, "2600m"))
			}
		}, "large", 3},
		"leaves a full node":       {func(f *fixture) { f.add(large, f.pods("a", 7, "1")) }, "large", 0},
		"leaves an equal exchange": {func(f *fixture) { f.add(medium, f.pods("a", 2, "1500m")) }, "medium", 0},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.arrange(f)
			f.run(10*time.Minute, f.nonePending)
			f.want(f.types() == c.want && len(f.evicted) == c.evicted, "want %s after %d evictions", c.want, c.evicted)

			decisions, writes := len(f.decisions.list), f.history.statusWrites
			f.run(24 * time.Hour)
			f.want(len(f.evicted) == c.evicted && len(f.decisions.list) == decisions && f.history.statusWrites == writes, "a steady workload saw more moves or writes")
			for _, m := range f.machines {
				f.wantStay(m, consolidation.ReasonNoSaving)
			}
		})
	}
}

func TestSpotReplacesSpotWithOnlyAlternativesThatSave(t *testing.T) {
	f := newFixture(t)
	f.catalog.Type(large).Prices["spot"], f.catalog.Type(medium).Prices["spot"] = 0.14, 0.07
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Template.Spec.Requirements = nil })
	f.addOffering(f.pool("p").Offers.Offering(large, "a", v1alpha1.CapacitySpot), f.pods("a", 1, "3"))
	f.run(10 * time.Minute)
	f.want(near(f.price(), 0.07), "the fleet costs %v", f.price())
	for _, offering := range f.machines[0].claim.Spec.Offerings {
		f.want(offering.PricePerHour < 0.14, "EC2 was allowed to give %+v, which saves nothing", offering)
	}
}

func TestAReplacementThatNeverComesEvictsNothingAndBacksOff(t *testing.T) {
	f := newFixture(t)
	f.soldOut = func(o *scheduling.Offering) bool { return o.Type.Name == medium }
	node := f.add(large, f.pods("a", 1, "3"))
	f.run(24 * time.Hour)

	f.want(len(f.evicted) == 0 && len(f.launches()) >= 5 && len(f.launches()) <= 16, "%d launches", len(f.launches()))
	for i := 2; i < len(f.launches()); i++ {
		earlier, later := f.launches()[i-1].Sub(f.launches()[i-2]), f.launches()[i].Sub(f.launches()[i-1])
		f.want(later > earlier || later >= disruption.MaxBackOff, "try %d came after %s, the one before after %s", i, later, earlier)
	}
	f.wantStay(node, disruption.BlockedBackOff, "a replacement did not come up", "the next try is at")
	f.want(f.decided(v1alpha1.DecisionConsolidation).Outcome == v1alpha1.OutcomeAbandoned, "the move is not recorded as abandoned")

	f.soldOut = nil
	f.run(5 * time.Hour)
	f.want(f.types() == "medium", "the move was not made once it could be")
}

func TestAMoveSaysSoWhenItsReplacementIsLostDuringTheDrain(t *testing.T) {
	f := newFixture(t)
	source := f.add(large, f.pods("a", 2, "1500m"))
	lost := false
	f.run(time.Hour, func() {
		if len(f.evicted) > 0 && !lost {
			lost = true
			f.deleteClaim(f.machines[slices.IndexFunc(f.machines, func(m *machine) bool { return m != source })])
		}
	})
	f.want(lost && f.ready("a") == 2, "%d pods are Ready", f.ready("a"))
	abandoned := 0
	for _, d := range f.decisions.list {
		for _, step := range d.Spec.Timeline {
			if step.Step == v1alpha1.StepAbandoned {
				abandoned++
				f.want(step.Message == "a replacement came up, but was then lost", "the move was abandoned as %s", step.Message)
			}
		}
	}
	f.want(abandoned == 1, "%d moves were abandoned", abandoned)
}

func TestTheNodeThatDisturbsLeastIsDrained(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(*corev1.Pod)
		keepsOld bool
	}{
		"the one with small new pods":                {func(*corev1.Pod) {}, true},
		"the other, when those are costly to delete": {annotation(corev1.PodDeletionCost, "2000000000"), false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			old := f.add(medium, f.pods("service", 3, "1"))
			f.now = f.now.Add(time.Hour)
			f.add(medium, f.pods("test", 5, "100m", c.edit))
			f.run(10 * time.Minute)
			f.want(f.types() == "medium" && f.has(old) == c.keepsOld, "the wrong node went")

			compared := f.decided(v1alpha1.DecisionConsolidation).Candidates
			f.want(len(compared) == 2 && compared[0].Chosen && compared[0].Disruption < compared[1].Disruption && near(compared[1].SavingPerHour, 0.2),
				"the comparison is %+v", compared)
		})
	}
}

func TestAPodThatArrivesBeforeTheTaintSavesItsNode(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Pod){"protected": protected, "ordinary": func(*corev1.Pod) {}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			node := f.add(small)
			// The pod is bound after the view is taken, so only a read from the API server can show it.
			f.beforeRead = func() {
				f.want(disrupted(node), "the pods were read before the node was tainted")
				f.place(f.pods("job", 1, "1", edit)[0], node)
				f.beforeRead = func() {}
			}
			f.run(10 * time.Minute)
			f.want(f.has(node) && !disrupted(node) && len(f.evicted) == 0, "the node was not left alone")
			f.want(f.decided(v1alpha1.DecisionConsolidation).Outcome == v1alpha1.OutcomeAbandoned, "the move is not recorded as abandoned")
		})
	}
}

func TestAllSourcesAreTaintedFirstAndTheLargestPodsLeaveFirst(t *testing.T) {
	f := newFixture(t)
	f.budget("100%")
	f.unspread()
	var sources []*machine
	for range 3 {
		sources = append(sources, f.add(medium, f.pods("a-little", 1, "200m"), f.pods("b-big", 1, "2400m")))
	}
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Disruption.MinSavingPercent = new(int32(30)) })
	f.run(10*time.Minute, func() {
		if len(f.evicted) > 0 {
			f.want(!slices.ContainsFunc(sources, func(m *machine) bool { return !disrupted(m) }), "a pod was evicted while a source was open")
		}
	})
	var order []string
	for _, pod := range f.evicted {
		order = append(order, pod[:1])
	}
	f.want(f.types() == "large" && strings.Join(order, "") == "bababa", "the order of evictions is wrong")
}

func TestAMoveIsAbandonedWhenItsRoomIsTaken(t *testing.T) {
	f := newFixture(t)
	source := f.add(large, f.pods("a", 1, "3"))
	f.run(30 * time.Second)
	f.want(disrupted(source), "the move has not started")
	f.soldOut = func(*scheduling.Offering) bool { return true }
	f.deploy("newcomer", 1, "3", protected)
	f.run(50 * time.Second)
	f.want(len(f.evicted) == 0, "a pod was evicted with nowhere to go")
	f.want(strings.Contains(source.claim.Status.Move.Message, "would have no room"), "the move is %+v", source.claim.Status.Move)
}

func TestAMoveIsAbandonedWhenASuccessorStaysPending(t *testing.T) {
	f := newFixture(t)
	source, other := f.add(small, f.pods("a", 1, "500m")), f.add(medium, f.pods("b", 3, "1"))
	// The other node is cordoned between the last check and the eviction.
	f.soldOut = func(*scheduling.Offering) bool { return true }
	f.run(25*time.Second, func() {
		if move := source.claim.Status.Move; move != nil && move.Phase == v1alpha1.MoveDraining {
			other.node.Spec.Unschedulable = true
		}
	})
	f.run(10 * time.Second)
	f.want(len(f.evicted) == 1 && len(source.pods) == 1 && !disrupted(source), "the source did not take its pod back")
	_, excluded := source.node.Labels[corev1.LabelNodeExcludeBalancers]
	f.want(!excluded && strings.Contains(source.claim.Status.Move.Message, "stayed Pending"), "the move is %+v", source.claim.Status.Move)
}

func TestAMoveThatLaunchesRunsAloneInItsPool(t *testing.T) {
	f := newFixture(t)
	f.budget("100%")
	for _, zone := range []string{"a", "b", "c"} {
		pinned := func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone} }
		f.addOffering(f.offering("p", large, zone), f.pods(zone, 1, "3", pinned))
	}
	f.run(15*time.Minute, func() {
		moves := map[string]bool{}
		for _, m := range f.machines {
			if f.has(m) && disrupted(m) {
				moves[m.claim.Status.Move.ID] = true
			}
		}
		f.want(len(moves) <= 1, "%d moves are under way", len(moves))
	})
	f.want(f.types() == "medium medium medium", "not all were replaced")
}

func TestAPDBPacesADrain(t *testing.T) {
	f := newFixture(t)
	f.add(large, f.pods("a", 3, "1"))
	f.pdb("a", 1)
	evicted := 0
	f.run(10*time.Minute, func() {
		f.want(len(f.evicted) <= evicted+1, "two pods were evicted at once")
		evicted = len(f.evicted)
	})
	f.want(f.types() == "medium" && f.ready("a") == 3, "the drain did not finish")
}

func policy(f *fixture, mode, rule string) {
	object := &v1alpha1.NodePolicy{ObjectMeta: metav1.ObjectMeta{Name: "freeze"}}
	object.Spec.Rego, object.Spec.Mode = "package purlin.disruption\n"+rule, mode
	set, err := gate.Load([]*v1alpha1.NodePolicy{object}, nil)
	if err != nil {
		f.t.Fatal(err)
	}
	// The wrapper shows that the deciders need no more of the policies than their interface.
	f.policies = struct{ scheduling.Policies }{set}
}

const keepDatabases = `deny contains "databases stay" if { input.reason == "Underutilized"; input.pods[_].labels.app == "db" }`

func TestANodeThatStaysNamesItsBlockerAndTheSavingForgone(t *testing.T) {
	setting := func(edit func(*v1alpha1.Disruption)) func(*fixture, *machine) {
		return func(f *fixture, _ *machine) { f.editPool("p", func(p *v1alpha1.NodePoolSpec) { edit(&p.Disruption) }) }
	}
	cases := map[string]struct {
		arrange      func(*fixture, *machine)
		reason, says string
		saving       float64
	}{
		"a PDB":           {func(f *fixture, _ *machine) { f.pdb("db", 0) }, disruption.BlockedPDB, "default/db allows 0 disruptions, so pod default/db-1", 0.2},
		"a protected pod": {func(_ *fixture, m *machine) { protected(m.pods[0].Pod) }, disruption.BlockedDoNotDisrupt, "pod default/db-1", 0.2},
		"a protected node": {func(_ *fixture, m *machine) {
			m.node.Annotations = map[string]string{v1alpha1.AnnotationDoNotDisrupt: "true"}
		}, disruption.BlockedDoNotDisrupt, "the node", 0.2},
		"a bare pod":      {func(_ *fixture, m *machine) { m.pods[0].OwnerReferences = nil }, disruption.BlockedNoController, "default/db-1", 0.2},
		"a policy":        {func(f *fixture, _ *machine) { policy(f, "Enforce", keepDatabases) }, disruption.BlockedPolicy, "policy freeze denies it: databases stay", 0.2},
		"the pause":       {func(f *fixture, _ *machine) { f.pause() }, disruption.BlockedPaused, "--pause-disruption", 0.2},
		"a budget of 0":   {func(f *fixture, _ *machine) { f.budget("0") }, disruption.BlockedBudget, "budget of 0", 0.2},
		"a small saving":  {setting(func(d *v1alpha1.Disruption) { d.MinSavingPercent = new(int32(60)) }), consolidation.ReasonNoSaving, "minimum of 60%", 0.2},
		"WhenEmpty":       {setting(func(d *v1alpha1.Disruption) { d.ConsolidationPolicy = "WhenEmpty" }), disruption.BlockedConsolidationOff, "WhenEmpty", 0.2},
		"Never":           {setting(func(d *v1alpha1.Disruption) { d.ConsolidateAfter = "Never" }), disruption.BlockedConsolidationOff, "Never", 0.2},
		"a recent change": {setting(func(d *v1alpha1.Disruption) { d.ConsolidateAfter = "1h" }), disruption.BlockedConsolidateAfter, "1h", 0},
		"a bad time zone": {setting(func(d *v1alpha1.Disruption) {
			d.Budgets = []v1alpha1.Budget{{Nodes: "1", Schedule: "@daily", Duration: "1h", TimeZone: "Berlin"}}
		}), disruption.BlockedInvalid, `budgets[0]: timeZone "Berlin"`, 0.2},
		"a limit": {func(f *fixture, _ *machine) {
			f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Limits = corev1.ResourceList{"cpu": resource.MustParse("10")} })
		}, disruption.BlockedLimit, "limits.cpu", 0.2},
		"a pod with no other place": {func(_ *fixture, m *machine) {
			m.pods[0].Spec.NodeSelector = map[string]string{"by-hand": "yes"}
		}, consolidation.ReasonNoPlace, "default/db-1", 0},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			node := f.add(large, f.pods("db", 1, "3"))
			c.arrange(f, node)
			f.run(30 * time.Minute)
			why := f.wantStay(node, c.reason, c.says)
			f.want(near(why.SavingPerHour, c.saving) && f.history.statusWrites == 1 && len(f.launches()) == 0, "saving %v, after %d writes", why.SavingPerHour, f.history.statusWrites)
			if c.saving > 0 && c.reason != disruption.BlockedConsolidationOff {
				blocked := f.decided(v1alpha1.DecisionBlocked)
				f.want(len(f.decisions.list) == 1 && blocked.Reason == c.reason && near(blocked.Price.Forgone, c.saving), "the record is %+v", blocked)
			}
		})
	}
}

func TestBlockersThatLapse(t *testing.T) {
	for name, arrange := range map[string]func(*fixture, *machine){
		"do-not-disrupt for a time": func(_ *fixture, m *machine) {
			annotation(v1alpha1.AnnotationKarpenterDoNotDisrupt, "1h")(m.pods[0].Pod)
		},
		"consolidateAfter": func(f *fixture, _ *machine) {
			f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Disruption.ConsolidateAfter = "1h" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			arrange(f, f.add(large, f.pods("a", 1, "3")))
			f.run(59 * time.Minute)
			f.want(f.types() == "large", "the node went early")
			f.run(10 * time.Minute)
			f.want(f.types() == "medium", "the node stayed on")
		})
	}
}

func TestADryRunPolicyIsRecordedAndStopsNothing(t *testing.T) {
	f := newFixture(t)
	f.add(large, f.pods("db", 1, "3"))
	policy(f, "DryRun", keepDatabases)
	f.run(10 * time.Minute)
	verdicts := f.decided(v1alpha1.DecisionConsolidation).Verdicts
	f.want(f.types() == "medium" && len(verdicts) == 1 && verdicts[0].Advisory, "the verdicts are %+v", verdicts)
}

func TestBalancedSkipsASmallSavingForManyPods(t *testing.T) {
	f := newFixture(t)
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) { p.Disruption.ConsolidationPolicy = v1alpha1.ConsolidateBalanced })
	node := f.add(large, f.pods("a", 4, "1"))
	f.run(10 * time.Minute)
	f.wantStay(node, consolidation.ReasonNoSaving, "Balanced")
}

func TestEmptyNodesGoWithinTheBudget(t *testing.T) {
	f := newFixture(t)
	f.budget("3")
	for range 10 {
		f.add(small)
	}
	sick := f.add(small)
	f.setReady(sick, corev1.ConditionUnknown)
	most := 0
	f.run(5*time.Minute, func() { most = max(most, f.count(disrupted)) })
	f.want(most == 2 && len(f.machines) == 1 && f.has(sick), "%d went at once, beside one that was not Ready", most)
}

func TestANodeThatAPodIsAboutToTakeIsNotEmpty(t *testing.T) {
	f := newFixture(t)
	node := f.add(small)
	f.pods("a", 1, "1")
	// Only disruption runs, so the pod stays unbound.
	for range 20 {
		err := f.runDisruption(t.Context())
		f.want(err == nil && node.claim.Status.Move == nil, "the node was taken for empty (%v)", err)
		f.now = f.now.Add(time.Second)
	}
}

func TestPausingCallsOffAMove(t *testing.T) {
	f := newFixture(t)
	source := f.add(large, f.pods("a", 1, "3"))
	f.run(30 * time.Second)
	f.want(disrupted(source), "the move has not started")
	f.pause()
	f.run(10 * time.Minute)
	f.wantStay(source, disruption.BlockedPaused)
}

func TestShadowModeWritesOnlyDecisionsAndStatus(t *testing.T) {
	f := newFixture(t)
	f.withFlags(func(s *settings) { s.disruption.Shadow = true })
	f.budget("100%")
	f.add(small)
	f.add(large, f.pods("a", 1, "3"))
	f.setReady(f.add(small), corev1.ConditionFalse)
	f.run(time.Hour, f.atMost(0))
	f.want(len(f.machines) == 3 && f.count(func(m *machine) bool { return m.claim.Status.Move != nil }) == 0, "something was done")
	f.decided(v1alpha1.DecisionConsolidation)
	f.decided(v1alpha1.DecisionRepair)
}
