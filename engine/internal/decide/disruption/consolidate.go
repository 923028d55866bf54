package disruption

import (
	"cmp"
	"hash/maphash"
	"slices"

	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
)

const (
	defaultMinSavingPercent = 5
	// defaultSingleReplicaMinSaving is in dollars an hour. It comes to about $36 a month.
	defaultSingleReplicaMinSaving = 0.05
	// balance is the least share of a pool's cost that a Balanced move must save, for each share of the pool's pods that
	// it disturbs.
	balance = 0.5
	// emptyingWork bounds, in Scenario.Work, one search's plans for the nodes that run Jobs.
	emptyingWork = 30_000
)

// consolidate searches for moves that save money, and says why the other nodes stay.
func (d *decider) consolidate() {
	if next := d.nextPatientSearch(); d.Now.Before(next) {
		d.lookAgainAt(next)
		return
	}
	d.closeKeptForSwings()
	problem := consolidation.Problem{Scenario: d.scenario(), Allowed: map[string]int{}, Busy: map[string]bool{}, Admit: d.admit, Pass: &d.memory.pass}
	held := map[string]*Blocker{}
	problem.AboveMinimum = map[string]int{}
	for _, p := range d.pools {
		problem.Allowed[p.name] = d.allowance(p, v1alpha1.ReasonUnderutilized)
		problem.Busy[p.name] = d.movingPods(p)
		if p.Object.Spec.MinNodes > 0 {
			problem.AboveMinimum[p.name] = d.aboveMinimum(p)
		}
		if !slices.ContainsFunc(p.nodes, beingReplacedToSave) {
			problem.Candidates = append(problem.Candidates, d.candidates(p, held)...)
		}
	}
	if len(problem.Candidates) == 0 {
		return
	}
	d.memory.beginSearch(d.digest(problem, held))
	if next := d.memory.lull.orDue(d.memory.skipSearchUntil); d.Now.Before(next) {
		d.lookAgainAt(next)
		return
	}
	d.weigh(problem.Candidates)
	d.recallAppraisals(problem.Candidates)
	result := consolidation.Search(problem)
	d.rememberAppraisals(problem.Candidates, result)
	d.memory.endSearch(result.PassEnded, len(result.Moves) > 0 && !d.Shadow, d.Now)
	if !d.Shadow {
		d.memory.noteEvictions(result.Moves, d.Now)
	}
	d.noteSearch(result)
	d.lookAgainAt(d.memory.lull.orDue(d.result.Next))
	if !d.Now.Before(d.memory.skipSearchUntil) {
		d.lookAgainAt(d.Now.Add(d.Interval))
	}

	for name, appraisal := range result.Appraisals {
		switch node, why := d.Node(name), held[name]; {
		case node.Empty():
			// It is a candidate only for its placeholders, and has its reason already.
		case why != nil && (appraisal.Reason == "" || why.Reason == BlockedConsolidationOff || why.Reason == BlockedJobs):
			d.keep(node, why.forgoing(appraisal.Saving))
		case appraisal.Reason != "":
			d.keep(node, &Blocker{Reason: appraisal.Reason, Message: appraisal.Message, Saving: appraisal.Saving})
		default:
			d.keep(node, nil)
		}
	}
	for _, found := range result.Moves {
		m := &Move{Reason: v1alpha1.ReasonUnderutilized, Plan: found.Plan.WithoutPlaceholders(), weighed: found}
		for _, source := range found.Sources {
			m.Sources = append(m.Sources, d.Node(source.Name))
		}
		d.take(m)
	}
	d.letJobsFinish(problem.Candidates, held)
}

// movingPods reports whether a move that evicts is under way in a pool, or is about to start.
func (d *decider) movingPods(p *pool) bool {
	return slices.ContainsFunc(p.nodes, func(node *fleet.Node) bool {
		move := node.Move()
		return d.taken[node.Name] && !node.Empty() || move != nil && move.Reason != v1alpha1.ReasonEmpty && !finishing(node)
	})
}

func beingReplacedToSave(node *fleet.Node) bool {
	move := node.Move()
	return move != nil && move.Reason == v1alpha1.ReasonUnderutilized && move.Replacements > 0 && !finishing(node)
}

// candidates returns a pool's occupied nodes for consolidation to look at. It notes in held those that may not go. They
// are still appraised, so that their status shows the saving that is forgone.
func (d *decider) candidates(p *pool, held map[string]*Blocker) []*consolidation.Candidate {
	var candidates []*consolidation.Candidate
	canary := d.awaitingCanary(p)
	for _, node := range p.nodes {
		if node.Empty() && d.spare[node.Name] == nil || !d.free(node) {
			continue
		}
		if p.fixed() {
			d.keep(node, fixedSize(p))
			continue
		}
		why, steady := d.notConsolidatable(p, node)
		if !steady {
			if why != nil && why.Reason == BlockedConsolidateAfter {
				d.keep(node, why)
			}
			continue
		}
		if why == nil {
			why = cmp.Or(d.obstacle(p, node, v1alpha1.ReasonUnderutilized), canary, d.keptForSwing(p, node))
		}
		if why != nil {
			held[node.Name] = why
		}
		candidates = append(candidates, &consolidation.Candidate{
			Node: node.Node, Movable: append(node.Movable(), d.spare[node.Name]...), Cost: d.costOf(node),
			MinSaving: float64(ptr.Deref(p.settings.MinSavingPercent, defaultMinSavingPercent)) / 100,
			Held:      why != nil, Exclusive: d.hostsOwnReplica(node),
		})
	}
	return candidates
}

