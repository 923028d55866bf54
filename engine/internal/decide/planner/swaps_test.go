package planner

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

func packByPrice(s scheduling.Snapshot, request Request) *search {
	p := Prepare(s)
	return p.searchWith(request, p.workloadsOf(request), nil)
}

// contents lists each new node's type and the workloads of its pods, such as "S:db,web", in sorted order.
func contents(plan Plan) string {
	var nodes []string
	for _, n := range plan.Nodes {
		var apps []string
		for _, pod := range n.Pods {
			apps = append(apps, pod.Object.Labels["app"])
		}
		nodes = append(nodes, n.Offering.Type.Name+":"+strings.Join(slices.Sorted(slices.Values(apps)), ","))
	}
	return strings.Join(slices.Sorted(slices.Values(nodes)), " ")
}

// placedAsGiven returns a finished search whose new nodes are of the given types and zones, and hold the given pods.
func placedAsGiven(s scheduling.Snapshot, nodes []string, pods ...[]scheduling.Pod) (*search, Request) {
	p, request := Prepare(s), Request{Pods: slices.Concat(pods...)}
	found := p.newSearch(request, p.workloadsOf(request), nil, nil)
	for i, name := range nodes {
		option := slices.IndexFunc(found.inventory.options, func(o option) bool { return offeringNames(o.Offering) == name })
		b := &bin{node: isNew, offers: []int{option}}
		for _, pod := range pods[i] {
			g := found.groups[slices.IndexFunc(found.groups, func(g *group) bool {
				return slices.ContainsFunc(g.pods, func(other scheduling.Pod) bool { return other.Name == pod.Name })
			})]
			b.add(g.pendingPods, 1)
			b.restrict(g.pendingPods.cellOf(b).options.Set)
		}
		found.limits.charge(b, 1)
		found.bought = append(found.bought, b)
	}
	found.findLayouts()
	found.findPools()
	found.separateAllZones(false)
	return found, request
}

func TestSwaps(t *testing.T) {
	gpu := size{"G", 4, "cpu=3900m memory=15000Mi pods=58 nvidia.com/gpu=1", 0.9}
	lone := func(app, requests string, fields ...string) []scheduling.Pod {
		return replicas(app, 1, requests, fields...)
	}
	web, apart := deployment("web", 2, "cpu=900m"), deployment("web", 2, "cpu=900m", awayFrom(hostKey, "web"))
	db := deployment("db", 2, "cpu=900m")
	needsGPU := ownedBy("Deployment", replicas("ml", 2, "cpu=2 nvidia.com/gpu=1"))
	for name, c := range map[string]struct {
		nodes string
		pods  [][]scheduling.Pod
		want  string
	}{
		"into spare room":   {"S/a S/b", [][]scheduling.Pod{web, lone("x", "cpu=1")}, "S:web S:web,x"},
		"with the same pod": {"S/a S/b", [][]scheduling.Pod{web, db}, "S:db,web S:db,web"},
		"with several smaller pods": {
			"S/a S/b", [][]scheduling.Pod{web, slices.Concat(replicas("x", 3, "cpu=300m"), lone("y", "cpu=950m"))}, "S:web,x,x,x S:web,y",
		},
		"two pods for a larger one": {
			"M/a M/b", [][]scheduling.Pod{slices.Concat(web, lone("x", "cpu=1050m"), lone("z", "cpu=1050m")), replicas("y", 2, "cpu=1950m")}, "M:web,x,y M:web,y,z",
		},
		"into a second zone": {
			"S/a S/a S/b", [][]scheduling.Pod{slices.Concat(apart[:1], lone("x", "cpu=1")), slices.Concat(apart[1:], lone("x2", "cpu=1")), replicas("y", 2, "cpu=900m")}, "S:web,x2 S:web,y S:x,y",
		},
		"and the emptier node shrinks": {"M/a M/b", [][]scheduling.Pod{deployment("web", 2, "cpu=1500m"), lone("x", "cpu=2")}, "M:web,x S:web"},

		"not at another workload's cost": {
			"S/a S/a S/b", [][]scheduling.Pod{slices.Concat(web[:1], db[:1]), slices.Concat(web[1:], lone("x", "cpu=1", "nodeSelector: {ZONE: a}")), slices.Concat(db[1:], lone("y", "cpu=1", "nodeSelector: {ZONE: b}"))},
			"S:db,web S:db,y S:web,x",
		},
		"not against a selector":    {"S/a S/b", [][]scheduling.Pod{web, replicas("x", 2, "cpu=900m", "nodeSelector: {ZONE: b}")}, "S:web,web S:x,x"},
		"not against anti-affinity": {"S/a S/b", [][]scheduling.Pod{web, lone("x", "cpu=100m", awayFrom(hostKey, "web"))}, "S:web,web S:x"},
		"not into another pool":     {"S/a S/c", [][]scheduling.Pod{web, lone("x", "cpu=1")}, "S:web,web S:x"},
		"not with a pod that has preferences": {
			"S/a S/b", [][]scheduling.Pod{web, replicas("x", 2, "cpu=900m", preferring("podAffinity", hostKey, "x"))}, "S:web,web S:x,x",
		},
		"not the pod that a GPU was bought for": {
			"G/a G/a G/b", [][]scheduling.Pod{slices.Concat(needsGPU[:1], lone("x", "cpu=1")), slices.Concat(needsGPU[1:], lone("y", "cpu=1")), lone("z", "cpu=1", "nodeSelector: {ZONE: b}")}, "G:ml,x G:ml,y G:z",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := spreading(v1alpha1.ReplicaSpreadIfCheap, 0, toyPool("p", "ab", small, medium, gpu))
			s.Pools[0].Offerings[len(s.Pools[0].Offerings)-1].Type.GPU = &catalog.Device{Name: "t4", Count: 1}
			s.Pools = append(s.Pools, toyPool("q", "c", small))
			found, request := placedAsGiven(s, strings.Fields(c.nodes), c.pods...)
			found.spreadBySwapping()
			plan := found.report()
			same(t, "nodes", contents(plan), c.want)
			zonesMustHold(t, plan)
			if err := validate(s, request, plan, nil); err != nil {
				t.Errorf("invalid: %v", err)
			}
		})
	}
}

