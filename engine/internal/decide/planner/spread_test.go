package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

func spreading(mode v1alpha1.ReplicaSpreadMode, percent float64, p *scheduling.Pool, nodes ...*scheduling.Node) scheduling.Snapshot {
	p.ReplicaSpread, p.SpreadMargin = mode, percent/100
	return scheduling.Snapshot{Pools: []*scheduling.Pool{p}, Nodes: nodes}
}

func deployment(app string, n int, requests string, fields ...string) []scheduling.Pod {
	return ownedBy("Deployment", replicas(app, n, requests, fields...))
}

func notSpreadAre(want string) func(*testing.T, Plan) {
	return func(t *testing.T, plan Plan) {
		var names []string
		for _, n := range plan.NotSpread {
			names = append(names, strings.TrimPrefix(n.Workload, "default/"))
		}
		same(t, "not spread", strings.Join(names, " "), want)
	}
}

func TestReplicaSpread(t *testing.T) {
	const ifCheap, always, never = v1alpha1.ReplicaSpreadIfCheap, v1alpha1.ReplicaSpreadAlways, v1alpha1.ReplicaSpreadNever
	abc := func() *scheduling.Pool { return toyPool("p", "abc") }
	one := func(pods []scheduling.Pod) [][]scheduling.Pod { return [][]scheduling.Pod{pods} }
	tiny, four := one(deployment("web", 2, "cpu=100m")), deployment("web", 4, "cpu=100m")
	var fleet []*scheduling.Node
	for i := range 40 {
		fleet = append(fleet, fullNode(fmt.Sprint("n", i), "a"))
	}
	dearOutsideA := abc()
	for _, o := range dearOutsideA.Offerings {
		if o.Zone != "a" {
			o.Price, o.Cost = 2*o.Price, 2*o.Cost
		}
	}
	shared := withVolume(spreading(always, 0, abc()), "data", "a")
	runScenarios(t, map[string]scenario{
		"two nodes at the price of one": {Snapshot: spreading(ifCheap, 0, abc()), pods: one(deployment("web", 2, "cpu=1500m")), nodes: "S/a S/b", check: func(t *testing.T, plan Plan) {
			notSpreadAre("")(t, plan)
			// No alternative may bring the two into one zone.
			for _, o := range plan.Nodes[0].Alternatives {
				for _, other := range append(plan.Nodes[1].Alternatives, plan.Nodes[1].Offering) {
					same(t, "alternatives share a zone", o.Zone == other.Zone, false)
				}
			}
		}},
		"Never plans by price alone":       {Snapshot: spreading(never, 3, abc()), pods: one(deployment("web", 2, "cpu=1500m")), nodes: "M", check: notSpreadAre("web")},
		"a second node is too dear":        {Snapshot: spreading(ifCheap, 3, abc()), pods: tiny, nodes: "S", check: notSpreadAre("web")},
		"but not for a large pool":         {Snapshot: spreading(ifCheap, 3, abc(), fleet...), pods: tiny, nodes: "S S", check: notSpreadAre("")},
		"nor under Always":                 {Snapshot: spreading(always, 0, abc()), pods: tiny, nodes: "S/a S/b", check: notSpreadAre("")},
		"which strands no pod for it":      {Snapshot: spreading(always, 0, limited(abc(), "nodes=1")), pods: tiny, nodes: "S", check: notSpreadAre("web")},
		"nodes come before zones":          {Snapshot: spreading(ifCheap, 3, dearOutsideA), pods: one(deployment("web", 2, "cpu=1500m")), nodes: "S/a S/a", check: notSpreadAre("web")},
		"Jobs are left alone":              {Snapshot: spreading(always, 0, abc()), pods: one(ownedBy("Job", replicas("ci", 2, ""))), nodes: "S", check: notSpreadAre("")},
		"so is a workload's own zone":      {Snapshot: spreading(always, 0, abc()), pods: one(deployment("web", 2, "", "nodeSelector: {ZONE: b}")), nodes: "S/b S/b", check: notSpreadAre("")},
		"and its own affinity":             {Snapshot: spreading(always, 0, abc()), pods: one(deployment("web", 2, "", near(hostKey, "web"))), nodes: "S", check: notSpreadAre("")},
		"and a volume that replicas share": {Snapshot: shared, pods: one(deployment("web", 2, "", mounting("data"))), nodes: "S/a", check: notSpreadAre("")},
		"a pool of one zone is named":      {Snapshot: spreading(always, 0, toyPool("p", "a")), pods: tiny, nodes: "S S", check: notSpreadAre("web")},
		"running replicas count": {
			Snapshot: spreading(always, 0, abc(), toyNode("n1", large, "a", four[:2])), pods: one(four[2:]), nodes: "S/b", check: notSpreadAre(""),
		},
		"existing nodes are used for it": {
			Snapshot: spreading(ifCheap, 0, abc(), toyNode("n1", small, "a"), toyNode("n2", medium, "a"), toyNode("n3", large, "b")), pods: tiny, existing: "n1=1 n3=1", check: notSpreadAre(""),
		},
		"as many as the margin pays for": {
			// Each workload is kept to its own type, so spreading web costs 0.1 and spreading db costs 0.4.
			Snapshot: spreading(ifCheap, 30, abc()), nodes: "S S L", check: notSpreadAre("db"),
			pods: [][]scheduling.Pod{deployment("db", 2, "cpu=50m", "nodeSelector: {TYPE: L}"), deployment("web", 2, "cpu=100m", "nodeSelector: {TYPE: S}")},
		},
	})
}

