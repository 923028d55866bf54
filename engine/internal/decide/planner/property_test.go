package planner

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

var seeds = flag.Int("seeds", 600, "how many random cases each property is tried on")

var teams = []string{"red", "blue"}

type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func oneOf[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) pool(name string) *scheduling.Pool {
	var sizes []size
	for _, s := range []size{small, medium, large, {"C", 4, "cpu=3900m memory=6000Mi pods=4", 0.15}, {"G", 4, "cpu=3900m memory=15000Mi pods=58 nvidia.com/gpu=2", 0.9}} {
		if s.price *= 0.8 + 0.4*g.Float64(); !g.oneIn(4) {
			sizes = append(sizes, s)
		}
	}
	p := toyPool(name, oneOf(g, "abc", "abc", "ab", "bc", "c"), sizes...)
	if g.oneIn(3) {
		withSpot(p, 0.4, oneOf(g, nil, []string{"S", "M"})...)
	}
	if g.oneIn(4) {
		tainted(p, "dedicated", oneOf(g, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute))
	}
	return p
}

// workload returns replicas of app whose terms, on the given keys, refer to it or to one of the others.
func (g generator) workload(app string, n int, keys, others []string) []scheduling.Pod {
	var fields, affinity, spreads []string
	maybe := func(odds int, list *[]string, choices ...string) {
		if g.oneIn(odds) {
			*list = append(*list, oneOf(g, choices...))
		}
	}
	target := func() string { return oneOf(g, app, app, oneOf(g, others...)) }
	maybe(5, &fields, "nodeSelector: {ZONE: b}", "nodeSelector: {TYPE: M}", "nodeSelector: {team: blue}", "nodeSelector: {CAPACITY: on-demand}")
	maybe(2, &fields, "tolerations: [{key: dedicated, operator: Exists}]")
	maybe(4, &fields, "priority: 10", "priority: -5")
	maybe(8, &fields, "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]",
		"containers: [{name: c, ports: [{containerPort: 1, hostPort: 80, hostIP: 10.0.0.1}]}]")
	maybe(8, &fields, mounting("in-a"), mounting("in-c"))
	maybe(6, &affinity, `nodeAffinity: {REQUIRED: {nodeSelectorTerms: [{matchExpressions: [{key: ZONE, operator: NotIn, values: [a]}]}]}}`,
		`nodeAffinity: {REQUIRED: {nodeSelectorTerms: [{matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]}, {matchExpressions: [{key: ZONE, operator: In, values: [c]}]}]}}`,
		`nodeAffinity: {PREFERRED: [{weight: 5, preference: {matchExpressions: [{key: ZONE, operator: In, values: [c]}]}}]}`)
	term := func() string { return affinityTerm(oneOf(g, keys...), target()) }
	if len(others) > 1 {
		maybe(5, &affinity, "podAffinity: {REQUIRED: ["+term()+"]}", "podAffinity: {REQUIRED: ["+term()+", "+term()+"]}",
			"podAffinity: {PREFERRED: [{weight: 1, podAffinityTerm: "+term()+"}]}")
	}
	maybe(4, &affinity, "podAntiAffinity: {REQUIRED: ["+term()+"]}", "podAntiAffinity: {REQUIRED: ["+term()+"], PREFERRED: [{weight: 9, podAffinityTerm: "+term()+"}]}")
	if len(others) > 1 && !strings.Contains(fmt.Sprint(affinity), "podAntiAffinity") {
		maybe(3, &affinity, "podAntiAffinity: {PREFERRED: [{weight: 9, podAffinityTerm: "+affinityTerm(hostKey, app)+"}]}")
	}
	for _, key := range slices.Compact(slices.Clone(keys)) {
		spread := fmt.Sprintf("{maxSkew: %d, topologyKey: %s, labelSelector: {matchLabels: {app: %s}}, whenUnsatisfiable: ", oneOf(g, 1, 1, 2), key, target())
		if len(others) > 1 {
			maybe(5, &spreads, spread+"DoNotSchedule}", spread+"DoNotSchedule}", spread+"DoNotSchedule, minDomains: 3}", spread+"ScheduleAnyway}",
				spread+"DoNotSchedule, nodeAffinityPolicy: Ignore}", spread+"DoNotSchedule, nodeTaintsPolicy: Honor}")
		}
	}
	requests := fmt.Sprintf("cpu=%dm memory=%dMi", oneOf(g, 100, 400, 900, 1500, 2500, 5000), oneOf(g, 100, 2000, 5000, 9000))
	if g.oneIn(12) {
		requests += " nvidia.com/gpu=1"
	}
	return replicas(app, n, requests, append(fields, "affinity: {"+strings.Join(affinity, ", ")+"}", "topologySpreadConstraints: ["+strings.Join(spreads, ", ")+"]")...)
}