func TestALargePlanIsSpreadForNothingInOneSearch(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 3))}
	var request Request
	for i := range 80 {
		requests := fmt.Sprintf("cpu=%dm memory=%dMi", oneOf(g, 100, 250, 500, 1000), oneOf(g, 256, 1024, 2048))
		request.Pods = append(request.Pods, deployment(fmt.Sprint("w", i), 2+g.IntN(8), requests)...)
	}
	packed := Prepare(spreading(v1alpha1.ReplicaSpreadNever, 0, toyPool("p", "abc"))).Plan(request)
	found := Prepare(spreading(v1alpha1.ReplicaSpreadIfCheap, 3, toyPool("p", "abc"))).searchFor(request)
	same(t, "goals searched with", len(found.goals), 0)
	plan := found.report()
	notSpreadAre("")(t, plan)
	if len(packed.NotSpread) < 10 || plan.Price > packed.Price+1e-9 {
		t.Errorf("it costs %v, against %v with %d workloads not spread", plan.Price, packed.Price, len(packed.NotSpread))
	}
	zonesMustHold(t, plan)
}

// zonesMustHold checks that no choice among the alternatives puts all of a spread workload in one zone.
func zonesMustHold(t *testing.T, plan Plan) {
	t.Helper()
	possible := map[string]map[string]int{}
	nodes := map[string]int{}
	for _, n := range plan.Nodes {
		zones, apps := map[string]bool{n.Offering.Zone: true}, map[string]bool{}
		for _, o := range n.Alternatives {
			zones[o.Zone] = true
		}
		for _, pod := range n.Pods {
			app := pod.Object.Labels["app"]
			listed := slices.ContainsFunc(plan.NotSpread, func(n NotSpread) bool { return n.Workload == "default/"+app })
			if len(pod.Object.OwnerReferences) > 0 && !listed {
				apps[app] = true
			}
		}
		for app := range apps {
			nodes[app]++
			if possible[app] == nil {
				possible[app] = map[string]int{}
			}
			for zone := range zones {
				possible[app][zone]++
			}
		}
	}
	for app, zones := range possible {
		for zone, n := range zones {
			if n == nodes[app] {
				t.Errorf("all the nodes of %s could launch in zone %s", app, zone)
			}
		}
	}
}

