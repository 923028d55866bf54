package consolidation

import (
	"slices"

	"purlin.dev/purlin/engine/internal/planner"
)

// Scenario is a cluster as it will be once some moves are done. Planning each move on top of the others keeps two of
// them from counting on the same room. It never edits the snapshot that it starts from.
type Scenario struct {
	snapshot planner.Snapshot
	prepared *planner.Planner
	// awaiting holds the nodes that earlier moves send pods to.
	awaiting map[string]bool
}

// NewScenario starts from a snapshot.
func NewScenario(snapshot planner.Snapshot) *Scenario {
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	return &Scenario{snapshot: snapshot, awaiting: map[string]bool{}}
}

// Plan asks the planner.
func (s *Scenario) Plan(request planner.Request) planner.Plan {
	if len(request.Pods) == 0 {
		return planner.Plan{}
	}
	if s.prepared == nil {
		s.prepared = planner.Prepare(s.snapshot)
	}
	return s.prepared.Plan(request)
}

// Awaits reports whether an earlier move sends pods to a node, which must therefore stay.
func (s *Scenario) Awaits(node string) bool { return s.awaiting[node] }

// Apply removes some nodes and carries out a plan. The plan's new nodes count towards limits and spread, but take no
// further pods: they do not exist yet.
func (s *Scenario) Apply(removed []string, plan planner.Plan) {
	if len(removed)+len(plan.Existing)+len(plan.Nodes) == 0 {
		return
	}
	arriving := map[string][]planner.Pod{}
	for _, assignment := range plan.Existing {
		arriving[assignment.Node], s.awaiting[assignment.Node] = assignment.Pods, true
	}
	nodes := make([]*planner.Node, 0, len(s.snapshot.Nodes)+len(plan.Nodes))
	for _, node := range s.snapshot.Nodes {
		if slices.Contains(removed, node.Name) {
			continue
		}
		if pods := arriving[node.Name]; pods != nil {
			node = new(*node)
			node.Pods = slices.Concat(node.Pods, pods)
		}
		nodes = append(nodes, node)
	}
	for _, node := range plan.Nodes {
		offering := node.Offering
		nodes = append(nodes, &planner.Node{
			// A pod is planned once, so its name tells this node from those of other plans.
			Name: node.Name + " for " + node.Pods[0].Name, Pool: offering.Pool, Labels: offering.NodeLabels(),
			Capacity: offering.Capacity, Allocatable: offering.Allocatable, Offering: offering, Price: offering.Price,
			Pods: node.Pods, Closed: true,
		})
	}
	s.snapshot.Nodes, s.prepared = nodes, nil
}

// Closing returns a copy in which the chosen nodes take no pods.
func (s *Scenario) Closing(chosen func(*planner.Node) bool) *Scenario {
	closed := NewScenario(s.snapshot)
	for name := range s.awaiting {
		closed.awaiting[name] = true
	}
	for i, node := range closed.snapshot.Nodes {
		if !node.Closed && chosen(node) {
			node = new(*node)
			node.Closed, closed.snapshot.Nodes[i] = true, node
		}
	}
	return closed
}
