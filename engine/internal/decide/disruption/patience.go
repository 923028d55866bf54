package disruption

import (
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
)

// A move saves money only for as long as the room that it removes would have stayed idle. Nobody knows how long that
// is, so Purlin expects room to stay idle for as long again as it already has, plus leastIdleFor. A move is made once its
// saving over that time covers its evictions, and the time in which its old and new nodes run side by side. Room that is
// soon needed again therefore costs few evictions, and room that stays idle wastes at most what the move costs.
const leastIdleFor = time.Minute

// patience is what one value of Disruption.Patience stands for. The zero value makes every move as soon as it is found.
type patience struct {
	// perEviction is what evicting one pod is taken to cost, in dollars.
	perEviction float64
	// podHours is added to that once the pool has lately evicted each of its pods. It is in hours of an average pod's price.
	podHours float64
	// overlap is how long a replacement is taken to run beside the nodes that it replaces.
	overlap time.Duration
	// searchEvery is the least time from a search that found nothing to the next.
	searchEvery time.Duration
}

var patiences = map[string]patience{
	v1alpha1.PatienceMedium: {perEviction: 0.0025, podHours: 3, overlap: 90 * time.Second, searchEvery: 30 * time.Second},
	v1alpha1.PatienceHigh:   {perEviction: 0.025, podHours: 30, overlap: 90 * time.Second, searchEvery: time.Minute},
}

func patienceOf(settings v1alpha1.Disruption) patience { return patiences[fleet.Patience(settings)] }

// leastIdle is the share of a full node that counts as idle. A full node may still be dearer than another would be.
const leastIdle = 0.05

// bytesPerCore is about how much memory costs as much as one core on EC2.
const bytesPerCore = 12 << 30

// idleRoom is the unrequested share of a node, and when it became idle, on average.
type idleRoom struct {
	share float64
	since time.Time
}

// after returns the idle room once a node's pods have changed. Room that has just been freed lowers the average age.
func (r idleRoom) after(node *fleet.Node, now time.Time) idleRoom {
	var cpu, memory float64
	for _, pod := range node.Pods {
		cores, bytes := kube.CoresAndBytes(pod.Object)
		cpu, memory = cpu+cores, memory+bytes
	}
	// A node that is out of memory may have much CPU that no pod can use, so both count, each by its usual price.
	whole := node.Allocatable.Cpu().AsApproximateFloat64() + node.Allocatable.Memory().AsApproximateFloat64()/bytesPerCore
	next := idleRoom{share: max(1-(cpu+memory/bytesPerCore)/max(whole, 1e-3), leastIdle), since: now}
	if r.share > 0 && !node.Booting {
		next.since = now.Add(-time.Duration(float64(now.Sub(r.since)) * min(r.share/next.share, 1)))
	}
	return next
}

// savingHours returns a function that says how long the saving from a node's removal is expected to last. The node's
// own idle room goes with it, and its pods take idle room elsewhere, so the age of both counts.
func (d *decider) savingHours() func(node string) float64 {
	hours := func(room idleRoom) float64 { return max(d.Now.Sub(room.since), time.Second).Hours() }
	// The mean is harmonic, so that a little old room cannot hide much that was just freed.
	var price, pricePerHour float64
	for _, node := range d.Nodes {
		if room := d.memory.nodes[node.Name].idle; !node.Booting {
			price, pricePerHour = price+node.Price*room.share, pricePerHour+node.Price*room.share/hours(room)
		}
	}
	return func(node string) float64 {
		room := d.memory.nodes[node].idle
		others := hours(room)
		if price > 0 {
			others = min(others, price/pricePerHour)
		}
		return leastIdleFor.Hours() + room.share*hours(room) + (1-room.share)*others
	}
}
