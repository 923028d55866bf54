package disruption

import (
	"time"

	"purlin.dev/purlin/engine/internal/decide/consolidation"
)

// A busy cluster changes all the time, and a patient pool's moves come due only slowly. So consolidation searches less
// and less often while it finds nothing, unless something shows that a search would now find a move.
const (
	// longestLull is how many times its searchEvery a pool may go without a search.
	longestLull = 8
	// idleJump is the rise in the price of the fleet's idle room that ends a lull.
	idleJump = 1.25
	// dueSlack keeps an estimate that is a little early from bringing search after search. The wait for a move that is
	// coming due is at least the length of the lull so far, divided by this.
	dueSlack = 4
)

// lull is a run of searches that found nothing. The zero value means that the last search found a move.
type lull struct {
	began, searched time.Time
	// due is when the first move that only patience held back should be worth making. It is zero if there was none.
	due time.Time
	// idlePrice is what the fleet's idle room cost per hour at the last search, and going is how many nodes were on
	// their way out.
	idlePrice float64
	going     int
}

// noteSearch starts, lengthens or ends the lull.
func (d *decider) noteSearch(result consolidation.Result) {
	l := &d.memory.lull
	if len(result.Moves) > 0 {
		*l = lull{}
		return
	}
	wait, idlePrice := result.FirstDue, d.idlePrice()
	if !l.began.IsZero() && idlePrice > idleJump*l.idlePrice {
		// The nodes that have just lost pods were not steady enough for this search.
		l.began, wait = d.Now, d.Interval
	}
	if l.began.IsZero() {
		l.began = d.Now
	}
	l.searched, l.due, l.idlePrice, l.going = d.Now, time.Time{}, idlePrice, d.going()
	if wait > 0 {
		l.due = d.Now.Add(max(wait, d.Now.Sub(l.began)/dueSlack))
	}
}

// orDue returns a time, or that at which a move comes due if that is sooner.
func (l *lull) orDue(at time.Time) time.Time {
	if !l.due.IsZero() && l.due.Before(at) {
		return l.due
	}
	return at
}

// nextPatientSearch returns when the least patient pool wants the next search.
func (d *decider) nextPatientSearch() time.Time {
	every, l := lookAgainAfter, d.memory.lull
	// A node that has gone has given back its share of a budget.
	if d.going() < l.going || d.idlePrice() > idleJump*l.idlePrice {
		return d.Now
	}
	for _, p := range d.pools {
		every = min(every, patienceOf(p.settings).searchEvery)
	}
	return l.orDue(l.searched.Add(min(max(l.searched.Sub(l.began), every), longestLull*every)))
}

// going counts the nodes that take up their pools' budgets.
func (d *decider) going() (count int) {
	for _, p := range d.pools {
		count += p.out
	}
	return count
}

// idlePrice is what the idle room of all the pools' nodes costs per hour.
func (d *decider) idlePrice() (price float64) {
	for _, node := range d.Nodes {
		price += node.Price * d.memory.nodes[node.Name].idle.share
	}
	return price
}
