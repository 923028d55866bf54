package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/decide/planner/pack"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// inventory indexes every node that could be launched. Requests share one inventory, unless they need different values
// for the pools' open labels.
type inventory struct {
	// options are ordered by cost, so the first member of a set that has room for a load is the cheapest that has.
	options []option
	offers  []pack.Offer
	rooms   []*room
	labels  *labelIndex
	ofPool  []bitset.Set
	ofTier  []bitset.Set
	// running holds, for each DaemonSet, the options that it would run on.
	running []bitset.Set
	// hasVariants is true if some offering has more than one option.
	hasVariants bool
	// available are the options that can be launched now. It leaves out backed-off offerings and pools that are not
	// ready.
	available bitset.Set
	// specialised holds, for each of the specialties, the options that have it and whose pool does not ask for it.
	specialised []bitset.Set
	// supplies holds the options that are paid for already, and reserved those of them that are in a capacity reservation.
	supplies []supply
	reserved bitset.Set

	// The following are remembered from one request to the next.
	sets       map[string]*optionSet
	reachable  map[*nodeFilter]*optionSet
	judged     map[scheduling.Placement]*judgement
	permitted  map[permission]*optionSet
	partitions map[string]*partition
	splits     map[string][]*cell
	zoneParts  map[zoneKeep]*optionSet
	ofZone     map[int32]bitset.Set
	zoneList   []int32
	byPool     map[specialtyKey][]poolSplit
}

// option is one pool's offering, together with a value for each of the pool's open labels.
type option struct {
	*scheduling.Offering
	pool    *pool
	open    variant
	variant int
	room    *room
	// subnet has no ID if the snapshot does not track its addresses.
	subnet scheduling.Subnet
	// owned and labelled are filled when first needed.
	owned, labelled *scheduling.Offering
}

// room is what a machine has left for pods once its DaemonSets are counted. Options with the same machine, DaemonSets
// and perNode limits share one room.
type room struct {
	index int
	free  vector
	// whole is filled by capacity, when first needed.
	whole     vector
	resources *resources
	// daemons is the resources that the DaemonSets take, and addresses is how many of their pods need a subnet address.
	daemons   vector
	addresses int
	// daemonRequests is filled when first needed.
	daemonRequests corev1.ResourceList
}

// optionSet is a set of options that is never edited. Equal sets are the same pointer, so they can be map keys.
type optionSet struct {
	id int
	bitset.Set
}

func (inv *inventory) set(options bitset.Set) *optionSet {
	key := options.Key()
	if inv.sets[key] == nil {
		inv.sets[key] = &optionSet{len(inv.sets), options}
	}
	return inv.sets[key]
}

// keyTypeName is a label under which every option has the name of its instance type. No real label can have this key.
const keyTypeName = "the type's name"

func (o *option) label(key string) (string, bool) {
	if key == keyTypeName {
		return o.Type.Name, true
	}
	if value, ok := o.pool.Labels[key]; ok {
		return value, true
	}
	if value, ok := o.Label(key); ok {
		return value, true
	}
	if value, ok := o.open[key]; ok {
		return value, true
	}
	return labelOnceJoined(key)
}

// capacity returns the machine's whole size.
func (o *option) capacity() vector {
	if o.room.whole == nil {
		o.room.whole = o.room.resources.vector(o.Capacity)
	}
	return o.room.whole
}

// overSize reports whether the type is larger than the pool's perNode.maxVCPUs allows.
func (o *option) overSize() bool {
	return o.pool.MaxVCPUsPerNode > 0 && o.Type.VCPU > o.pool.MaxVCPUsPerNode
}

func (o *option) spot() bool { return isSpot(o.Offering) }

func isSpot(o *scheduling.Offering) bool { return o.CapacityType == v1alpha1.CapacitySpot }

// addresses returns how many of its subnet's addresses the node takes, given how many of its planned pods need one.
func (o *option) addresses(pods int) int { return o.Addresses(o.room.addresses + pods) }

// own returns the option's offering with its pool's name and labels, which a shared offering lacks.
func (o *option) own() *scheduling.Offering {
	if o.Pool != "" {
		return o.Offering
	}
	if o.owned == nil {
		o.owned = o.pool.Own(o.Offering)
	}
	return o.owned
}

func (p *Planner) inventoryFor(groups []*group) *inventory {
	if p.deviceDims != len(p.devices.dims) {
		p.inventories, p.deviceDims = map[string]*inventory{}, len(p.devices.dims)
	}
	variants := make([][]variant, len(p.pools))
	key := ""
	for i, pool := range p.pools {
		variants[i] = pool.variants(groups)
		if len(variants[i]) > 1 {
			key += fmt.Sprint(i, variants[i], ";")
		}
	}
	if p.inventories[key] == nil {
		p.inventories[key] = p.newInventory(variants)
	}
	return p.inventories[key]
}

