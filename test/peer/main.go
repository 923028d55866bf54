// Peer prints the first plan that Karpenter's scheduler makes for a benchmark workload, in the JSON of `purlin plan`.
// It calls Karpenter as a library, so no cluster, batching window or EC2 call is part of its time.
//
//	peer CATALOG WORKLOAD
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// workers matches the two cores on which the published figures are taken.
const workers = 2

type plan struct {
	Nodes         []node    `json:"nodes"`
	Existing      []node    `json:"existing"`
	Unschedulable []refusal `json:"unschedulable"`
	PricePerHour  float64   `json:"pricePerHour"`
}

type node struct {
	Name         string   `json:"name"`
	Pool         string   `json:"pool"`
	InstanceType string   `json:"instanceType"`
	Zone         string   `json:"zone"`
	CapacityType string   `json:"capacityType"`
	PricePerHour float64  `json:"pricePerHour"`
	Pods         []string `json:"pods"`
}

type refusal struct {
	Pod     string `json:"pod"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: peer CATALOG WORKLOAD")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "peer:", err)
		os.Exit(1)
	}
}

func run(catalogPath, workloadPath string) error {
	types, err := readCatalog(catalogPath)
	if err != nil {
		return err
	}
	w, err := readWorkload(workloadPath)
	if err != nil {
		return err
	}
	results, err := solve(types, w)
	if err != nil {
		return err
	}
	p := plan{Nodes: []node{}, Existing: []node{}, Unschedulable: []refusal{}}
	for i, claim := range results.NewNodeClaims {
		n := cheapestLaunch(claim)
		n.Name = fmt.Sprintf("%s-%d", n.Pool, i+1)
		p.Nodes, p.PricePerHour = append(p.Nodes, n), p.PricePerHour+n.PricePerHour
	}
	for _, pod := range w.pods {
		if err := results.PodErrors[pod]; err != nil {
			p.Unschedulable = append(p.Unschedulable, refusal{pod.Namespace + "/" + pod.Name, "Unschedulable", err.Error()})
		}
	}
	return json.NewEncoder(os.Stdout).Encode(p)
}

func solve(types []*cloudprovider.InstanceType, w workload) (scheduling.Results, error) {
	log.SetLogger(logr.Discard())
	ctx := options.ToContext(context.Background(), &options.Options{IgnoreDRARequests: true})
	typesOf := map[string][]*cloudprovider.InstanceType{}
	for _, pool := range w.pools {
		typesOf[pool.Name] = types
	}
	client := fake.NewFakeClient()
	cluster := state.NewCluster(clock.RealClock{}, client, nil)
	topology, err := scheduling.NewTopology(ctx, client, cluster, nil, w.pools, typesOf, w.pods)
	if err != nil {
		return scheduling.Results{}, fmt.Errorf("building the topology: %w", err)
	}
	scheduler := scheduling.NewScheduler(ctx, client, w.pools, cluster, nil, topology, typesOf, w.daemons,
		events.NewRecorder(&record.FakeRecorder{}), clock.RealClock{}, nil, nil, scheduling.NumConcurrentReconciles(workers))
	return scheduler.Solve(ctx, w.pods)
}

// cheapestLaunch prices a claim at the cheapest of the offerings that it leaves open.
func cheapestLaunch(claim *scheduling.NodeClaim) node {
	n := node{Pool: claim.NodePoolName, PricePerHour: math.Inf(1)}
	for _, t := range claim.InstanceTypeOptions {
		for _, offering := range t.Offerings.Available().Compatible(claim.Requirements) {
			if offering.Price < n.PricePerHour {
				n.InstanceType, n.Zone, n.PricePerHour = t.Name, offering.Zone(), offering.Price
				n.CapacityType = offering.Requirements.Get(karpenter.CapacityTypeLabelKey).Any()
			}
		}
	}
	for _, pod := range claim.Pods {
		n.Pods = append(n.Pods, pod.Namespace+"/"+pod.Name)
	}
	return n
}