// weigh says, for each candidate, how much its evictions disturb and what a move must save to be worth them.
func (d *decider) weigh(candidates []*consolidation.Candidate) {
	hurdles, evictionPrices := map[string]float64{}, map[string]float64{}
	for _, p := range d.pools {
		evictionPrices[p.name] = d.evictionPrice(p)
		if p.settings.ConsolidationPolicy != v1alpha1.ConsolidateBalanced {
			continue
		}
		var whole consolidation.Candidate
		for _, node := range p.nodes {
			whole.Cost, whole.Movable = whole.Cost+d.costOf(node), append(whole.Movable, node.Movable()...)
		}
		whole.Weigh(d.Now)
		hurdles[p.name] = balance * whole.Cost / whole.Weight
	}
	savingHours := d.savingHours()
	for _, candidate := range candidates {
		candidate.Movable = d.inEvictionOrder(d.Node(candidate.Name), candidate.Movable)
		candidate.Weigh(d.Now)
		candidate.Hurdle = hurdles[candidate.Pool]
		patience, hours := patienceOf(d.poolByName[candidate.Pool].settings), savingHours(candidate.Name)
		candidate.SavingHours = hours
		candidate.EvictionHurdle = evictionPrices[candidate.Pool] * float64(evictionsOf(candidate)) / hours
		candidate.Overlap = patience.overlap.Hours() / hours
		perOutage := ptr.Deref(d.poolByName[candidate.Pool].settings.SingleReplicaMinSavingPerHour, defaultSingleReplicaMinSaving)
		for _, pod := range candidate.Movable {
			if workload := d.Workload(pod.Object); workload != nil && workload.Replicas == 1 && kube.Ready(pod.Object) && !d.Surges(pod.Object) {
				candidate.OutageHurdle += perOutage
			}
		}
	}
}

// costOf is what a node costs today, in the terms in which its replacements are costed.
func (d *decider) costOf(node *fleet.Node) float64 {
	if node.Offering == nil || node.Offering.Cost <= 0 {
		return node.Price
	}
	// Scale-up weighs offerings by the cost policies. Without them here, consolidation would undo every preference.
	if policies := d.Snapshot.Policies; policies != nil {
		return policies.Adjusted(node.Offering).Cost
	}
	return node.Offering.Cost
}

// letJobsFinish steers new pods away from the nodes that would be removed but for their Jobs. Such a node then empties
// by itself. The taint is only a preference, so no pod waits for a launch while that node has room for it.
func (d *decider) letJobsFinish(candidates []*consolidation.Candidate, held map[string]*Blocker) {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(c *consolidation.Candidate) bool {
		return held[c.Name] == nil || held[c.Name].Reason != BlockedJobs
	})
	// A node that is emptying keeps its turn, and the least loaded come next.
	slices.SortStableFunc(candidates, func(a, b *consolidation.Candidate) int {
		rank := func(c *consolidation.Candidate) float64 {
			if kube.Emptying(d.Node(c.Name).Object) {
				return 0
			}
			return c.Weight / c.Cost
		}
		return cmp.Compare(rank(a), rank(b))
	})
	limit := d.scenario().Work() + emptyingWork
	for _, candidate := range candidates {
		if d.scenario().Work() > limit {
			return
		}
		node, why := d.Node(candidate.Name), *held[candidate.Name]
		if appraised := d.result.Blockers[node.Name]; appraised != nil {
			why.Saving = appraised.Saving
		}
		if !d.scenario().Awaits(node.Name) {
			without := []string{node.Name}
			plan := d.scenario().Plan(planner.Request{Pods: candidate.Movable, Without: without, NoLaunch: true, Quick: true})
			if len(plan.Unschedulable) == 0 {
				d.scenario().Apply(without, plan)
				why.Saving = node.Price - plan.Freed.Price
			}
			if len(plan.Unschedulable) == 0 || why.Saving > 0 && len(d.ToEvict(node)) == 0 {
				why.Reason, why.Message = BlockedEmptying, "new pods are steered away from it, and it can go once its Jobs have finished"
			}
		}
		d.keep(node, &why)
	}
}

// digest covers what a search depends on, except for what EC2 has for sale.
func (d *decider) digest(problem consolidation.Problem, held map[string]*Blocker) uint64 {
	type nodeState struct {
		name   string
		closed bool
		pods   uint64
		count  int
	}
	type poolState struct {
		resolution *fleet.Pool
		allowed    int
		busy       bool
	}
	var h maphash.Hash
	h.SetSeed(seed)
	for _, node := range d.Nodes {
		maphash.WriteComparable(&h, nodeState{node.Name, node.Unschedulable, d.memory.nodes[node.Name].pods, len(node.Pods)})
	}
	for _, c := range problem.Candidates {
		maphash.WriteComparable(&h, [2]string{c.Name, ptr.Deref(held[c.Name], Blocker{}).Message})
	}
	for _, p := range d.Snapshot.Pools {
		// A pool is resolved anew whenever its settings or its prices change.
		maphash.WriteComparable(&h, poolState{d.Pools[p.Name], problem.Allowed[p.Name], problem.Busy[p.Name]})
	}
	for _, node := range d.Nodes {
		maphash.WriteComparable(&h, len(d.spare[node.Name]))
	}
	h.WriteString(d.Snapshot.Commitments.Version())
	return h.Sum64()
}