func (g generator) bare() scheduling.Snapshot {
	s := withVolume(withVolume(scheduling.Snapshot{}, "in-a", "a"), "in-c", "c")
	for _, name := range []string{"p", "q", "r"}[:1+g.IntN(3)] {
		s.Pools = append(s.Pools, g.pool(name))
	}
	if g.oneIn(2) {
		s.DaemonSets = append(s.DaemonSets, daemonSet("agent", "cpu=200m memory=300Mi", oneOf(g, "", "nodeSelector: {ZONE: a}", "tolerations: [{operator: Exists}]")))
	}
	if g.oneIn(5) {
		s.Unavailable = func(o *scheduling.Offering) string {
			return map[bool]string{true: "sold out"}[o.Zone == "b" && o.Type.Name != "L"]
		}
	}
	if g.oneIn(5) {
		s.Policies = banning("w0", oneOf(g, ban{key: zoneKey, value: "a"}, ban{key: v1alpha1.LabelCapacityType, value: "spot"}))
	}
	return s
}

// anything returns a random cluster and request, with every feature mixed in.
func anything(seed int) (scheduling.Snapshot, Request) {
	g := generator{rand.New(rand.NewPCG(uint64(seed), 0))}
	s, request := g.bare(), Request{Quick: g.oneIn(8), NoLaunch: g.oneIn(15)}
	for _, p := range s.Pools {
		if p.Weight = oneOf[int32](g, 0, 0, 10); g.oneIn(4) {
			limited(p, oneOf(g, "nodes=2", "cpu=10", "cpu=20 memory=40Gi"))
		}
		if g.oneIn(3) {
			paying(p)
		}
		if g.oneIn(8) {
			p.MinValues = oneOf(g, map[string]int{typeKey: 2}, map[string]int{"cores": 2, zoneKey: 2})
		}
		if g.oneIn(4) {
			p.Open = []v1alpha1.Requirement{{Key: "team", Operator: "In", Values: teams}}
		}
	}
	if g.oneIn(6) {
		zones := map[string]scheduling.Subnet{"a": {ID: "subnet-a", FreeAddresses: 4}, "b": {ID: "subnet-b", FreeAddresses: 9}}
		s.Subnets = map[string]map[string]scheduling.Subnet{"p": zones, "q": zones}
	}
	if policies, _ := s.Policies.(rules); g.oneIn(6) {
		policies.launch = oneOf(g, priceCap(0.9).launch, func(_ *scheduling.Offering, f scheduling.Fleet) bool { return f.Nodes >= 4 }, func(o *scheduling.Offering, _ scheduling.Fleet) bool { return o.Zone == "c" })
		s.Policies = policies
	}
	apps := []string{"w0", "w1", "w2", "w3"}
	var running []scheduling.Pod
	for _, app := range apps[:1+g.IntN(len(apps))] {
		pods := g.workload(app, 2+g.IntN(5), []string{zoneKey, zoneKey, hostKey, hostKey, oneOf(g, v1alpha1.LabelCapacityType, "team")}[:4+g.IntN(2)], apps)
		running, request.Pods = append(running, pods[0]), append(request.Pods, pods[1:]...)
	}
	for i := range oneOf(g, 0, 0, 1, 2, 4) {
		p := oneOf(g, s.Pools...)
		n := nodeOf(fmt.Sprint("n", i), oneOf(g, p.Offerings...))
		n.Taints, n.Booting, n.Unschedulable = p.Taints, g.oneIn(4), g.oneIn(8)
		if pod := oneOf(g, running...); g.oneIn(2) {
			n.Pods = []scheduling.Pod{{Name: pod.Name + n.Name, Object: pod.Object.DeepCopy()}}
			if g.oneIn(5) {
				n.Pods[0].Object.DeletionTimestamp = &metav1.Time{}
			}
		}
		if s.Nodes = append(s.Nodes, n); g.oneIn(12) {
			request.Without, request.Pods = append(request.Without, n.Name), append(request.Pods, n.Pods...)
		}
	}
	return s, request
}

