// Package disruption decides which nodes go and which stay: consolidation, drift, expiry and repair.
// It only decides. Package move carries its decisions out.
package disruption

import (
	"cmp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/budget"
	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/decide/drain"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/drift"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// newPodFor is how long room is kept for a pod that has no node and no plan yet.
const newPodFor = 30 * time.Second

// Settings are the operator's choices. None of the durations may be zero.
type Settings struct {
	// Paused stops all voluntary disruption, and calls off the moves that are under way.
	Paused bool
	// Shadow writes only Decisions and status.
	Shadow bool
	// Surge lets a move start a replica's successor before it evicts the replica.
	Surge bool
	// Interval is the time between searches for new moves. A node's pods must have been unchanged for at least as long.
	Interval time.Duration
	// A move is abandoned when a successor is unschedulable for PendingTimeout, or not Ready for ReadyTimeout.
	PendingTimeout, ReadyTimeout time.Duration
	// A node is repaired when it takes longer than these to join or to become usable, or is not Ready for longer.
	RegistrationTimeout, InitializationTimeout, NotReadyTimeout time.Duration
}

// World is a fleet together with what disruption derives from it in one round.
type World struct {
	*fleet.Fleet
	Settings
	memory *Memory
	pacer  *drain.Pacer
	// pools holds the pools that have nodes, in order of name.
	pools      []*pool
	poolByName map[string]*pool
	// changes holds each node's drift, which may be empty. A node is absent while its drift is not known.
	changes map[string][]drift.Change
}

// pool is a NodePool and its nodes.
type pool struct {
	*fleet.Pool
	name     string
	settings v1alpha1.Disruption
	rules    budget.Rules
	// invalid is why the rules do not parse.
	invalid error
	nodes   []*fleet.Node
	// size counts the nodes that have been in service, and out counts those of them that are disrupting or not Ready.
	size, out int
	// finishing counts those of out that only wait for Jobs.
	finishing int
	// provedImages is worked out once, because a rollout asks for it for each node that it considers.
	provedImages func() []string
}

// Observe prepares a fleet for one round, and updates the memory with it.
func Observe(f *fleet.Fleet, settings Settings, memory *Memory, pacer *drain.Pacer) *World {
	memory.update(f.Nodes, f.Now)
	w := &World{Fleet: f, Settings: settings, memory: memory, pacer: pacer, poolByName: map[string]*pool{}, changes: map[string][]drift.Change{}}
	members := map[string][]*fleet.Node{}
	for _, node := range f.Nodes {
		if node.Claim != nil {
			members[node.Pool] = append(members[node.Pool], node)
		}
	}
	for _, listed := range f.Snapshot.Pools {
		if resolved := f.Pools[listed.Name]; len(members[listed.Name]) > 0 && resolved.Object.DeletionTimestamp == nil {
			p := newPool(resolved, members[listed.Name])
			p.provedImages = sync.OnceValue(func() []string { return w.provedImages(p) })
			w.pools, w.poolByName[p.name] = append(w.pools, p), p
			w.findDrift(p)
		}
	}
	return w
}

func newPool(resolved *fleet.Pool, nodes []*fleet.Node) *pool {
	p := &pool{Pool: resolved, name: resolved.Object.Name, settings: resolved.Object.Spec.Disruption, nodes: nodes}
	p.rules, p.invalid = budget.Parse(p.settings)
	for _, node := range nodes {
		if node.Booting {
			continue
		}
		p.size++
		if !node.InService() {
			p.out++
		}
		if finishing(node) {
			p.finishing++
		}
	}
	return p
}

func (w *World) findDrift(p *pool) {
	for _, node := range p.nodes {
		if node.Deleting() {
			continue
		}
		changes, known := w.Drift(node)
		if known && len(changes) == 0 && w.MakesRoomOn(node) {
			changes = daemonSetChanges
		}
		if known {
			w.changes[node.Name] = changes
		}
	}
}

const fieldDaemonSets = "daemonSets"

// daemonSetChanges stands for the drift of a node that is too full for a DaemonSet's pod.
var daemonSetChanges = []drift.Change{{Field: fieldDaemonSets, Old: "all fit", New: "one needs more room"}}

// Changes returns the ways in which a node is drifted.
func (w *World) Changes(node *fleet.Node) []drift.Change { return w.changes[node.Name] }

// DriftKnown reports whether Changes has an answer for a node.
func (w *World) DriftKnown(node *fleet.Node) bool {
	_, known := w.changes[node.Name]
	return known
}

// HasPool reports whether a node's pool exists and is not being deleted.
func (w *World) HasPool(node *fleet.Node) bool { return w.poolByName[node.Pool] != nil }

// finishing reports whether a node's move has nothing left to do but wait for Jobs.
func finishing(node *fleet.Node) bool {
	move := node.Move()
	return move != nil && move.Phase == v1alpha1.MoveFinishing
}

// WaitsFor reports whether a move lets a pod finish on its node, and does not evict it.
func (w *World) WaitsFor(node *fleet.Node, pod *corev1.Pod) bool {
	return kube.RunsToCompletion(pod) && kube.Movable(pod) && w.WaitsForJobs(node)
}

// firstJob returns the name of a pod that a move would wait for, or "".
func (w *World) firstJob(node *fleet.Node) string {
	if at := slices.IndexFunc(node.Pods, func(pod scheduling.Pod) bool { return w.WaitsFor(node, pod.Object) }); at >= 0 {
		return node.Pods[at].Name
	}
	return ""
}

// ToEvict returns the pods that a move would evict from a node, in the order of their evictions.
func (w *World) ToEvict(node *fleet.Node) []scheduling.Pod {
	return w.inEvictionOrder(node, slices.DeleteFunc(node.Movable(), func(pod scheduling.Pod) bool { return w.WaitsFor(node, pod.Object) }))
}

// inEvictionOrder sorts a node's pods as a drain takes them. It goes in waves, each with as many pods of every workload
// as that can spare, and within a wave the largest go first. kube-scheduler places successors in that order, so a move
// must be rehearsed in it.
func (w *World) inEvictionOrder(node *fleet.Node, pods []scheduling.Pod) []scheduling.Pod {
	type ranked struct {
		scheduling.Pod
		wave int
		size float64
	}
	list := make([]ranked, len(pods))
	earlier := map[*kube.Workload]int{}
	for i, pod := range pods {
		list[i] = ranked{Pod: pod, size: kube.Size(pod.Object)}
		if workload := w.PacedWorkload(node, pod.Object); workload != nil && kube.Ready(pod.Object) {
			list[i].wave = earlier[workload] / drain.MayBeDown(workload.MaxUnavailable, workload.Replicas)
			earlier[workload]++
		}
	}
	slices.SortFunc(list, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(a.wave, b.wave), cmp.Compare(b.size, a.size), cmp.Compare(a.Name, b.Name))
	})
	for i := range list {
		pods[i] = list[i].Pod
	}
	return pods
}

// Scenario returns the cluster as it will be once the chosen nodes, and those being deleted, are gone. Their pods and
// the waiting ones have taken their room on the other nodes.
func (w *World) Scenario(gone func(*fleet.Node) bool) *consolidation.Scenario {
	request := planner.Request{Pods: slices.Clone(w.Displaced), Without: slices.Clone(w.Deleting), NoLaunch: true, Quick: true}
	placed := map[string]bool{}
	for _, pod := range w.Pending {
		if pod.Planned != "" {
			request.Pods, placed[pod.Name] = append(request.Pods, pod), true
		}
	}
	for _, pod := range w.Unbound {
		if !placed[pod.Name] && kube.Movable(pod.Object) && w.Now.Sub(pod.Object.CreationTimestamp.Time) < newPodFor {
			request.Pods = append(request.Pods, pod)
		}
	}
	for _, node := range w.Nodes {
		if !node.Deleting() && gone(node) {
			request.Pods, request.Without = append(request.Pods, w.ToEvict(node)...), append(request.Without, node.Name)
		}
	}
	scenario := consolidation.NewScenario(w.Snapshot)
	scenario.Apply(request.Without, scenario.Plan(request))
	return scenario
}