func TestOnePoolDoesNotPayForAnothersSpread(t *testing.T) {
	s := spreading(v1alpha1.ReplicaSpreadIfCheap, 3, toyPool("big", "abc"))
	s.Pools = append(s.Pools, spreading(v1alpha1.ReplicaSpreadIfCheap, 3, toyPool("little", "abc")).Pools...)
	in := func(pool string) string { return "nodeSelector: {purlin.dev/nodepool: " + pool + "}" }
	plan := Prepare(s).Plan(Request{Pods: slices.Concat(
		deployment("batch", 30, "cpu=7900m", in("big")), deployment("api", 2, "cpu=100m", in("big")), deployment("web", 2, "cpu=100m", in("little")))})
	notSpreadAre("web")(t, plan)
}

func TestMovesKeepWorkloadsSpread(t *testing.T) {
	web := deployment("web", 2, "cpu=100m")
	cluster := func(mode v1alpha1.ReplicaSpreadMode, more ...*scheduling.Node) scheduling.Snapshot {
		return spreading(mode, 3, toyPool("p", "abc"), append(more, toyNode("n1", large, "a", web[:1]), toyNode("n2", large, "b", web[1:]))...)
	}
	says := func(want string) func(*testing.T, Plan) {
		return func(t *testing.T, plan Plan) { same(t, "less spread", strings.Join(plan.LessSpread, "; "), want) }
	}
	const ifCheap = v1alpha1.ReplicaSpreadIfCheap
	second := [][]scheduling.Pod{web[1:]}
	move := Request{Without: []string{"n2"}, Reason: v1alpha1.ReasonUnderutilized, Quick: true}
	deletion := move
	deletion.NoLaunch = true
	apart := replicas("db", 2, "", preferring("podAntiAffinity", hostKey, "db"))
	runScenarios(t, map[string]scenario{
		"by a smaller node":     {Snapshot: cluster(ifCheap), pods: second, request: move, nodes: "S", check: says("")},
		"by a node that exists": {Snapshot: cluster(ifCheap, toyNode("n0", small, "a"), toyNode("n3", large, "c")), pods: second, request: move, existing: "n3=1", check: says("")},
		"or say that a node would be crowded": {
			Snapshot: cluster(ifCheap), pods: second, request: deletion, existing: "n1=1", check: says("Deployment default/web would have 2 of its 2 replicas on one node"),
		},
		"or a zone": {
			Snapshot: cluster(ifCheap, toyNode("n0", small, "a")), pods: second, request: deletion, existing: "n0=1", check: says("Deployment default/web would have all its 2 replicas in one zone"),
		},
		"unless the pool says Never": {Snapshot: cluster(v1alpha1.ReplicaSpreadNever), pods: second, request: move, existing: "n1=1", check: says("")},
		"and need not improve on it": {
			Snapshot: spreading(ifCheap, 3, toyPool("p", "abc"), toyNode("n2", large, "b", web)), pods: [][]scheduling.Pod{web}, request: move, nodes: "S", check: says(""),
		},
		"a paid preference that would be lost is named": {
			Snapshot: spreading("", 0, paying(limited(toyPool("p", "a"), "nodes=1")), toyNode("n1", large, "a", apart[:1]), toyNode("n2", large, "a", apart[1:])),
			pods:     [][]scheduling.Pod{apart[1:]}, request: move, existing: "n1=1",
			check: says("pod default/db-1 would lose its preferred anti-affinity to pods with app=db on kubernetes.io/hostname, which its pool pays for"),
		},
	})
}

