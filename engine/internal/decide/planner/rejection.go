package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/planner/bitset"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/scheduling"
	"purlin.dev/purlin/engine/internal/model/wellknown"
)

// reject says why one pool cannot take the pods. It applies one filter after another to the pool's options, and
// describes the filter that leaves none.
func (e *explainer) reject(pp *pendingPods, p *pool, r *Refusal) miss {
	inv := e.inventory
	options, taint := inv.ofPool[p.index], untolerated(p.Taints, pp.tolerations, hardEffects...)
	for _, selector := range pp.ownFilter.selectors {
		before := options
		options = options.And(inv.labels.selected(selector))
		if other := namesOtherPool(selector, p.Pool); other || options.Empty() && !before.Empty() {
			found := newMiss(ReasonSelector, "no offering meets the pod's "+selector.String()+e.whatItHas(p, before, selector))
			found.wide, found.met = taint != nil, -1
			if !other {
				found.met = e.requirementsMet(pp, p)
			}
			return found
		}
	}
	fitting := options.Filter(func(i int) bool { return pp.need.fits(inv.offers[i].Room) })
	switch {
	case taint != nil:
		found := taintMiss(taint)
		found.wide, found.uninvited = fitting.Empty(), 2*options.Count() < inv.ofPool[p.index].Count()
		return found
	case fitting.Empty() && !options.Empty():
		return e.rejectBySize(pp, p, options)
	case !launchesForPods(p.Pool) || options.Empty():
		return notReadyMiss(p.Pool)
	}
	return newMiss(e.rejectByNeighbours(pp, p, fitting, r))
}

func newMiss(reason, detail string) miss {
	return miss{Rejection: Rejection{Reason: reason, Detail: detail}}
}

func taintMiss(taint *corev1.Taint) miss {
	return newMiss(ReasonTaint, "the pod does not tolerate its taint "+taint.ToString())
}

func notReadyMiss(p *scheduling.Pool) miss {
	if p.Fixed && p.NotReady == "" {
		return newMiss(ReasonFixedSize, fmt.Sprintf("its size is fixed at %d, and none of its nodes can take the pod; raise its replicas with kubectl scale", p.Size))
	}
	return newMiss(ReasonPoolNotReady, "it is not ready: "+cmp.Or(p.NotReady, "it has no offerings"))
}

// describeTooLarge gives the numbers of the type that comes nearest to holding the pod, and the settings behind them.
func (e *explainer) describeTooLarge(need vector, p *pool, options bitset.Set) string {
	o := e.nearestFit(need, options)
	if o.overSize() {
		return fmt.Sprintf("every type that the pod can use has more than the pool's perNode.maxVCPUs of %d; raise that limit", p.MaxVCPUsPerNode)
	}
	text := "no type has room for the pod"
	if o.room.daemons != nil {
		text += " beside its DaemonSets"
	}
	text += fmt.Sprintf("; the nearest is %s (%s)", o.Type.Name, e.resources.shortfall(need, o.room.free))
	for dim, n := range need {
		if n == 0 || n <= o.room.free.at(dim) {
			continue
		}
		name := e.resources.names[dim]
		if name == corev1.ResourceEphemeralStorage {
			text += fmt.Sprintf("; its ephemeral storage is what kubelet leaves of a %s disk", e.resources.format(dim, o.capacity().at(dim)))
		}
		// A type without disks lacks both resources, and the hint is given once.
		if name == resourceLocalBytes {
			text += "; " + localVolumeHint
		}
		if class := e.snapshot.Devices.ClassOf(name); class != "" {
			text += fmt.Sprintf("; %s can come from the DeviceClass %s, so %s", name, class, declareDevices)
		}
		if hint := p.Hints[string(name)]; hint != "" {
			text += "; " + hint
		}
		if p.Catalog != nil {
			text += clause(p.Catalog.LacksResource(name))
		}
		if name == catalog.ResourceNVIDIAGPU && n == 1 {
			text += e.describeGPUSlice(options)
		}
	}
	if !options.Filter(func(i int) bool { return e.inventory.options[i].overSize() }).Empty() {
		text += fmt.Sprintf("; the pool's perNode.maxVCPUs of %d rules out larger types", p.MaxVCPUsPerNode)
	}
	return text
}

// describeGPUSlice explains why a type with a fraction of a GPU does not count, if there is one among the options.
func (e *explainer) describeGPUSlice(options bitset.Set) string {
	for i := range options.All() {
		if t := e.inventory.options[i].Type; t.GPUSlice() {
			return "; as for " + t.Name + ", " + catalog.GPUSliceCure
		}
	}
	return ""
}

// clause returns text to append to a message, or "" if there is none.
func clause(text string) string {
	if text == "" {
		return ""
	}
	return "; " + text
}

// catalogLacks says so if the pool's catalog is why nothing meets a requirement, and otherwise returns "".
func catalogLacks(p *pool, r v1alpha1.Requirement) string {
	switch {
	case p.Catalog == nil:
		return ""
	case r.Operator == "In":
		return p.Catalog.LacksLabel(r.Key, r.Values)
	}
	return p.Catalog.LacksLabel(r.Key, nil)
}

