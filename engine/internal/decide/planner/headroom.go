package planner

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/model/kube"
)

// A node outlives the pods that it is bought for. Where pods keep coming, kube-scheduler fills it with whichever come
// next, and so with the pool's usual mix. A type that is cheapest for the first pods may then run out of memory with half
// its CPU idle, or be too small to take anything more. So once the pods are placed, each new node in such a pool may
// become the type that costs least after the worth of its spare room is taken off.
const (
	// laterWorth is what room for an average pod is worth, as a share of the least that such a pod can cost. It is under 1,
	// so that room is bought only where it comes cheap.
	laterWorth = 0.85
	// expectedWorth takes its place for the pods that are expected soon. It is over 1, since the room spares them a boot.
	expectedWorth = 1.3
	// mixSample is the most pods that a pool's mix is read from.
	mixSample = 512
	// leastGuests is the share of a pool's pods that must be able to use a node's spare room for that to be worth anything.
	leastGuests = 0.25
	// maxUpsizing bounds a node's cost, as a multiple of the cheapest for its pods. Room for expected pods comes on top.
	maxUpsizing = 2
)

// Forecast says what to expect of a pool that will have so many pods once the plan is carried out. If it returns nil,
// the pool gets the cheapest nodes.
type Forecast func(pool string, pods int) *Expectation

// Expectation is what will happen in a pool to which pods keep coming.
type Expectation struct {
	// Soon is how many more pods to buy room for.
	Soon int
	// Turnover is the share of a new node's first pods that will give way to others, from 0 to 1.
	Turnover float64
}

// outlook is what one busy pool is expected to need.
type outlook struct {
	// sample holds some of its pods, evenly chosen. sampled is its size before the pods that share no node were left out.
	sample  []sampledPod
	sampled int
	Expectation
	zones int
	// spare holds the free room of each of its nodes, by zone.
	spare map[string][]vector
}

type sampledPod struct {
	need vector
	*nodeFilter
	// spreads is true if it has a topology spread, and so is taken to need room in each zone in turn.
	spreads bool
}

// averagePod holds the mean of each resource that most of some pods ask for.
type averagePod []float64

// within returns how many such pods fit into a room that already holds a load.
func (a averagePod) within(room, load vector) float64 {
	most := math.Inf(1)
	for dim, amount := range a {
		if amount > 0 {
			most = min(most, float64(room.at(dim)-load.at(dim))/amount)
		}
	}
	return max(most, 0)
}

// addHeadroom gives the new nodes of busy pools the types that suit later pods too.
func (s *search) addHeadroom() {
	// A spend policy charges pods for their whole node, so it might refuse them one that is larger than they need.
	if s.request.Forecast == nil || s.snapshot.Policies != nil && s.snapshot.Policies.GatesSpend() {
		return
	}
	outlooks := map[*pool]*outlook{}
	for _, b := range s.bought {
		planned := s.planned(b)
		if _, known := outlooks[planned.pool]; !known {
			outlooks[planned.pool] = s.outlookOf(planned.pool)
		}
		if out := outlooks[planned.pool]; out != nil && planned.Reservation == nil {
			s.upsize(b, out)
			out.spare[planned.Zone] = append(out.spare[planned.Zone], slices.Clone(s.planned(b).room.free).add(b.load, -1))
		}
	}
}

// outlookOf returns nil for a pool that is not busy.
func (s *search) outlookOf(p *pool) *outlook {
	out := &outlook{spare: map[string][]vector{}}
	var pods []*corev1.Pod
	addPlanned := func(b *bin) {
		for _, share := range b.shares {
			pods = append(pods, slices.Repeat([]*corev1.Pod{share.group.pods[0].Object}, share.count)...)
		}
	}
	for i, n := range s.cluster.nodes {
		if n.Pool != p.Name {
			continue
		}
		for _, pod := range n.Pods {
			if kube.Movable(pod.Object) {
				pods = append(pods, pod.Object)
			}
		}
		free, zone := n.free, n.Labels[corev1.LabelTopologyZone]
		if b := s.used[i]; b != nil {
			addPlanned(b)
			free = slices.Clone(free).add(b.load, -1)
		}
		if !n.Unschedulable {
			out.spare[zone] = append(out.spare[zone], free)
		}
	}
	for _, b := range s.bought {
		if s.planned(b).pool == p {
			addPlanned(b)
		}
	}
	expected := s.request.Forecast(p.Name, len(pods))
	if expected == nil {
		return nil
	}
	zones := map[string]bool{}
	for _, o := range p.Offerings {
		zones[o.Zone] = true
	}
	out.Expectation, out.zones, out.sampled = *expected, len(zones), min(len(pods), mixSample)
	asked := demands{}
	for i := range out.sampled {
		pod := pods[i*len(pods)/out.sampled]
		if filter, err := s.nodeFilterOf(pod, nil); err == nil && !onePerNode(pod) {
			out.sample = append(out.sample, sampledPod{asked.of(pod, s.resources), filter, len(pod.Spec.TopologySpreadConstraints) > 0})
		}
	}
	return out
}

