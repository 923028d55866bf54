package disruption

import (
	"cmp"
	"fmt"
	"slices"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/decide/poolsize"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// The reasons for which a node is kept although its pods do not need it.
const (
	BlockedFixedSize = "PoolSizeFixed"
	BlockedBuffer    = "CapacityBuffer"
)

func (p *pool) fixed() bool { return p.Object.Spec.Replicas != nil }

func fixedSize(p *pool) *Blocker {
	return &Blocker{Reason: BlockedFixedSize, Object: p.name, Message: fmt.Sprintf("NodePool %s has a fixed size", p.name)}
}

func keptForBuffer(placeholders []scheduling.Pod) *Blocker {
	return &Blocker{Reason: BlockedBuffer, Object: placeholders[0].Buffer, Message: "it holds spare room for CapacityBuffer " + placeholders[0].Buffer}
}

// aboveMinimum returns how many nodes a pool has beyond its minNodes, once this search's moves so far are done.
func (d *decider) aboveMinimum(p *pool) int {
	above := -int(p.Object.Spec.MinNodes)
	for _, node := range p.nodes {
		if node.Counts() && !d.taken[node.Name] {
			above++
		}
	}
	return above
}

// placeSpare returns the buffers' placeholders by the node that has their room.
func placeSpare(scenario *consolidation.Scenario, spare []scheduling.Pod) map[string][]scheduling.Pod {
	placed := map[string][]scheduling.Pod{}
	for _, assignment := range scenario.Plan(planner.Request{Pods: spare, NoLaunch: true, Quick: true}).Existing {
		placed[assignment.Node] = assignment.Pods
	}
	return placed
}

// planReplacement plans a node's pods elsewhere. In a pool of fixed size, that takes exactly one new node.
func (d *decider) planReplacement(p *pool, scenario *consolidation.Scenario, request planner.Request) planner.Plan {
	if !p.fixed() || p.Offers == nil {
		return scenario.Plan(request)
	}
	return poolsize.Replace(scenario.Snapshot(), p.Offers.Pool, request, func(node *scheduling.Node) bool {
		return d.Node(node.Name) == nil || d.Node(node.Name).Counts()
	})
}

// surplus returns the nodes that a pool of fixed size has too many. Scaling is the operator's own doing, so budgets do
// not apply. The drains still keep to PDBs.
func (w *World) surplus(p *pool) (found []ForcedRemoval) {
	if !p.fixed() {
		return nil
	}
	nodes := slices.DeleteFunc(slices.Clone(p.nodes), func(node *fleet.Node) bool { return !node.Counts() })
	replicas := *p.Object.Spec.Replicas
	if int64(len(nodes)) <= replicas {
		return nil
	}
	inZone, reluctance, size := map[string]int{}, map[*fleet.Node]int{}, map[*fleet.Node]float64{}
	for _, node := range nodes {
		inZone[node.Zone()]++
		reluctance[node] = w.reluctance(node)
		for _, pod := range node.Movable() {
			size[node] += 0.1 + kube.Size(pod.Object)
		}
	}
	for int64(len(nodes)) > replicas {
		next := slices.MinFunc(nodes, func(a, b *fleet.Node) int {
			return cmp.Or(reluctance[a]-reluctance[b], inZone[b.Zone()]-inZone[a.Zone()], cmp.Compare(size[a], size[b]), cmp.Compare(a.Name, b.Name))
		})
		nodes = slices.DeleteFunc(nodes, func(node *fleet.Node) bool { return node == next })
		inZone[next.Zone()]--
		found = append(found, ForcedRemoval{Node: next, Reason: v1alpha1.ReasonPoolSize, Why: fmt.Sprintf("NodePool %s has more nodes than its replicas of %d", p.name, replicas)})
	}
	return found
}

// reluctance ranks the nodes of a pool that shrinks. The lowest goes first.
func (w *World) reluctance(node *fleet.Node) int {
	protected := func(pod scheduling.Pod) bool { return kube.Protected(pod.Object, w.Now) }
	switch {
	case Annotated(node) != nil || slices.ContainsFunc(node.Pods, protected):
		return 5
	case w.Reserved(node):
		return 4
	case node.Claim.Status.InstanceID == "":
		return 0
	case !node.Ready() || node.Booting:
		return 1
	case node.Empty():
		return 2
	}
	return 3
}
