// Package explain makes the content of Decisions: what was decided and why, and the steps that followed. It writes
// nothing itself. The controller stores the records in the API server, and the simulator keeps them in memory.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// PlanContext is what a plan does not know about itself.
type PlanContext struct {
	// Trigger says what prompted the plan, such as "12 pods that kube-scheduler cannot place".
	Trigger string
	// Names maps the plan's node names to their NodeClaims'. A node that it lacks keeps the plan's name.
	Names map[string]string
	// FleetPrice is the price per hour of Purlin's nodes before the plan.
	FleetPrice float64
	// Reason and For say why the nodes are launched, if that is not for the plan's pods. For follows the word "for".
	Reason, For string
}

// FromPlan describes a plan: first a Launch if it has new nodes, then a Refusal for each workload left out.
func FromPlan(plan planner.Plan, about PlanContext) []v1alpha1.DecisionSpec {
	var specs []v1alpha1.DecisionSpec
	if len(plan.Nodes) > 0 {
		launch := Placement(plan, about)
		launch.Kind, launch.Reason = v1alpha1.DecisionLaunch, cmp.Or(about.Reason, v1alpha1.ReasonPendingPods)
		launch.Trigger = cmp.Or(about.For, launch.Trigger)
		launch.Summary = launchSummary(&launch)
		if headroom := plan.HeadroomPrice(); headroom > 0 {
			launch.Trigger += fmt.Sprintf("; pods keep coming, so %s an hour of the price is room for the pods expected next", Dollars(headroom))
		}
		specs = append(specs, launch)
	}
	return append(specs, refusals(plan.Unschedulable, about)...)
}

// Placement describes where a plan puts its pods. A move starts from it, and adds its kind, summary and removed nodes.
func Placement(plan planner.Plan, about PlanContext) v1alpha1.DecisionSpec {
	spec := v1alpha1.DecisionSpec{
		Trigger: about.Trigger,
		Price:   v1alpha1.DecisionPrice{Fleet: about.FleetPrice, Change: plan.Price, LowerBound: plan.LowerBound, Preference: plan.PreferencePrice, Covered: plan.CoveredPrice()},
	}
	pods := newPodIndex(plan.Groups)
	var placed []scheduling.Pod
	for _, node := range plan.Nodes {
		spec.Nodes = append(spec.Nodes, newNode(node, cmp.Or(about.Names[node.Name], node.Name), pods))
		placed = append(placed, node.Pods...)
	}
	for _, assignment := range plan.Existing {
		spec.Existing = append(spec.Existing, v1alpha1.DecisionPlacement{Node: assignment.Node, Pods: int32(len(assignment.Pods))})
		placed = append(placed, assignment.Pods...)
	}
	spec.Workloads, spec.Verdicts = pods.workloads(placed)
	CountTotals(&spec)
	return spec
}

func newNode(node *planner.NewNode, name string, pods podIndex) v1alpha1.DecisionNode {
	chosen := node.Offering.Record()
	record := v1alpha1.DecisionNode{
		DecisionInstance: v1alpha1.DecisionInstance{
			Name: name, Pool: node.Offering.Pool,
			InstanceType: chosen.InstanceType, Zone: chosen.Zone, CapacityType: chosen.CapacityType, PricePerHour: chosen.PricePerHour,
			Allocatable: resourcesOf(node.Offering.Allocatable),
			Daemons:     resourcesOf(node.DaemonRequests),
			Packing:     pods.packing(node.Pods),
		},
		Fallbacks: int32(len(node.Alternatives)),
	}
	for _, loser := range node.RunnersUp {
		record.Alternatives = append(record.Alternatives, v1alpha1.DecisionAlternative{Offering: loser.Offering.Record(), Why: loser.Why})
	}
	return record
}

// refusals returns one Decision for each workload and reason. A workload that stays refused then keeps one record,
// whatever happens to the others. Similar pods that have no controller share a Decision, since there may be thousands.
func refusals(refused []planner.Refusal, about PlanContext) []v1alpha1.DecisionSpec {
	type key struct {
		workload, reason string
		bareGroup        int
	}
	type part struct {
		refusal *planner.Refusal
		pods    []scheduling.Pod
	}
	var parts []*part
	byKey := map[key]*part{}
	for i := range refused {
		for _, pod := range refused[i].Pods {
			kind, workload := v1alpha1.WorkloadOf(pod.Name, pod.Object)
			k := key{workload: kind + "/" + workload, reason: refused[i].Reason}
			if workload == pod.Name {
				k = key{bareGroup: i + 1}
			}
			if byKey[k] == nil {
				byKey[k] = &part{refusal: &refused[i]}
				parts = append(parts, byKey[k])
			}
			byKey[k].pods = append(byKey[k].pods, pod)
		}
	}
	specs := make([]v1alpha1.DecisionSpec, len(parts))
	for i, p := range parts {
		specs[i] = newRefusal(p.refusal, p.pods, about)
	}
	return specs
}

