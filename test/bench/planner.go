package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"
)

func init() {
	register("peer", "whole plans beside Karpenter v1.14.1's, as ratios", besidePeer)
	register("scale", "ten times the pods", tenTimesThePods)
}

var seed = flag.Int("seed", 1, "of the workloads and the boots; the price targets are stated for 1, and with another Purlin need only be no dearer")

// outcome is a plan and the process that made it.
type outcome struct {
	spent
	PricePerHour, LowerBoundPerHour float64
	Unschedulable                   []struct{}
	// prices are those of each of the peer's runs.
	prices []float64
}

func (o *outcome) read(path string) error {
	if err := readJSON(path, o); err != nil {
		return err
	}
	if len(o.Unschedulable) > 0 {
		return fmt.Errorf("%s leaves out %d pods, so its price means nothing", filepath.Base(path), len(o.Unschedulable))
	}
	return nil
}

const (
	// timedRuns is how often each side is run. Purlin's runs are too short to time once, and the peer breaks ties at
	// random, which moves its price by a few percent.
	timedRuns = 9
	// peerPatience ends the peer's repeats early.
	peerPatience = 2 * time.Minute
)

func median(runs []spent) spent {
	return slices.SortedFunc(slices.Values(runs), func(a, b spent) int { return cmp.Compare(a.wall, b.wall) })[len(runs)/2]
}

func (r *report) planByPurlin(ctx context.Context, workload string, runs int) (outcome, string, error) {
	path := filepath.Join(r.dir, filepath.Base(workload)+".purlin")
	all := make([]spent, runs)
	for i := range all {
		var err error
		if all[i], err = measure(ctx, path, purlinBinary, "plan", "-f", workload, "--catalog", catalogFile, "-o", "json"); err != nil {
			return outcome{}, "", err
		}
	}
	o := outcome{spent: median(all)}
	return o, path, o.read(path)
}

// checkedPlan is planByPurlin, with the plan put to the independent checker.
func (r *report) checkedPlan(ctx context.Context, workload string, runs int) (outcome, error) {
	o, path, err := r.planByPurlin(ctx, workload, runs)
	if err == nil {
		_, err = measure(ctx, os.DevNull, "python3", checkTool, catalogFile, workload, path)
	}
	return o, err
}

func (r *report) both(ctx context.Context, workload string, runs int) (ours, peer outcome, err error) {
	if ours, err = r.checkedPlan(ctx, workload, runs); err != nil {
		return ours, peer, err
	}
	peer, err = r.planByPeer(ctx, workload, runs)
	return ours, peer, err
}

// planByPeer returns the mean price and the median time.
func (r *report) planByPeer(ctx context.Context, workload string, runs int) (peer outcome, err error) {
	path := filepath.Join(r.dir, filepath.Base(workload)+".peer")
	var all []spent
	for start := time.Now(); len(all) < runs && time.Since(start) < peerPatience; {
		var one outcome
		if one.spent, err = measure(ctx, path, peerBinary, catalogFile, workload); err != nil {
			return peer, err
		}
		if err := one.read(path); err != nil {
			return peer, err
		}
		all, peer.prices = append(all, one.spent), append(peer.prices, one.PricePerHour)
		peer.PricePerHour += one.PricePerHour
	}
	peer.spent, peer.PricePerHour = median(all), peer.PricePerHour/float64(len(all))
	return peer, nil
}

// match is one workload with its targets. A zero is no target.
type match struct {
	kind string
	pods int
	// peerPrice is what the peer's plan is known to cost, which shows that bin/peer drives it properly.
	peerPrice, priceRatio, speedUp float64
}

var (
	matches = []match{
		{"services", 2000, 115.40, 0.66, 0},
		{"services", 10000, 484.11, 0.75, 15},
		{"diverse", 1000, 43.28, 0.82, 0},
		{"diverse", 10000, 417.46, 0.85, 50},
		{"distinct", 10000, 0, 1, 1},
	}
	traceMatch = match{peerPrice: 1049.72, priceRatio: 0.79}
	burstMatch = match{"burst", 30, 30.59, 0.88, 0}
)

const bursts = 20

func besidePeer(ctx context.Context, r *report) error {
	for _, m := range matches {
		workload, err := r.workload(ctx, m.kind, m.pods, *seed)
		if err != nil {
			return err
		}
		if err := r.compare(ctx, fmt.Sprintf("%s %d", m.kind, m.pods), workload, m.forSeed()); err != nil {
			return err
		}
	}
	if *batchTrace == "" {
		fmt.Println("  (the batch trace is not measured without -batch-trace FILE)")
	} else if err := r.compare(ctx, "batch trace", *batchTrace, traceMatch); err != nil {
		return err
	}
	return r.compareBursts(ctx)
}

