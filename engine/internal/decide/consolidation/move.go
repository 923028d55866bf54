package consolidation

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Why a node is worth keeping.
const (
	ReasonNoSaving   = "NoSaving"
	ReasonNoPlace    = "PodHasNoPlace"
	ReasonLessSpread = "ReplicaSpread"
	ReasonPatience   = "Patience"
	ReasonPrepaid    = "PaidFor"
)

// rounding keeps an error in the last digit from refusing a move that saves exactly enough.
const rounding = 1e-9

// Candidate is a node that consolidation looks at.
type Candidate struct {
	*scheduling.Node
	// Movable are the pods that would need another node, in the order of their evictions.
	Movable []scheduling.Pod
	// Cost is per hour, in the terms of planner.Offering.Cost.
	Cost float64
	// Weight says how much their eviction disturbs. Weigh sets it.
	Weight float64
	// MinSaving is the share of Cost that a move must save.
	MinSaving float64
	// Hurdle is what a move must save per hour for each unit of Weight. It may be zero.
	Hurdle float64
	// OutageHurdle is what a move must save per hour to be worth taking down the workloads whose only replica is here.
	OutageHurdle float64
	// SavingHours is how long the saving from its removal is expected to last. That grows as time passes.
	SavingHours float64
	// EvictionHurdle is what a move must save per hour to pay for this node's evictions while the saving lasts.
	EvictionHurdle float64
	// Overlap is the time for which a replacement runs beside this node, as a share of the time that the saving lasts.
	Overlap float64
	// Held candidates are appraised, for the saving forgone, and never moved.
	Held bool
	// Recent is an earlier appraisal that is still good enough for a node that is far from moving. It may be nil.
	Recent *Appraisal
	// TooTight is true if the node was lately in Result.TooTight. No move then launches nodes for its pods.
	TooTight bool
	// Exclusive candidates go one at a time.
	Exclusive bool

	// cpu and memory are what the movable pods request, in cores and bytes.
	cpu, memory float64
}

// Weigh sums up a candidate's pods. A pod's weight grows with its size, doubles over its first day, and follows its
// priority and its deletion cost.
func (c *Candidate) Weigh(now time.Time) {
	c.Weight, c.cpu, c.memory = 0, 0, 0
	for _, movable := range c.Movable {
		pod := movable.Object
		cores, bytes := kube.CoresAndBytes(pod)
		c.cpu, c.memory = c.cpu+cores, c.memory+bytes

		age := min(max(now.Sub(pod.CreationTimestamp.Time).Hours()/24, 0), 1)
		weight := (0.1 + kube.Size(pod)) * (1 + age) * importance(float64(ptr.Deref(pod.Spec.Priority, 0)))
		if text, ok := pod.Annotations[corev1.PodDeletionCost]; ok {
			deletionCost, _ := strconv.ParseInt(text, 10, 32)
			weight *= importance(float64(deletionCost))
		}
		c.Weight += weight
	}
}

// importance is 1 at zero, 2 at 1,000 and 3 at a million; a negative value gives the inverse.
func importance(value float64) float64 {
	factor := 1 + math.Log10(1+math.Abs(value))/3
	if value < 0 {
		return 1 / factor
	}
	return factor
}

// Move replaces some nodes by none or by cheaper ones.
type Move struct {
	Sources []*Candidate
	Plan    planner.Plan
	// Rivals are the next best moves that were weighed.
	Rivals []*Move
}

// Names returns the sources' names.
func (m *Move) Names() []string {
	names := make([]string, len(m.Sources))
	for i, source := range m.Sources {
		names[i] = source.Name
	}
	return names
}

// Pods returns the pods that have to move.
func (m *Move) Pods() []scheduling.Pod {
	var pods []scheduling.Pod
	for _, source := range m.Sources {
		pods = append(pods, source.Movable...)
	}
	return pods
}

// Saving is what the move takes off the bill, in instance prices per hour.
func (m *Move) Saving() float64 {
	return m.sum(func(c *Candidate) float64 { return c.Price }) - m.Plan.Freed.Price - m.Plan.AddedPrice()
}