// manyWorkloads is anything with enough further workloads to fill several nodes, as a scale-up.
func manyWorkloads(seed int) (scheduling.Snapshot, Request) {
	s, request := anything(seed)
	g := generator{rand.New(rand.NewPCG(uint64(seed), 4))}
	for i := range 5 {
		requests := fmt.Sprintf("cpu=%dm memory=%dMi", oneOf(g, 400, 400, 900, 1500), oneOf(g, 100, 2000))
		request.Pods = append(request.Pods, replicas(fmt.Sprint("plain", i), 1+g.IntN(4), requests, "tolerations: [{operator: Exists}]")...)
	}
	for _, pod := range request.Pods {
		ownedBy("StatefulSet", []scheduling.Pod{pod})
	}
	request.Quick, request.NoLaunch, request.Reason = false, false, v1alpha1.ReasonPendingPods
	return s, request
}

// faultsOfSpread counts, from the pods' places alone, each workload's replicas beyond half on its fullest node. It also
// names the workloads that are in two or more zones.
func faultsOfSpread(s scheduling.Snapshot, request Request, plan Plan) (excess map[string]int, inTwoZones map[string]bool) {
	onNode, firstZone := map[string]map[string]int{}, map[string]string{}
	excess, inTwoZones = map[string]int{}, map[string]bool{}
	add := func(node, zone string, pods []scheduling.Pod) {
		for _, pod := range pods {
			app := pod.Object.Labels["app"]
			if len(pod.Object.OwnerReferences) == 0 || pod.Object.DeletionTimestamp != nil {
				continue
			}
			if onNode[app] == nil {
				onNode[app], firstZone[app] = map[string]int{}, zone
			}
			onNode[app][node]++
			inTwoZones[app] = inTwoZones[app] || zone != firstZone[app]
		}
	}
	for _, n := range s.Nodes {
		if !slices.Contains(request.Without, n.Name) {
			add(n.Name, n.Labels[zoneKey], n.Pods)
		}
		if at := slices.IndexFunc(plan.Existing, func(a Assignment) bool { return a.Node == n.Name }); at >= 0 {
			add(n.Name, n.Labels[zoneKey], plan.Existing[at].Pods)
		}
	}
	for _, n := range plan.Nodes {
		add(n.Name, n.Offering.Zone, n.Pods)
	}
	for app, counts := range onNode {
		all, most := 0, 0
		for _, n := range counts {
			all, most = all+n, max(most, n)
		}
		excess[app] = max(0, most-(all+1)/2)
	}
	return excess, inTwoZones
}

func TestRandomSwapsAreValidFreeAndHarmNoWorkload(t *testing.T) {
	improved := 0
	for seed := range *seeds / 3 {
		s, request := manyWorkloads(seed)
		order := podNames(request.Pods)
		before := packByPrice(s, request).report()
		found := packByPrice(s, request)
		for _, p := range s.Pools {
			p.ReplicaSpread = v1alpha1.ReplicaSpreadIfCheap
		}
		found.spreadBySwapping()
		after := found.report()
		mustBeValid(t, seed, s, request, after)
		excessBefore, twoZonesBefore := faultsOfSpread(s, request, before)
		excess, twoZones := faultsOfSpread(s, request, after)
		for app := range excessBefore {
			if excess[app] > excessBefore[app] || twoZonesBefore[app] && !twoZones[app] {
				t.Fatalf("%s is less spread in %s\nthan with no swaps%s", app, describeCase(seed, s, request, after), describePlan(before))
			}
		}
		if after.Price > before.Price+1e-9 || len(after.Nodes) != len(before.Nodes) {
			t.Fatalf("%s\nand with no swaps%s", describeCase(seed, s, request, after), describePlan(before))
		}
		if !slices.Equal(podNames(request.Pods), order) {
			t.Fatalf("seed %d: the request was reordered", seed)
		}
		if len(after.NotSpread) < len(before.NotSpread) {
			improved++
		}
	}
	if improved < *seeds/12 {
		t.Errorf("only %d of %d cases were spread better, so the cases test little", improved, *seeds/3)
	}
}
