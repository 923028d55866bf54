package planner

import (
	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Request asks for places for some pods in a snapshot.
type Request struct {
	// Pods are the pods to place. They may include the pods of the nodes in Without.
	Pods []scheduling.Pod
	// Without names nodes to treat as gone. Their pods, and their share of limits and of the fleet, do not count.
	Without []string
	// Reason is what launch policies see, such as v1alpha1.ReasonPendingPods. A request that removes nodes for any
	// other reason is a move, and keeps the moved workloads as spread as they are.
	Reason string
	// NoLaunch allows only existing nodes.
	NoLaunch bool
	// Quick asks for a shorter search, with no explanations or alternatives. It is for callers that try many moves.
	Quick bool
	// Forecast lets new nodes be chosen for later pods too (see headroom.go). It may be nil.
	Forecast Forecast
}

// Plan says where each pod of a request goes.
type Plan struct {
	Nodes         []*NewNode
	Existing      []Assignment
	Unschedulable []Refusal
	// Price and Cost are the sums over the new nodes' planned offerings. Cost has CoveredCost taken off.
	Price, Cost float64
	// CoveredCost is the part of the offerings' cost that commitments cover.
	CoveredCost float64
	// Freed is the part of the removed nodes that stays on the bill without them.
	Freed Covered
	// LowerBound is a price below which no plan for the same pods can go.
	LowerBound float64
	// PreferencePrice is how much more the new nodes cost per hour than the cheapest that would hold the same pods,
	// because of cost policies.
	PreferencePrice float64
	// Groups explains the placed pods. It has one entry for each set of alike pods.
	Groups []Group
	// NotSpread lists the request's workloads that the plan leaves with more than half their replicas on one node, or
	// with all in one zone, although their own constraints allow better. A Quick plan has none.
	NotSpread []NotSpread
	// LessSpread is set only if the request removes nodes for a reason other than pending pods. It has a sentence for
	// each workload that the plan would leave less spread than it is now, and for each paid preference that it would lose.
	LessSpread []string
}

// AddedPrice is the part of Price that commitments and capacity reservations do not cover.
func (plan Plan) AddedPrice() float64 { return max(plan.Price-plan.CoveredPrice(), 0) }

// CoveredPrice is the rest of Price.
func (plan Plan) CoveredPrice() (covered float64) {
	for _, node := range plan.Nodes {
		covered += node.Covered
	}
	return covered
}

// HeadroomPrice is the part of Price that buys room for later pods.
func (plan Plan) HeadroomPrice() (price float64) {
	for _, node := range plan.Nodes {
		price += node.Headroom
	}
	return price
}

// NotSpread is a workload that the loss of one node or one zone would hit hard.
type NotSpread struct {
	// Workload is namespace/name.
	Workload string
	Why      string
}

// NewNode is a node to launch.
type NewNode struct {
	// Name is the pool's name and a number, unique within the plan.
	Name     string
	Offering *scheduling.Offering
	// Alternatives are other offerings of the same pool with which the whole plan stays valid, the cheapest first. They
	// are those within a margin of the price, enough types for spot and for minValues, and an on-demand fallback for a
	// spot node.
	Alternatives []*scheduling.Offering
	// Covered is the part of the offering's price that is paid for already.
	Covered float64
	// Headroom is the part of the offering's price that buys room for later pods.
	Headroom float64
	// Labels are the values chosen for the pool's open requirements.
	Labels map[string]string
	Pods   []scheduling.Pod
	// Requests is the sum over Pods and the DaemonSets. DaemonRequests is the DaemonSets' part of it.
	Requests, DaemonRequests corev1.ResourceList
	// DeviceDrivers are the DRA drivers whose devices the pods claim.
	DeviceDrivers []string
	// RunnersUp are a few offerings that came near to being chosen, each with the reason why it was not.
	RunnersUp []RunnerUp
}

// RunnerUp is an offering that was not chosen.
type RunnerUp struct {
	Offering *scheduling.Offering
	Why      string
}

// Assignment gives pods to a node that exists or is booting.
type Assignment struct {
	Node string
	Pods []scheduling.Pod
}

// Group explains the choice for pods that are alike.
type Group struct {
	Pods []scheduling.Pod
	// Requests are the effective requests of one pod.
	Requests corev1.ResourceList
	// Funnel shows how each filter narrowed the offerings.
	Funnel []Step
	// Denials are the distinct objections of policies, advisory ones included.
	Denials []scheduling.Denial
	// DroppedPreferences describes the pods' preferences that the plan does not meet.
	DroppedPreferences []string
}

// Step is one filter of a funnel.
type Step struct {
	// Filter is "pool", "pod constraints", "policy NAME", "earlier policies", "capacity" or "fit". "earlier policies"
	// stands for constraints that a policy wrote into the pod, and that no policy asks for any longer.
	Filter string
	// Left counts the offerings that passed this filter and all before it.
	Left int
}

// Refusal is a group of pods that have no place.
type Refusal struct {
	Group
	// Reason is one word for programs, such as PolicyDenied or LimitReached.
	Reason string
	// Message starts with the pool that came nearest to taking the pods, and gives its numbers.
	Message string
	// Pools says why each pool cannot take the pods. The one that came nearest is first.
	Pools []Rejection

	// misses holds the same rejections with what ranks them, so that the stages of a plan can merge theirs.
	misses []miss
}

// Rejection is why one pool cannot take a pod.
type Rejection struct {
	Pool, Reason, Detail string
}

// These are the reasons of refusals and rejections.
const (
	ReasonInvalid        = "InvalidPod"
	ReasonGated          = "SchedulingGated"
	ReasonClaim          = "ResourceClaimNotReady"
	ReasonVolume         = "VolumeNotReady"
	ReasonNoPool         = "NoNodePool"
	ReasonPoolNotReady   = "PoolNotReady"
	ReasonFixedSize      = "PoolSizeFixed"
	ReasonTaint          = "UntoleratedTaint"
	ReasonSelector       = "NoMatchingOffering"
	ReasonNoDevices      = "NoMatchingDevices"
	ReasonTooLarge       = "DoesNotFit"
	ReasonHostPort       = "HostPortTaken"
	ReasonPolicyDenied   = "PolicyDenied"
	ReasonUnavailable    = "CapacityUnavailable"
	ReasonMinValues      = "MinValuesUnmet"
	ReasonTopology       = "TopologyUnsatisfiable"
	ReasonNoAddresses    = "SubnetFull"
	ReasonLimitReached   = "LimitReached"
	ReasonNoExistingRoom = "NoRoom"
)