func describeCase(seed int, s scheduling.Snapshot, request Request, plan Plan) string {
	text := fmt.Sprintf("seed %d, quick %t, without %v, subnets %v", seed, request.Quick, request.Without, s.Subnets)
	text += fmt.Sprintf(", no launch %t, policies %v, some sold out %t", request.NoLaunch, s.Policies, s.Unavailable != nil)
	for _, p := range s.Pools {
		text += fmt.Sprintf("\npool %s weight %d %s limits %v taints %v: %s", p.Name, p.Weight, p.Preferences, slices.Collect(maps.Keys(p.Limits)), p.Taints, offeringNames(p.Offerings...))
	}
	for _, n := range s.Nodes {
		text += fmt.Sprintf("\nnode %s of %s, closed %t: %s %v", n.Name, n.Pool, n.Unschedulable, offeringNames(n.Offering), podNames(n.Pods))
	}
	for _, pod := range slices.CompactFunc(slices.Clone(request.Pods), func(a, b scheduling.Pod) bool { return a.Object == b.Object }) {
		spec, _ := json.Marshal(pod.Object.Spec)
		text += fmt.Sprintf("\n%s %s", pod.Name, spec)
	}
	return text + describePlan(plan)
}

// mustBeValid checks a random case's plan with its planned offerings, and with each node's last alternative.
func mustBeValid(t *testing.T, seed int, s scheduling.Snapshot, request Request, plan Plan) {
	t.Helper()
	last := func(n *NewNode) *scheduling.Offering {
		return append([]*scheduling.Offering{n.Offering}, n.Alternatives...)[len(n.Alternatives)]
	}
	for _, pick := range []func(*NewNode) *scheduling.Offering{nil, last} {
		if err := validate(s, request, plan, pick); err != nil {
			t.Fatalf("%v\n%s", err, describeCase(seed, s, request, plan))
		}
	}
}

func TestRandomPlansAreValidWhicheverAlternativesLaunch(t *testing.T) {
	placed := 0
	for seed := range *seeds {
		s, request := anything(seed)
		plan := Prepare(s).Plan(request)
		g := generator{rand.New(rand.NewPCG(uint64(seed), 1))}
		offers := func(n *NewNode) []*scheduling.Offering {
			return append([]*scheduling.Offering{n.Offering}, n.Alternatives...)
		}
		for _, pick := range []func(*NewNode) *scheduling.Offering{
			nil,
			func(n *NewNode) *scheduling.Offering { return offers(n)[len(n.Alternatives)] },
			func(n *NewNode) *scheduling.Offering { return oneOf(g, offers(n)...) },
		} {
			if err := validate(s, request, plan, pick); err != nil {
				t.Fatalf("%v\n%s", err, describeCase(seed, s, request, plan))
			}
		}
		placed += len(plan.Groups)
	}
	if placed < *seeds {
		t.Errorf("only %d groups were placed in %d cases, so the cases test little", placed, *seeds)
	}
}

func TestNoPodIsLeftOutThatAFurtherNodeCouldTake(t *testing.T) {
	// In the first case, nodes that could be in any zone are packed into the one subnet that another pod can use.
	cases := []int{2283}
	for seed := range *seeds {
		cases = append(cases, seed)
	}
	for _, seed := range cases {
		s, request := anything(seed)
		// When nodes are being removed, a spread is not allowed to collapse as far as kube-scheduler would let it.
		// And the model counts nodes as planned, without the alternatives that minValues holds budget for.
		if request.NoLaunch || len(request.Without) > 0 || slices.ContainsFunc(s.Pools, func(p *scheduling.Pool) bool { return p.MinValues != nil }) {
			continue
		}
		plan := Prepare(s).Plan(request)
		for _, refusal := range plan.Unschedulable {
			if o := furtherNodeFor(refusal.Pods[0], s, request, plan); o != nil {
				t.Errorf("%s of %s could take %s\n%s", offeringNames(o), o.Pool, refusal.Pods[0].Name, describeCase(seed, s, request, plan))
			}
		}
	}
}

// furtherNodeFor returns an offering whose node leaves the plan valid and then takes the pod, or nil.
func furtherNodeFor(pod scheduling.Pod, s scheduling.Snapshot, request Request, plan Plan) *scheduling.Offering {
	for _, pool := range s.Pools {
		labels := []map[string]string{nil}
		if pool.Open != nil {
			labels = []map[string]string{{"team": teams[0]}, {"team": teams[1]}}
		}
		for _, o := range pool.Offerings {
			if slices.ContainsFunc(labels, func(open map[string]string) bool { return takes(o, open, pod, s, request, plan) }) {
				return o
			}
		}
	}
	return nil
}

func takes(o *scheduling.Offering, open map[string]string, pod scheduling.Pod, s scheduling.Snapshot, request Request, plan Plan) bool {
	w, bindings, _ := launch(s, request, plan, nil)
	h, err := w.launch("further", o, open, []scheduling.Pod{pod})
	if err != nil {
		return false
	}
	for _, b := range bindings {
		b.host.pods = append(b.host.pods, b.pod.Object)
	}
	if w.refuses(pod, h) != "" {
		return false
	}
	for _, b := range bindings {
		b.host.pods = b.host.pods[:len(b.host.pods)-1]
	}
	return w.bindInSomeOrder(bindings) == nil
}

