package offers

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/overlay"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Cache lets pools share machines and offerings. Most pools of a cluster differ only in their names, labels, taints,
// limits and requirements, and none of those changes the size or the cost of a node.
//
// The cache keeps nothing alive by itself: what no pool uses any more is garbage. The zero value is ready for use, and
// it is safe for concurrent use.
type Cache struct {
	mu   sync.Mutex
	sets map[settingsKey]weak.Pointer[machineSet]
}

// settingsKey identifies all that the machines of a pool depend on, apart from user data and observed sizes.
type settingsKey struct {
	catalog  *catalog.Catalog
	settings [sha256.Size]byte
}

// machineSet holds the machines and offerings of all pools with the same settingsKey.
type machineSet struct {
	// template was made from one of those pools, without the pool's labels.
	template   *nodespec.Template
	region     string
	zoneIDs    map[string]string
	spotPriced bool
	class      *v1alpha1.NodeClass
	// nodeFee is the pools' fixed cost per node and hour.
	nodeFee float64
	// onDemandShare is the share of an on-demand price that is left after the discount.
	onDemandShare float64
	overlays      *overlay.Set
	// overlayLabels are those of the pools' own labels that the overlays select on.
	overlayLabels map[string]string

	mu        sync.Mutex
	labels    map[*catalog.InstanceType]map[string]string
	offerings map[machineKey]*priced
	lists     []weak.Pointer[offeringList]
}

// priced is a machine with its spot and on-demand offerings.
type priced struct {
	machine   *scheduling.Machine
	offerings []*scheduling.Offering
	// nodeCost is what the machine costs per hour beside its instance.
	nodeCost float64
}

// machineKey identifies a machine within its set.
type machineKey struct {
	instanceType       *catalog.InstanceType
	declared, observed string
	// places is set only under overlays, which may add resources to a machine because of one of its places.
	places string
}

// observedSizes is what real nodes of one type reported. Either list may be nil.
type observedSizes struct{ capacity, allocatable corev1.ResourceList }

func (o observedSizes) key() string {
	var key strings.Builder
	for _, list := range []corev1.ResourceList{o.capacity, o.allocatable} {
		if len(list) == 0 {
			key.WriteByte(';')
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(list)) {
			quantity := list[name]
			key.WriteString(string(name) + "=" + quantity.String() + ",")
		}
		key.WriteByte(';')
	}
	return key.String()
}

func (c *Cache) machinesFor(in Input, poolLabels map[string]string) (*machineSet, error) {
	zoneIDs := map[string]string{}
	maps.Copy(zoneIDs, in.Catalog.ZoneIDs)
	for _, subnet := range in.Class.Status.Subnets {
		if subnet.ZoneID != "" {
			zoneIDs[subnet.Zone] = subnet.ZoneID
		}
	}
	// The key leaves out the settings that are known not to matter, so a setting that is added later counts by default.
	node, class := in.Pool.Spec.Template.Spec, in.Class.Spec
	node.NodeClassRef, node.Requirements, node.Taints, node.StartupTaints = v1alpha1.NodeClassReference{}, nil, nil, nil
	node.ExpireAfter, node.MaxAge, node.TerminationGracePeriod, node.InitializationTimeout = "", "", "", ""
	class.Role, class.InstanceProfile, class.Tags, class.SubnetSelectorTerms, class.SecurityGroupSelectorTerms = "", "", nil, nil, nil
	// User data and plugins count through what they declare, which is part of each machine's key.
	class.UserData, class.Plugins = "", nil
	overlayLabels := map[string]string{}
	for _, key := range in.Overlays.Keys() {
		if value, ok := poolLabels[key]; ok {
			overlayLabels[key] = value
		}
	}
	settings, err := json.Marshal([]any{
		node, in.Pool.Spec.Pricing, class, in.Class.Status.AMIs, in.Class.Status.PlacementGroup, in.Cluster, zoneIDs, in.Overlays.Version(), overlayLabels,
	})
	if err != nil {
		return nil, fmt.Errorf("encoding the settings of NodePool %s: %w", in.Pool.Name, err)
	}
	key := settingsKey{in.Catalog, sha256.Sum256(settings)}

	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.sets[key].Value(); known != nil {
		return known, nil
	}
	set, err := newMachineSet(in, zoneIDs)
	if err != nil {
		return nil, err
	}
	set.overlays, set.overlayLabels = in.Overlays, overlayLabels
	if c.sets == nil {
		c.sets = map[settingsKey]weak.Pointer[machineSet]{}
	}
	maps.DeleteFunc(c.sets, func(_ settingsKey, set weak.Pointer[machineSet]) bool { return set.Value() == nil })
	c.sets[key] = weak.Make(set)
	return set, nil
}