func (m match) forSeed() match {
	if *seed != 1 {
		m.peerPrice, m.priceRatio = 0, 1
	}
	return m
}

func (r *report) compare(ctx context.Context, name, workload string, m match) error {
	ours, peer, err := r.both(ctx, workload, timedRuns)
	if err != nil {
		return err
	}
	r.comparePrices(name, ours, peer, m)
	r.figure(name+": runs of the peer", float64(len(peer.prices)), "", fmt.Sprintf("from $%.2f/h to $%.2f/h", slices.Min(peer.prices), slices.Max(peer.prices)))
	times := fmt.Sprintf("%.2f s against %.2f s; CPU %.2f s against %.2f s", ours.wall.Seconds(), peer.wall.Seconds(), ours.cpu.Seconds(), peer.cpu.Seconds())
	if speedUp := peer.wall.Seconds() / ours.wall.Seconds(); m.speedUp > 0 {
		r.atLeast(name+": speed", speedUp, m.speedUp, "x", times)
	} else {
		r.figure(name+": speed", speedUp, "x", times)
	}
	r.figure(name+": peak memory", ours.peakMiB/peer.peakMiB, "x", fmt.Sprintf("%.0f MiB against %.0f MiB", ours.peakMiB, peer.peakMiB))
	return nil
}

func (r *report) comparePrices(name string, ours, peer outcome, m match) {
	r.atMost(name+": price", ours.PricePerHour/peer.PricePerHour, m.priceRatio, "x",
		fmt.Sprintf("$%.2f/h against $%.2f/h; lower bound $%.2f/h", ours.PricePerHour, peer.PricePerHour, ours.LowerBoundPerHour))
	if m.peerPrice > 0 {
		r.atMost(name+": peer's price off its known one", 100*math.Abs(peer.PricePerHour/m.peerPrice-1), 3, "%", fmt.Sprintf("known: $%.2f/h", m.peerPrice))
	}
}

func (r *report) compareBursts(ctx context.Context) error {
	var ourSum, peerSum outcome
	worst := 0.0
	for i := range bursts {
		workload, err := r.workload(ctx, burstMatch.kind, burstMatch.pods, (*seed-1)*bursts+i+1)
		if err != nil {
			return err
		}
		// The peer spreads no replicas, and in so small a batch that shows in the price.
		packed, err := r.withSettings(workload, neverSpread)
		if err != nil {
			return err
		}
		ours, err := r.checkedPlan(ctx, packed, 1)
		if err != nil {
			return err
		}
		peer, err := r.planByPeer(ctx, workload, 1)
		if err != nil {
			return err
		}
		ourSum.PricePerHour += ours.PricePerHour
		ourSum.LowerBoundPerHour += ours.LowerBoundPerHour
		peerSum.PricePerHour += peer.PricePerHour
		// Equal plans summed in another order differ in the last bits.
		worst = max(worst, math.Round(1e6*ours.PricePerHour/peer.PricePerHour)/1e6)
	}
	name := fmt.Sprintf("%d bursts of %d, not spread", bursts, burstMatch.pods)
	r.comparePrices(name, ourSum, peerSum, burstMatch.forSeed())
	r.atMost(name+": price of the worst", worst, 1, "x", "")
	return nil
}

func tenTimesThePods(ctx context.Context, r *report) error {
	for _, kind := range []string{"services", "diverse"} {
		var runs [2]outcome
		for i, pods := range []int{10_000, 100_000} {
			workload, err := r.workload(ctx, kind, pods, *seed)
			if err != nil {
				return err
			}
			if runs[i], err = r.checkedPlan(ctx, workload, timedRuns); err != nil {
				return err
			}
		}
		few, many := runs[0], runs[1]
		r.atMost(kind+" 100000 over 10000: time", many.wall.Seconds()/few.wall.Seconds(), 12, "x", fmt.Sprintf("%.2f s against %.2f s", many.wall.Seconds(), few.wall.Seconds()))
		r.atMost(kind+" 100000 over 10000: peak memory", many.peakMiB/few.peakMiB, 12, "x", fmt.Sprintf("%.0f MiB against %.0f MiB", many.peakMiB, few.peakMiB))
		r.figure(kind+" 100000: price over the lower bound", many.PricePerHour/many.LowerBoundPerHour, "x", fmt.Sprintf("$%.2f/h", many.PricePerHour))
	}
	return nil
}