func newRefusal(refusal *planner.Refusal, pods []scheduling.Pod, about PlanContext) v1alpha1.DecisionSpec {
	spec := v1alpha1.DecisionSpec{
		Kind: v1alpha1.DecisionRefusal, Outcome: v1alpha1.OutcomeNoAction, Reason: refusal.Reason, Trigger: about.Trigger,
		Price:            v1alpha1.DecisionPrice{Fleet: about.FleetPrice},
		SchedulerVerdict: schedulerVerdict(pods[0].Object),
	}
	group := refusal.Group
	group.Pods = pods
	spec.Workloads, spec.Verdicts = newPodIndex([]planner.Group{group}).workloads(pods)
	for _, pool := range refusal.Pools {
		spec.Rejections = append(spec.Rejections, v1alpha1.PoolRejection{Pool: pool.Pool, Reason: pool.Reason, Detail: pool.Detail})
	}
	CountTotals(&spec)
	// The other pools are in the rejections, and would bury the nearest miss here.
	nearest, _, _ := strings.Cut(refusal.Message, " Other pools: ")
	spec.Summary = sentence(fmt.Sprintf("No node for %s: %s", podsInWords(spec.Workloads), nearest))
	return spec
}

func schedulerVerdict(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	return ""
}

// CountTotals fills in what the lists imply. It never lowers a total, since a list may have been cut.
func CountTotals(spec *v1alpha1.DecisionSpec) {
	var pods, evicted int32
	for _, workload := range spec.Workloads {
		pods += workload.Count
	}
	for _, node := range spec.Nodes {
		spec.Pools = append(spec.Pools, node.Pool)
	}
	for i := range spec.Removed {
		node := &spec.Removed[i]
		node.EvictedCount = max(node.EvictedCount, int32(len(node.Evicted)))
		evicted += node.EvictedCount
		spec.Pools = append(spec.Pools, node.Pool)
	}
	if len(spec.Rejections) > 0 {
		spec.Pools = append(spec.Pools, spec.Rejections[0].Pool)
	}
	slices.Sort(spec.Pools)
	spec.Pools = slices.DeleteFunc(slices.Compact(spec.Pools), func(pool string) bool { return pool == "" })

	totals := &spec.Totals
	totals.Pods = max(totals.Pods, pods, evicted)
	totals.Workloads = max(totals.Workloads, int32(len(spec.Workloads)))
	totals.Nodes = max(totals.Nodes, int32(len(spec.Nodes)))
	totals.Removed = max(totals.Removed, int32(len(spec.Removed)))
}

func launchSummary(spec *v1alpha1.DecisionSpec) string {
	launchedFor := podsInWords(spec.Workloads)
	if spec.Reason == v1alpha1.ReasonPoolSize || spec.Reason == v1alpha1.ReasonCapacityBuffer {
		launchedFor = spec.Trigger
	}
	var existing int32
	for _, placement := range spec.Existing {
		existing += placement.Pods
	}
	summary := fmt.Sprintf("Launch %s at %s an hour for %s", nodesInWords(spec.Nodes), Dollars(spec.Price.Change), launchedFor)
	if existing > 0 {
		summary += fmt.Sprintf(", %d of them on existing nodes", existing)
	}
	if covered := spec.Price.Covered; covered > 0 {
		summary += "; " + Dollars(covered) + " of that is paid for already"
	}
	return summary + "."
}

func nodesInWords(nodes []v1alpha1.DecisionNode) string {
	var types []string
	counts := map[string]int{}
	capacity := nodes[0].CapacityType + " "
	for _, node := range nodes {
		counts[node.InstanceType]++
		if counts[node.InstanceType] == 1 {
			types = append(types, node.InstanceType)
		}
		if node.CapacityType != nodes[0].CapacityType {
			capacity = ""
		}
	}
	if len(types) == 1 {
		return Plural(len(nodes), capacity+types[0]+" node")
	}
	return fmt.Sprintf("%s of %d types", Plural(len(nodes), capacity+"node"), len(types))
}

func podsInWords(workloads []v1alpha1.DecisionWorkload) string {
	pods := 0
	for _, workload := range workloads {
		pods += int(workload.Count)
	}
	switch len(workloads) {
	case 0:
		return "no pods"
	case 1:
		if workloads[0].Kind == "Pod" && pods == 1 {
			namespace, _, _ := strings.Cut(workloads[0].Name, "/")
			return "pod " + namespace + "/" + workloads[0].Pods[0]
		}
		return Plural(pods, "pod") + " of " + workloads[0].Name
	case 2:
		return Plural(pods, "pod") + " of " + workloads[0].Name + " and " + workloads[1].Name
	}
	return fmt.Sprintf("%s of %s and %d other workloads", Plural(pods, "pod"), workloads[0].Name, len(workloads)-1)
}

func sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }

// Plural returns a count with its noun, such as "1 pod" or "2 pods".
func Plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// Dollars writes a price per hour as summaries do, with enough digits to tell small instances apart.
func Dollars(price float64) string {
	if price >= 10 {
		return fmt.Sprintf("$%.2f", price)
	}
	return fmt.Sprintf("$%.3f", price)
}