// namesOtherPool reports whether the selector excludes the pool by name. It works for a pool that is not ready, which
// has no offerings to try the selector on.
func namesOtherPool(selector nodeSelector, p *scheduling.Pool) bool {
	excludes := func(r v1alpha1.Requirement) bool {
		return (r.Key == v1alpha1.LabelNodePool || r.Key == v1alpha1.LabelKarpenterNodePool) && !kube.Satisfies(r, p.Name, true)
	}
	return !slices.ContainsFunc(selector.terms, func(term []v1alpha1.Requirement) bool { return !slices.ContainsFunc(term, excludes) })
}

func (e *explainer) requirementsMet(pp *pendingPods, p *pool) int {
	met := 0
	for _, selector := range pp.ownFilter.selectors {
		for _, r := range slices.Concat(selector.terms...) {
			if e.inventory.labels.meeting(r).Meets(e.inventory.ofPool[p.index]) {
				met++
			}
		}
	}
	return met
}

// rejectByNeighbours continues reject with the options that suit the pod alone, and applies the constraints that
// involve other pods.
func (e *explainer) rejectByNeighbours(pp *pendingPods, p *pool, options bitset.Set, r *Refusal) (reason, detail string) {
	for d, daemon := range e.daemons {
		if why := e.clash(pp.group, daemon); why != "" {
			options = options.Minus(e.inventory.running[d])
			if options.Empty() {
				return daemonReason(pp, daemon), fmt.Sprintf("the DaemonSet %s runs on its nodes and %s", daemon.pod.Name, why)
			}
		}
	}
	if t := pp.unmetHostAffinity(&bin{node: isNew}); t != nil {
		return ReasonTopology, "the pod's " + t.String() + " needs such a pod on its node, and no node that has one can take it"
	}
	confined := ""
	for i := range pp.rules {
		rule, before := &pp.rules[i], options
		options = options.Filter(func(i int) bool { return rule.allowsNew(rule.domainCounter.ofOption[i]) })
		if options.Empty() {
			return ReasonTopology, "no offering is left by " + e.describeRule(rule)
		} else if !options.Covers(before) {
			confined = "; other offerings are ruled out by " + e.describeRule(rule)
		}
	}
	reason, detail = e.rejectFitting(pp, p, options, r)
	return reason, detail + confined
}

func daemonReason(pp *pendingPods, d *daemon) string {
	if slices.ContainsFunc(pp.ports, func(port hostPort) bool { return slices.ContainsFunc(d.ports, port.clashes) }) {
		return ReasonHostPort
	}
	return ReasonTopology
}

// rejectFitting continues reject with options that would do for the pod, and says why none of them can be launched.
func (e *explainer) rejectFitting(pp *pendingPods, p *pool, options bitset.Set, r *Refusal) (reason, detail string) {
	inv := e.inventory
	if first := options.Next(0); pp.placement != nil {
		options = options.Minus(inv.judge(pp.placement, options).denied)
		if options.Empty() {
			return ReasonPolicyDenied, fmt.Sprintf("every offering that fits is denied; the cheapest, %s, is %s",
				&inv.options[first], describeDenials(pp.placement.Denials(inv.labelled(first))))
		}
	}
	options = options.And(pp.compatible.Set)
	if options.Empty() {
		return ReasonSelector, "every offering that fits is ruled out by what a policy wrote into the pod when it was created; recreate the pod"
	}
	if first := &inv.options[options.Next(0)]; !options.Meets(inv.available) {
		return ReasonUnavailable, fmt.Sprintf("every offering that fits is unavailable; the cheapest, %s: %s", first, e.availability()(first))
	}
	options = options.And(inv.available)
	if options.Meets(pp.permitted.Set) {
		// This leaves out the specialised types that were set aside.
		options = options.And(pp.permitted.Set)
	}
	best, nearest := -1, blocker{}
	for i := range options.All() {
		// The nearest miss is the option that passes most of the launch limits' checks. Among those, it is the
		// smallest.
		found := e.limits.blockerOf(i, pp.addresses)
		if found.reason == "" {
			return ReasonMinValues, e.describeMinValues(pp, p, options)
		}
		order := []string{ReasonUnavailable, ReasonLimitReached, ReasonNoAddresses, ReasonPolicyDenied}
		if further := slices.Index(order, found.reason) - slices.Index(order, nearest.reason); further > 0 ||
			found == nearest && found.reason == ReasonLimitReached && inv.options[i].usage().of(found.limit.dim) < inv.options[best].usage().of(found.limit.dim) {
			best, nearest = i, found
		}
	}
	detail = e.describeBlocker(nearest, best, pp.addresses)
	switch dim := nearest.limit.dim; {
	case nearest.reason == ReasonPolicyDenied:
		r.Denials = addDenials(r.Denials, e.limits.verdict(best)...)
		return nearest.reason, fmt.Sprintf("the launch of %s is %s", &inv.options[best], detail)
	case nearest.reason == ReasonLimitReached && dim != dimNodes:
		detail += fmt.Sprintf(" (%s, the smallest that fits; the pod needs %s)", inv.options[best].Type.Name, e.resources.format(dim, pp.need.at(dim)))
	}
	return nearest.reason, detail
}

