package planner

import (
	"slices"
	"testing"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

func expecting(expected Expectation) Request {
	return Request{Forecast: func(string, int) *Expectation { return &expected }}
}

func TestHeadroom(t *testing.T) {
	type pods = [][]scheduling.Pod
	web := func(n int, fields ...string) []scheduling.Pod {
		return replicas("web", n, "cpu=900m memory=3000Mi", fields...)
	}
	running := func(nodes ...*scheduling.Node) scheduling.Snapshot { return scheduling.Snapshot{Nodes: nodes} }
	full := toyNode("full", large, "a", replicas("old", 8, "cpu=950m memory=3000Mi"))
	// The two types have the same CPU. The dearer has the memory that the running pods' mix needs.
	lean, ample := size{"lean", 4, "cpu=3900m memory=7000Mi pods=58", 0.17}, size{"ample", 4, "cpu=3900m memory=15000Mi pods=58", 0.19}
	shapes := scheduling.Snapshot{Pools: []*scheduling.Pool{toyPool("p", "a", lean, ample)}, Nodes: []*scheduling.Node{full}}
	cpuHeavy := replicas("build", 1, "cpu=2 memory=4000Mi")

	runScenarios(t, map[string]scenario{
		"a pool of which nothing is expected gets the cheapest node": {
			Snapshot: running(full), pods: pods{web(1)}, nodes: "S", request: Request{Forecast: func(string, int) *Expectation { return nil }},
		},
		"a busy pool buys no size that it does not expect to fill": {Snapshot: running(full), pods: pods{web(1)}, nodes: "S", request: expecting(Expectation{})},
		"expected pods get room, and the plan says what that costs": {
			Snapshot: running(full), pods: pods{web(1)}, nodes: "L", request: expecting(Expectation{Soon: 7}),
			check: func(t *testing.T, plan Plan) {
				node := plan.Nodes[0]
				same(t, "the price of the headroom", cents(plan.HeadroomPrice()), 30)
				same(t, "the first runner-up", node.RunnersUp[0].Offering.Type.Name+": "+node.RunnersUp[0].Why,
					"S: it would leave less room for the pods that keep coming to the pool")
				// EC2 would launch the cheapest.
				same(t, "a smaller alternative", slices.ContainsFunc(node.Alternatives, func(o *scheduling.Offering) bool { return o.Type.Name != "L" }), false)
			},
		},
		"room that is free already counts": {
			Snapshot: running(full, toyNode("free", large, "a")), request: expecting(Expectation{Soon: 7}),
			pods: pods{web(1, "nodeSelector: {topology.kubernetes.io/zone: b}")}, nodes: "S/b",
		},
		"pods that each need a node of their own cannot use it": {
			pods: pods{web(2, awayFrom(hostKey, "web"))}, nodes: "S S", request: expecting(Expectation{Soon: 7}),
		},
		"a pool's limit holds": {
			Snapshot: scheduling.Snapshot{Pools: []*scheduling.Pool{limited(toyPool("p", "abc"), "cpu=10")}, Nodes: []*scheduling.Node{full}},
			pods:     pods{web(1)}, nodes: "S", request: expecting(Expectation{Soon: 7}),
		},
		"a quiet pool gets the shape of the waiting pod": {Snapshot: shapes, pods: pods{cpuHeavy}, nodes: "lean"},
		"a busy pool gets the shape of its usual pods":   {Snapshot: shapes, pods: pods{cpuHeavy}, nodes: "ample", request: expecting(Expectation{Turnover: 0.4})},
	})
}

func TestHeadroomKeepsRandomPlansValidAndTheirPodsPlaced(t *testing.T) {
	upsized := 0
	for seed := range *seeds {
		s, request := anything(seed)
		plain := Prepare(s).Plan(request)
		request.Forecast = expecting(Expectation{Soon: seed % 30, Turnover: 0.4}).Forecast
		plan := Prepare(s).Plan(request)
		mustBeValid(t, seed, s, request, plan)
		if len(plan.Nodes) != len(plain.Nodes) || len(plan.Unschedulable) != len(plain.Unschedulable) {
			t.Fatalf("without headroom the plan is%s\n%s", describePlan(plain), describeCase(seed, s, request, plan))
		}
		if plan.HeadroomPrice() > 0 {
			upsized++
		}
	}
	if upsized < *seeds/20 {
		t.Errorf("only %d of %d plans have headroom, so the cases test little", upsized, *seeds)
	}
}
