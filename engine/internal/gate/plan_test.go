package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/internal/planner"
	"purlin.dev/purlin/policies"
)

func TestEveryAlternativeKeepsToThePoliciesAndTheCapGoesByPriority(t *testing.T) {
	const limit = 3
	set := NewSet(libraryPolicy(t, "no-spot-for-stateful"), libraryPolicy(t, "allowed-zones-and-families"),
		policyOf(t, "cap", policies.Launch, fmt.Sprint(`deny contains "over" if input.fleet.pricePerHour + input.node.pricePerHour > `, limit), ""))
	var pods []planner.Pod
	for _, workload := range []struct {
		tier               string
		priority, replicas int
	}{{"web", 0, 100}, {"db", 10, 10}} {
		object := decode[corev1.Pod](t, fmt.Sprintf(`{metadata: {namespace: shop, labels: {tier: %s}},
  spec: {priority: %d, containers: [{resources: {requests: {cpu: "3", memory: 4Gi}}}]}}`, workload.tier, workload.priority))
		for i := range workload.replicas {
			pods = append(pods, planner.Pod{Name: fmt.Sprint("shop/", workload.tier, i), Object: object})
		}
	}
	plan := planner.Prepare(planner.Snapshot{Pools: []*planner.Pool{{Name: "general", Offerings: everyOffering()}}, Policies: set}).Plan(planner.Request{Pods: pods})

	dearest, databases := 0.0, 0
	for _, node := range plan.Nodes {
		offerings := append([]*planner.Offering{node.Offering}, node.Alternatives...)
		dearest += slices.MaxFunc(offerings, func(a, b *planner.Offering) int { return cmp.Compare(a.Price, b.Price) }).Price
		for _, pod := range node.Pods {
			databases += strings.Count(pod.Name, "db")
			for _, offering := range offerings {
				if denials := set.Pod(pod.Object, nil, nil).Placement.Denials(offering); denials != nil {
					t.Fatalf("%s may get %s %s: %v", pod.Name, offering.CapacityType, offering.Type.Name, denials)
				}
			}
		}
	}
	if dearest > limit+1e-6 || plan.Price < limit*0.8 || databases != 10 {
		t.Errorf("the plan costs $%.2f and may cost $%.2f under a cap of $%d, and places %d of 10 databases", plan.Price, dearest, limit, databases)
	}
	if len(plan.Unschedulable) != 1 || plan.Unschedulable[0].Reason != planner.ReasonPolicyDenied {
		t.Errorf("refusals are %+v, want the cap's", plan.Unschedulable)
	}
}
