package view

import (
	"cmp"
	"slices"
	"strings"

	"purlin.dev/purlin/ui/internal/state"
)

const resultsOfEach = 10

// Results is what a search finds: the first few of each sort, with the totals.
type Results struct {
	Query     string            `json:"query"`
	Pods      List[PodRow]      `json:"pods"`
	Nodes     List[NodeRow]     `json:"nodes"`
	Decisions List[DecisionRow] `json:"decisions"`
	// Pod or Node is set when the query is the whole name of exactly one.
	Pod  string `json:"pod,omitempty"`
	Node string `json:"node,omitempty"`
}

// PodRow is a pod that a search found.
type PodRow struct {
	Name string `json:"name"`
	Node string `json:"node,omitempty"`
	// Why says why the pod waits, if it does.
	Why string `json:"why,omitempty"`
}

// Search looks for pods, nodes and Decisions by name or fragment.
func Search(s *state.State, query string) *Results {
	text := searchText(query)
	pods := where(s.Pods, func(pod *state.Pod) bool { return pod.Name != "" && strings.Contains(pod.Name, text) })
	slices.SortFunc(pods, func(a, b *state.Pod) int {
		return cmp.Or(falseFirst(a.Wait == nil, b.Wait == nil), cmp.Compare(a.Name, b.Name))
	})
	promised := promisedNodes(s)
	results := &Results{
		Query:     query,
		Nodes:     Nodes(s, NodeFilter{Text: text}, firstPage(resultsOfEach)),
		Decisions: Decisions(s, DecisionFilter{Text: text}, firstPage(resultsOfEach)),
		Pods: paged(pods, firstPage(resultsOfEach), func(pod *state.Pod) PodRow {
			if pod.Wait == nil {
				return PodRow{Name: pod.Name, Node: pod.Node}
			}
			return PodRow{Name: pod.Name, Why: waitOf(s, pod, promised).Message}
		}),
	}
	suffix := "/" + text
	if exact := where(pods, func(pod *state.Pod) bool { return pod.Name == text || strings.HasSuffix(pod.Name, suffix) }); len(exact) == 1 {
		results.Pod = exact[0].Name
	} else if isNode(s, text) {
		results.Node = text
	}
	return results
}

// isNode is true of a node that exists or once did.
func isNode(s *state.State, name string) bool {
	if findClaim(s, name) != nil || slices.ContainsFunc(s.Nodes, func(node *state.Node) bool { return node.Name == name }) {
		return true
	}
	key := state.NodeKey(name)
	return slices.ContainsFunc(s.Decisions, func(b *state.Brief) bool { return b.Has(key) })
}
