// Package budget says how many of a pool's nodes may be disrupted at once, and when.
package budget

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

const (
	// fallback rules while no budget is active, so that a gap in the schedules never means "no limit".
	fallback = "10%"
	// maxEdges bounds the search for the next allowed time.
	maxEdges = 2000
)

// Rules are a pool's budgets and windows.
type Rules struct {
	budgets, windows []rule
}

type rule struct {
	nodes   string
	reasons []string
	// schedule is nil for a budget that is always active.
	schedule *schedule
}

func (r rule) covers(reason string) bool {
	return len(r.reasons) == 0 || slices.Contains(r.reasons, reason)
}

func (r rule) applies(reason string, now time.Time) bool {
	return r.covers(reason) && (r.schedule == nil || r.schedule.active(now))
}

// Parse reads a pool's settings. A pool whose settings do not parse must not be disrupted.
func Parse(settings v1alpha1.Disruption) (Rules, error) {
	var rules Rules
	for i, b := range settings.Budgets {
		parsed := rule{nodes: cmp.Or(b.Nodes, fallback), reasons: b.Reasons}
		if b.Schedule != "" {
			active, err := parseSchedule(b.Schedule, b.Duration, b.TimeZone)
			if err != nil {
				return Rules{}, fmt.Errorf("disruption.budgets[%d]: %w", i, err)
			}
			parsed.schedule = active
		}
		rules.budgets = append(rules.budgets, parsed)
	}
	for i, w := range settings.Windows {
		open, err := parseSchedule(w.Schedule, w.Duration, w.TimeZone)
		if err != nil {
			return Rules{}, fmt.Errorf("disruption.windows[%d]: %w", i, err)
		}
		rules.windows = append(rules.windows, rule{reasons: w.Reasons, schedule: open})
	}
	return rules, nil
}

// Limit returns how many of a pool's nodes may be out of service at once, when one is to go for the given reason.
func (r Rules) Limit(reason string, nodes int, now time.Time) int {
	if !r.Open(reason, now) {
		return 0
	}
	limit := -1
	for _, b := range r.budgets {
		if b.applies(reason, now) {
			if n := count(b.nodes, nodes); limit < 0 || n < limit {
				limit = n
			}
		}
	}
	switch {
	case limit >= 0:
		return limit
	case reason == v1alpha1.ReasonEmpty:
		// Removing an empty node disturbs no pod, so only a budget that the operator wrote holds it back.
		return math.MaxInt32
	}
	return count(fallback, nodes)
}

// Written reports whether the limit for a reason comes from a budget that the operator wrote, and not from the default.
func (r Rules) Written(reason string, now time.Time) bool {
	return slices.ContainsFunc(r.budgets, func(b rule) bool { return b.applies(reason, now) })
}

// Open reports whether a window for the reason is open, or there is none.
func (r Rules) Open(reason string, now time.Time) bool {
	open := true
	for _, w := range r.windows {
		if w.covers(reason) {
			if w.schedule.active(now) {
				return true
			}
			open = false
		}
	}
	return open
}

// Next returns the first time from now at which the limit is above zero, in the zone of the schedule that brings it.
// It returns false if none is in sight.
func (r Rules) Next(reason string, nodes int, now time.Time) (time.Time, bool) {
	all := slices.Concat(r.budgets, r.windows)
	for range maxEdges {
		if r.Limit(reason, nodes, now) > 0 {
			return now, true
		}
		var next time.Time
		for _, each := range all {
			if each.schedule == nil || !each.covers(reason) {
				continue
			}
			if edge := each.schedule.edge(now); !edge.IsZero() && (next.IsZero() || edge.Before(next)) {
				next = edge.In(each.schedule.zone)
			}
		}
		if next.IsZero() {
			break
		}
		now = next
	}
	return time.Time{}, false
}

// count reads a budget's size. The API server has checked its form, and a number too large to parse is no limit.
func count(size string, nodes int) int {
	digits, percent := strings.CutSuffix(size, "%")
	n, _ := strconv.ParseInt(digits, 10, 32)
	if percent {
		return int(math.Ceil(float64(nodes) * float64(n) / 100))
	}
	return int(n)
}
