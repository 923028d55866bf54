package disruption

import (
	"slices"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
)

// In a pool whose load never rests, there is always some move that pays, and the same pods would be evicted again and
// again. So an eviction costs more for each one that consolidation has already made in that pool.
const (
	// evictionsCountFor is how long an eviction raises the price of later ones.
	evictionsCountFor = 24 * time.Hour
	// evictionsCountAfter lets the moves that follow one fall in load all be made at the same price.
	evictionsCountAfter = time.Hour
	// regrettedAfter takes its place once the pool has had to launch for pods again, which shows that its load is not at rest.
	regrettedAfter = 15 * time.Minute
)

// pastEvictions holds, by pool, what consolidation has set out to evict within evictionsCountFor. The oldest is first.
type pastEvictions map[string][]evictionBatch

type evictionBatch struct {
	at   time.Time
	pods int
}

// noteEvictions records the pods of some new moves, and forgets the evictions that no longer count.
func (m *Memory) noteEvictions(moves []*consolidation.Move, now time.Time) {
	known := m.evictions
	m.evictions = pastEvictions{}
	for pool, batches := range known {
		if at := slices.IndexFunc(batches, func(b evictionBatch) bool { return now.Sub(b.at) < evictionsCountFor }); at >= 0 {
			m.evictions[pool] = batches[at:]
		}
	}
	for _, move := range moves {
		for _, source := range move.Sources {
			m.evictions[source.Pool] = append(m.evictions[source.Pool], evictionBatch{now, evictionsOf(source)})
		}
	}
}

// evictionsOf counts the pods that a node's removal would evict. A buffer's placeholders move with no eviction.
func evictionsOf(c *consolidation.Candidate) (count int) {
	for _, pod := range c.Movable {
		if !pod.Placeholder {
			count++
		}
	}
	return count
}

// evictionPrice returns what evicting one of a pool's pods is taken to cost just now, in dollars.
func (d *decider) evictionPrice(p *pool) float64 {
	var launched time.Time
	for _, node := range p.nodes {
		if created := node.Claim.CreationTimestamp.Time; node.Claim.Spec.Reason == v1alpha1.ReasonPendingPods && created.After(launched) {
			launched = created
		}
	}
	evicted, pods := 0, 0
	for _, batch := range d.memory.evictions[p.name] {
		age := d.Now.Sub(batch.at)
		if counts := age >= evictionsCountAfter || age >= regrettedAfter && launched.After(batch.at); counts && age < evictionsCountFor {
			evicted += batch.pods
		}
	}
	patience := patienceOf(p.settings)
	if evicted == 0 {
		return patience.perEviction
	}
	price := 0.0
	for _, node := range p.nodes {
		pods, price = pods+len(node.Movable()), price+node.Price
	}
	// A pool that has shrunk a great deal had more pods when it made those evictions.
	perPod := min(float64(evicted)/float64(max(pods, 1)), 1)
	return patience.perEviction + perPod*patience.podHours*price/float64(max(pods, 1))
}
