// Package scaleup decides which nodes to launch for the pods that kube-scheduler cannot place, and for the pods of nodes
// that are being deleted.
package scaleup

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/decide/poolsize"
	"purlin.dev/purlin/engine/internal/model/buffer"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

const (
	// RecheckBusy applies while pods are on their way to a node, since they may lose their room at any moment.
	RecheckBusy = 2 * time.Second
	// RecheckIdle applies otherwise. Most changes that could help a refused pod also bring a round of their own.
	RecheckIdle = 10 * time.Second
	// learnWithin bounds the wait for a pool to take in the real size of a node that has just joined.
	learnWithin = 30 * time.Second
)

// Settings are the operator's choices.
type Settings struct {
	// Patience is how long kube-scheduler may refuse a pod the node that Purlin says it fits.
	Patience time.Duration
	// ReplanDelay is the longest that a pod which lost its planned room waits for the rest of its plan's nodes.
	ReplanDelay time.Duration
	// Shadow records Decisions and launches nothing.
	Shadow bool
}

// Input is what one round decides on.
type Input struct {
	*fleet.Fleet
	// Karpenter is nil unless a Karpenter is running that should keep the pods which it can serve.
	Karpenter *fleet.Karpenter
	// PoolsResolving is true while a pool that was just edited is not yet resolved.
	PoolsResolving bool
}

// Memory is what scale-up remembers between rounds. The zero value is a new leader's.
type Memory struct {
	disputes disputes
	growth   growth
}

// Result is what one round decided.
type Result struct {
	Plan planner.Plan
	// Next is when to look again if nothing changes before then.
	Next time.Time
	// Short lists the pools that cannot get the nodes of their size.
	Short []poolsize.Shortfall
	// Rooms says how far each CapacityBuffer has got, by namespace/name. It is nil if the round did not look.
	Rooms map[string]buffer.Room

	// reason and launchedFor say why the new nodes are launched, unless that is for pending pods.
	reason, launchedFor string
	// spare gives the existing node of each buffer's placeholder that has one.
	spare map[string]string
}

// Decide plans for every pod that needs a node, and for the pools' sizes and the buffers.
func Decide(in Input, memory *Memory, settings Settings) Result {
	f := in.ForScaleUp()
	review := memory.disputes.review(f, settings.Patience, f.Now)
	pods := append(review.pods, f.Displaced...)
	var leftToKarpenter []planner.Refusal
	if in.Karpenter != nil {
		pods, leftToKarpenter = Share(f.Snapshot, in.Karpenter, pods)
	}

	var plan planner.Plan
	request := planner.Request{Pods: pods, Without: f.Deleting, Reason: v1alpha1.ReasonPendingPods}
	sizes := map[string]int{}
	if len(pods) > 0 {
		ahead := request
		ahead.Forecast = memory.growth.forecast(f, sizes)
		plan = planner.Prepare(roomForNewPods(f, f.Snapshot)).Plan(ahead)
		if len(plan.Nodes) == 0 && len(plan.Unschedulable) > 0 {
			plan = withProbe(f, request, plan)
		}
	}
	plan.Unschedulable = slices.Concat(plan.Unschedulable, review.refusals, leftToKarpenter, refusedDaemonPods(f))
	if in.PoolsResolving {
		// The pool that is still being resolved may be the one that these pods need.
		plan.Unschedulable = nil
	}

	result := Result{Next: f.Now.Add(RecheckIdle)}
	if in.PoolsResolving || len(plan.Nodes)+len(plan.Existing) > 0 {
		result.Next = f.Now.Add(RecheckBusy)
	}
	podsLaunch := len(plan.Nodes) > 0
	if podsLaunch {
		plan = withoutNodes(plan, onlyFor(stillLanding(f, settings.ReplanDelay, f.Now)))
		plan = withoutNodes(plan, ofOverestimatedType(f))
	}
	if len(plan.Nodes) > 0 && len(f.Displaced) == 0 && !settings.Shadow {
		if memory.growth == nil {
			memory.growth = growth{}
		}
		memory.growth.note(plan, sizes, f.Now)
	}
	result.Plan = plan
	result.withStanding(f, podsLaunch)
	return result
}

