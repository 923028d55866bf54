// Package offers turns a NodePool, its NodeClass and a catalog into the offerings that the planner chooses from.
// The controller and the offline commands both use it.
package offers

import (
	"cmp"
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/overlay"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Input is all that a pool's offerings depend on. Each of its functions may be nil.
type Input struct {
	Pool    *v1alpha1.NodePool
	Class   *v1alpha1.NodeClass
	Catalog *catalog.Catalog
	// Cluster needs a service CIDR or a DNS address, unless the pool or class sets clusterDNS.
	Cluster nodespec.Cluster
	// Zones are those in which the class has a subnet. Nil means all zones.
	Zones []string
	// HasImage reports whether the class has an image for an architecture and an accelerator ("", "nvidia" or "neuron").
	HasImage func(arch, accelerator string) bool
	// Declare returns what a node's user data adds to the node.
	Declare func(context.Context, nodespec.Node) (nodespec.Declared, error)
	// Observed returns the capacity that a real node of a type reported. Each resource in it, except pods, replaces the
	// estimate. So leave out any resource that came from another class's disks or user data.
	Observed func(instanceType string) (capacity corev1.ResourceList, ok bool)
	// ObservedAllocatable returns the allocatable that a real node of a type reported under this pool's settings and
	// the same declarations. Each resource in it replaces the estimate.
	ObservedAllocatable func(*catalog.InstanceType, nodespec.Declared) (allocatable corev1.ResourceList, ok bool)
	// OmitKarpenterPoolLabel is set while Karpenter runs in the cluster, since it takes nodes with that label for its own.
	OmitKarpenterPoolLabel bool
	// Overlays correct the prices and resources that the planner assumes. It may be nil.
	Overlays *overlay.Set
	// Cache lets the pools that are built with it share their offerings. If it is nil, the pool gets offerings of its own.
	Cache *Cache
}

// Renderer returns what some user data declares.
type Renderer func(context.Context, nodespec.UserDataInput) (nodespec.Declared, error)

// NewInput puts together the input for a pool. The subnets and images in the class's status limit the pool's zones and
// types. A class with none in its status, such as one from a manifest, is taken to have them all.
func NewInput(pool *v1alpha1.NodePool, class *v1alpha1.NodeClass, types *catalog.Catalog, cluster nodespec.Cluster, render Renderer) Input {
	in := Input{Pool: pool, Class: class, Catalog: types, Cluster: cluster}
	in.Declare = func(ctx context.Context, node nodespec.Node) (nodespec.Declared, error) {
		return render(ctx, nodespec.UserDataInput{Cluster: cluster, Node: node, UserData: class.Spec.UserData, Plugins: class.Spec.Plugins})
	}
	for _, subnet := range class.Status.Subnets {
		in.Zones = append(in.Zones, subnet.Zone)
	}
	if len(class.Status.AMIs) > 0 {
		in.HasImage = func(arch, accelerator string) bool {
			_, ok := class.Status.ImageFor(arch, accelerator)
			return ok
		}
	}
	return in
}

// Pool is a pool as the planner sees it, together with what a launch needs. It is shared once built, so never edit it.
type Pool struct {
	*scheduling.Pool
	// InstanceTypes counts the types that have an offering.
	InstanceTypes int
	// Kubelet lists the effective kubelet settings with their sources, those of the user data included.
	Kubelet []v1alpha1.KubeletValue
	// SpotAtOnDemandPrice is true if the pool offers spot although the catalog has no spot price.
	SpotAtOnDemandPrice bool
	// Warnings name settings of the pool, its class or its user data that are valid but probably not meant.
	Warnings []string

	declarations *declarations
	template     *nodespec.Template
	list         *offeringList
	// machines is held so that the Cache keeps it for as long as this pool is in use.
	machines *machineSet
}

// Node returns the request for the user data of one of the pool's instance types.
func (p *Pool) Node(instanceType string) (nodespec.Node, bool) {
	offerings := p.list.ofType(instanceType)
	if len(offerings) == 0 {
		return nodespec.Node{}, false
	}
	return p.template.Node(offerings[0].Type), true
}

// Machine returns the pool's machine of one instance type, or nil.
func (p *Pool) Machine(instanceType string) *scheduling.Machine {
	if offerings := p.list.ofType(instanceType); len(offerings) > 0 {
		return offerings[0].Machine
	}
	return nil
}

// Declared returns what the user data adds to the pool's node of one instance type.
func (p *Pool) Declared(instanceType string) nodespec.Declared {
	if node, ok := p.Node(instanceType); ok {
		if known := p.declarations.lookUp(node); known != nil {
			return known.Declared
		}
	}
	return nodespec.Declared{}
}

// Offering returns one of the pool's offerings, with the pool's name and labels. It returns nil if there is none.
func (p *Pool) Offering(instanceType, zone, capacityType string) *scheduling.Offering {
	return p.Find(v1alpha1.Offering{InstanceType: instanceType, Zone: zone, CapacityType: capacityType})
}

// Find is Offering for one that a claim records, which may be in a capacity reservation.
func (p *Pool) Find(wanted v1alpha1.Offering) *scheduling.Offering {
	for _, offering := range p.list.ofType(wanted.InstanceType) {
		if offering.Zone == wanted.Zone && offering.CapacityType == wanted.CapacityType && offering.ReservationID() == wanted.CapacityReservationID {
			return p.Own(offering)
		}
	}
	return nil
}

// Build resolves a pool. A fault in the pool, the class or the user data is an error. A valid pool that allows no
// offering is not an error, and its NotReady gives the cause.
func Build(ctx context.Context, in Input) (*Pool, error) {
	b, err := newBuilder(in)
	if err != nil {
		return nil, err
	}
	for _, t := range b.allowedTypes() {
		if err := b.add(ctx, t); err != nil {
			return nil, err
		}
	}
	pool := &Pool{
		Pool: settingsOf(in.Pool), template: b.template, machines: b.machines, list: b.machines.list(b.offerings),
		declarations: b.declarations, Warnings: b.template.Warnings(b.types, b.declarations.all...),
		Kubelet:             nodespec.KubeletValues(in.Pool, in.Class, in.Cluster, b.declarations.all...),
		SpotAtOnDemandPrice: b.offersSpot && !b.machines.spotPriced,
	}
	pool.InstanceTypes, pool.Open, pool.Hints, pool.Catalog = len(pool.list.byType), b.open, hints(in.Class), in.Catalog
	// A taint that only some instance types get counts for all of them.
	pool.Taints = nodespec.LastingTaints(in.Pool, b.declarations.all...)
	if len(b.offerings) == 0 {
		pool.NotReady = b.whyNone(pool.Hints)
	}
	pool.Share(pool.list.offerings, b.labels)
	if in.Cache == nil {
		pool.Unshare()
		pool.list = newOfferingList(pool.Offerings)
	}
	pool.Offerings = pool.list.byCost
	return pool, nil
}

// These are the defaults of the two maxExtraCostPercent settings.
const (
	defaultSpreadPercent = 3
	defaultSpotPercent   = 10
)

// settingsOf returns the part of a resolved pool that comes straight from its spec, with the defaults filled in.
func settingsOf(object *v1alpha1.NodePool) *scheduling.Pool {
	spec := object.Spec
	spread := ptr.Deref(spec.ReplicaSpread, v1alpha1.ReplicaSpread{})
	spot := ptr.Deref(spec.SpotDiversity, v1alpha1.SpotDiversity{})
	perNode := ptr.Deref(spec.PerNode, v1alpha1.PerNodeLimits{})
	pool := &scheduling.Pool{
		Name: object.Name, Weight: ptr.Deref(spec.Weight, 0), Limits: spec.Limits, MinValues: minValues(object),
		Preferences:     cmp.Or(spec.Preferences, v1alpha1.PreferencesIfFree),
		ReplicaSpread:   cmp.Or(spread.Mode, v1alpha1.ReplicaSpreadIfCheap),
		SpreadMargin:    ptr.Deref(spread.MaxExtraCostPercent, defaultSpreadPercent) / 100,
		DiversifySpot:   spot.Mode != "Never",
		SpotMargin:      ptr.Deref(spot.MaxExtraCostPercent, defaultSpotPercent) / 100,
		NodeFee:         ptr.Deref(spec.Pricing, v1alpha1.Pricing{}).FixedPerNodeHour,
		MaxPodsPerNode:  int64(ptr.Deref(perNode.MaxPods, 0)),
		MaxVCPUsPerNode: int64(ptr.Deref(perNode.MaxVCPUs, 0)),
	}
	pool.Fixed, pool.Size = spec.Replicas != nil, int(min(ptr.Deref(spec.Replicas, int64(spec.MinNodes)), math.MaxInt32))
	for _, r := range spec.Template.Spec.Requirements {
		r.Key = nodespec.StableLabel(r.Key)
		pool.Requirements = append(pool.Requirements, r)
	}
	return pool
}
