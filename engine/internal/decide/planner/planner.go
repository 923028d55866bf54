package planner

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/model/commitment"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// Planner answers requests about one snapshot. Only one goroutine may use it at a time.
type Planner struct {
	*index
	// pools are the pools that this Planner searches, ordered by falling weight and then by name. They are all of the
	// snapshot's, unless the Planner serves one stage of a request (see stages.go).
	pools []*pool
	// inventories remembers each inventory from one request to the next, by its choices of open labels.
	inventories map[string]*inventory
	// deviceDims is how many resources depended on devices when the inventories were made.
	deviceDims int
}

// index is what is known about a snapshot, whichever of its pools are searched.
type index struct {
	snapshot scheduling.Snapshot
	objects
	resources    *resources
	dictionaries dictionaries
	daemons      []*daemon
	cluster      cluster
	poolsByName  map[string]*scheduling.Pool
	// maxOfferings is the most offerings that one search takes on.
	maxOfferings int

	// The following are remembered from one request to the next.
	profiles    map[*corev1.Pod]*profile
	specs       map[specKey]*spec
	nodeFilters map[[3]string]*nodeFilter
	podSets     map[string]*podSet
	terms       map[term]*term
	staging     staging
	// meter holds the use that the snapshot's nodes make of its commitments.
	meter   *commitment.Meter
	devices deviceIndex
}

type pool struct {
	*scheduling.Pool
	index int
	// tier is the rank of the pool's weight among the distinct weights. The heaviest pools are in tier 0.
	tier   int
	limits []limit
}

// limit caps one resource, or the number of nodes.
type limit struct {
	dim int
	max int64
}

const (
	resourceNodes corev1.ResourceName = "nodes"
	// dimNodes stands for the number of nodes in a limit. It is not an index into a vector.
	dimNodes = -1
)

// discourages reports whether the pool has a PreferNoSchedule taint that the pod does not tolerate.
func discourages(p *scheduling.Pool, r *nodeFilter) bool {
	return untolerated(p.Taints, r.tolerations, corev1.TaintEffectPreferNoSchedule) != nil
}

// Prepare indexes a snapshot. Work that only some requests need is left until one of them does.
func Prepare(snapshot scheduling.Snapshot) *Planner {
	names := newResources()
	if slices.ContainsFunc(snapshot.StorageClasses, isStatic) {
		names.countLocalVolumes()
	}
	return prepare(snapshot, names)
}

func prepare(snapshot scheduling.Snapshot, names *resources) *Planner {
	p := (&index{
		snapshot: snapshot, objects: newObjects(snapshot), resources: names, dictionaries: dictionaries{},
		poolsByName: map[string]*scheduling.Pool{}, maxOfferings: maxOfferings,
		profiles: map[*corev1.Pod]*profile{}, specs: map[specKey]*spec{}, nodeFilters: map[[3]string]*nodeFilter{},
		podSets: map[string]*podSet{}, terms: map[term]*term{},
	}).plannerFor(snapshot.Pools)
	for _, pool := range snapshot.Pools {
		p.poolsByName[pool.Name] = pool
	}
	p.indexDaemons()
	p.indexCluster()
	return p
}

// plannerFor returns a Planner that searches only the given pools.
func (x *index) plannerFor(pools []*scheduling.Pool) *Planner {
	p := &Planner{index: x, inventories: map[string]*inventory{}}
	ordered := slices.SortedFunc(slices.Values(pools), func(a, b *scheduling.Pool) int {
		return cmp.Or(cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.Name, b.Name))
	})
	tier := 0
	for i, given := range ordered {
		if i > 0 && given.Weight != ordered[i-1].Weight {
			tier++
		}
		next := &pool{Pool: given, index: i, tier: tier}
		for _, name := range slices.Sorted(maps.Keys(given.Limits)) {
			dim := dimNodes
			if name != resourceNodes {
				dim = p.resources.dim(name)
			}
			next.limits = append(next.limits, limit{dim, amountOf(dim, given.Limits[name])})
		}
		p.pools = append(p.pools, next)
	}
	return p
}

// Plan places the request's pods. Plans are independent of each other: none changes what the next one sees.
func (p *Planner) Plan(request Request) Plan {
	plan := p.withPolicies(request, func(r Request) Plan { return p.checkingDevices(r, p.plan) })
	if p.snapshot.HasPrepaid() {
		_, plan.Freed = p.newPrepaid(p.removedNodes(request))
	}
	return plan
}

func (p *Planner) plan(request Request) Plan {
	if p.offerings() > p.maxOfferings {
		return p.planInStages(request)
	}
	return p.searchFor(request).report()
}

// searchWith searches once, with the given goals, and chooses each new node's offering.
func (p *Planner) searchWith(request Request, workloads *workloads, goals map[goal]bool) *search {
	occupied := map[domain]bool{}
	s := p.searchUntilStable(request, workloads, goals, occupied)
	if len(occupied) > 0 {
		// An earlier attempt may have put a node in a domain that the last one left empty. The last one then held pods
		// back for no reason, so it goes on with the true domains.
		s.recountOccupied()
		s.finish(s.queue)
		unexpected := s.avoidEmptyDomains()
		if len(unexpected) > 0 {
			s = p.searchUntilStable(request, workloads, goals, occupied)
		}
	}
	if len(p.snapshot.Subnets) > 0 && len(s.bought) > 0 && slices.ContainsFunc(s.queue, func(g *group) bool { return g.pendingPods.left > 0 }) {
		// Nodes that could be in any zone may have filled the one subnet that the other pods can use.
		s.breakTies()
		s.finish(s.queue)
		if unexpected := s.avoidEmptyDomains(); len(unexpected) > 0 {
			s = p.searchUntilStable(request, workloads, goals, occupied)
		}
	}
	s.avoidSpecialisedNodes()
	if request.Quick {
		s.findLayouts()
		return s
	}
	s.rebalance()
	s.findLayouts()
	s.breakTies()
	s.findPools()
	s.separateAllZones(true)
	if !request.isMove() {
		s.spreadBySwapping()
	}
	return s
}

// searchUntilStable repeats the search until its assumptions about empty domains hold. A spread constraint counts the
// domains that have a node, and the plan itself adds nodes. If it adds one to a domain that a placement assumed to stay
// empty, the search starts again with that domain marked as occupied.
func (p *Planner) searchUntilStable(request Request, workloads *workloads, goals map[goal]bool, occupied map[domain]bool) *search {
	for {
		s := p.newSearch(request, workloads, goals, occupied)
		s.run()
		unexpected := s.avoidEmptyDomains()
		if len(unexpected) == 0 {
			return s
		}
		for _, d := range unexpected {
			occupied[d] = true
		}
	}
}