func TestPreferencesThatCostNothingAreMet(t *testing.T) {
	var pods []scheduling.Pod
	for i := range 12 {
		app := fmt.Sprint("web", i)
		pods = append(pods, replicas(app, 3, "cpu=1300m", preferring("podAntiAffinity", hostKey, app))...)
	}
	for policy, wantMet := range map[v1alpha1.PreferencePolicy]bool{v1alpha1.PreferencesIfFree: true, v1alpha1.PreferencesIgnore: false} {
		p := toyPool("p", "abc", large)
		p.Preferences = policy
		plan := Prepare(pools(p)).Plan(Request{Pods: pods})
		dropped := slices.ContainsFunc(plan.Groups, func(g Group) bool { return len(g.DroppedPreferences) > 0 })
		if len(plan.Nodes) != 6 || dropped == wantMet {
			t.Errorf("under %s, some are dropped: %t%s", policy, dropped, describePlan(plan))
		}
	}
}

func TestAPreferenceThatCannotBeMetForNothingIsMetInPart(t *testing.T) {
	// Three full nodes hold these, so six replicas cannot have a node each.
	pods := slices.Concat(replicas("web", 6, "cpu=1300m", preferring("podAntiAffinity", hostKey, "web")), replicas("other", 12, "cpu=1300m"))
	runScenarios(t, map[string]scenario{"evenly": {
		Snapshot: pools(toyPool("p", "abc", large)), pods: [][]scheduling.Pod{pods}, nodes: "L L L", says: []string{"anti-affinity"},
		check: func(t *testing.T, plan Plan) {
			for _, n := range plan.Nodes {
				same(t, "replicas on "+n.Name, strings.Count(fmt.Sprint(podNames(n.Pods)), "web"), 2)
			}
		},
	}})
}

