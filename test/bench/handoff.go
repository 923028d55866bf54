package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

var (
	timeScale = flag.Float64("time-scale", 1, "how many times faster than life the hand-off's boots, hold and registration deadline run")
	holdFor   = flag.Duration("handoff-hold", 0, "the controller's --handoff-hold in the hand-off's runs")
	onlyRun   = flag.String("handoff-run", "", `one run of the hand-off's, such as "services 2000, with"`)
)

func init() {
	register("handoff", "what the fleet costs once the real scheduler has placed every pod (simulated cloud)", benchHandoff)
}

func benchHandoff(ctx context.Context, r *report) error {
	services, err := r.workload(ctx, "services", 2000, 1)
	if err != nil {
		return err
	}
	workloads := [][2]string{{"services 2000", services}}
	if *batchTrace != "" {
		workloads = append(workloads, [2]string{"batch trace", *batchTrace})
	}
	for _, workload := range workloads {
		// The controller gets all the pods in one batch, so its plan is this one.
		plan, _, err := r.planByPurlin(ctx, workload[1], 1)
		if err != nil {
			return err
		}
		var medians []float64
		boots := newPairedBoots()
		for _, mode := range []string{"with", "without"} {
			name := workload[0] + ", " + mode
			if *onlyRun != "" && *onlyRun != name {
				continue
			}
			got, err := runHandoff(ctx, workload[1], mode == "with", boots)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			note := fmt.Sprintf("$%.2f on %d nodes, planned $%.2f", got.price, got.nodes, plan.PricePerHour)
			if mode == "with" {
				r.atMost(name+": price, of the plan's", got.price/plan.PricePerHour, 1.08, "x", note)
			} else {
				r.figure(name+": price, of the plan's", got.price/plan.PricePerHour, "x", note)
			}
			at := func(share float64) float64 {
				return got.waits[int(share*float64(len(got.waits)-1))].Seconds() * *timeScale
			}
			r.figure(name+": median time to Running", at(0.5), "s", fmt.Sprintf("90%% by %.0f s, all by %.0f s; scaled back by %g", at(0.9), at(1), *timeScale))
			medians = append(medians, at(0.5))
		}
		if len(medians) == 2 {
			r.atMost(workload[0]+": the hand-off's delay of the median pod", medians[0]-medians[1], 5, "s", "")
		}
	}
	return nil
}

type handoffResult struct {
	price float64
	nodes int
	// waits are from the first launch to each pod's Ready, shortest first.
	waits []time.Duration
}

func scaled(d time.Duration) time.Duration { return time.Duration(float64(d) / *timeScale) }

// pairedBoots gives a planned node the same boot in each run. A few nodes hold most of the pods, so fresh draws would
// move the median pod's start by more than the hand-off does.
type pairedBoots struct {
	random *rand.Rand
	drawn  map[bootKey]time.Duration
}

// bootKey stands for one planned node. twin counts the earlier nodes of the run that are like it.
type bootKey struct {
	instanceType, zone string
	pods, twin         int
}

func newPairedBoots() *pairedBoots {
	return &pairedBoots{rand.New(rand.NewPCG(uint64(*seed), 1)), map[bootKey]time.Duration{}}
}

// forRun returns the boots of one run. They take 30 to 90 s, and the third node that is ever drawn never joins.
func (b *pairedBoots) forRun(ctx context.Context, c *harness.Cluster) func(awssim.Instance) kubelet.Boot {
	booted := map[bootKey]bool{}
	return func(instance awssim.Instance) kubelet.Boot {
		var claim v1alpha1.NodeClaim
		if err := c.Client.Get(ctx, client.ObjectKey{Name: instance.Tags[v1alpha1.LabelNodeClaim]}, &claim); err != nil {
			fmt.Printf("  the boot of %s is not paired: %v\n", instance.ID, err)
		}
		key := bootKey{instanceType: instance.Type, zone: instance.Zone, pods: len(claim.Spec.Pods)}
		for booted[key] {
			key.twin++
		}
		booted[key] = true
		if _, known := b.drawn[key]; !known {
			b.drawn[key] = scaled(30*time.Second + time.Duration(b.random.Int64N(int64(time.Minute))))
			if len(b.drawn) == 3 {
				b.drawn[key] = kubelet.Forever
			}
		}
		return kubelet.Boot{Delay: b.drawn[key]}
	}
}

func runHandoff(ctx context.Context, workload string, handoff bool, boots *pairedBoots) (result handoffResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	c, err := startOnEC2(ctx)
	if err != nil {
		return result, err
	}
	defer c.Stop()
	c.Kubelets.OnBoot(boots.forRun(ctx, c))

	pods, err := watchPods(ctx, c)
	if err != nil {
		return result, err
	}
	total, err := createWorkload(ctx, c, workload)
	if err != nil {
		return result, err
	}
	err = c.Await(ctx, func() error {
		n := pods.count(pods.unschedulable)
		return harness.Want(n == total, "%d of %d pods are unschedulable", n, total)
	})
	if err != nil {
		return result, err
	}
	if _, err := c.StartPurlin(harness.PurlinOptions{Flags: []string{
		fmt.Sprint("--handoff=", handoff), "--batch-idle=1s", "--batch-max=10s", "--disruption-interval=5s",
		fmt.Sprint("--handoff-hold=", scaled(*holdFor)), fmt.Sprint("--replan-delay=", scaled(time.Minute)),
		fmt.Sprint("--registration-timeout=", scaled(150*time.Second)),
	}}); err != nil {
		return result, err
	}
	// The Ready pods cannot simply be counted, since an evicted pod and its successor would both count.
	err = c.Await(ctx, func() error {
		n := pods.stillWaiting()
		return harness.Want(n == 0, "%d pods have yet to be Ready", n)
	})
	if err != nil {
		return result, fmt.Errorf("%w\n%s", err, c.Report())
	}

	for _, instance := range c.Cloud.LiveInstances() {
		result.nodes++
		result.price += instance.PricePerHour
	}
	result.waits = pods.waitsSince(c.Cloud.Calls("ec2:CreateFleet")[0].Time)

	return result, nil
}
