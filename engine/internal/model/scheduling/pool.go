package scheduling

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/catalog"
)

// Pool is a NodePool resolved against its class and the catalog.
type Pool struct {
	Name   string
	Weight int32
	// NotReady says why the pool can launch nothing. It is "" for a pool that can launch.
	NotReady string
	// Fixed is true of a pool that has exactly Size nodes, and launches none for a pod. Any other has at least Size.
	Fixed bool
	Size  int
	// Taints are the taints that pods must tolerate. Start-up taints are not among them.
	Taints []corev1.Taint
	// Limits caps the sum of its nodes' capacity. The key "nodes" caps their number.
	Limits corev1.ResourceList
	// MinValues is, by label, how many values each launch must keep among its alternatives.
	MinValues map[string]int
	// Open holds the pool's requirements on labels that no offering sets. A node takes the value that its pods ask for.
	Open        []v1alpha1.Requirement
	Preferences v1alpha1.PreferencePolicy

	// ReplicaSpread says when the replicas of a workload are spread. The zero value means never.
	ReplicaSpread v1alpha1.ReplicaSpreadMode
	// SpreadMargin is the share of the pool's price that spreading may add in the mode IfCheap, such as 0.03.
	SpreadMargin float64
	// NodeFee is the pool's fixed cost per node and hour. It counts as part of that price.
	NodeFee float64
	// DiversifySpot spreads spot nodes over types and zones. Each may cost up to the share SpotMargin more for it.
	DiversifySpot bool
	SpotMargin    float64
	// MaxPodsPerNode and MaxVCPUsPerNode are the pool's perNode limits. Zero means no limit.
	MaxPodsPerNode, MaxVCPUsPerNode int64

	// Requirements are all of the NodePool's, with their keys in the stable spelling.
	Requirements []v1alpha1.Requirement
	// Hints say, for a label key or a resource name, which settings decide it and how to change it. Refusals quote them.
	Hints map[string]string
	// Catalog is the one that the offerings come from, so that a refusal can say what it lacks. It may be nil.
	Catalog *catalog.Catalog

	// Offerings are those that the pool's requirements allow, in no fixed order. Other pools may share them, and they then lack the pool's
	// name and Labels. Own adds both.
	Offerings []*Offering
	// Labels are on every node of the pool, and override those of its offerings. Share sets them.
	Labels map[string]string

	// own is nil if the offerings are not shared.
	own *ownCopies
}

// ownCopies holds a pool's copies of shared machines and offerings, by their originals.
type ownCopies struct {
	sync.Mutex
	machines  map[*Machine]*Machine
	offerings map[*Offering]*Offering
}

// Share gives the pool offerings that other pools may have too, and the labels that set its nodes apart from theirs.
func (p *Pool) Share(offerings []*Offering, labels map[string]string) {
	p.Offerings, p.Labels = offerings, labels
	p.own = &ownCopies{machines: map[*Machine]*Machine{}, offerings: map[*Offering]*Offering{}}
}

// Unshare replaces the pool's offerings with its own copies, which the caller may then edit.
func (p *Pool) Unshare() {
	p.Offerings = p.OwnOfferings()
	p.Labels, p.own = nil, nil
}

// Own returns one of the pool's offerings with the pool's name and labels. It always returns the same pointer for the
// same offering, and is safe for concurrent use.
func (p *Pool) Own(o *Offering) *Offering {
	if p.own == nil {
		return o
	}
	p.own.Lock()
	defer p.own.Unlock()
	if p.own.machines[o.Machine] == nil {
		machine := *o.Machine
		machine.Pool, machine.Labels = p.Name, make(map[string]string, len(o.Labels)+len(p.Labels))
		maps.Copy(machine.Labels, o.Labels)
		maps.Copy(machine.Labels, p.Labels)
		p.own.machines[o.Machine] = &machine
	}
	if p.own.offerings[o] == nil {
		offering := *o
		offering.Machine = p.own.machines[o.Machine]
		p.own.offerings[o] = &offering
	}
	return p.own.offerings[o]
}

// OwnOfferings returns Own of every offering. The pool keeps the copies, which gives up the memory that sharing saved.
func (p *Pool) OwnOfferings() []*Offering {
	if p.own == nil {
		return p.Offerings
	}
	offerings := make([]*Offering, len(p.Offerings))
	for i, o := range p.Offerings {
		offerings[i] = p.Own(o)
	}
	return offerings
}