// Weight is how much the move disturbs.
func (m *Move) Weight() float64 { return m.sum(func(c *Candidate) float64 { return c.Weight }) }

// cost is the part of the sources' cost that goes with them.
func (m *Move) cost() float64 {
	return m.sum(func(c *Candidate) float64 { return c.Cost }) - m.Plan.Freed.Cost
}

// merit is what the move saves for each unit of disturbance.
func (m *Move) merit() float64 { return (m.cost() - m.Plan.Cost) / m.Weight() }

// ceiling is the most that the replacements may cost.
func (m *Move) ceiling() float64 {
	patient := (m.cost() - m.evictionHurdle()) / (1 + m.mean(func(c *Candidate) float64 { return c.Overlap }))
	return min(m.lastingCeiling(), patient+rounding)
}

func (m *Move) evictionHurdle() float64 {
	return m.sum(func(c *Candidate) float64 { return c.EvictionHurdle })
}

// mean weighs each source by its cost.
func (m *Move) mean(of func(*Candidate) float64) float64 {
	return m.sum(func(c *Candidate) float64 { return of(c) * c.Cost }) / max(m.cost()+m.Plan.Freed.Cost, rounding)
}

// dueIn estimates how much longer its room must stay idle before a move that saves so much per hour is worth making.
func (m *Move) dueIn(saving float64) time.Duration {
	needed := m.evictionHurdle() + m.mean(func(c *Candidate) float64 { return c.Overlap })*max(m.cost()-saving, 0)
	hours := m.mean(func(c *Candidate) float64 { return c.SavingHours }) * (needed/max(saving, rounding) - 1)
	return max(time.Duration(min(hours, 24)*float64(time.Hour)), time.Second)
}

// lastingCeiling is the most that the replacements may cost if the saving lasts for ever.
func (m *Move) lastingCeiling() float64 {
	return m.cost() - m.sum(func(c *Candidate) float64 { return max(c.leastSaving(), c.Weight*c.Hurdle, c.OutageHurdle) }) + rounding
}

// leastSaving is MinSaving of the node's whole cost, however much of it is paid for already. Otherwise the price of a
// disk would be reason enough to evict the pods of a reserved node.
func (c *Candidate) leastSaving() float64 {
	if c.Offering != nil && c.Offering.Reservation != nil {
		return (c.Cost + c.Price) * c.MinSaving
	}
	return c.Cost * c.MinSaving
}

func (m *Move) sum(of func(*Candidate) float64) float64 {
	total := 0.0
	for _, source := range m.Sources {
		total += of(source)
	}
	return total
}

func (m *Move) request(quick bool) planner.Request {
	return planner.Request{Pods: m.Pods(), Without: m.Names(), Reason: v1alpha1.ReasonUnderutilized, Quick: quick}
}

// appraise finds the pods their places, by the same rules as a launch, and says why the move is not worth making if it is not.
func (m *Move) appraise(scenario *Scenario, quick bool) Appraisal {
	m.Plan = scenario.Plan(m.request(quick))
	switch refusals := m.Plan.Unschedulable; {
	case len(refusals) > 0 && quick && len(m.Sources) == 1:
		// Only a full plan says why.
		return m.appraise(scenario, false)
	case len(refusals) > 0:
		return Appraisal{Reason: ReasonNoPlace, Message: fmt.Sprintf("pod %s could run nowhere else: %s", refusals[0].Pods[0].Name, refusals[0].Message)}
	case m.Plan.Freed.Price > rounding && m.Saving() < 1e-6 && !m.savesBeyondInstances(scenario):
		return Appraisal{Reason: ReasonPrepaid, Message: "a commitment or a capacity reservation pays for it, so moving its pods would save nothing"}
	case m.Plan.Cost > m.lastingCeiling():
		return m.tooDear()
	case len(m.Plan.LessSpread) > 0:
		return Appraisal{Reason: ReasonLessSpread, Message: m.Plan.LessSpread[0], Saving: m.Saving()}
	case m.Plan.Cost > m.ceiling():
		return Appraisal{Reason: ReasonPatience, Saving: m.Saving(), Message: "its room has not been idle long enough for the saving to be worth its evictions, at the pool's patience"}
	}
	return Appraisal{Saving: m.Saving()}
}

