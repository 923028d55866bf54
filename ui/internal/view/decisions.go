package view

import (
	"maps"
	"slices"
	"strings"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/ui/internal/state"
)

// Kinds are those of Decision, in the order that filters offer them.
var Kinds = []v1alpha1.DecisionKind{
	v1alpha1.DecisionLaunch, v1alpha1.DecisionRefusal, v1alpha1.DecisionConsolidation, v1alpha1.DecisionBlocked,
	v1alpha1.DecisionDrift, v1alpha1.DecisionExpiry, v1alpha1.DecisionRepair, v1alpha1.DecisionInterruption,
}

// DecisionRow is a Decision in a list.
type DecisionRow struct {
	Name      string                   `json:"name"`
	Kind      v1alpha1.DecisionKind    `json:"kind"`
	Outcome   v1alpha1.DecisionOutcome `json:"outcome"`
	Summary   string                   `json:"summary"`
	Reason    string                   `json:"reason,omitempty"`
	Shadow    bool                     `json:"shadow,omitempty"`
	Count     int32                    `json:"count"`
	FirstSeen time.Time                `json:"firstSeen"`
	LastSeen  time.Time                `json:"lastSeen"`
	// PriceChange is per hour.
	PriceChange float64  `json:"priceChange"`
	Pools       []string `json:"pools,omitempty"`
	Policies    []string `json:"policies,omitempty"`
}

func decisionRow(b *state.Brief) DecisionRow {
	return DecisionRow{
		Name: b.Name, Kind: b.Kind, Outcome: b.Outcome, Summary: b.Summary, Reason: b.Reason, Shadow: b.Shadow,
		Count: b.Count, FirstSeen: b.FirstSeen.UTC(), LastSeen: b.LastSeen.UTC(), PriceChange: b.Price.Change, Pools: b.Pools, Policies: b.Policies,
	}
}

// DecisionFilter picks Decisions. A zero field picks all.
type DecisionFilter struct {
	// Text is a pod, workload or node, or a fragment of a summary.
	Text         string
	Kind         v1alpha1.DecisionKind
	Pool, Policy string
	Since, Until time.Time
}

// Decisions lists those that pass a filter, newest first.
func Decisions(s *state.State, filter DecisionFilter, paging Paging) List[DecisionRow] {
	mentions := mentioning(s, filter.Text)
	return paged(where(s.Decisions, func(b *state.Brief) bool {
		return (filter.Kind == "" || b.Kind == filter.Kind) &&
			(filter.Pool == "" || slices.Contains(b.Pools, filter.Pool)) &&
			(filter.Policy == "" || slices.Contains(b.Policies, filter.Policy)) &&
			!b.LastSeen.Before(filter.Since) && (filter.Until.IsZero() || !b.FirstSeen.After(filter.Until)) &&
			mentions(b)
	}), paging, decisionRow)
}

// searchText drops what people paste along with a name.
func searchText(text string) string {
	text = strings.ToLower(strings.TrimSpace(text))
	for _, prefix := range []string{"pod/", "node/", "nodeclaim/", "decision/"} {
		text = strings.TrimPrefix(text, prefix)
	}
	return text
}

func mentioning(s *state.State, text string) func(*state.Brief) bool {
	if text = searchText(text); text == "" {
		return func(*state.Brief) bool { return true }
	}
	keys := []state.Key{state.WorkloadKey(text), state.NodeKey(text)}
	if claim := findClaim(s, text); claim != nil {
		keys = append(keys, state.NodeKey(claim.Name))
	}
	aboutPod := mentioningPod(text)
	return func(b *state.Brief) bool {
		return slices.ContainsFunc(keys, b.Has) || aboutPod(b) || b.Contains(text)
	}
}

// namingPod finds the Decisions that name a pod, which may lack its namespace.
func namingPod(name string) func(*state.Brief) bool {
	namespace, _, qualified := strings.Cut(name, "/")
	pod, space := state.PodKey(name), state.NamespaceKey(namespace)
	return func(b *state.Brief) bool { return b.Has(pod) && (!qualified || b.Has(space)) }
}

// mentioningPod also finds those that were too large to name every pod, by the workload that the pod's name implies.
func mentioningPod(name string) func(*state.Brief) bool {
	names := namingPod(name)
	var workloads []state.Key
	for stem := name; len(workloads) < 2 && strings.Contains(stem, "-"); {
		stem = stem[:strings.LastIndexByte(stem, '-')]
		workloads = append(workloads, state.WorkloadKey(stem))
	}
	return func(b *state.Brief) bool {
		return names(b) || b.SomePodsUnnamed && slices.ContainsFunc(workloads, b.Has)
	}
}

// Choices are the values that filters offer.
type Choices struct {
	Kinds                  []v1alpha1.DecisionKind
	Pools, Zones, Policies []string
}

// ChoicesOf gathers the pools and policies that exist, or that the history mentions.
func ChoicesOf(s *state.State) Choices {
	pools, zones, policies := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, pool := range s.Pools {
		pools[pool.Name] = true
	}
	for _, claim := range s.Claims {
		pools[claim.Spec.NodePool], zones[offeringOf(claim).Zone] = true, true
	}
	for _, policy := range s.Policies {
		policies[policy.Name] = true
	}
	for _, b := range s.Decisions {
		for _, pool := range b.Pools {
			pools[pool] = true
		}
		for _, policy := range b.Policies {
			policies[policy] = true
		}
	}
	return Choices{Kinds: Kinds, Pools: slices.Sorted(maps.Keys(pools)), Zones: slices.Sorted(maps.Keys(zones)), Policies: slices.Sorted(maps.Keys(policies))}
}