func newMachineSet(in Input, zoneIDs map[string]string) (*machineSet, error) {
	unlabelled := *in.Pool
	unlabelled.Spec.Template.Metadata = v1alpha1.NodeMetadata{}
	template, err := nodespec.NewTemplate(&unlabelled, in.Class, in.Cluster)
	if err != nil {
		return nil, err
	}
	pricing := ptr.Deref(in.Pool.Spec.Pricing, v1alpha1.Pricing{})
	return &machineSet{
		template: template, region: cmp.Or(in.Cluster.Region, in.Catalog.Region), zoneIDs: zoneIDs, spotPriced: in.Catalog.HasSpotPrices(),
		class: in.Class, nodeFee: pricing.FixedPerNodeHour,
		onDemandShare: 1 - pricing.DiscountPercent/100,
		labels:        map[*catalog.InstanceType]map[string]string{}, offerings: map[machineKey]*priced{},
	}, nil
}

// labelsOf returns the labels that a node of the type has in every pool of the set. The caller must not edit them.
func (s *machineSet) labelsOf(t *catalog.InstanceType) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.labels[t] == nil {
		labels := s.template.Labels(t)
		maps.DeleteFunc(labels, func(key, _ string) bool { return nodespec.ManagedLabel(key) || key == v1alpha1.LabelKarpenterNodeClass })
		if s.region != "" {
			labels[corev1.LabelTopologyRegion] = s.region
		}
		s.labels[t] = labels
	}
	return s.labels[t]
}

