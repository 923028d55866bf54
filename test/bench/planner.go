package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
)

func init() {
	register("peer", "whole plans beside Karpenter v1.14.1's, as ratios", besidePeer)
	register("scale", "ten times the pods", tenTimesThePods)
	register("spot-floor", "what it costs to keep 10 types for each spot node", spotFloor)
}

var seed = flag.Int("seed", 1, "of the planner's workloads; the price targets are stated for 1, and with another Purlin need only be no dearer")

// outcome is a plan and the process that made it.
type outcome struct {
	spent
	PricePerHour, LowerBoundPerHour float64
	Unschedulable                   []struct{}
}

func (o *outcome) read(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, o); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	if len(o.Unschedulable) > 0 {
		return fmt.Errorf("%s leaves out %d pods, so its price means nothing", filepath.Base(path), len(o.Unschedulable))
	}
	return nil
}

// timedRuns is how often Purlin is run for a median: its runs are too short to time once.
const timedRuns = 3

func (r *report) planByPurlin(ctx context.Context, workload string, runs int) (outcome, string, error) {
	path := filepath.Join(r.dir, filepath.Base(workload)+".purlin")
	all := make([]spent, runs)
	for i := range all {
		var err error
		if all[i], err = measure(ctx, path, purlinBinary, "plan", "-f", workload, "--catalog", catalogFile, "-o", "json"); err != nil {
			return outcome{}, "", err
		}
	}
	slices.SortFunc(all, func(a, b spent) int { return cmp.Compare(a.wall, b.wall) })
	o := outcome{spent: all[runs/2]}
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
	path := filepath.Join(r.dir, filepath.Base(workload)+".peer")
	if peer.spent, err = measure(ctx, path, peerBinary, catalogFile, workload); err != nil {
		return ours, peer, err
	}
	return ours, peer, peer.read(path)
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
		ours, peer, err := r.both(ctx, workload, 1)
		if err != nil {
			return err
		}
		ourSum.PricePerHour += ours.PricePerHour
		ourSum.LowerBoundPerHour += ours.LowerBoundPerHour
		peerSum.PricePerHour += peer.PricePerHour
		// Equal plans summed in another order differ in the last bits.
		worst = max(worst, math.Round(1e6*ours.PricePerHour/peer.PricePerHour)/1e6)
	}
	name := fmt.Sprintf("%d bursts of %d", bursts, burstMatch.pods)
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

// spotFloor plans each workload for an on-demand pool and for a spot pool. The catalog has no spot prices, so spot is
// offered at the on-demand price, and the floor is all that differs.
func spotFloor(ctx context.Context, r *report) error {
	workloads := [][2]string{}
	for _, m := range matches {
		path, err := r.workload(ctx, m.kind, m.pods, *seed)
		if err != nil {
			return err
		}
		workloads = append(workloads, [2]string{fmt.Sprintf("%s %d", m.kind, m.pods), path})
	}
	if *batchTrace != "" {
		workloads = append(workloads, [2]string{"batch trace", *batchTrace})
	}
	for _, w := range workloads {
		data, err := os.ReadFile(w[1])
		if err != nil {
			return err
		}
		onSpot := bytes.Replace(data, []byte(`["on-demand"]`), []byte(`["spot"]`), 1)
		if bytes.Equal(onSpot, data) {
			return fmt.Errorf("%s has no on-demand pool to turn into a spot pool", w[0])
		}
		spotPath := filepath.Join(r.dir, "spot.json")
		if err := os.WriteFile(spotPath, onSpot, 0o600); err != nil {
			return err
		}
		free, _, err := r.planByPurlin(ctx, w[1], 1)
		if err != nil {
			return err
		}
		floored, _, err := r.planByPurlin(ctx, spotPath, 1)
		if err != nil {
			return err
		}
		r.figure(w[0]+": price with the floor", floored.PricePerHour/free.PricePerHour, "x", fmt.Sprintf("$%.2f/h against $%.2f/h", floored.PricePerHour, free.PricePerHour))
	}
	return nil
}