// onePerNode reports whether a pod's next replica would need a node of its own, however much room this one had.
func onePerNode(pod *corev1.Pod) bool {
	_, apart := podAffinities(pod)
	return len(hostPorts(pod)) > 0 || slices.ContainsFunc(apart.RequiredDuringSchedulingIgnoredDuringExecution,
		func(term corev1.PodAffinityTerm) bool { return term.TopologyKey == corev1.LabelHostname })
}

// guests are the pool's pods that could use one new node's spare room.
type guests struct {
	average averagePod
	// share and spreading are parts of all the pool's pods: these pods, and those of them that spread.
	share, spreading float64
}

func (s *search) guestsOf(option int, out *outlook) (g guests) {
	var total, askers vector
	pods := 0
	for _, pod := range out.sample {
		if !s.reachable(pod.nodeFilter).Has(option) {
			continue
		}
		total, askers, pods = total.add(pod.need, 1), askers.grown(len(pod.need)), pods+1
		for dim, amount := range pod.need {
			askers[dim] += min(amount, 1)
		}
		if pod.spreads {
			g.spreading += 1 / float64(out.sampled)
		}
	}
	g.average, g.share = make(averagePod, max(len(total), fixedDims)), float64(pods)/float64(out.sampled)
	for dim := range total {
		if dim <= dimMemory || 2*askers[dim] > int64(pods) {
			g.average[dim] = float64(total[dim]) / float64(pods)
		}
	}
	g.average[dimPods] = 1
	return g
}

// lacking returns how many of the pods that are expected soon have no room yet, and could use a new node in a zone.
func (out *outlook) lacking(g guests, zone string) float64 {
	var inZone, anywhere float64
	for other, nodes := range out.spare {
		for _, free := range nodes {
			room := math.Floor(g.average.within(free, nil))
			anywhere += room
			if other == zone {
				inZone += room
			}
		}
	}
	tied, untied := float64(out.Soon)*g.spreading/float64(out.zones), float64(out.Soon)*(g.share-g.spreading)
	return max(tied-inZone, tied+untied-anywhere, 0)
}

// upsize changes one new node's type, if another in the same zone is the better buy.
func (s *search) upsize(b *bin, out *outlook) {
	inv, was := s.inventory, b.offers[0]
	planned := &inv.options[was]
	g := s.guestsOf(was, out)
	if g.share < leastGuests {
		return
	}
	average, soon := g.average, out.lacking(g, planned.Zone)
	alike := b.allowed.Filter(func(i int) bool {
		o := &inv.options[i]
		return o.Zone == planned.Zone && o.spot() == planned.spot() && inv.sameLaunch(i, was) &&
			!slices.ContainsFunc(inv.supplies, func(paid supply) bool { return paid.options.Has(i) != paid.options.Has(was) })
	})
	rate := math.Inf(1)
	for i := range alike.All() {
		rate = min(rate, inv.options[i].Cost/average.within(inv.options[i].room.free, nil))
	}
	netCost := func(o *option) float64 {
		spare := average.within(o.room.free, b.load)
		later := (1-out.Turnover)*spare + out.Turnover*average.within(o.room.free, nil)
		return o.Cost - rate*(laterWorth*later+(expectedWorth-laterWorth)*min(spare, soon))
	}
	most := maxUpsizing*planned.Cost + expectedWorth*rate*soon
	best, least := was, netCost(planned)
	for i := range alike.From(was) {
		if o := &inv.options[i]; o.Cost <= most && b.load.fits(o.room.free) && netCost(o) < least-priceNoise {
			best, least = i, netCost(o)
		}
	}
	if best != was {
		s.launchAsRoomier(b, best)
	}
}

// launchAsRoomier makes an option a new node's planned one, unless the launch limits or the need for alternatives forbid that.
func (s *search) launchAsRoomier(b *bin, option int) {
	// Types of one size differ a little in what they leave for pods.
	const nearly = 0.9
	inv, roomier := s.inventory, b.copyForTrial()
	// EC2 would launch the cheapest alternative, so the smaller types must go.
	roomier.allowed = b.allowed.Filter(func(i int) bool {
		room, wanted := inv.options[i].room.free, inv.options[option].room.free
		return float64(room[dimCPU]) >= nearly*float64(wanted[dimCPU]) && float64(room[dimMemory]) >= nearly*float64(wanted[dimMemory]) &&
			(inv.options[i].Cost >= inv.options[option].Cost || !inv.sameLaunch(i, option))
	})
	s.limits.charge(b, -1)
	if offers := s.withMinValues(roomier, option); offers != nil && s.limits.allows(option, b.addresses) && !s.tooFewAlternatives(roomier, option) {
		b.extraPrice, b.cramped = inv.options[option].Price-s.planned(b).Price, b.allowed.Minus(roomier.allowed)
		b.allowed, b.offers = roomier.allowed, offers
	}
	s.limits.charge(b, 1)
}
