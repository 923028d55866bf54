package scaleup

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/decide/poolsize"
	"purlin.dev/purlin/engine/internal/model/buffer"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Standing capacity is what the cluster keeps although no pod waits for it: the nodes of pools' replicas and minNodes,
// and the room of CapacityBuffers.

// recheckSpare is how soon a buffer is refilled, since nothing announces that a pod has taken its room.
const recheckSpare = 5 * time.Second

func isFixed(pool *scheduling.Pool) bool    { return pool.Fixed }
func hasMinimum(pool *scheduling.Pool) bool { return !pool.Fixed && pool.Size > 0 }

// withStanding adds standing capacity to a round's result. A round launches for one purpose, and the others have their
// turn a moment later. Fixed pools go first, since waiting pods may fit on their nodes. Minimum sizes go last, since
// the nodes for pods and buffers count towards them.
func (r *Result) withStanding(f *fleet.Fleet, podsLaunch bool) {
	r.spare = map[string]string{}
	for _, pod := range f.Spare {
		if pod.Planned != "" {
			r.spare[pod.Name] = pod.Planned
		}
	}
	launched := r.fill(f, isFixed)
	if launched || podsLaunch {
		return
	}
	if len(f.Spare) > 0 {
		r.refill(f)
	}
	if len(r.Plan.Nodes) == 0 {
		r.fill(f, hasMinimum)
	}
}

// fill makes the round launch the nodes that some pools lack, and reports whether there are any.
func (r *Result) fill(f *fleet.Fleet, chosen func(*scheduling.Pool) bool) bool {
	counts := func(node *scheduling.Node) bool { return f.Node(node.Name) == nil || f.Node(node.Name).Counts() }
	plan, short := poolsize.Fill(f.Snapshot, chosen, counts)
	if len(plan.Nodes) == 0 && len(short) > 0 {
		if snapshot, possible := f.ProbeSnapshot(); possible {
			probes, _ := poolsize.Fill(snapshot, chosen, counts)
			plan = withoutNodes(probes, func(node *planner.NewNode) bool { return node != probes.Nodes[0] })
		}
	}
	r.Short = append(r.Short, short...)
	if len(plan.Nodes) == 0 {
		return false
	}
	var sizes []string
	for _, node := range plan.Nodes {
		pool, field := f.Pools[node.Offering.Pool].Offers, "minNodes"
		if pool.Fixed {
			field = "replicas"
		}
		sizes = append(sizes, fmt.Sprintf("NodePool %s (%s: %d)", pool.Name, field, pool.Size))
	}
	r.launchFor(f, plan, v1alpha1.ReasonPoolSize, "the size of "+few(sizes))
	return true
}

// launchFor makes the round launch a plan's nodes in place of any for pods. The pods keep their places on existing nodes.
func (r *Result) launchFor(f *fleet.Fleet, plan planner.Plan, reason, what string) {
	r.Plan = planner.Plan{Existing: r.Plan.Existing, Unschedulable: r.Plan.Unschedulable}
	if reason == v1alpha1.ReasonPoolSize {
		// A refused pod may fit on one of these nodes, which the next round will find.
		r.Plan.Unschedulable = nil
	}
	r.Plan, r.reason, r.launchedFor = poolsize.Join(r.Plan, plan), reason, what
	r.Next = f.Now.Add(RecheckBusy)
}

func few(names []string) string {
	return kube.FirstOf(3, slices.Compact(slices.Sorted(slices.Values(names))))
}

// refill finds the buffers' placeholders their room, and makes the round launch nodes for those that have none.
func (r *Result) refill(f *fleet.Fleet) {
	if next := f.Now.Add(recheckSpare); next.Before(r.Next) {
		r.Next = next
	}
	plan := afterMoves(f, r.Plan).Plan(planner.Request{Pods: f.Spare, Reason: v1alpha1.ReasonPendingPods})
	r.Rooms, r.spare = map[string]buffer.Room{}, map[string]string{}
	note := func(pods []scheduling.Pod, edit func(*buffer.Room)) {
		for _, pod := range pods {
			room := r.Rooms[pod.Buffer]
			edit(&room)
			r.Rooms[pod.Buffer] = room
		}
	}
	note(f.Spare, func(room *buffer.Room) { room.Replicas++ })
	for _, refusal := range plan.Unschedulable {
		note(refusal.Pods, func(room *buffer.Room) {
			room.Refused, room.Reason, room.Message = room.Refused+1, refusal.Reason, refusal.Message
		})
	}
	for _, assignment := range plan.Existing {
		for _, pod := range assignment.Pods {
			r.spare[pod.Name] = assignment.Node
		}
		if !f.Node(assignment.Node).Booting {
			note(assignment.Pods, func(room *buffer.Room) { room.Ready++ })
		}
	}
	plan = withoutNodes(plan, ofOverestimatedType(f))
	var buffers []string
	for _, node := range plan.Nodes {
		for _, pod := range node.Pods {
			buffers = append(buffers, pod.Buffer)
		}
	}
	if len(buffers) > 0 {
		r.launchFor(f, plan, v1alpha1.ReasonCapacityBuffer, "the spare room of CapacityBuffer "+few(buffers))
	}
}

