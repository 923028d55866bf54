package planner

import (
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/catalog"
)

// specialty is a kind of instance type that is launched only if a pod or the pool asks for it, or if nothing else in
// the pool fits. Types with accelerators draw on other quotas and boot other images, and bare metal is slow to boot.
type specialty struct {
	name string
	has  func(*catalog.InstanceType) bool
	// labels are prefixes of the label keys by which a requirement can ask for such types.
	labels []string
}

// A pod that fits no ordinary type gets bare metal before it gets an accelerator, so accelerators are set aside first.
var specialties = []specialty{
	{
		name: "an accelerator",
		has:  func(t *catalog.InstanceType) bool { return t.GPU != nil || t.Accelerator != nil },
		labels: []string{
			corev1.LabelInstanceTypeStable, v1alpha1.LabelInstancePrefix + "family", v1alpha1.LabelInstancePrefix + "category",
			v1alpha1.LabelInstancePrefix + "gpu-", v1alpha1.LabelInstancePrefix + "accelerator-",
		},
	},
	{
		name:   "bare metal",
		has:    func(t *catalog.InstanceType) bool { return t.BareMetal },
		labels: []string{corev1.LabelInstanceTypeStable, v1alpha1.LabelInstancePrefix + "size"},
	},
}

// askedForBy reports whether any specialised type that meets the requirements must have been named by them.
func (sp specialty) askedForBy(requirements []v1alpha1.Requirement) bool {
	return slices.ContainsFunc(requirements, func(r v1alpha1.Requirement) bool {
		return r.Operator == "In" && slices.ContainsFunc(sp.labels, func(prefix string) bool { return strings.HasPrefix(r.Key, prefix) })
	})
}

func (sp specialty) askedForByPod(s *spec) bool {
	asks := func(selector nodeSelector) bool { return slices.ContainsFunc(selector.terms, sp.askedForBy) }
	prefers := func(p preference) bool { return p.nodes != nil && asks(*p.nodes) }
	return slices.ContainsFunc(s.selectors, asks) || slices.ContainsFunc(s.preferences, prefers)
}

func (inv *inventory) findSpecialised(pools []*pool) {
	for _, sp := range specialties {
		asked := make([]bool, len(pools))
		for i, p := range pools {
			asked[i] = sp.askedForBy(p.Requirements)
		}
		inv.specialised = append(inv.specialised, bitset.Of(len(inv.options), func(i int) bool {
			return !asked[inv.options[i].pool.index] && sp.has(inv.options[i].Type)
		}))
	}
}

// specialtyOf names the specialty for which an option is set aside, or returns "".
func (inv *inventory) specialtyOf(option int) string {
	for i, sp := range specialties {
		if inv.specialised[i].Has(option) {
			return sp.name
		}
	}
	return ""
}

type specialtyKey struct {
	options   *optionSet
	specialty int
}

// poolSplit divides some options of one pool into those that have a specialty and the others.
type poolSplit struct{ specialised, ordinary bitset.Set }

// splitByPool has an entry for each pool that has specialised options among the given ones.
func (inv *inventory) splitByPool(key specialtyKey) []poolSplit {
	splits, known := inv.byPool[key]
	if known {
		return splits
	}
	specialised := key.options.And(inv.specialised[key.specialty])
	for _, ofPool := range inv.ofPool {
		if specialised.Meets(ofPool) {
			splits = append(splits, poolSplit{specialised.And(ofPool), key.options.And(ofPool).Minus(specialised)})
		}
	}
	inv.byPool[key] = splits
	return splits
}

// setSpecialisedAside takes the specialised options out of what each group is permitted. It leaves in those that some
// group needs, so that other pods can fill the spare room on such a node.
func (s *search) setSpecialisedAside() {
	inv := s.inventory
	for i, sp := range specialties {
		if inv.specialised[i].Empty() {
			continue
		}
		unneeded := slices.Clone(inv.specialised[i])
		for _, g := range s.queue {
			asked := sp.askedForByPod(g.spec)
			for _, split := range inv.splitByPool(specialtyKey{g.permitted, i}) {
				if !asked && inv.cheapest(split.ordinary, g.need, 0) >= 0 {
					continue
				}
				needed := split.specialised.Filter(func(option int) bool { return g.need.fits(inv.offers[option].Room) })
				if !needed.Empty() {
					g.needsSpecialty |= 1 << i
					unneeded = unneeded.Minus(needed)
				}
			}
		}
		narrowed := map[*optionSet]*optionSet{}
		for _, g := range s.queue {
			if narrowed[g.permitted] == nil {
				narrowed[g.permitted] = inv.set(g.permitted.Minus(unneeded))
			}
			g.permitted = narrowed[g.permitted]
		}
	}
}

// specialtiesNeeded has a bit for each of the specialties that some pod in the bin needs.
func (b *bin) specialtiesNeeded() (bits uint) {
	for _, share := range b.shares {
		bits |= share.needsSpecialty
	}
	return bits
}

// avoidSpecialisedNodes keeps a new node and its alternatives off the specialised types, unless one of its pods needs
// them. A node that was packed too full for any ordinary type stays as it is.
func (s *search) avoidSpecialisedNodes() {
	for i, specialised := range s.inventory.specialised {
		for _, b := range s.bought {
			if b.specialtiesNeeded()&(1<<i) != 0 || !b.allowed.Meets(specialised) {
				continue
			}
			if !slices.ContainsFunc(b.offers, specialised.Has) {
				b.allowed = b.allowed.Minus(specialised)
				continue
			}
			ordinary := b.copyForTrial()
			ordinary.allowed = b.allowed.Minus(specialised)
			s.replace(ordinary, math.Inf(1), b)
		}
	}
}
