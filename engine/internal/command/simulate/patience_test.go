package simulate

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/model/kube"
)

func (f *fixture) patience(patience string) {
	f.editDisruption(func(d *v1alpha1.Disruption) { d.Patience = patience })
}

// Removing the second node saves $0.10 an hour for five evictions. The default takes those to cost a cent, which the
// node has wasted after six minutes.
func TestAMoveWaitsUntilItHasPaidForItsEvictions(t *testing.T) {
	for name, c := range map[string]struct {
		settings       v1alpha1.Disruption
		notYet, doneBy time.Duration
	}{
		"by default":                  {v1alpha1.Disruption{}, 5 * time.Minute, 12 * time.Minute},
		"High":                        {v1alpha1.Disruption{Patience: v1alpha1.PatienceHigh}, 55 * time.Minute, 80 * time.Minute},
		"Low":                         {v1alpha1.Disruption{Patience: v1alpha1.PatienceLow}, 0, 2 * time.Minute},
		"with consolidateAfter alone": {v1alpha1.Disruption{ConsolidateAfter: "0s"}, 0, 2 * time.Minute},
		"with both":                   {v1alpha1.Disruption{ConsolidateAfter: "0s", Patience: v1alpha1.PatienceMedium}, 5 * time.Minute, 12 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.unspread()
			f.editDisruption(func(d *v1alpha1.Disruption) { *d = c.settings })
			f.add(small, f.pods("api", 8, "100m"))
			second := f.add(small, f.pods("web", 5, "100m"))
			if c.notYet > 0 {
				f.run(c.notYet)
				f.want(near(f.wantStay(second, consolidation.ReasonPatience).SavingPerHour, 0.1), "the saving forgone is wrong")
			}
			f.run(c.doneBy - c.notYet)
			f.want(f.types() == "small" && len(f.evicted) == 5, "the node with fewer pods should have gone")
		})
	}
}

// On paper the pods fit a medium node and a small one. kube-scheduler would give the medium one the largest pod, and then
// have no room for the last replica of db.
func TestOnlyANodeOfManyPodsRestsAfterAMoveWasTooTight(t *testing.T) {
	for tinyPods, rests := range map[int]bool{5: false, 50: true} {
		f := newFixture(t)
		f.unspread()
		f.patience(v1alpha1.PatienceMedium)
		db := f.deploy("db", 3, "1250m")
		node := f.add(large, f.pods("cache", 1, "1850m"), f.newPods(db), f.pods("tiny", tinyPods, "1m"))
		memory := &disruption.Memory{}
		decideAfter := func(wait time.Duration) disruption.Result {
			f.now = f.now.Add(wait)
			f.touch()
			memory.SearchAgain()
			return disruption.Decide(disruption.Observe(f.fleet(), f.disruption, memory, f.pacer))
		}
		tooTight := func(result disruption.Result) bool {
			why := result.Blockers[node.name]
			return len(result.Moves) == 0 && why != nil && strings.Contains(why.Message, "so tightly") && why.Saving > 0
		}
		decideAfter(0)
		f.want(tooTight(decideAfter(6*time.Hour)), "with %d tiny pods, the move was not too tight", tinyPods)

		// The rest of the pods fit loosely, but only a full plan can show that.
		f.removePod(db.pods[0])
		f.scale(db, 2)
		decideAfter(time.Second)
		soon := decideAfter(2 * time.Minute)
		f.want(rests && tooTight(soon) || !rests && len(soon.Moves) == 1, "with %d tiny pods, %d moves were found after two minutes", tinyPods, len(soon.Moves))
		f.want(len(decideAfter(3*time.Minute).Moves) == 1, "with %d tiny pods, no move was found after five minutes", tinyPods)
	}
}

func TestAPoolThatHasEvictedManyPodsWaitsLongerForADay(t *testing.T) {
	f := newFixture(t)
	f.unspread()
	f.patience(v1alpha1.PatienceMedium)
	f.add(small, f.pods("api", 6, "100m", protected))
	timeToRemove := func(app string) time.Duration {
		f.add(small, f.pods(app, 3, "100m"))
		added := f.now
		for f.types() != "small" && f.now.Sub(added) < 12*time.Hour {
			f.run(time.Minute)
		}
		f.want(f.types() == "small", "both nodes stayed beside %s", app)
		return f.now.Sub(added)
	}
	first := timeToRemove("first")
	f.run(2 * time.Hour)
	second := timeToRemove("second")
	f.run(25 * time.Hour)
	third := timeToRemove("third")
	f.want(first < 10*time.Minute && second > 4*first && third < 10*time.Minute, "the nodes went after %s, %s and %s", first, second, third)
}

func TestNoNodeIsBoughtForRoomThatAStoppingPodIsAboutToFree(t *testing.T) {
	for name, c := range map[string]struct {
		grace    int64
		launches int
	}{"with the default grace period": {30, 0}, "with a long one": {300, 1}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.withFlags(func(s *settings) { s.podStops = 20 * time.Second })
			old := f.pods("old", 1, "1500m", func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &c.grace })
			f.add(small, old)
			f.run(time.Second)
			f.scale(old[0].workload, 0)
			f.deploy("new", 1, "1500m")
			f.run(3 * time.Minute)
			f.want(f.ready("new") == 1 && len(f.launches()) == c.launches, "%d nodes were launched", len(f.launches()))
		})
	}
}

