package scaleup

import (
	"slices"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/fleet"
)

// When pods arrive a few at a time, the cheapest node for each batch is a tiny one. Every pod then waits for a boot,
// every node pays for its DaemonSets, and consolidation later evicts the pods to merge the nodes. So the planner is told
// which pools keep launching, and how many more pods those that are growing should expect.
const (
	// A pool is busy if it has launched for pods busyLaunches times within busyWindow, or if it is growing.
	busyWindow   = 2 * time.Hour
	busyLaunches = 3
	// growthWindow is how far ahead growth is expected to go on. It is measured over up to twice as long.
	growthWindow = 2 * time.Minute
	// leastSoon is the fewest expected pods that count as growth.
	leastSoon = 4
	// headroomShare bounds the expected pods, as a share of those that the pool has.
	headroomShare = 0.1
	// mostTurnover is the turnover that is expected of a pool that has been busy for all of busyWindow.
	mostTurnover = 0.4
)

// growth remembers each pool's launches within busyWindow. The oldest is first.
type growth map[string][]launchSample

// launchSample is how many pods a pool had at one of its launches, the waiting ones included.
type launchSample struct {
	at   time.Time
	pods int
}

// forecast returns the forecast for one plan. It notes in sizes how many pods that plan gives each pool that launches.
func (g growth) forecast(f *fleet.Fleet, sizes map[string]int) planner.Forecast {
	return func(pool string, pods int) *planner.Expectation {
		if fleet.Patience(f.Pools[pool].Object.Spec.Disruption) == v1alpha1.PatienceLow {
			return nil
		}
		sizes[pool] = pods
		earlier, soon := since(g[pool], f.Now.Add(-busyWindow)), 0
		// Pods that have lost their node are no sign of growth.
		if lately := since(earlier, f.Now.Add(-2*growthWindow)); len(lately) > 0 && len(f.Displaced) == 0 {
			grown := float64(pods-lately[0].pods) * growthWindow.Seconds() / max(f.Now.Sub(lately[0].at), growthWindow).Seconds()
			soon = int(min(grown, headroomShare*float64(pods)))
		}
		if soon < leastSoon {
			soon = 0
		}
		if soon == 0 && len(earlier) < busyLaunches {
			return nil
		}
		// The longer a pool has been busy, the longer it is expected to stay so.
		return &planner.Expectation{Soon: soon, Turnover: mostTurnover * f.Now.Sub(earlier[0].at).Seconds() / busyWindow.Seconds()}
	}
}

// note records a plan's launches, and forgets the old ones.
func (g growth) note(plan planner.Plan, sizes map[string]int, now time.Time) {
	for pool, pods := range sizes {
		if slices.ContainsFunc(plan.Nodes, func(node *planner.NewNode) bool { return node.Offering.Pool == pool }) {
			g[pool] = append(g[pool], launchSample{now, pods})
		}
	}
	for pool, samples := range g {
		if g[pool] = since(samples, now.Add(-busyWindow)); len(g[pool]) == 0 {
			delete(g, pool)
		}
	}
}

func since(samples []launchSample, start time.Time) []launchSample {
	at, _ := slices.BinarySearchFunc(samples, start, func(s launchSample, t time.Time) int { return s.at.Compare(t) })
	return samples[at:]
}