func (p *Planner) newInventory(variants [][]variant) *inventory {
	inv := &inventory{
		options: p.listOptions(variants),
		sets:    map[string]*optionSet{}, reachable: map[*nodeFilter]*optionSet{}, judged: map[scheduling.Placement]*judgement{},
		permitted: map[permission]*optionSet{}, partitions: map[string]*partition{}, splits: map[string][]*cell{},
		byPool: map[specialtyKey][]poolSplit{}, zoneParts: map[zoneKeep]*optionSet{}, ofZone: map[int32]bitset.Set{},
	}
	inv.hasVariants = slices.ContainsFunc(variants, func(ofPool []variant) bool { return len(ofPool) > 1 })
	size := len(inv.options)
	inv.labels = newLabelIndex(size, p.dictionaries, func(i int, key string) (string, bool) { return inv.options[i].label(key) })
	for _, pool := range p.pools {
		inv.ofPool = append(inv.ofPool, bitset.New(size))
		if pool.tier == len(inv.ofTier) {
			inv.ofTier = append(inv.ofTier, bitset.New(size))
		}
	}
	inv.available = bitset.New(size)
	unavailable := p.availability()
	for i := range inv.options {
		o := &inv.options[i]
		inv.ofPool[o.pool.index].Add(i)
		inv.ofTier[o.pool.tier].Add(i)
		if launchesForPods(o.pool.Pool) && unavailable(o) == "" {
			inv.available.Add(i)
		}
	}
	p.measureRooms(inv)
	inv.findSpecialised(p.pools)
	inv.findSupplies(&p.snapshot)
	return inv
}

func launchesForPods(pool *scheduling.Pool) bool { return pool.NotReady == "" && !pool.Fixed }

// availability returns a function that says why an option cannot be launched just now, or returns "".
func (p *Planner) availability() func(*option) string {
	// These are reused for each shared offering, because asking the pool for its own copies would keep them all in memory.
	var machine scheduling.Machine
	var offering scheduling.Offering
	return func(o *option) string {
		switch {
		case p.snapshot.Unavailable == nil:
			return ""
		case o.Pool != "":
			return p.snapshot.Unavailable(o.Offering)
		}
		machine, offering = *o.Machine, *o.Offering
		machine.Pool, offering.Machine = o.pool.Name, &machine
		return p.snapshot.Unavailable(&offering)
	}
}

// adjustedOfferings returns a pool's offerings with the costs that cost policies give them.
func (p *Planner) adjustedOfferings(pool *pool) []*scheduling.Offering {
	policies := p.snapshot.Policies
	if policies == nil || !policies.AdjustsCosts() {
		return pool.Offerings
	}
	adjusted := make([]*scheduling.Offering, len(pool.Offerings))
	for i, offering := range pool.Offerings {
		adjusted[i] = policies.Adjusted(pool.Own(offering))
	}
	return adjusted
}

// listOptions returns every pool's options in order of cost.
func (p *Planner) listOptions(variants [][]variant) []option {
	// An option is large, so these small entries are sorted in its place.
	type entry struct {
		cost          float64
		offering      *scheduling.Offering
		pool, variant int32
		onDemand      bool
	}
	count := 0
	for _, pool := range p.pools {
		count += len(variants[pool.index]) * len(pool.Offerings)
	}
	entries := make([]entry, 0, count)
	for _, pool := range p.pools {
		offerings := p.adjustedOfferings(pool)
		for v := range variants[pool.index] {
			for _, o := range offerings {
				entries = append(entries, entry{o.Cost, o, int32(pool.index), int32(v), !isSpot(o)})
			}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.cost != b.cost {
			return cmp.Compare(a.cost, b.cost)
		}
		if order := cmp.Or(falseFirst(a.onDemand, b.onDemand), int(a.pool-b.pool), int(a.variant-b.variant)); order != 0 {
			return order
		}
		return cmp.Or(strings.Compare(a.offering.Type.Name, b.offering.Type.Name), strings.Compare(a.offering.Zone, b.offering.Zone),
			strings.Compare(a.offering.ReservationID(), b.offering.ReservationID()))
	})
	options := make([]option, count)
	for i, e := range entries {
		pool := p.pools[e.pool]
		options[i] = option{
			Offering: e.offering, pool: pool, open: variants[e.pool][e.variant], variant: int(e.variant), subnet: p.snapshot.Subnets[pool.Name][e.offering.Zone],
		}
	}
	return options
}

