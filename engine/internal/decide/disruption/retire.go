package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/explain"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

const (
	defaultExpireAfter v1alpha1.Span = "720h"
	// workPerPool bounds, in Scenario.Work, one search's plans for drifted and expired nodes. Each pool has its own
	// bound, so that no pool can stall another.
	workPerPool = 30_000
)

// Due returns the reasons for which a node should be replaced: Drifted, Expired, both or neither.
func (w *World) Due(node *fleet.Node) []string {
	var reasons []string
	if len(w.changes[node.Name]) > 0 {
		reasons = append(reasons, v1alpha1.ReasonDrifted)
	}
	if p := w.poolByName[node.Pool]; p != nil && node.Claim != nil {
		if lifetime, ok := p.Object.Spec.Template.Spec.ExpireAfter.Duration(defaultExpireAfter); ok && w.age(node) >= lifetime {
			reasons = append(reasons, v1alpha1.ReasonExpired)
		}
	}
	return reasons
}

// DueBecause explains one of the reasons that Due returned.
func (w *World) DueBecause(node *fleet.Node, reason string) string {
	if reason == v1alpha1.ReasonExpired {
		return "it is older than the pool's expireAfter"
	}
	return describeChanges(w.changes[node.Name])
}

func (w *World) age(node *fleet.Node) time.Duration {
	return w.Now.Sub(node.Claim.CreationTimestamp.Time)
}

// retire replaces the nodes that are drifted or expired.
func (d *decider) retire() {
	due := map[string][]string{}
	for _, node := range d.Nodes {
		if reasons := d.Due(node); len(reasons) > 0 {
			due[node.Name] = reasons
		}
	}
	if len(due) == 0 {
		return
	}
	// A pod that was planned on to a node that is due would have to move twice.
	upToDate := d.scenario().Closing(func(n *scheduling.Node) bool { return len(due[n.Name]) > 0 })
	for _, p := range d.pools {
		queue := slices.DeleteFunc(slices.Clone(p.nodes), func(node *fleet.Node) bool { return len(due[node.Name]) == 0 || !d.free(node) })
		limit := upToDate.Work() + workPerPool
		for _, node := range d.inTurn(queue) {
			reason, why := d.permitted(p, node, due[node.Name])
			if why == nil && upToDate.Work() > limit {
				d.lookAgainAt(d.Now.Add(d.Interval))
				break
			}
			if why == nil {
				why = d.replace(p, node, reason, upToDate)
			}
			if why != nil {
				because := d.DueBecause(node, reason)
				if reason == v1alpha1.ReasonDrifted {
					because = "it is drifted (" + because + ")"
				}
				explained := *why
				explained.Message = because + ", but " + why.Message
				d.result.Blockers[node.Name] = &explained
			}
		}
	}
}

// inTurn puts the oldest nodes first. Nodes whose moves have failed come later, and so do nodes that would have to wait
// for Jobs. Nodes that could not be planned come last, and take turns there, since a search has work for only a few.
func (d *decider) inTurn(queue []*fleet.Node) []*fleet.Node {
	runsJobs := map[*fleet.Node]int{}
	for _, node := range queue {
		runsJobs[node] = min(len(d.firstJob(node)), 1)
	}
	slices.SortStableFunc(queue, func(a, b *fleet.Node) int {
		return cmp.Or(
			cmp.Compare(ptr.Deref(a.Claim.Status.Move, v1alpha1.Move{}).Failures, ptr.Deref(b.Claim.Status.Move, v1alpha1.Move{}).Failures),
			cmp.Compare(runsJobs[a], runsJobs[b]),
			a.Claim.CreationTimestamp.Compare(b.Claim.CreationTimestamp.Time))
	})
	var front, back []*fleet.Node
	for _, node := range queue {
		if why := node.Claim.Status.Stay; why != nil && (why.Reason == consolidation.ReasonNoPlace || why.Reason == BlockedLimit) {
			back = append(back, node)
		} else {
			front = append(front, node)
		}
	}
	turn := 0
	if len(back) > 0 {
		turn = d.memory.searches % len(back)
	}
	return slices.Concat(front, back[turn:], back[:turn])
}

// permitted returns the first reason for which a node may go now. If there is none, it returns the first reason and
// what is in its way.
func (d *decider) permitted(p *pool, node *fleet.Node, reasons []string) (string, *Blocker) {
	var first *Blocker
	for _, reason := range reasons {
		why := d.obstacle(p, node, reason)
		if why == nil && !node.Empty() {
			why = d.awaitingCanary(p)
		}
		if why == nil {
			return reason, nil
		}
		first = cmp.Or(first, why)
	}
	return reasons[0], first
}