func TestTheValidatorRefusesBadPlans(t *testing.T) {
	p := limited(toyPool("p", "ab", small), "nodes=2")
	inA, inB := p.Offerings[0], p.Offerings[1]
	for fault, tc := range map[string]struct {
		pods  []scheduling.Pod
		nodes []*scheduling.Offering
	}{
		"resources":         {replicas("web", 2, "cpu=1"), []*scheduling.Offering{inA}},
		"labels or taints":  {replicas("web", 1, "", "nodeSelector: {ZONE: b}"), []*scheduling.Offering{inA}},
		"spread":            {replicas("web", 2, "", spreadOver(hostKey, "web", "minDomains: 2")), []*scheduling.Offering{inA}},
		"pod affinity":      {replicas("web", 2, "", near(zoneKey, "web")), []*scheduling.Offering{inA, inB}},
		"pod anti-affinity": {replicas("web", 2, "", awayFrom(zoneKey, "web")), []*scheduling.Offering{inA, inA}},
		"over the limit":    {replicas("web", 3, ""), []*scheduling.Offering{inA, inA, inA}},
	} {
		var plan Plan
		for i, o := range tc.nodes {
			each := len(tc.pods) / len(tc.nodes)
			plan.Nodes = append(plan.Nodes, &NewNode{Name: fmt.Sprint("n", i), Offering: o, Pods: tc.pods[i*each : (i+1)*each]})
		}
		if err := validate(pools(p), Request{Pods: tc.pods}, plan, nil); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("want a fault in %s, got %v", fault, err)
		}
	}
}

func TestTheSameInputGivesTheSamePlanAndIsLeftAsItWas(t *testing.T) {
	for seed := range *seeds / 5 {
		s, request := anything(seed)
		dump := func() string {
			data, err := json.Marshal([]any{s.Pools, s.Nodes, s.DaemonSets, request.Pods, request.Without})
			if err != nil {
				t.Fatal(err)
			}
			return string(data)
		}
		before := dump()
		reused := Prepare(s)
		reused.Plan(Request{Pods: request.Pods[len(request.Pods)/2:]})
		if first, second := describePlan(Prepare(s).Plan(request)), describePlan(reused.Plan(request)); first != second {
			t.Fatalf("seed %d: a fresh planner gives%s\nand a used one%s", seed, first, second)
		}
		if dump() != before {
			t.Fatalf("seed %d: the input was edited", seed)
		}
	}
}

func TestTinyPlansCostWhatBruteForceFinds(t *testing.T) {
	for seed := range *seeds / 5 {
		g := generator{rand.New(rand.NewPCG(uint64(seed), 2))}
		s, request := g.bare(), Request{}
		for _, app := range []string{"w0", "w1", "w2"} {
			request.Pods = append(request.Pods, g.workload(app, 1+g.IntN(2), []string{hostKey}, []string{"w1"})...)
		}
		plan := Prepare(s).Plan(request)
		var placed []scheduling.Pod
		for _, n := range plan.Nodes {
			placed = append(placed, n.Pods...)
		}
		if best := bruteForce(s, placed); math.Abs(plan.Cost-best) > 1e-6 || plan.LowerBound > best+1e-6 {
			t.Fatalf("the plan costs %v with a bound of %v, and brute force finds %v\n%s", plan.Cost, plan.LowerBound, best, describeCase(seed, s, request, plan))
		}
	}
}

// bruteForce tries every division of the pods into nodes, and every offering for each node.
func bruteForce(s scheduling.Snapshot, pods []scheduling.Pod) float64 {
	best := make([]float64, 1<<len(pods))
	alone := slices.Repeat([]float64{math.Inf(1)}, len(best))
	for set := 1; set < len(best); set++ {
		var some []scheduling.Pod
		for i, pod := range pods {
			if set&(1<<i) != 0 {
				some = append(some, pod)
			}
		}
		for _, pool := range s.Pools {
			for _, o := range pool.Offerings {
				if o.Cost < alone[set] && validate(s, Request{Pods: some}, Plan{Nodes: []*NewNode{{Name: "n", Offering: o, Pods: some}}}, nil) == nil {
					alone[set] = o.Cost
				}
			}
		}
		best[set] = math.Inf(1)
		for part := set; part > 0; part = (part - 1) & set {
			best[set] = min(best[set], alone[part]+best[set&^part])
		}
	}
	return best[len(best)-1]
}