// offeringsOf returns the type's offerings in every place that has a price, whether the pool allows it or not.
func (s *machineSet) offeringsOf(t *catalog.InstanceType, declared *declaration, observed observedSizes, allowed []place) *priced {
	labels := s.labelsOf(t)
	key := machineKey{instanceType: t, declared: declared.key, observed: observed.key()}
	if s.overlays != nil {
		key.places = fmt.Sprint(allowed)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.offerings[key]; ok {
		return known
	}
	machine := s.newMachine(t, labels, declared.Declared, observed)
	nodeCost := diskCost(nodespec.DisksWith(s.class, declared.Declared)) + s.nodeFee
	var offerings []*scheduling.Offering
	for _, zone := range t.Zones {
		for _, capacityType := range capacityTypes {
			price, priced := priceOf(t, zone, capacityType, s.spotPriced)
			if !priced {
				continue
			}
			offerings = append(offerings, &scheduling.Offering{
				Machine: machine, Zone: zone, ZoneID: s.zoneIDs[zone], CapacityType: capacityType,
				Price: price, Cost: s.discounted(price, capacityType) + nodeCost, NodeCost: nodeCost,
			})
		}
	}
	s.applyOverlays(machine, offerings, allowed, nodeCost)
	// What a real node reported already includes whatever an overlay describes.
	maps.Copy(machine.Allocatable, observed.allocatable)
	s.offerings[key] = &priced{machine, offerings, nodeCost}
	return s.offerings[key]
}

// applyOverlays edits a machine and its offerings before they are shared.
func (s *machineSet) applyOverlays(machine *scheduling.Machine, offerings []*scheduling.Offering, allowed []place, nodeCost float64) {
	if s.overlays == nil {
		return
	}
	labelled := *machine
	labelled.Labels = maps.Clone(machine.Labels)
	maps.Copy(labelled.Labels, s.overlayLabels)
	var candidates []*scheduling.Offering
	for _, offering := range offerings {
		candidate := *offering
		candidate.Machine = &labelled
		offering.Cost = s.discounted(s.overlays.Price(&candidate), offering.CapacityType) + nodeCost
		if slices.Contains(allowed, place{zone: offering.Zone, capacityType: offering.CapacityType}) {
			candidates = append(candidates, &candidate)
		}
	}
	for _, p := range allowed {
		if p.reservation != "" {
			candidates = append(candidates, &scheduling.Offering{Machine: &labelled, Zone: p.zone, ZoneID: s.zoneIDs[p.zone], CapacityType: p.capacityType})
		}
	}
	machine.Capacity, machine.Allocatable = s.overlays.Resources(machine, candidates)
	machine.Devices = s.overlays.Devices(candidates)
}

func (s *machineSet) discounted(price float64, capacityType string) float64 {
	if capacityType == v1alpha1.CapacityOnDemand {
		return float64(price * s.onDemandShare)
	}
	return price
}

func (s *machineSet) newMachine(t *catalog.InstanceType, labels map[string]string, declared nodespec.Declared, observed observedSizes) *scheduling.Machine {
	machine := &scheduling.Machine{Type: t, Labels: labels, VolumeLimit: s.template.VolumeLimit(t), PodsUseAddresses: s.template.PodsUseAddresses()}
	machine.LocalDiskBytes = s.template.SpareLocalBytes(t, declared)
	if len(declared.Labels) > 0 {
		machine.Labels = maps.Clone(declared.Labels)
		maps.DeleteFunc(machine.Labels, func(key, _ string) bool { return nodespec.OfferingLabel(key) || nodespec.ManagedLabel(key) })
		maps.Copy(machine.Labels, labels)
	}
	machine.Capacity, machine.Allocatable = s.template.Resources(t, s.template.Node(t), declared, observed.capacity)
	return machine
}

// offeringList is the offerings of a pool. Pools that allow the same offerings share one list.
type offeringList struct {
	offerings []*scheduling.Offering
	// byCost has the cheapest first, which spares every plan most of the work of sorting them.
	byCost []*scheduling.Offering
	// byType holds parts of offerings, which is ordered by type.
	byType map[string][]*scheduling.Offering
}

func newOfferingList(offerings []*scheduling.Offering) *offeringList {
	list := &offeringList{offerings, slices.Clone(offerings), map[string][]*scheduling.Offering{}}
	slices.SortStableFunc(list.byCost, func(a, b *scheduling.Offering) int { return cmp.Compare(a.Cost, b.Cost) })
	for start, end := 0, 0; start < len(offerings); start = end {
		for end < len(offerings) && offerings[end].Type == offerings[start].Type {
			end++
		}
		list.byType[offerings[start].Type.Name] = offerings[start:end:end]
	}
	return list
}

// ofType may be called on a nil list, which is empty.
func (l *offeringList) ofType(name string) []*scheduling.Offering {
	if l == nil {
		return nil
	}
	return l.byType[name]
}

// list returns the shared list that has exactly these offerings.
func (s *machineSet) list(offerings []*scheduling.Offering) *offeringList {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists = slices.DeleteFunc(s.lists, func(list weak.Pointer[offeringList]) bool { return list.Value() == nil })
	for _, pointer := range s.lists {
		if known := pointer.Value(); known != nil && slices.Equal(known.offerings, offerings) {
			return known
		}
	}
	list := newOfferingList(slices.Clone(offerings))
	s.lists = append(s.lists, weak.Make(list))
	return list
}