// replace plans a node's replacement. It takes the move, or returns why not.
func (d *decider) replace(p *pool, node *fleet.Node, reason string, upToDate *consolidation.Scenario) *Blocker {
	without := []string{node.Name}
	m := &Move{Reason: reason, Sources: []*fleet.Node{node}, Changes: d.changes[node.Name]}
	request := planner.Request{Pods: d.ToEvict(node), Without: without, Reason: reason}
	m.Plan = d.planReplacement(p, upToDate, request)
	if len(m.Plan.Unschedulable) > 0 && node.Offering != nil && node.Offering.Reservation != nil {
		if plan := d.planReplacement(p, upToDate.FreeingReservation(node.Node), request); len(plan.Unschedulable) == 0 {
			return d.replaceInFullReservation(p, m, plan, upToDate)
		}
	}
	if len(m.Plan.Unschedulable) > 0 {
		refusal := m.Plan.Unschedulable[0]
		if refusal.Pods[0].Placeholder {
			return &Blocker{Reason: consolidation.ReasonNoPlace, Message: "no node can be launched in its place: " + refusal.Message}
		}
		if why := d.zoneSpreadBlocker(p, node, refusal.Pods[0]); why != nil {
			return why
		}
		return &Blocker{Reason: consolidation.ReasonNoPlace, Pod: refusal.Pods[0].Name,
			Message: fmt.Sprintf("pod %s could run nowhere else: %s", refusal.Pods[0].Name, refusal.Message)}
	}
	// The node has to go, so a plan that cannot be given more room is still tried.
	if loose, ok := upToDate.Loosen(request, m.Plan, func(planner.Plan) bool { return !p.fixed() }); ok {
		m.Plan = loose
	}
	if full := d.ledger.Check(entriesOf(m.Plan.Nodes)...); full != nil {
		// Nothing can be called off once a node is deleted, so the pods of the last such move must be running first.
		m.DeleteFirst = d.mayUseAtLimit(full.Pool, v1alpha1.AtLimitDeleteFirst) && d.podsRun(p)
		if !m.DeleteFirst && !d.mayUseAtLimit(full.Pool, v1alpha1.AtLimitSurge) {
			return blockedByLimit(full)
		}
		d.atLimitUsed[full.Pool] = true
	}
	d.reserve(&m.Plan)
	upToDate.Apply(without, m.Plan)
	d.scenario().Apply(without, m.Plan)
	d.take(m)
	return nil
}

// replaceInFullReservation takes a move whose replacement needs the source's own place in a capacity reservation, or
// returns why not. The source must then go first, which only the pool's atLimit can allow.
func (d *decider) replaceInFullReservation(p *pool, m *Move, plan planner.Plan, upToDate *consolidation.Scenario) *Blocker {
	source := m.Sources[0]
	if !d.mayUseAtLimit(p.name, v1alpha1.AtLimitDeleteFirst) || !d.podsRun(p) {
		return &Blocker{Reason: BlockedLimit, Object: p.name, Message: fmt.Sprintf(
			"capacity reservation %s has no room for a replacement beside it; with disruption.atLimit: DeleteFirst, such nodes go one at a time", source.Offering.ReservationID())}
	}
	m.Plan, m.DeleteFirst, d.atLimitUsed[p.name] = plan, true, true
	upToDate.Apply([]string{source.Name}, plan)
	d.scenario().Apply([]string{source.Name}, plan)
	d.take(m)
	return nil
}

// zoneSpreadBlocker explains a pod that cannot leave a zone which its pool has given up, or returns nil for any other.
// kube-scheduler counts a zone as a domain for as long as any Node is there, so no successor could be placed until all
// the zone's nodes had gone at once. That would take down more of the workload than it can spare.
func (d *decider) zoneSpreadBlocker(p *pool, node *fleet.Node, pod scheduling.Pod) *Blocker {
	zone := node.Zone()
	required := slices.ContainsFunc(pod.Object.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule && nodespec.StableLabel(c.TopologyKey) == corev1.LabelTopologyZone
	})
	offered := !p.Evacuates(zone) && (p.Offers == nil || slices.ContainsFunc(p.Offers.Offerings, func(o *scheduling.Offering) bool { return o.Zone == zone }))
	if !required || offered {
		return nil
	}
	nodes := 0
	for _, other := range d.Nodes {
		if other.Object != nil && other.Zone() == zone {
			nodes++
		}
	}
	return &Blocker{Reason: BlockedZoneSpread, Pod: pod.Name, Message: fmt.Sprintf(
		"pod %s has a required spread over zones, and kube-scheduler counts zone %s while any of its %s exists, so no successor could run; "+
			"give the workload a node affinity of %s NotIn [%s], or set whenUnsatisfiable: ScheduleAnyway",
		pod.Name, zone, explain.Plural(nodes, "node"), corev1.LabelTopologyZone, zone)}
}

// podsRun reports whether no pod is waiting for a node, and every pod is Ready on the pool's nodes that are up to date.
func (w *World) podsRun(p *pool) bool {
	return !slices.ContainsFunc(w.Pending, func(pod scheduling.Pod) bool { return pod.Planned != "" }) &&
		!slices.ContainsFunc(p.nodes, func(node *fleet.Node) bool {
			return len(w.Due(node)) == 0 && slices.ContainsFunc(node.Movable(), func(pod scheduling.Pod) bool { return !kube.Ready(pod.Object) })
		})
}
