// Package cluster holds the informers' caches, and the little that the leader knows beyond them: the claims that it has
// just created, its latest plan, and the nodes that failed to start. It hands both to fleet.Build.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/blame"
	"purlin.dev/purlin/engine/internal/model/buffer"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Options are what a State needs from outside the caches.
type Options struct {
	// SchedulerNames are the schedulers whose pending pods cause launches.
	SchedulerNames []string
	// Namespace is the one that Purlin itself runs in.
	Namespace string
	Clock     clock.PassiveClock
	// Live reads from the API server.
	Live client.Reader
	// Catalog returns nil until there is one.
	Catalog func() *catalog.Catalog
	// Policies returns nil when there are none.
	Policies func(context.Context) (scheduling.Policies, error)
	// Unavailable says why EC2 will not sell an offering of a class just now, or returns "".
	Unavailable func(class, instanceType, zone, capacityType string) string
	// Subnets gives a class's subnets by zone.
	Subnets      func(*v1alpha1.NodeClass) map[string]scheduling.Subnet
	ShiftedZones func() []string
	Render       func(context.Context, nodespec.UserDataInput) (*nodespec.UserData, error)
}

// State is safe for concurrent use. The objects that it hands out belong to the cache, so never edit them.
type State struct {
	options Options

	pods            store[*corev1.Pod]
	nodes           store[*corev1.Node]
	claims          store[*v1alpha1.NodeClaim]
	nodePools       store[*v1alpha1.NodePool]
	classes         store[*v1alpha1.NodeClass]
	deployments     store[*appsv1.Deployment]
	statefulSets    store[*appsv1.StatefulSet]
	daemonSets      store[*appsv1.DaemonSet]
	pdbs            store[*policyv1.PodDisruptionBudget]
	namespaces      store[*corev1.Namespace]
	limitRanges     store[*corev1.LimitRange]
	volumeClaims    store[*corev1.PersistentVolumeClaim]
	volumes         store[*corev1.PersistentVolume]
	storageClasses  store[*storagev1.StorageClass]
	csiNodes        store[*storagev1.CSINode]
	priorityClasses store[*schedulingv1.PriorityClass]
	runtimeClasses  store[*nodev1.RuntimeClass]
	commitments     store[*v1alpha1.Commitment]
	capacityBuffers store[*v1alpha1.CapacityBuffer]
	// devices is nil if the cluster does not serve those kinds.
	devices *deviceStores

	mu       sync.Mutex
	pools    map[string]*fleet.Pool
	today    map[fleet.PoolType]todayRecord
	planned  map[string]string
	failures []blame.Failure
	buffers  map[string]resolvedBuffer
	rooms    map[string]buffer.Room
	inFlight
	expected expectations

	rememberedDevices []dra.Sample
}

// New registers the informers that fleets are built from. Call it before the cache starts.
func New(ctx context.Context, informers cache.Informers, options Options) (*State, error) {
	s := &State{options: options, pools: map[string]*fleet.Pool{}, buffers: map[string]resolvedBuffer{}, inFlight: inFlight{reserved: map[string]*reservation{}}}
	err := errors.Join(
		s.pods.open(ctx, informers, &corev1.Pod{}),
		s.nodes.open(ctx, informers, &corev1.Node{}),
		s.claims.open(ctx, informers, &v1alpha1.NodeClaim{}),
		s.nodePools.open(ctx, informers, &v1alpha1.NodePool{}),
		s.classes.open(ctx, informers, &v1alpha1.NodeClass{}),
		s.commitments.open(ctx, informers, &v1alpha1.Commitment{}),
		s.capacityBuffers.open(ctx, informers, &v1alpha1.CapacityBuffer{}),
		s.deployments.open(ctx, informers, &appsv1.Deployment{}),
		s.statefulSets.open(ctx, informers, &appsv1.StatefulSet{}),
		s.daemonSets.open(ctx, informers, &appsv1.DaemonSet{}),
		s.pdbs.open(ctx, informers, &policyv1.PodDisruptionBudget{}),
		s.namespaces.open(ctx, informers, &corev1.Namespace{}),
		s.limitRanges.open(ctx, informers, &corev1.LimitRange{}),
		s.volumeClaims.open(ctx, informers, &corev1.PersistentVolumeClaim{}),
		s.volumes.open(ctx, informers, &corev1.PersistentVolume{}),
		s.storageClasses.open(ctx, informers, &storagev1.StorageClass{}),
		s.csiNodes.open(ctx, informers, &storagev1.CSINode{}),
		s.priorityClasses.open(ctx, informers, &schedulingv1.PriorityClass{}),
		s.runtimeClasses.open(ctx, informers, &nodev1.RuntimeClass{}),
	)
	if err != nil {
		return nil, err
	}
	if s.devices, err = openDeviceStores(ctx, informers); err != nil {
		return nil, err
	}
	if err := s.pods.informer.AddIndexers(toolscache.Indexers{byNode: indexByNode, byWorkload: indexByWorkload}); err != nil {
		return nil, err
	}
	_, err = s.claims.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { s.forget(object.(client.Object).GetName()) },
	})
	return s, err
}