func (e *explainer) describeMinValues(pp *pendingPods, p *pool, options bitset.Set) string {
	// All of a node's alternatives must be in one cell, and within the launch limits.
	var best *labelValues
	for _, c := range pp.cells {
		short := e.inventory.shortOfValues(p, e.limits.affordable(options.And(c.options.Set)), pp.need)
		if short != nil && (best == nil || len(short.seen) > len(best.seen)) {
			best = short
		}
	}
	if best == nil {
		return "its minValues cannot be met within its limits by the offerings that fit the pod"
	}
	return fmt.Sprintf("it asks for minValues %d of %s, and the offerings that the pod can use have %d", best.least, best.key, len(best.seen))
}

// whatItHas names the first requirement that none of the options meets, and the values that they have for its key.
func (e *explainer) whatItHas(p *pool, options bitset.Set, selector nodeSelector) string {
	const mostNamed = 6
	if len(selector.terms) != 1 || options.Empty() {
		return ""
	}
	for _, r := range selector.terms[0] {
		if rest := options.And(e.inventory.labels.meeting(r)); !rest.Empty() {
			options = rest
			continue
		}
		if lacks := catalogLacks(p, r); lacks != "" {
			return clause(lacks)
		}
		if p.opens(r.Key) {
			open := slices.DeleteFunc(slices.Clone(p.Open), func(o v1alpha1.Requirement) bool { return o.Key != r.Key })
			return "; the pool requires " + describeRequirements(open)
		}
		var values []string
		for i := range options.All() {
			if value, ok := e.inventory.options[i].label(r.Key); ok {
				values = append(values, value)
			}
		}
		slices.Sort(values)
		values = slices.Compact(values)
		if len(values) == 0 {
			return "; its nodes have no label " + r.Key + wellknown.Hint(r.Key)
		}
		list := strings.Join(values, ", ") + " only"
		if len(values) > mostNamed {
			list = fmt.Sprintf("%s, and %d more", strings.Join(values[:mostNamed], ", "), len(values)-mostNamed)
		}
		return "; for " + r.Key + " it has " + list + settingBehind(p, r)
	}
	return ""
}

// settingBehind names the setting to change so that the pool would meet a pod's requirement. It may return "".
func settingBehind(p *pool, wanted v1alpha1.Requirement) string {
	own := slices.DeleteFunc(slices.Clone(p.Requirements), func(r v1alpha1.Requirement) bool { return r.Key != wanted.Key })
	allowed := slices.ContainsFunc(wanted.Values, func(value string) bool { return meetsAll(own, map[string]string{wanted.Key: value}) })
	switch {
	case len(own) > 0 && (wanted.Operator != "In" || !allowed):
		return "; the pool requires " + describeRequirements(own)
	case p.Hints[wanted.Key] != "":
		return "; " + p.Hints[wanted.Key]
	case len(p.Requirements) > 0 && nodespec.OfferingLabel(wanted.Key):
		return "; to allow more, widen the pool's requirements"
	}
	return ""
}

// nearestFit returns the cheapest of the options that cover the largest part of the need.
func (e *explainer) nearestFit(need vector, options bitset.Set) *option {
	var nearest *option
	best := math.Inf(-1)
	for i := range options.All() {
		o, parts := &e.inventory.options[i], 0.0
		for dim, n := range need {
			if n > 0 {
				parts += min(1, float64(o.room.free.at(dim))/float64(n))
			}
		}
		if o.overSize() {
			parts = -1
		}
		if parts > best {
			nearest, best = o, parts
		}
	}
	return nearest
}

func (e *explainer) describeRule(r *rule) string {
	const mostNamed = 8
	var counts []string
	for d, n := range r.domainCounter.counts {
		if n > 0 || r.kind == spread && r.counted(d) {
			counts = append(counts, fmt.Sprintf("%d in %s", n, e.domainName(r.domainCounter.partition, int32(d))))
		}
	}
	slices.SortFunc(counts, func(a, b string) int { return cmp.Compare(a[strings.Index(a, " "):], b[strings.Index(b, " "):]) })
	domains := len(counts)
	where := strings.Join(counts[:min(domains, mostNamed)], ", ")
	switch {
	case r.theirs:
		return fmt.Sprintf("other pods' %s, which has %s", r.term, where)
	case r.kind != podAntiAffinity && !slices.ContainsFunc(r.domainCounter.ofOption, func(d int32) bool { return d != absent }):
		return fmt.Sprintf("the pod's %s: no new node would have that label", r.term)
	case domains == 0:
		return fmt.Sprintf("the pod's %s, which finds no such pod", r.term)
	case r.kind == spread && domains < r.minDomains:
		return fmt.Sprintf("the pod's %s, which has %s: %d domains, fewer than minDomains", r.term, where, domains)
	}
	return fmt.Sprintf("the pod's %s, which has %s", r.term, where)
}
