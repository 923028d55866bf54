package planner

import (
	"maps"
	"slices"

	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// compatible returns the options that pass one of the group's node filters, and that run no DaemonSet that it clashes
// with.
func (s *search) compatible(g *group, r *nodeFilter) *optionSet {
	inv, options := s.inventory, s.reachable(r)
	for d, daemon := range s.daemons {
		if s.clash(g, daemon) != "" {
			options = inv.set(options.Minus(inv.running[d]))
		}
	}
	return options
}

// reachable returns the options that pass a node filter.
func (s *search) reachable(r *nodeFilter) *optionSet {
	inv := s.inventory
	if inv.reachable[r] == nil {
		inv.reachable[r] = inv.set(inv.labels.selected(r.selectors...).And(s.tolerated(inv, r)))
	}
	return inv.reachable[r]
}

// clash says why the group cannot share a node with the DaemonSet, or returns "".
func (s *search) clash(g *group, d *daemon) string {
	for _, port := range g.ports {
		if slices.ContainsFunc(d.ports, port.clashes) {
			return "takes the host port " + port.String()
		}
	}
	for _, t := range g.terms {
		if t.kind == podAntiAffinity && s.contains(t.pods, d.identity) {
			return "breaks the pod's " + t.String()
		}
	}
	for _, t := range d.terms {
		if t.kind == podAntiAffinity && slices.Contains(g.sets, t.pods) {
			return "has " + t.String()
		}
	}
	return ""
}

// judgement remembers what one Placement has said about the inventory's options.
type judgement struct {
	asked, denied bitset.Set
	// objections has an entry for each policy, in the order in which they first objected.
	objections []*objection
}

type objection struct {
	policy   string
	advisory bool
	options  bitset.Set
}

type permission struct {
	compatible *optionSet
	placement  scheduling.Placement
}

// permittedOf returns the compatible options that are available and that placement policies allow.
func (inv *inventory) permittedOf(compatible *optionSet, placement scheduling.Placement) *optionSet {
	key := permission{compatible, placement}
	if inv.permitted[key] == nil {
		options := compatible.And(inv.available)
		if placement != nil {
			options = options.Minus(inv.judge(placement, compatible.Set).denied)
		}
		inv.permitted[key] = inv.set(options)
	}
	return inv.permitted[key]
}

func (inv *inventory) judge(placement scheduling.Placement, options bitset.Set) *judgement {
	if inv.judged[placement] == nil {
		inv.judged[placement] = &judgement{asked: bitset.New(len(inv.options)), denied: bitset.New(len(inv.options))}
	}
	j := inv.judged[placement]
	for i := range options.Minus(j.asked).All() {
		j.asked.Add(i)
		for _, denial := range placement.Denials(inv.labelled(i)) {
			at := slices.IndexFunc(j.objections, func(o *objection) bool { return o.policy == denial.Policy && o.advisory == denial.Advisory })
			if at < 0 {
				at = len(j.objections)
				j.objections = append(j.objections, &objection{denial.Policy, denial.Advisory, bitset.New(len(inv.options))})
			}
			j.objections[at].options.Add(i)
			if !denial.Advisory {
				j.denied.Add(i)
			}
		}
	}
	return j
}

// labelled returns the option's offering as policies see it, with the values of its open labels among its labels.
func (inv *inventory) labelled(i int) *scheduling.Offering {
	o := &inv.options[i]
	if len(o.open) == 0 {
		return o.own()
	}
	if o.labelled == nil {
		machine, offering := *o.own().Machine, *o.Offering
		machine.Labels = maps.Clone(map[string]string(o.open))
		maps.Copy(machine.Labels, o.own().Labels)
		offering.Machine = &machine
		o.labelled = &offering
	}
	return o.labelled
}
