package state

import (
	"hash/fnv"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

// maxSearchText bounds the names that a search by fragment can find in one Decision. Whole names are always found.
const maxSearchText = 1500

// Brief is what lists and searches need of a Decision, in about a tenth of a large one's size.
type Brief struct {
	// ObjectMeta lets a Brief stand in an informer's store.
	metav1.ObjectMeta

	Kind                v1alpha1.DecisionKind
	Outcome             v1alpha1.DecisionOutcome
	Summary, Reason     string
	Shadow              bool
	Count               int32
	FirstSeen, LastSeen time.Time
	Price               v1alpha1.DecisionPrice
	Totals              v1alpha1.DecisionTotals
	Pools, Policies     []string
	// SomePodsUnnamed is true when the record names fewer pods than it is about.
	SomePodsUnnamed bool

	text string
	keys []Key
}

// Key stands for the whole name of something that a Decision mentions. A hash takes four bytes where a name takes fifty.
type Key uint32

func keyOf(sort, name string) Key {
	hash := fnv.New32a()
	hash.Write([]byte(sort + " " + name))
	return Key(hash.Sum32())
}

// PodKey takes a pod's name, with or without its namespace.
func PodKey(name string) Key { return keyOf("pod", name[strings.LastIndexByte(name, '/')+1:]) }

// WorkloadKey takes a workload's name, with or without its namespace.
func WorkloadKey(name string) Key { return keyOf("workload", name) }

// NamespaceKey takes the namespace of a workload or of an evicted pod.
func NamespaceKey(name string) Key { return keyOf("namespace", name) }

// NodeKey takes the name of a Node or NodeClaim, or an instance ID.
func NodeKey(name string) Key { return keyOf("node", name) }

// Has reports whether the Decision mentions the key's name.
func (b *Brief) Has(key Key) bool {
	_, found := slices.BinarySearch(b.keys, key)
	return found
}

// Contains reports whether the summary or a name has the fragment, which must be in lower case.
func (b *Brief) Contains(fragment string) bool { return strings.Contains(b.text, fragment) }

// BriefOf condenses a Decision.
func BriefOf(decision *v1alpha1.Decision) *Brief {
	spec := &decision.Spec
	brief := &Brief{
		ObjectMeta: metav1.ObjectMeta{Name: decision.Name, ResourceVersion: decision.ResourceVersion},
		Kind:       spec.Kind, Outcome: spec.Outcome, Summary: spec.Summary, Reason: spec.Reason, Shadow: spec.Shadow,
		Count: max(spec.Count, 1), FirstSeen: spec.FirstSeen.Time, LastSeen: spec.LastSeen.Time,
		Price: spec.Price, Totals: spec.Totals, Pools: spec.Pools,
	}
	if brief.LastSeen.IsZero() {
		brief.FirstSeen, brief.LastSeen = decision.CreationTimestamp.Time, decision.CreationTimestamp.Time
	}
	for _, verdict := range spec.Verdicts {
		if !slices.Contains(brief.Policies, verdict.Policy) {
			brief.Policies = append(brief.Policies, verdict.Policy)
		}
	}
	var names mentions
	names.words = []string{decision.Name, spec.Summary, spec.Reason}
	names.addPods(spec)
	names.addNodes(spec)
	brief.SomePodsUnnamed = names.pods < int(spec.Totals.Pods)

	text := strings.ToLower(strings.Join(names.words, "\n"))
	brief.text = strings.Clone(text[:min(len(text), maxSearchText)])
	slices.Sort(names.keys)
	brief.keys = slices.Clone(slices.Compact(names.keys))
	return brief
}

type mentions struct {
	words []string
	keys  []Key
	pods  int
}

func (m *mentions) addWorkload(name string) {
	namespace, short, _ := strings.Cut(name, "/")
	m.words = append(m.words, name)
	m.keys = append(m.keys, WorkloadKey(name), WorkloadKey(short), NamespaceKey(namespace))
}

func (m *mentions) addPod(name string) {
	if namespace, _, found := strings.Cut(name, "/"); found {
		m.keys = append(m.keys, NamespaceKey(namespace))
	}
	m.keys = append(m.keys, PodKey(name))
}

func (m *mentions) addPods(spec *v1alpha1.DecisionSpec) {
	evicted := 0
	for _, workload := range spec.Workloads {
		m.addWorkload(workload.Name)
		m.pods += len(workload.Pods)
		for _, pod := range workload.Pods {
			m.addPod(pod)
		}
	}
	for _, node := range spec.Removed {
		evicted += len(node.Evicted)
		for _, pod := range node.Evicted {
			m.addPod(pod)
		}
		for _, share := range node.Packing {
			m.addWorkload(share.Workload)
		}
	}
	m.pods = max(m.pods, evicted)
	for _, blocker := range spec.Blockers {
		m.words = append(m.words, blocker.Object, blocker.Pod)
		m.addPod(blocker.Pod)
	}
}

func (m *mentions) addNode(names ...string) {
	for _, name := range names {
		if name != "" {
			m.words = append(m.words, name)
			m.keys = append(m.keys, NodeKey(name))
		}
	}
}

func (m *mentions) addNodes(spec *v1alpha1.DecisionSpec) {
	for _, node := range spec.Removed {
		m.addNode(node.Name, node.NodeName, node.InstanceID)
		m.words = append(m.words, node.InstanceType)
	}
	for _, node := range spec.Nodes {
		m.addNode(node.Name, node.NodeName, node.InstanceID)
		m.words = append(m.words, node.InstanceType)
	}
	for _, blocker := range spec.Blockers {
		m.addNode(blocker.Node)
	}
	m.addNode(spec.OtherNodes...)
}