// afterMoves returns the cluster once the round's pods have their places, and the moves that are under way are done.
// The room on a move's replacement is then counted, so a buffer whose node is being replaced buys no second one.
func afterMoves(f *fleet.Fleet, pods planner.Plan) *consolidation.Scenario {
	scenario := consolidation.NewScenario(withoutStoppingPods(f.Snapshot, f.Now))
	scenario.Apply(f.Deleting, planner.Plan{Existing: pods.Existing})
	request := planner.Request{NoLaunch: true, Quick: true}
	for _, pod := range f.Unbound {
		if _, tried := kube.SchedulerVerdict(pod.Object); !tried && kube.Movable(pod.Object) {
			request.Pods = append(request.Pods, pod)
		}
	}
	for _, node := range f.Nodes {
		if node.Move() != nil {
			request.Pods, request.Without = append(request.Pods, node.Movable()...), append(request.Without, node.Name)
		}
	}
	scenario.Apply(nil, scenario.Plan(request))
	// The sources stay in the scenario, since they count towards limits until they are gone.
	return scenario.Closing(func(node *scheduling.Node) bool { return slices.Contains(request.Without, node.Name) })
}

// Settled is a plan for everything that a cluster lacks, made at once.
type Settled struct {
	planner.Plan
	Short []poolsize.Shortfall
	// Spare are the refusals of the buffers' placeholders.
	Spare []planner.Refusal
}

// Settle plans a request together with the standing capacity, which takes a controller several rounds. The plan's nodes
// have the room for the placeholders, but do not list them.
func Settle(snapshot scheduling.Snapshot, request planner.Request, spare []scheduling.Pod) Settled {
	counts := func(node *scheduling.Node) bool { return !slices.Contains(request.Without, node.Name) }
	fixed, short := poolsize.Fill(snapshot, isFixed, counts)
	scenario := consolidation.NewScenario(snapshot)
	started := scenario.Start(fixed)

	// Unlike slices.Concat, this copies nothing when there is nothing to add.
	request.Pods = append(slices.Clip(request.Pods), spare...)
	settled := Settled{Plan: planner.Prepare(scenario.Snapshot()).Plan(request).WithoutPlaceholders()}
	settled.Existing = slices.DeleteFunc(settled.Existing, func(a planner.Assignment) bool {
		node := started[a.Node]
		if node != nil {
			node.Pods = a.Pods
			for _, pod := range a.Pods {
				node.Requests = kube.Sum(node.Requests, kube.RequestsWithDefaults(pod.Object, nil))
			}
		}
		return node != nil
	})
	refusals := settled.Unschedulable
	settled.Unschedulable = nil
	for _, refusal := range refusals {
		// Placeholders have a priority of their own, so they share no refusal with real pods.
		if refusal.Pods[0].Placeholder {
			settled.Spare = append(settled.Spare, refusal)
		} else {
			settled.Unschedulable = append(settled.Unschedulable, refusal)
		}
	}

	// Applying a large plan is slow, and only a minimum size needs to see its nodes.
	if slices.ContainsFunc(snapshot.Pools, hasMinimum) {
		scenario.Apply(nil, planner.Plan{Nodes: settled.Nodes})
	}
	least, shortOfLeast := poolsize.Fill(scenario.Snapshot(), hasMinimum, counts)
	settled.Plan, settled.Short = poolsize.Join(poolsize.Join(settled.Plan, fixed), least), append(short, shortOfLeast...)
	numbers := map[string]int{}
	for _, node := range settled.Nodes {
		numbers[node.Offering.Pool]++
		node.Name = node.Offering.Pool + "-" + strconv.Itoa(numbers[node.Offering.Pool])
	}
	return settled
}