func TestRandomSpreadPlansAreValidAndWithinTheMargin(t *testing.T) {
	improved := 0
	for seed := range *seeds {
		s, request := anything(seed)
		for _, pod := range request.Pods {
			ownedBy("StatefulSet", []scheduling.Pod{pod})
		}
		running := 0.0
		for _, n := range s.Nodes {
			running += n.Price
		}
		plain := Prepare(s).Plan(request)
		mode := []v1alpha1.ReplicaSpreadMode{v1alpha1.ReplicaSpreadIfCheap, v1alpha1.ReplicaSpreadAlways}[seed%2]
		for _, p := range s.Pools {
			p.ReplicaSpread, p.SpreadMargin = mode, 0.2
		}
		plan := Prepare(s).Plan(request)
		mustBeValid(t, seed, s, request, plan)
		if request.isMove() {
			continue
		}
		refused := func(plan Plan) (pods int) {
			for _, r := range plan.Unschedulable {
				pods += len(r.Pods)
			}
			return pods
		}
		tooDear := mode == v1alpha1.ReplicaSpreadIfCheap && plan.Price > plain.Price+0.2*(plain.Price+running)+1e-6
		if refused(plan) > refused(plain) || tooDear {
			t.Fatalf("%s\nand with no spread%s", describeCase(seed, s, request, plan), describePlan(plain))
		}
		if len(plan.NotSpread) < len(plain.NotSpread) {
			improved++
		}
	}
	if improved < *seeds/10 {
		t.Errorf("only %d of %d cases were spread better, so the cases test little", improved, *seeds)
	}
}

func TestSpotIsDiversified(t *testing.T) {
	// S0 to S11 are each a hundredth dearer than the last.
	snapshot := func(margin float64, running int) scheduling.Snapshot {
		p := withSpot(toyPool("p", "abc", family(small, 12)...), 0.3)
		p.Offerings = slices.DeleteFunc(p.Offerings, func(o *scheduling.Offering) bool { return !isSpot(o) })
		p.DiversifySpot, p.SpotMargin = margin >= 0, margin
		s := pools(p)
		for i := range running {
			s.Nodes = append(s.Nodes, nodeOf(fmt.Sprint("n", i), p.Offerings[i%3], replicas("old", 1, "cpu=1900m")))
		}
		return s
	}
	most := func(plan Plan, keys ...string) int {
		counts := map[string]int{}
		for _, n := range plan.Nodes {
			labels, key := n.Offering.NodeLabels(), ""
			for _, k := range keys {
				key += labels[k]
			}
			counts[key]++
		}
		return slices.Max(slices.Collect(maps.Values(counts)))
	}
	twenty := Request{Pods: replicas("web", 20, "cpu=1900m")}

	plan := Prepare(snapshot(0.1, 0)).Plan(twenty)
	if most(plan, typeKey, zoneKey) > 4 || most(plan, typeKey) > 7 || most(plan, corev1.LabelTopologyZone) > 10 || plan.Price > 20*0.03*1.011 {
		t.Errorf("not diverse, or dearer than that takes ($%v):%s", plan.Price, describePlan(plan))
	}
	for _, n := range plan.Nodes {
		if slices.ContainsFunc(n.Alternatives, func(o *scheduling.Offering) bool { return o.Price < n.Offering.Price }) {
			t.Errorf("EC2 could undo the choice for %s:%s", n.Name, describePlan(plan))
		}
	}
	three := Prepare(snapshot(0.1, 0)).Plan(Request{Pods: twenty.Pods[:3]})
	for _, n := range three.Nodes {
		if slices.ContainsFunc(three.Nodes, func(other *NewNode) bool { return slices.Contains(n.Alternatives, other.Offering) }) {
			t.Errorf("EC2 could launch %s as another node of the plan:%s", n.Name, describePlan(three))
		}
	}
	same(t, "nodes of one type, when switched off", most(Prepare(snapshot(-1, 0)).Plan(twenty), typeKey), 20)
	same(t, "nodes of one type, with a margin that pays for two", most(Prepare(snapshot(0.01, 0)).Plan(twenty), typeKey) < 14, true)
	same(t, "nodes of one type, with no margin", most(Prepare(snapshot(0, 0)).Plan(twenty), typeKey), 20)

	next := Prepare(snapshot(0.1, 9)).Plan(Request{Pods: twenty.Pods[:1]})
	same(t, "the type after nine of the cheapest", next.Nodes[0].Offering.Type.Name, "S1")
	same(t, "why not the cheapest", next.Nodes[0].RunnersUp[0].Why, "the pool has enough spot nodes of that type or in that zone")
}