// measureRooms works out which DaemonSets would run on each option, and what they leave for other pods.
func (p *Planner) measureRooms(inv *inventory) {
	late := lateLabels{p.cluster.nodes, map[lateKey]*string{}}
	labels := newLabelIndex(len(inv.options), p.dictionaries, func(i int, key string) (string, bool) {
		if value, ok := inv.options[i].label(key); ok || inv.options[i].pool.opens(key) {
			return value, ok
		}
		return late.of(inv.options[i].pool.Name, inv.options[i].Type.Name, key)
	})
	for _, d := range p.daemons {
		inv.running = append(inv.running, labels.selected(d.selectors...).And(p.tolerated(inv, d.nodeFilter)))
	}
	type roomKey struct {
		machine           *scheduling.Machine
		daemons           string
		maxPods, maxVCPUs int64
		devices           *dra.Node
	}
	rooms := make(map[roomKey]*room, min(len(inv.options), 1024))
	inv.offers = make([]pack.Offer, len(inv.options))
	for i := range inv.options {
		o := &inv.options[i]
		if i > 0 && inv.sameRoom(i-1, i) {
			o.room = inv.options[i-1].room
		} else {
			daemons := bitset.Of(len(p.daemons), func(d int) bool { return inv.running[d].Has(i) })
			key := roomKey{o.Machine, daemons.Key(), o.pool.MaxPodsPerNode, o.pool.MaxVCPUsPerNode, nil}
			if len(p.devices.dims) > 0 {
				key.devices = p.predicted(o.pool.Name, o.Machine)
			}
			if o.room = rooms[key]; o.room == nil {
				o.room = p.newRoom(len(inv.rooms), o, daemons, key.devices)
				rooms[key], inv.rooms = o.room, append(inv.rooms, o.room)
			}
		}
		inv.offers[i] = pack.Offer{Room: o.room.free, Cost: o.Cost}
	}
}

// sameRoom reports whether two options are one pool's machine with the same DaemonSets, as in a type's several zones.
func (inv *inventory) sameRoom(a, b int) bool {
	x, y := &inv.options[a], &inv.options[b]
	return x.Machine == y.Machine && x.pool == y.pool && !slices.ContainsFunc(inv.running, func(on bitset.Set) bool { return on.Has(a) != on.Has(b) })
}

func (p *Planner) newRoom(index int, o *option, daemons bitset.Set, devices *dra.Node) *room {
	machine := o.Machine
	r := &room{index: index, free: withDeviceRoom(p.resources.machineRoom(machine), p.devices.dims, devices), resources: p.resources}
	for d := range daemons.All() {
		if daemon := p.daemons[d]; daemon.canStartIn(r.free) {
			r.daemons = r.daemons.add(daemon.need, 1)
			r.addresses += daemon.addresses
		}
	}
	r.free = r.free.add(r.daemons, -1)
	if slices.Min(r.free) < 0 {
		// A node that cannot hold its DaemonSets takes no pod.
		r.free[dimPods] = 0
		for dim := range r.free {
			r.free[dim] = max(r.free[dim], 0)
		}
	}
	if o.pool.MaxPodsPerNode > 0 {
		r.free[dimPods] = min(r.free[dimPods], o.pool.MaxPodsPerNode)
	}
	if o.overSize() {
		clear(r.free)
	}
	return r
}

func (p *Planner) tolerated(inv *inventory, r *nodeFilter) bitset.Set {
	options := bitset.New(len(inv.options))
	for _, pool := range p.pools {
		if untolerated(pool.Taints, r.tolerations, hardEffects...) == nil {
			options.Merge(inv.ofPool[pool.index])
		}
	}
	return options
}

// cheapest returns the cheapest of the options that has room for the load, or -1. It skips the options before from.
func (inv *inventory) cheapest(options bitset.Set, load vector, from int) int {
	for i := range options.From(from) {
		if load.fits(inv.offers[i].Room) {
			return i
		}
	}
	return -1
}

// best returns the cheapest option with room for the load in the heaviest tier that has one, or -1.
func (inv *inventory) best(options bitset.Set, load vector) int {
	if len(inv.ofTier) == 1 {
		return inv.cheapest(options, load, 0)
	}
	for _, tier := range inv.ofTier {
		if i := inv.cheapest(options.And(tier), load, 0); i >= 0 {
			return i
		}
	}
	return -1
}

// compare orders options by falling pool weight, then by cost, and then puts spot first.
func (inv *inventory) compare(a, b int) int {
	x, y := &inv.options[a], &inv.options[b]
	return cmp.Or(x.pool.tier-y.pool.tier, cmp.Compare(x.Cost, y.Cost), falseFirst(y.spot(), x.spot()))
}
