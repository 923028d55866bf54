package planner

import (
	"cmp"
	"maps"
	"slices"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

// This file decides which workloads a plan spreads and which preferences it meets. The price of one cannot be known
// without the others, because a node that is added for one workload spreads many more for nothing. So the request is
// searched first with no goals, which gives the price to compare with. If that search and its swaps leave some goals
// unmet, the request is searched with sets of goals until one is cheap enough.

// goal is something that a search may be told to achieve. The search gives a goal up only if a pod would otherwise
// have no place.
type goal struct {
	kind     goalKind
	workload *workload
	// spec and preference name a pod's preference, by its index.
	spec       *spec
	preference int
}

type goalKind int

// The kinds of goal, from the most important to the least.
const (
	spreadOverNodes goalKind = iota
	spreadOverZones
	meetPreference
)

// searchFor finds the places of the request's pods among this Planner's pools.
func (p *Planner) searchFor(request Request) *search {
	workloads := p.workloadsOf(request)
	if request.isMove() {
		return p.searchWith(request, workloads, goalsOfMove(workloads))
	}
	plain := p.searchWith(request, workloads, nil)
	if request.Quick {
		return plain
	}
	t := newTrials(plain)
	if t == nil {
		return plain
	}
	t.payForAlways()
	t.openAccounts()
	// Most often everything is cheap enough, and one more search is all that it takes.
	t.tryTogether(spreadOverNodes, spreadOverZones, meetPreference)
	t.tryTogether(spreadOverNodes, spreadOverZones)
	for _, kind := range []goalKind{spreadOverNodes, spreadOverZones, meetPreference} {
		t.tryInParts(kind)
	}
	t.tryAccepted()
	return t.best.search
}

// goalsOfMove keeps each workload as spread as it is, at any price. The caller judges whether the move is still worth making.
func goalsOfMove(workloads *workloads) map[goal]bool {
	goals := map[goal]bool{}
	for _, w := range workloads.all {
		if !w.wantsSpread() {
			continue
		}
		if w.needsNodeLimit() {
			goals[goal{kind: spreadOverNodes, workload: w}] = true
		}
		if !w.oneZone && w.before.zones > 1 {
			goals[goal{kind: spreadOverZones, workload: w}] = true
		}
	}
	return goals
}

// trials holds the searches of one request with different goals.
type trials struct {
	// plain is the search with no goals.
	plain *search
	// wanted are all the goals, those likely to be cheapest first. pools gives the pool that would pay for each.
	wanted []goal
	pools  map[goal]*pool
	// accepted are the goals that were found cheap enough. Every later search has them.
	accepted map[goal]bool
	// unconfirmed is true if goals were accepted in a search that was too dear for some other account.
	unconfirmed bool
	// best is the best outcome that every account can pay for.
	best *outcome
	// accountOf gives each pool's account, by the pool's index.
	accountOf []*account
	accounts  []*account
}

// account is the money of some pools that can take the same pods. Spreading may move a node from one to another, so
// their prices are compared together.
type account struct {
	// price is that of its new nodes with the accepted goals, and limit is the most that spreading may raise it to.
	price, limit float64
	// refused is the last set of goals that was too dear.
	refused []goal
}

// outcome is what a search achieved.
type outcome struct {
	*search
	unmet map[goal]bool
	// faults counts the unmet goals of each kind. excess sums the replicas beyond half on each workload's fullest node.
	faults [meetPreference + 1]int
	excess int
	// unplaced counts the pods with no place, and demoted sums how many tiers of weight the others have fallen.
	unplaced, demoted int
	// prices holds what each pool's new nodes add to the bill, by the pool's index.
	prices []float64
}

// newTrials returns nil if the plain search has already achieved every goal.
func newTrials(plain *search) *trials {
	if plain.allSpread() && !slices.ContainsFunc(plain.queue, func(g *group) bool { return len(g.preferences) > 0 }) {
		return nil
	}
	t := &trials{plain: plain, pools: map[goal]*pool{}, accepted: map[goal]bool{}}
	byName := map[string]*pool{}
	for _, p := range plain.pools {
		byName[p.Name] = p
	}
	want := func(g goal, p *pool) {
		if t.pools[g] == nil {
			t.wanted, t.pools[g] = append(t.wanted, g), p
		}
	}
	bySize := slices.SortedStableFunc(slices.Values(plain.workloads.all), func(a, b *workload) int { return cmp.Compare(a.size, b.size) })
	for _, w := range bySize {
		if !w.wantsSpread() || plain.layouts[w.index].chosen == 0 {
			continue
		}
		if w.needsNodeLimit() {
			want(goal{kind: spreadOverNodes, workload: w}, byName[w.pool.Name])
		}
		if !w.oneZone && len(plain.inventory.zones()) > 1 {
			want(goal{kind: spreadOverZones, workload: w}, byName[w.pool.Name])
		}
	}
	for _, g := range slices.Backward(plain.queue) {
		if len(g.preferences) == 0 || len(g.unassigned) == 0 {
			continue
		}
		p := plain.poolFor(g)
		if p == nil || p.Preferences == v1alpha1.PreferencesPay || p.Preferences == v1alpha1.PreferencesIgnore {
			continue
		}
		for i, preference := range g.preferences {
			attainable := preference.term != nil || preference.nodes != nil && plain.inventory.cheapest(plain.preferred(g, preference, g.permitted.Set), g.need, 0) >= 0
			if attainable {
				want(goal{kind: meetPreference, spec: g.spec, preference: i}, p)
			}
		}
	}
	if len(t.wanted) == 0 {
		return nil
	}
	t.best = t.outcomeOf(plain)
	if len(t.best.unmet) == 0 {
		return nil
	}
	return t
}

func (t *trials) outcomeOf(s *search) *outcome {
	o := &outcome{search: s, unmet: map[goal]bool{}, prices: make([]float64, len(s.pools))}
	note := func(g goal, unmet bool) {
		if unmet && t.pools[g] != nil && !o.unmet[g] {
			o.unmet[g] = true
			o.faults[g.kind]++
		}
	}
	for i, l := range s.layouts {
		w, state := s.workloads.all[i], s.spreadOf(l)
		note(goal{kind: spreadOverNodes, workload: w}, w.excess(state) > 0)
		note(goal{kind: spreadOverZones, workload: w}, w.lacksZone(state))
		if w.wantsSpread() {
			o.excess += w.excess(state)
		}
	}
	var e *explainer
	for _, g := range s.queue {
		o.unplaced += g.pendingPods.left
		for i, preference := range g.preferences {
			if e == nil {
				e = s.newExplainer()
			}
			note(goal{kind: meetPreference, spec: g.spec, preference: i}, !e.meets(g, preference))
		}
	}
	for i, covered := range s.boughtCoverage() {
		o.prices[s.planned(s.bought[i]).pool.index] -= covered.Price
	}
	for _, b := range s.bought {
		planned := s.planned(b)
		o.prices[planned.pool.index] += planned.Price + planned.pool.NodeFee
		if len(s.inventory.ofTier) == 1 {
			continue
		}
		for _, share := range b.shares {
			o.demoted += share.count * max(0, planned.pool.tier-s.poolFor(share.group).tier)
		}
	}
	return o
}

// compare orders outcomes from the best to the worst.
func (o *outcome) compare(other *outcome) int {
	total := func(prices []float64) (sum float64) {
		for _, price := range prices {
			sum += price
		}
		return sum
	}
	return cmp.Or(o.faults[spreadOverNodes]-other.faults[spreadOverNodes], o.faults[spreadOverZones]-other.faults[spreadOverZones], o.excess-other.excess,
		o.faults[meetPreference]-other.faults[meetPreference], cmp.Compare(total(o.prices)+priceNoise, total(other.prices)))
}

// priceNoise is more than sums of the same prices can differ by.
const priceNoise = 1e-9

// search runs the request with the accepted goals and some more.
func (t *trials) search(more []goal) *outcome {
	goals := maps.Clone(t.accepted)
	for _, g := range more {
		goals[g] = true
	}
	return t.outcomeOf(t.plain.searchWith(t.plain.request, t.plain.workloads, goals))
}

// payForAlways accepts the goals of the pools that spread at any price. It still leaves no pod Pending for them, as
// could happen under a limit. The outcome is what the other goals are then compared with.
func (t *trials) payForAlways() {
	always := func(g goal) bool {
		return g.kind != meetPreference && t.pools[g].ReplicaSpread == v1alpha1.ReplicaSpreadAlways
	}
	goals := slices.DeleteFunc(slices.Clone(t.wanted), func(g goal) bool { return !always(g) })
	if len(goals) == 0 {
		return
	}
	// A plan that is spread already stays as it is, and later searches must be no worse.
	o := t.best
	if slices.ContainsFunc(goals, func(g goal) bool { return o.unmet[g] }) {
		o = t.search(goals)
	}
	if o.unplaced <= t.best.unplaced {
		t.best = o
		t.accept(goals)
	}
}

func (t *trials) accept(goals []goal) {
	for _, g := range goals {
		t.accepted[g] = true
	}
}

// openAccounts sets how much each pool may spend: its margin of the price of its running nodes and its new ones.
func (t *trials) openAccounts() {
	s, inv := t.plain, t.plain.inventory
	links := newUnion(len(s.pools))
	seen := map[permissionInPool]bool{}
	for _, g := range s.queue {
		if len(s.pools) == 1 {
			break
		}
		first := s.poolFor(g)
		if first == nil || seen[permissionInPool{g.permitted, first}] {
			continue
		}
		seen[permissionInPool{g.permitted, first}] = true
		for _, p := range s.pools {
			if p.tier == first.tier && g.permitted.Meets(inv.ofPool[p.index]) {
				links.join(p.index, first.index)
			}
		}
	}
	running := map[string]float64{}
	for i, n := range s.cluster.nodes {
		if pool := s.poolsByName[n.Pool]; pool != nil && !s.without.Has(i) {
			running[n.Pool] += n.Price + pool.NodeFee
		}
	}
	t.accountOf = make([]*account, len(s.pools))
	for i, p := range s.pools {
		if links.find(i) == i {
			t.accountOf[i] = &account{}
			t.accounts = append(t.accounts, t.accountOf[i])
		}
		a := t.accountOf[links.find(i)]
		t.accountOf[i] = a
		a.price, a.limit = a.price+t.best.prices[i], a.limit+t.best.prices[i]
		if p.ReplicaSpread == v1alpha1.ReplicaSpreadIfCheap {
			a.limit += float64(p.SpreadMargin * (running[p.Name] + t.best.prices[i]))
		}
	}
}

type permissionInPool struct {
	permitted *optionSet
	pool      *pool
}

// open returns each account's goals of some kinds that have not been accepted.
func (t *trials) open(kinds ...goalKind) map[*account][]goal {
	open := map[*account][]goal{}
	for _, g := range t.wanted {
		if t.accepted[g] || !slices.Contains(kinds, g.kind) {
			continue
		}
		// Nodes come before zones, so a workload that is left crowded on a node gets no second zone.
		if len(kinds) == 1 && g.kind == spreadOverZones && t.best.unmet[goal{kind: spreadOverNodes, workload: g.workload}] {
			continue
		}
		a := t.accountOf[t.pools[g].index]
		open[a] = append(open[a], g)
	}
	return open
}

func (t *trials) anyUnmet(goals []goal) bool {
	return slices.ContainsFunc(goals, func(g goal) bool { return t.best.unmet[g] })
}

// tryTogether tries all the open goals of some kinds in one search.
func (t *trials) tryTogether(kinds ...goalKind) {
	proposals := t.open(kinds...)
	maps.DeleteFunc(proposals, func(a *account, goals []goal) bool { return !t.anyUnmet(goals) || slices.Equal(goals, a.refused) })
	if len(proposals) > 0 {
		t.try(proposals)
	}
}

// These bound the searches that tryInParts makes. A large request gets fewer, as each takes longer.
const (
	maxTrials      = 6
	maxLargeTrials = 2
	largeRequest   = 1000
)

// tryInParts tries the open goals of one kind, and where they are too dear tries each half, and so on.
func (t *trials) tryInParts(kind goalKind) {
	queues := map[*account][][]goal{}
	for a, goals := range t.open(kind) {
		queues[a] = [][]goal{goals}
	}
	most := maxTrials
	if len(t.plain.request.Pods) > largeRequest {
		most = maxLargeTrials
	}
	for range most {
		proposals := map[*account][]goal{}
		for _, a := range t.accounts {
			for len(queues[a]) > 0 && proposals[a] == nil {
				goals := queues[a][0]
				queues[a] = queues[a][1:]
				switch {
				case slices.Equal(goals, a.refused):
					queues[a] = append(queues[a], halves(goals)...)
				case t.anyUnmet(goals):
					proposals[a] = goals
				case kind == spreadOverNodes:
					// The best plan meets these, so they are affordable, and later searches should not lose them.
					t.accept(goals)
				}
			}
		}
		if len(proposals) == 0 {
			return
		}
		t.try(proposals)
		for a, goals := range proposals {
			if !t.accepted[goals[0]] {
				queues[a] = append(queues[a], halves(goals)...)
			}
		}
	}
}

func halves(goals []goal) [][]goal {
	if len(goals) < 2 {
		return nil
	}
	return [][]goal{goals[:len(goals)/2], goals[len(goals)/2:]}
}

// tryAccepted searches once more if no single search has yet had all the accepted goals and been affordable.
func (t *trials) tryAccepted() {
	if t.unconfirmed {
		t.try(nil)
	}
}

// try searches with each account's proposed goals, and accepts those of the accounts that can pay for the result.
func (t *trials) try(proposals map[*account][]goal) {
	var more []goal
	for _, goals := range proposals {
		more = append(more, goals...)
	}
	o := t.search(more)
	prices := map[*account]float64{}
	for i, price := range o.prices {
		prices[t.accountOf[i]] += price
	}
	harmless := o.unplaced <= t.best.unplaced && o.demoted <= t.best.demoted
	affordable, accepted := true, false
	for _, a := range t.accounts {
		goals, limit := proposals[a], a.limit
		if slices.ContainsFunc(goals, func(g goal) bool { return g.kind == meetPreference }) {
			// Nothing is paid for a preference.
			limit = a.price
		}
		switch {
		case !harmless || prices[a] > limit+priceNoise:
			affordable = false
			if goals != nil {
				a.refused = goals
			}
		case goals != nil:
			t.accept(goals)
			a.price, accepted = prices[a], true
		}
	}
	t.unconfirmed = !affordable && (t.unconfirmed || accepted)
	if affordable && o.compare(t.best) < 0 {
		t.best = o
	}
}