// complete is appraise for a move that is about to be made: its plan is one that kube-scheduler can follow.
func (m *Move) complete(scenario *Scenario) Appraisal {
	appraisal := m.appraise(scenario, false)
	if appraisal.Reason != "" {
		return appraisal
	}
	var loose bool
	m.Plan, loose = scenario.Loosen(m.request(false), m.Plan, func(plan planner.Plan) bool { return plan.Cost <= m.ceiling() && len(plan.LessSpread) == 0 })
	if !loose {
		return tooTight(appraisal.Saving)
	}
	m.dropDearAlternatives()
	if !m.meetsMinValues(scenario) {
		return Appraisal{Reason: ReasonNoSaving, Saving: appraisal.Saving, Message: "too few cheaper offerings are left for the pool's minValues"}
	}
	return Appraisal{Saving: m.Saving()}
}

func tooTight(saving float64) Appraisal {
	return Appraisal{Reason: ReasonNoSaving, Saving: saving, Message: "its pods would fit on cheaper nodes only so tightly that kube-scheduler may leave some Pending"}
}

// latelyTooTight reports whether a move launches nodes for the pods of a node that is TooTight.
func (m *Move) latelyTooTight() bool {
	return len(m.Plan.Nodes) > 0 && slices.ContainsFunc(m.Sources, func(c *Candidate) bool { return c.TooTight })
}

// savesBeyondInstances reports whether a move is worth making for its pool's fixed cost per node alone.
func (m *Move) savesBeyondInstances(scenario *Scenario) bool {
	return m.Plan.Cost <= m.lastingCeiling() && slices.ContainsFunc(m.Sources, func(c *Candidate) bool { return scenario.pool(c.Pool).NodeFee > 0 })
}

func (m *Move) tooDear() Appraisal {
	appraisal := Appraisal{Reason: ReasonNoSaving, Message: "its pods do not all fit on other nodes, and no cheaper nodes would hold the rest"}
	if first := m.Sources[0]; m.Plan.Cost < m.cost() && m.Saving() > 0 {
		appraisal.Saving = m.Saving()
		appraisal.Message = fmt.Sprintf("replacing it would save less than the pool's minimum of %.0f%%", 100*first.MinSaving)
		if first.Weight*first.Hurdle > first.Cost*first.MinSaving {
			appraisal.Message = "the saving is too small for the disruption, under consolidationPolicy Balanced"
		}
		if first.OutageHurdle > max(first.Weight*first.Hurdle, first.Cost*first.MinSaving) {
			appraisal.Message = fmt.Sprintf("it runs the only replica of a workload, and moving it would save less than the $%.2f an hour "+
				"that the pool's singleReplicaMinSavingPerHour asks for that", first.OutageHurdle)
		}
	}
	return appraisal
}

// dropDearAlternatives keeps the move worth making whichever alternatives EC2 picks.
func (m *Move) dropDearAlternatives() {
	for _, node := range m.Plan.Nodes {
		limit := node.Offering.Cost * (m.ceiling() + m.Plan.CoveredCost) / (m.Plan.Cost + m.Plan.CoveredCost)
		node.Alternatives = slices.DeleteFunc(slices.Clone(node.Alternatives), func(o *scheduling.Offering) bool { return o.Cost > limit })
	}
}

// meetsMinValues reports whether each new node has as many alternatives as its pool's minValues ask for.
func (m *Move) meetsMinValues(scenario *Scenario) bool {
	for _, node := range m.Plan.Nodes {
		if node.Offering.Reservation != nil {
			continue
		}
		for key, least := range scenario.pool(node.Offering.Pool).MinValues {
			values := map[string]bool{}
			for _, offering := range append(node.Alternatives, node.Offering) {
				if value, ok := offering.Label(key); ok {
					values[value] = true
				}
			}
			if len(values) < least {
				return false
			}
		}
	}
	return true
}