func TestASwingingWorkloadKeepsItsNodes(t *testing.T) {
	swing := func(patience string) *fixture {
		f := newFixture(t)
		f.patience(patience)
		web := f.deploy("web", 6, "900m")
		f.run(5 * time.Minute)
		for range 24 {
			f.scale(web, 18)
			f.run(75 * time.Second)
			f.scale(web, 6)
			f.run(75 * time.Second)
		}
		return f
	}
	f, hasty := swing(""), swing(v1alpha1.PatienceLow)
	f.want(len(hasty.launches()) > 24, "even with no patience, only %d nodes were launched", len(hasty.launches()))
	last := f.launches()[len(f.launches())-1]
	f.want(last.Sub(f.history.start) < 15*time.Minute, "a node was still launched after %s", last.Sub(f.history.start))
	f.want(len(f.evicted) == 0, "pods were evicted")

	f.run(time.Hour)
	f.want(f.price() < 0.41 && f.ready("web") == 6, "the room was kept after the swings had ended")
}

func TestAPoolThatKeepsGrowingBuysRoomForTheNextPods(t *testing.T) {
	grow := func(patience string) *fixture {
		f := newFixture(t)
		f.patience(patience)
		web := f.deploy("web", 100, "400m")
		f.run(5 * time.Minute)
		for range 60 {
			f.scale(web, web.replicas+1)
			f.run(10 * time.Second)
		}
		f.run(2 * time.Minute)
		f.want(f.ready("web") == 160 && f.history.nodesNeverUsed == 0, "a pod is not Ready, or a node was never used")
		return f
	}
	f, exact := grow(""), grow(v1alpha1.PatienceLow)
	waits, exactWaits := f.history.waits.Waits().Total, exact.history.waits.Waits().Total
	f.want(len(f.launches()) < len(exact.launches()) && waits < exactWaits,
		"%d launches and %.0f s of waiting, against %d and %.0f s with no room bought", len(f.launches()), waits, len(exact.launches()), exactWaits)
	f.want(f.price() <= 1.15*exact.price(), "the fleet costs %.2f, against %.2f", f.price(), exact.price())

	explained := false
	for _, d := range f.decisions.list {
		explained = explained || strings.Contains(d.Spec.Trigger, "room for the pods expected next")
	}
	f.want(explained, "no Decision says why a node is larger than its pods need")
	for _, m := range f.machines {
		f.want(kube.Initialized(m.claim) && !strings.Contains(strings.Join(m.claim.Spec.Pods, ","), " "), "%s names an expected pod", m.name)
	}
}

// Each move here takes the whole budget, and is worth its two evictions about two minutes after its room has come free.
func TestMovesAreMadeAsSoonAsTheyAreDue(t *testing.T) {
	for name, stopsIn := range map[string]time.Duration{"pods that stop at once": time.Second, "pods that take a while to stop": 25 * time.Second} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.unspread()
			f.patience(v1alpha1.PatienceMedium)
			f.budget("1")
			f.withFlags(func(s *settings) { s.podStops = stopsIn })
			filler := f.pods("filler", 1, "7700m", protected)
			f.add(large, filler, f.pods("anchor", 1, "100m", protected))
			leaving := []*workload{filler[0].workload}
			for _, app := range []string{"a", "b", "c"} {
				big := f.pods("big-"+app, 1, "1600m", protected)
				f.add(small, big, f.pods(app, 2, "100m"))
				leaving = append(leaving, big[0].workload)
			}
			f.run(10 * time.Second)
			for _, w := range leaving {
				f.scale(w, 0)
			}
			f.run(stopsIn + 95*time.Second)
			f.want(len(f.evicted) == 0, "a move was made before it had paid for its evictions")
			f.run(time.Minute + 2*stopsIn)
			f.want(len(f.evicted) >= 4, "two moves should have been made by now, one straight after the other")
		})
	}
}

func TestANodeWhosePodsFoundOtherRoomWaitsForTheNextOnesOnlyInABusyPool(t *testing.T) {
	for name, busy := range map[string]bool{"busy": true, "at rest": false} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.unspread()
			f.patience(v1alpha1.PatienceMedium)
			var running []*workload
			for i := range 12 {
				pods := f.pods(fmt.Sprint("app", i), 1, "1500m", protected)
				f.add(small, pods)
				running = append(running, pods[0].workload)
			}
			f.run(10 * time.Minute)
			f.deploy("first", 1, "1500m")
			f.run(10 * time.Second)
			f.scale(running[0], 0)
			if busy {
				f.deploy("tiny", 3, "100m")
			}
			f.run(3 * time.Minute)
			second := f.deploy("second", 1, "1500m")
			f.run(2 * time.Second)
			f.want((second.pods[0].machine != nil) == busy, "whether the next pod started at once should be %t", busy)
		})
	}
}
