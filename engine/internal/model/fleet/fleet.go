// Package fleet builds the one value that every decision is made from: a cluster's pools, nodes and pods at one moment.
// The controller, the offline commands and the simulator all call Build, so they read the same objects the same way.
package fleet

import (
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/blame"
	"purlin.dev/purlin/engine/internal/model/buffer"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/commitment"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/ledger"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Objects are what the cluster holds. Build never edits them, and the order of each list decides ties.
type Objects struct {
	Pools []*Pool
	// Claims include those that were just created, which a cache may not show yet.
	Claims   []*v1alpha1.NodeClaim
	Nodes    []*corev1.Node
	CSINodes []*storagev1.CSINode
	// Pods holds the pods that have not ended, by the name of their Node. The name "" holds the unbound ones.
	Pods map[string][]scheduling.Pod
	// DaemonPodsOmitted is true of a listing that may leave out DaemonSet pods. A node that has none keeps room for them.
	DaemonPodsOmitted bool

	Deployments     []*appsv1.Deployment
	StatefulSets    []*appsv1.StatefulSet
	DaemonSets      []*appsv1.DaemonSet
	PDBs            []*policyv1.PodDisruptionBudget
	Namespaces      []*corev1.Namespace
	LimitRanges     []*corev1.LimitRange
	VolumeClaims    []*corev1.PersistentVolumeClaim
	Volumes         []*corev1.PersistentVolume
	StorageClasses  []*storagev1.StorageClass
	PriorityClasses []*schedulingv1.PriorityClass
	RuntimeClasses  []*nodev1.RuntimeClass
	Commitments     []*v1alpha1.Commitment

	// Devices may be nil. DevicesAsPredicted is true if the pools' nodes have their predicted devices without publishing them.
	Devices            *dra.Cluster
	DevicesAsPredicted bool

	Buffers []*buffer.Buffer
	// BuffersResolving is true while some CapacityBuffer is missing from Buffers only because it has yet to be read.
	BuffersResolving bool

	// Today holds what a node of each pool and type in use would be launched with now. An absent entry is not known,
	// and is never taken for drift.
	Today map[PoolType][]v1alpha1.LaunchInput
}

// PoolType is an instance type in a pool.
type PoolType struct {
	Pool, InstanceType string
}

// TypesInUse lists the pools and types that Objects.Today should cover.
func TypesInUse(claims []*v1alpha1.NodeClaim, failures []blame.Failure) []PoolType {
	used := map[PoolType]bool{}
	for _, claim := range claims {
		if claim.Status.InstanceID != "" {
			used[PoolType{claim.Spec.NodePool, claim.Status.InstanceType}] = true
		}
	}
	for _, failure := range failures {
		used[PoolType{failure.Pool, failure.InstanceType}] = true
	}
	return slices.Collect(maps.Keys(used))
}

// PlannedBy returns the plan that a new leader starts from: each pod is on the latest claim that was launched for it.
func PlannedBy(booting []*v1alpha1.NodeClaim) map[string]string {
	planned := map[string]string{}
	oldestFirst := func(a, b *v1alpha1.NodeClaim) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
	for _, claim := range slices.SortedStableFunc(slices.Values(booting), oldestFirst) {
		for _, pod := range claim.Spec.Pods {
			planned[pod] = claim.Name
		}
	}
	return planned
}

// InFlight is what the leader remembers beyond the objects. A new leader starts without it.
type InFlight struct {
	// Planned gives the node of each pod that has a place in the latest plan.
	Planned map[string]string
	// Failures are the claims that were lately given up before they were usable.
	Failures []blame.Failure
	// Launches counts the claims that this leader has created. It dates the fleet for Admits.
	Launches int
}

// Env is everything else that a decision depends on.
type Env struct {
	Now time.Time
	// Namespace is the one that Purlin runs in, or "" if that is not known.
	Namespace string
	// SchedulerNames are the schedulers whose pending pods cause launches.
	SchedulerNames []string
	// Catalog prices the nodes that no pool describes. It may be nil, as may the three fields below.
	Catalog  *catalog.Catalog
	Policies scheduling.Policies
	// Unavailable says why EC2 will not sell an offering of a class just now, or returns "". Its capacity type is
	// that of backoff.Supply.
	Unavailable func(class, instanceType, zone, capacityType string) string
	// Subnets gives the subnet that a launch of a class would use in each zone.
	Subnets func(*v1alpha1.NodeClass) map[string]scheduling.Subnet
	// ShiftedZones are those that a zonal shift has moved traffic away from.
	ShiftedZones []string
}

// Fleet is the cluster at one moment. Nothing edits it once it is built.
type Fleet struct {
	Env
	InFlight
	// Snapshot is the planner's input.
	Snapshot scheduling.Snapshot
	// Nodes are those of the snapshot, in the same order, with their objects.
	Nodes []*Node
	// Pools holds every NodePool by name, ready or not.
	Pools map[string]*Pool
	PDBs  kube.PDBs
	// Unbound are all the pods that have no node, whether or not kube-scheduler has tried them.
	Unbound []scheduling.Pod
	// Pending are those of them that kube-scheduler cannot place. The two lists may share their memory.
	Pending []scheduling.Pod
	// Deleting names the nodes that are being deleted. Displaced are their pods that will need another node.
	Deleting  []string
	Displaced []scheduling.Pod
	// Spare are the placeholders of all the CapacityBuffers. BuffersResolving is true while some may be missing.
	Spare            []scheduling.Pod
	BuffersResolving bool
	// Suspects are the zones, types, images and classes in which new nodes have lately failed.
	Suspects []blame.Suspect

	objects   Objects
	failures  []blame.Failure
	silent    []string
	byName    map[string]*Node
	workloads func() map[kube.WorkloadKey]*kube.Workload
}

// Build is the only source of a Fleet.
func Build(objects Objects, inFlight InFlight, env Env) *Fleet {
	f := &Fleet{Env: env, InFlight: inFlight, objects: objects, PDBs: kube.IndexPDBs(objects.PDBs)}
	f.Snapshot = scheduling.Snapshot{
		DaemonSets: objects.DaemonSets, Namespaces: objects.Namespaces, LimitRanges: objects.LimitRanges,
		VolumeClaims: objects.VolumeClaims, Volumes: objects.Volumes, StorageClasses: objects.StorageClasses,
		PriorityClasses: objects.PriorityClasses, RuntimeClasses: objects.RuntimeClasses,
		Policies: env.Policies, Commitments: commitment.NewBook(objects.Commitments, env.Catalog, env.Now), Devices: objects.Devices,
	}
	f.countReservations()
	f.addPools()
	f.addNodes()
	f.findSuspects()
	f.addPods()
	f.addSpare()
	f.addDevices()
	f.Snapshot.Unavailable = f.unavailable(false)
	return f
}

// Node returns a node by the name that plans know it by, or nil.
func (f *Fleet) Node(name string) *Node { return f.byName[name] }

// Price is the expected price per hour of Purlin's nodes that are not being deleted.
func (f *Fleet) Price() float64 { return ledger.FleetPrice(f.objects.Claims) }

// Covered returns how much of some nodes' price would stay on the bill without them, because it is paid for anyway.
func (f *Fleet) Covered(nodes ...*Node) (covered float64) {
	meter := f.Snapshot.Meter()
	for _, node := range nodes {
		covered += node.Release(meter)
	}
	return covered
}

// Ledger counts those of Purlin's nodes that pass a test.
func (f *Fleet) Ledger(counts func(*Node) bool) *ledger.Ledger {
	l := ledger.New(f.Snapshot.Pools...)
	for _, node := range f.Nodes {
		if node.Pool != "" && counts(node) {
			l.Add(ledger.Entry{Pool: node.Pool, Capacity: node.Capacity, Price: node.Price})
		}
	}
	return l
}

// Shifted reports whether a zonal shift has moved traffic away from a node's zone.
func (f *Fleet) Shifted(node *Node) bool { return slices.Contains(f.ShiftedZones, node.Zone()) }