// withProbe plans again with the suspects that may be probed, and keeps one new node of that plan. It is called only
// for pods that can go nowhere else, so no pod waits on a doubtful zone or type if a sound one would do.
func withProbe(f *fleet.Fleet, request planner.Request, refused planner.Plan) planner.Plan {
	snapshot, possible := f.ProbeSnapshot()
	if !possible {
		return refused
	}
	plan := planner.Prepare(roomForNewPods(f, snapshot)).Plan(request)
	if len(plan.Nodes) == 0 {
		return refused
	}
	probe := plan.Nodes[0]
	return withoutNodes(plan, func(node *planner.NewNode) bool { return node != probe })
}

// roomForNewPods returns a snapshot in which each node has the room that a waiting pod can count on.
func roomForNewPods(f *fleet.Fleet, snapshot scheduling.Snapshot) scheduling.Snapshot {
	return withoutStoppingPods(holdingRoomForMoves(f, snapshot), f.Now)
}

// holdingRoomForMoves keeps the room on each move's replacement for the pods that have yet to be evicted to it.
// Without that the replacement would look empty, and new pods would be planned on it.
func holdingRoomForMoves(f *fleet.Fleet, snapshot scheduling.Snapshot) scheduling.Snapshot {
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	for i, node := range f.Nodes {
		if !f.Reserved(node) {
			continue
		}
		held := new(*node.Node)
		held.Allocatable = maps.Clone(held.Allocatable)
		// While it boots nothing has been evicted, and its spare room is the margin that the move was planned with.
		held.Unschedulable = held.Unschedulable || node.Booting
		for _, name := range node.Claim.Spec.Replaces {
			if source := f.Node(name); source != nil && source.Move() != nil {
				for _, pod := range source.Movable() {
					if slices.Contains(node.Claim.Spec.Pods, pod.Name) {
						subtract(held.Allocatable, kube.Requests(pod.Object))
					}
				}
			}
		}
		snapshot.Nodes[i] = held
	}
	return snapshot
}

func subtract(from, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		left := from[name].DeepCopy()
		left.Sub(amount)
		from[name] = left
	}
}

// ofOverestimatedType returns a test for new nodes of a type that has just turned out smaller than its pool estimates.
// The pool takes in the real size within a moment. A plan made before that would buy a second node that is too small.
func ofOverestimatedType(f *fleet.Fleet) func(*planner.NewNode) bool {
	overestimated := map[string]bool{}
	for _, node := range f.Nodes {
		if node.Claim == nil || node.Object == nil || node.Offering == nil || f.Now.Sub(node.Object.CreationTimestamp.Time) >= learnWithin {
			continue
		}
		// Nothing is learned from a node that has older settings than its pool.
		if changes, _ := f.Drift(node); len(changes) > 0 {
			continue
		}
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
			if reported := node.Object.Status.Allocatable[name]; !reported.IsZero() && reported.Cmp(node.Offering.Allocatable[name]) < 0 {
				overestimated[node.Offering.Type.Name] = true
			}
		}
	}
	return func(node *planner.NewNode) bool { return overestimated[node.Offering.Type.Name] }
}

// reasonNodeFull is why the pod of a DaemonSet is Pending.
const reasonNodeFull = "DaemonSetNodeFull"

// refusedDaemonPods explains the DaemonSet pods that do not fit on Purlin's nodes. No launch can help such a pod, since
// it is meant for one node.
func refusedDaemonPods(f *fleet.Fleet) (refusals []planner.Refusal) {
	byMessage := map[string]int{}
	for _, node := range f.Nodes {
		for _, pod := range node.PendingDaemonPods {
			message := "its node is too full for it. Purlin replaces such nodes within the budgets of NodePool " + node.Pool +
				"; `kubectl get nodeclaims -o wide` says what delays that"
			if !f.MakesRoomOn(node) {
				message = "its node is too full for it, and Purlin makes no room there; delete the node to have it replaced"
			}
			if _, known := byMessage[message]; !known {
				byMessage[message] = len(refusals)
				refusals = append(refusals, planner.Refusal{Reason: reasonNodeFull, Message: message})
			}
			refusal := &refusals[byMessage[message]]
			refusal.Pods = append(refusal.Pods, pod)
		}
	}
	return refusals
}
