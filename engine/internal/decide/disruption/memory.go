package disruption

import (
	"hash/maphash"
	"time"

	"purlin.dev/purlin/engine/internal/decide/consolidation"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
)

const (
	// lookAgainAfter is the longest time between two looks at a cluster in which nothing happens. Windows open, nodes
	// expire and back-offs end without any event.
	lookAgainAfter = time.Minute
	// A cluster that has not changed goes without a consolidation search for firstSkip, and then for twice as long each
	// time, up to longestSkip. It cannot be for ever, since EC2's capacity changes without any sign in the cluster.
	firstSkip   = time.Minute
	longestSkip = 15 * time.Minute
)

// seed is for digests that are only compared with each other, so its value affects no decision.
var seed = maphash.MakeSeed()

// Memory is what one leader has seen over time. Losing it changes only when a saving is taken.
// The zero value is a new leader's.
type Memory struct {
	nodes  map[string]*nodeMemory
	swings map[string]*swings
	// evictions raise the price of later ones.
	evictions pastEvictions
	// searches counts the searches so far.
	searches int

	// pass records how far the consolidation search has got through its trials. passFoundNothing is true if the cluster
	// has not changed, and no move was found, since this pass began.
	pass             consolidation.Pass
	passFoundNothing bool
	// problem is a digest of the last search's input. An equal input is not searched before skipSearchUntil.
	problem         uint64
	skipSearchUntil time.Time
	skippedFor      time.Duration
	lull            lull
}

type nodeMemory struct {
	firstSeen time.Time
	// pods is a digest of the node's movable pods, which have been the same since changed.
	pods    uint64
	changed time.Time
	// idle was worked out when the node had allPods pods, of any kind.
	idle    idleRoom
	allPods int
	// used is false of a node that was seen booting, and has had no movable pod since.
	used bool
	// forSwings is true if the node was launched while its pool was swinging.
	forSwings bool
	appraised appraised
	// tooTight is when the node was last in consolidation.Result.TooTight.
	tooTight time.Time
}

// SearchAgain makes the next search run even if nothing has changed.
func (m *Memory) SearchAgain() { m.skipSearchUntil, m.lull = time.Time{}, lull{} }

// update notes each node's pods, and forgets the nodes that are gone.
func (m *Memory) update(nodes []*fleet.Node, now time.Time) {
	known := m.nodes
	m.nodes = make(map[string]*nodeMemory, len(nodes))
	for _, node := range nodes {
		// A node that has just become usable counts as changed.
		pods := maphash.Comparable(seed, node.Booting)
		for _, pod := range node.Pods {
			if kube.Movable(pod.Object) {
				pods += maphash.String(seed, pod.Name) ^ maphash.String(seed, string(pod.Object.UID))
			}
		}
		seen := known[node.Name]
		forSwings := m.noteSwing(node, seen == nil, now)
		if seen == nil {
			seen = &nodeMemory{firstSeen: now, pods: pods, changed: now, idle: idleRoom{}.after(node, now), allPods: len(node.Pods), used: !node.Booting, forSwings: forSwings}
		}
		// A pod that is stopping is no longer movable, but holds its room until it is gone.
		if seen.pods != pods || seen.allPods != len(node.Pods) {
			seen.idle, seen.allPods = seen.idle.after(node, now), len(node.Pods)
		}
		if seen.pods != pods {
			seen.pods, seen.changed = pods, now
		}
		seen.used = seen.used || !node.Empty()
		m.nodes[node.Name] = seen
	}
}

// beginSearch notes the input of the search that is about to be made.
func (m *Memory) beginSearch(problem uint64) {
	if problem != m.problem {
		m.problem, m.passFoundNothing, m.skipSearchUntil, m.skippedFor = problem, false, time.Time{}, 0
	}
	if m.pass.AtStart() {
		m.passFoundNothing = true
	}
}

// endSearch notes how a search ended.
func (m *Memory) endSearch(passEnded, moved bool, now time.Time) {
	if moved {
		m.passFoundNothing = false
	}
	if passEnded && m.passFoundNothing {
		m.skippedFor = min(max(2*m.skippedFor, firstSkip), longestSkip)
		m.skipSearchUntil = now.Add(m.skippedFor)
	}
}