// Fleet returns the cluster as the caches show it now.
func (s *State) Fleet(ctx context.Context) (*fleet.Fleet, error) {
	policies, err := s.options.Policies(ctx)
	if err != nil {
		return nil, fmt.Errorf("loading policies: %w", err)
	}
	s.checkReserved(ctx)
	s.mu.Lock()
	inFlight := fleet.InFlight{Launches: s.launches(), Failures: s.failures}
	s.mu.Unlock()
	inFlight.Planned = s.Planned()

	objects := fleet.Objects{
		Pools: s.resolvedPools(), Claims: s.Claims(), Nodes: s.nodes.sorted(), CSINodes: s.csiNodes.list(),
		Deployments: s.deployments.list(), StatefulSets: s.statefulSets.list(), DaemonSets: s.DaemonSets(), PDBs: s.pdbs.sorted(),
		Namespaces: s.namespaces.sorted(), LimitRanges: s.limitRanges.sorted(),
		VolumeClaims: s.volumeClaims.sorted(), Volumes: s.volumes.sorted(), StorageClasses: s.storageClasses.sorted(),
		PriorityClasses: s.priorityClasses.sorted(), RuntimeClasses: s.runtimeClasses.sorted(), Commitments: s.commitments.sorted(),
	}
	objects.Devices = s.deviceCluster(objects.Nodes)
	objects.Buffers, objects.BuffersResolving = s.resolvedBuffers()
	objects.Today = s.todayFor(ctx, objects.Claims, inFlight.Failures)
	objects.Pods = make(map[string][]scheduling.Pod, len(objects.Nodes)+1)
	for _, node := range objects.Nodes {
		objects.Pods[node.Name] = s.namedPodsOn(node.Name)
	}
	// Unbound pods are read last. A pod that is bound meanwhile is then missed once, where counting it twice would buy a node.
	objects.Pods[""] = s.namedPodsOn("")

	o := &s.options
	return fleet.Build(objects, inFlight, fleet.Env{
		Now: o.Clock.Now(), Namespace: o.Namespace, SchedulerNames: o.SchedulerNames, Catalog: o.Catalog(), Policies: policies,
		Unavailable: o.Unavailable, Subnets: o.Subnets, ShiftedZones: o.ShiftedZones(),
	}), nil
}

// RememberFailure keeps the evidence of a node that never became usable.
func (s *State) RememberFailure(failure blame.Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = blame.Remember(s.failures, failure)
}

// Booting returns the claims that are on their way to being usable, in no order.
func (s *State) Booting() []*v1alpha1.NodeClaim {
	return slices.DeleteFunc(s.claims.list(), func(c *v1alpha1.NodeClaim) bool { return c.DeletionTimestamp != nil || kube.Initialized(c) })
}

// Class returns a NodeClass by name, or nil.
func (s *State) Class(name string) *v1alpha1.NodeClass { return s.classes.get(name) }

// Node returns a Node by name, or nil.
func (s *State) Node(name string) *corev1.Node { return s.nodes.get(name) }

// NodeOfClaim returns the name of a claim's Node, or "".
func (s *State) NodeOfClaim(name string) string {
	if claim := s.claims.get(name); claim != nil {
		return claim.Status.NodeName
	}
	return ""
}

// DaemonSets returns them all.
func (s *State) DaemonSets() []*appsv1.DaemonSet { return s.daemonSets.sorted() }
