package planner

import (
	"fmt"
	"slices"

	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// explainer adds the reasons to a plan. It remembers the results that many groups have in common.
type explainer struct {
	*search
	// bins holds, for each group, the bins that its placed pods are in.
	bins map[*group][]*bin
	// launchDenials are the advisory objections of launch policies to each new node.
	launchDenials map[*bin][]scheduling.Denial
	funnels       map[funnelKey]*funnel
	termCounts    map[*term]*termCounts
	members       map[*podSet][]*group
}

type funnelKey struct {
	permission
	own *optionSet
}

// funnel holds the steps of Group.Funnel that do not depend on a pod's size.
type funnel struct {
	steps   []Step
	denials []scheduling.Denial
	// perRoom counts, by room, the offerings that are left after those steps.
	perRoom []int
}

func (s *search) newExplainer() *explainer {
	e := &explainer{s, map[*group][]*bin{}, map[*bin][]scheduling.Denial{}, map[funnelKey]*funnel{}, map[*term]*termCounts{}, map[*podSet][]*group{}}
	for _, g := range s.groups {
		for _, set := range g.sets {
			e.members[set] = append(e.members[set], g)
		}
	}
	for _, b := range slices.Concat(s.used, s.bought) {
		if b == nil {
			continue
		}
		for _, share := range b.shares {
			if bins := e.bins[share.group]; len(bins) == 0 || bins[len(bins)-1] != b {
				e.bins[share.group] = append(bins, b)
			}
		}
	}
	return e
}

func (s *search) explain(plan *Plan) {
	e := s.newExplainer()
	// Each node is judged as it will be launched, with only the nodes before it counted.
	s.chargeAll(s.bought, -1)
	for i, b := range s.bought {
		plan.Nodes[i].RunnersUp = e.runnersUp(b)
		e.launchDenials[b] = slices.Concat(e.launchDenials[b], s.limits.verdict(b.offers[0]))
		s.limits.charge(b, 1)
	}
	e.explainAdjustments(plan)
	for _, g := range s.groups {
		if len(g.unassigned) > 0 {
			plan.Unschedulable = append(plan.Unschedulable, e.refusal(g))
		}
		if len(g.unassigned) < len(g.pods) {
			plan.Groups = append(plan.Groups, e.placed(g))
		}
	}
}

func (e *explainer) placed(g *group) Group {
	pods := g.pods
	if len(g.unassigned) > 0 {
		refused := map[string]bool{}
		for _, pod := range g.unassigned {
			refused[pod.Name] = true
		}
		pods = slices.DeleteFunc(slices.Clone(pods), func(pod scheduling.Pod) bool { return refused[pod.Name] })
	}
	described := e.describe(g, pods)
	for _, b := range e.bins[g] {
		described.Denials = addDenials(described.Denials, e.launchDenials[b]...)
	}
	for _, preference := range g.preferences {
		if !e.meets(g, preference) {
			described.DroppedPreferences = append(described.DroppedPreferences, preference.String())
		}
	}
	return described
}

func (e *explainer) describe(g *group, pods []scheduling.Pod) Group {
	described := Group{Pods: pods, Requests: g.shownRequests(), Denials: addDenials(nil, g.denials...)}
	if g.compatible == nil {
		return described
	}
	f := e.funnelOf(g)
	described.Denials = addDenials(described.Denials, f.denials...)
	if at := slices.IndexFunc(g.denials, func(d scheduling.Denial) bool { return !d.Advisory }); at >= 0 {
		described.Funnel = append(slices.Clip(f.steps[:2]), Step{"policy " + g.denials[at].Policy, 0})
		return described
	}
	fit := 0
	for i, n := range f.perRoom {
		if n > 0 && g.need.fits(e.inventory.rooms[i].free) {
			fit += n
		}
	}
	described.Funnel = append(slices.Clip(f.steps), Step{"fit", fit})
	return described
}

// ownCompatible returns the options that would suit the group if no policy had written constraints into its pods.
func (e *explainer) ownCompatible(g *group) *optionSet {
	if g.ownFilter == g.nodeFilter {
		return g.compatible
	}
	return e.compatible(g, g.ownFilter)
}

func (e *explainer) funnelOf(g *group) *funnel {
	inv, own := e.inventory, e.ownCompatible(g)
	key := funnelKey{permission{g.compatible, g.placement}, own}
	if e.funnels[key] != nil {
		return e.funnels[key]
	}
	f := &funnel{perRoom: make([]int, len(inv.rooms))}
	left := own.Set
	f.steps = []Step{{"pool", inv.offerings(inv.labels.all).Count()}, {"pod constraints", inv.offerings(left).Count()}}
	if g.placement != nil {
		for _, o := range inv.judge(g.placement, left).objections {
			first := o.options.And(own.Set).Next(0)
			if first < 0 {
				continue
			}
			f.denials = addDenials(f.denials, g.placement.Denials(inv.labelled(first))...)
			if !o.advisory {
				left = left.Minus(o.options)
				f.steps = append(f.steps, Step{"policy " + o.policy, inv.offerings(left).Count()})
			}
		}
	}
	if !g.compatible.Covers(left) {
		left = left.And(g.compatible.Set)
		f.steps = append(f.steps, Step{"earlier policies", inv.offerings(left).Count()})
	}
	left = inv.offerings(left.And(inv.available))
	f.steps = append(f.steps, Step{"capacity", left.Count()})
	for i := range left.All() {
		f.perRoom[inv.options[i].room.index]++
	}
	e.funnels[key] = f
	return f
}

// offerings keeps one option for each offering, so that choices of open labels do not inflate a count.
func (inv *inventory) offerings(options bitset.Set) bitset.Set {
	if !inv.hasVariants {
		return options
	}
	type poolOffering struct {
		pool     *pool
		offering *scheduling.Offering
	}
	seen := map[poolOffering]bool{}
	return options.Filter(func(i int) bool {
		key := poolOffering{inv.options[i].pool, inv.options[i].Offering}
		first := !seen[key]
		seen[key] = true
		return first
	})
}

// addDenials keeps only one denial for each policy and hook, since the message may differ for every offering.
func addDenials(list []scheduling.Denial, more ...scheduling.Denial) []scheduling.Denial {
	for _, d := range more {
		same := func(o scheduling.Denial) bool {
			return o.Policy == d.Policy && o.Hook == d.Hook && o.Advisory == d.Advisory
		}
		if !slices.ContainsFunc(list, same) {
			list = append(list, d)
		}
	}
	return list
}

// runnersUp returns up to three offerings. They are the cheapest that had room but could not be used, the nearest
// cheaper one that was too small, and the next dearer one.
func (e *explainer) runnersUp(b *bin) []RunnerUp {
	inv, planned := e.inventory, e.planned(b)
	var runners []RunnerUp
	compatible := inv.ofTier[planned.pool.tier]
	for _, share := range b.shares {
		if own := e.ownCompatible(share.group); !own.Covers(compatible) {
			compatible = compatible.And(own.Set)
		}
	}
	if i := inv.cheapest(compatible, b.load, 0); i >= 0 && inv.options[i].Cost < planned.Cost {
		runners = append(runners, RunnerUp{inv.options[i].own(), e.whyNot(b, i)})
	}
	for i := b.offers[0] - 1; i >= 0; i-- {
		if o := &inv.options[i]; o.Cost < planned.Cost && b.allowed.Has(i) && !b.load.fits(o.room.free) {
			runners = append(runners, RunnerUp{o.own(), "too small (" + e.resources.shortfall(b.load, o.room.free) + ")"})
			break
		}
	}
	for i := range b.allowed.From(b.offers[0]) {
		if o := &inv.options[i]; o.Cost > planned.Cost && b.load.fits(o.room.free) {
			return append(runners, RunnerUp{o.own(), fmt.Sprintf("costs $%.4f an hour more", o.Cost-planned.Cost)})
		}
	}
	return runners
}

// whyNot says why an option was not chosen, although it has room for the bin and meets its pods' own constraints.
func (e *explainer) whyNot(b *bin, i int) string {
	o := &e.inventory.options[i]
	for _, share := range b.shares {
		if share.placement == nil {
			continue
		}
		if denials := share.placement.Denials(e.inventory.labelled(i)); scheduling.Denied(denials) {
			return describeDenials(denials)
		}
	}
	switch {
	case o.pool.NotReady != "":
		return "its pool is not ready: " + o.pool.NotReady
	case o.pool.Fixed:
		return "its pool has a fixed size"
	case !e.inventory.available.Has(i):
		return "unavailable: " + e.availability()(o)
	case !b.allowed.Has(i) && e.inventory.specialtyOf(i) != "":
		return "no pod on the node needs " + e.inventory.specialtyOf(i) + ", and the pool does not ask for it"
	case e.limits.full(o.Offering):
		return e.describeBlocker(blocker{reason: ReasonUnavailable}, i, b.addresses)
	case b.supply != nil && !b.supply.isReservation() && !b.supply.options.Has(i):
		return "its price is lower, but Commitment " + b.supply.name + " has paid for the chosen one"
	case b.cramped != nil && b.cramped.Has(i):
		return "it would leave less room for the pods that keep coming to the pool"
	case b.passedOver != nil && b.passedOver.Has(i):
		return "the pool has enough spot nodes of that type or in that zone"
	case !b.allowed.Has(i):
		return "ruled out by the pods' spread, affinity or preferences"
	}
	if found := e.limits.blockerOf(i, b.addresses); found.reason != "" {
		if found.reason == ReasonPolicyDenied {
			e.launchDenials[b] = e.limits.verdict(i)
		}
		return e.describeBlocker(found, i, b.addresses)
	}
	return "would leave too little of a limit, or too few alternatives, for the plan"
}

func describeDenials(denials []scheduling.Denial) string {
	d := denials[slices.IndexFunc(denials, func(d scheduling.Denial) bool { return !d.Advisory })]
	version := ""
	if d.Generation > 0 {
		version = fmt.Sprintf("generation %d, ", d.Generation)
	}
	return fmt.Sprintf("denied by policy %s (%s%s hook): %s", d.Policy, version, d.Hook, d.Message)
}

func (o *option) String() string {
	return fmt.Sprintf("%s (%s, %s)", o.Type.Name, o.CapacityType, o.Zone)
}

func (e *explainer) describeBlocker(found blocker, i, addresses int) string {
	o := &e.inventory.options[i]
	switch dim := found.limit.dim; {
	case found.reason == ReasonPolicyDenied:
		return describeDenials(e.limits.verdict(i))
	case found.reason == ReasonUnavailable:
		return "capacity reservation " + o.ReservationID() + " is full"
	case found.reason == ReasonNoAddresses:
		return fmt.Sprintf("the subnet %s has %d free addresses, and the node needs %d",
			o.subnet.ID, max(0, o.subnet.FreeAddresses-e.limits.addresses[o.subnet.ID]), o.addresses(addresses))
	case dim == dimNodes:
		return fmt.Sprintf("the pool's limit on nodes is %d, with %d in use", found.limit.max, e.limits.used[o.pool.Name].Nodes)
	default:
		return fmt.Sprintf("the pool's limit on %s is %s, with %s in use, and the node would add %s", e.resources.names[dim],
			e.resources.format(dim, found.limit.max), e.resources.format(dim, e.limits.used[o.pool.Name].of(dim)), e.resources.format(dim, o.usage().of(dim)))
	}
}
