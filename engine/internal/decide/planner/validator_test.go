package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// world is a naive model of kube-scheduler's filters, which shares no code with the planner. All nodes, planned ones
// included, are there from the start.
type world struct {
	scheduling.Snapshot
	hosts     []*host
	selectors map[*metav1.LabelSelector]labels.Selector
}

type host struct {
	corev1.Node
	given *scheduling.Node
	pods  []*corev1.Pod
}

type binding struct {
	pod  scheduling.Pod
	host *host
}

// validate checks a plan, with each new node launched as pick chooses, or as planned if that is nil.
func validate(s scheduling.Snapshot, request Request, plan Plan, pick func(*NewNode) *scheduling.Offering) error {
	w, bindings, err := launch(s, request, plan, pick)
	if err != nil {
		return err
	}
	seen := map[string]int{}
	for _, b := range bindings {
		seen[b.pod.Name]++
	}
	for _, r := range plan.Unschedulable {
		for _, pod := range r.Pods {
			seen[pod.Name]++
		}
	}
	for _, pod := range request.Pods {
		if seen[pod.Name] != 1 {
			return fmt.Errorf("%s is in the plan %d times", pod.Name, seen[pod.Name])
		}
	}
	for _, n := range plan.Nodes {
		for key, least := range w.pool(n.Offering).MinValues {
			values := map[string]bool{n.Offering.NodeLabels()[key]: true}
			for _, o := range n.Alternatives {
				values[o.NodeLabels()[key]] = true
			}
			if len(values) < least && !request.Quick {
				return fmt.Errorf("%s keeps %d values of %s", n.Name, len(values), key)
			}
		}
	}
	return w.bindInSomeOrder(bindings)
}

func (w *world) pool(o *scheduling.Offering) *scheduling.Pool {
	return w.Pools[slices.IndexFunc(w.Pools, func(p *scheduling.Pool) bool { return p.Name == o.Pool })]
}

func launch(s scheduling.Snapshot, request Request, plan Plan, pick func(*NewNode) *scheduling.Offering) (*world, []binding, error) {
	w := &world{Snapshot: s, selectors: map[*metav1.LabelSelector]labels.Selector{}}
	var bindings []binding
	for _, n := range s.Nodes {
		if slices.Contains(request.Without, n.Name) {
			continue
		}
		h := w.addHost(n)
		for _, a := range plan.Existing {
			for _, pod := range a.Pods {
				if a.Node == n.Name {
					bindings = append(bindings, binding{pod, h})
				}
			}
		}
	}
	for _, n := range plan.Nodes {
		o := n.Offering
		if pick != nil {
			o = pick(n)
		}
		h, err := w.launch(n.Name, o, n.Labels, n.Pods)
		if err != nil {
			return nil, nil, fmt.Errorf("%s as %s: %w", n.Name, offeringNames(o), err)
		}
		for _, pod := range n.Pods {
			bindings = append(bindings, binding{pod, h})
		}
	}
	return w, bindings, nil
}

func (w *world) addHost(n *scheduling.Node) *host {
	h := &host{given: n, Node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: maps.Clone(n.Labels)}}}
	h.Labels["topology.ebs.csi.aws.com/zone"], h.Labels["beta.kubernetes.io/arch"] = n.Labels[zoneKey], n.Labels[corev1.LabelArchStable]
	for _, pod := range n.Pods {
		h.pods = append(h.pods, pod.Object)
	}
	for _, d := range w.DaemonSets {
		pod := &corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}
		if n.Booting && h.matches(pod) && h.tolerated(pod) && !slices.ContainsFunc(h.pods, func(p *corev1.Pod) bool { return p.Labels["app"] == d.Name }) {
			h.pods = append(h.pods, pod)
		}
	}
	w.hosts = append(w.hosts, h)
	return h
}

// launch adds a node if pool, limits, subnet and policies allow it for the pods.
func (w *world) launch(name string, o *scheduling.Offering, open map[string]string, pods []scheduling.Pod) (*host, error) {
	pool := w.pool(o)
	if !slices.Contains(pool.Offerings, o) || pool.NotReady != "" || w.Unavailable != nil && w.Unavailable(o) != "" {
		return nil, errors.New("not for sale")
	}
	fleet, used := scheduling.Fleet{}, corev1.ResourceList{}
	add := func(capacity corev1.ResourceList) {
		addTo(used, capacity)
		addTo(used, corev1.ResourceList{"nodes": *resource.NewQuantity(1, "")})
	}
	for _, h := range w.hosts {
		if h.given.Pool == pool.Name {
			add(h.given.Capacity)
		}
		if h.given.Pool != "" {
			fleet.Nodes, fleet.PricePerHour, fleet.VCPU = fleet.Nodes+1, fleet.PricePerHour+h.given.Price, fleet.VCPU+h.given.Capacity.Cpu().Value()
		}
	}
	add(o.Capacity)
	for name, most := range pool.Limits {
		if _, has := o.Capacity[name]; most.Cmp(used[name]) < 0 && (has || name == "nodes") {
			return nil, fmt.Errorf("over the limit on %s", name)
		}
	}
	if w.Policies != nil && w.Policies.GatesLaunches() && scheduling.Denied(w.Policies.Launch(o, "", fleet)) {
		return nil, errors.New("denied by a launch policy")
	}
	for _, pod := range pods {
		if w.Policies != nil && scheduling.Denied(w.Policies.Pod(pod.Object, nil, nil).Denials) {
			return nil, errors.New("denied by an affinity policy")
		}
	}
	n := booting(nodeOf(name, o))
	n.Taints, n.Labels[v1alpha1.LabelInitialized] = pool.Taints, "true"
	maps.Copy(n.Labels, open)
	h := w.addHost(n)
	if subnet, ok := w.Subnets[pool.Name][o.Zone]; ok {
		w.Subnets = maps.Clone(w.Subnets)
		if subnet.FreeAddresses--; o.PodsUseAddresses {
			subnet.FreeAddresses -= len(h.pods) + len(pods)
		}
		for name, zones := range w.Subnets {
			if zones[o.Zone].ID == subnet.ID {
				w.Subnets[name] = maps.Clone(zones)
				w.Subnets[name][o.Zone] = subnet
			}
		}
		if subnet.FreeAddresses < 0 {
			return nil, errors.New("out of addresses")
		}
	}
	return h, nil
}

func addTo(sum, list corev1.ResourceList) {
	for name, quantity := range list {
		total := sum[name].DeepCopy()
		total.Add(quantity)
		sum[name] = total
	}
}

// bindInSomeOrder searches for an order in which every binding passes the filters, and leaves the pods bound.
func (w *world) bindInSomeOrder(bindings []binding) error {
	const maxDeadEnds = 20000
	var last error
	done := make([]byte, len(bindings))
	deadEnds := map[string]bool{}
	var bind func(left int) bool
	bind = func(left int) bool {
		if left == 0 {
			return true
		}
		if deadEnds[string(done)] || len(deadEnds) > maxDeadEnds {
			return false
		}
		tried := map[[2]any]bool{}
		for i, b := range bindings {
			if alike := [2]any{b.pod.Object, b.host}; done[i] == 0 && !tried[alike] {
				tried[alike] = true
				if why := w.refuses(b.pod, b.host); why != "" {
					last = fmt.Errorf("in no order do all pods pass; for one, %s on %s: %s", b.pod.Name, b.host.Name, why)
					continue
				}
				done[i], b.host.pods = 1, append(b.host.pods, b.pod.Object)
				if bind(left - 1) {
					return true
				}
				done[i], b.host.pods = 0, b.host.pods[:len(b.host.pods)-1]
			}
		}
		deadEnds[string(done)] = true
		return false
	}
	if bind(len(bindings)) {
		return nil
	}
	if len(deadEnds) > maxDeadEnds {
		return fmt.Errorf("gave up after %d dead ends, so the plan may yet be valid: %w", maxDeadEnds, last)
	}
	return last
}

func (h *host) matches(pod *corev1.Pod) bool {
	ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(&h.Node)
	return ok
}

func (h *host) tolerated(pod *corev1.Pod) bool {
	hard := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	_, found := schedulinghelper.FindMatchingUntoleratedTaint(logr.Discard(), h.given.Taints, pod.Spec.Tolerations, hard, true)
	return !found
}

func (w *world) refuses(given scheduling.Pod, h *host) string {
	pod := given.Object
	switch {
	case h.given.Unschedulable || slices.Contains(given.Avoid, h.Name):
		return "closed"
	case !h.matches(pod) || !h.tolerated(pod):
		return "labels or taints"
	case !w.hasRoom(pod, h):
		return "resources"
	case portsClash(pod, h):
		return "host ports"
	case !w.volumesReach(pod, h):
		return "volume topology"
	case !w.affinityHolds(pod, h):
		return "pod affinity"
	case !w.antiAffinityHolds(pod, h):
		return "pod anti-affinity"
	case given.Planned != h.Name && !w.spreadHolds(pod, h):
		return "spread"
	}
	if w.Policies != nil && h.given.Offering != nil {
		if placement := w.Policies.Pod(pod, nil, nil).Placement; placement != nil && scheduling.Denied(placement.Denials(h.given.Offering)) {
			return "placement policy"
		}
	}
	return ""
}

func (w *world) hasRoom(pod *corev1.Pod, h *host) bool {
	asks := func(p *corev1.Pod) corev1.ResourceList {
		list := resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{})
		list["pods"], list["volumes"] = *resource.NewQuantity(1, ""), *resource.NewQuantity(int64(len(p.Spec.Volumes)), "")
		return list
	}
	used, room := asks(pod), maps.Clone(h.given.Allocatable)
	room["volumes"] = *resource.NewQuantity(int64(cmp.Or(h.given.VolumeLimit, 25)), "")
	for _, other := range h.pods {
		addTo(used, asks(other))
	}
	for name, quantity := range asks(pod) {
		if have := room[name]; !quantity.IsZero() && have.Cmp(used[name]) < 0 {
			return false
		}
	}
	return true
}

func portsClash(pod *corev1.Pod, h *host) bool {
	for _, other := range h.pods {
		for _, a := range pod.Spec.Containers[0].Ports {
			for _, b := range other.Spec.Containers[0].Ports {
				if a.HostPort != 0 && a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || a.HostIP == "" || b.HostIP == "") {
					return true
				}
			}
		}
	}
	return false
}

func (w *world) volumesReach(pod *corev1.Pod, h *host) bool {
	for _, volume := range pod.Spec.Volumes {
		for _, pv := range w.Volumes {
			if volume.PersistentVolumeClaim != nil && pv.Name == "pv-"+volume.PersistentVolumeClaim.ClaimName {
				if ok, _ := schedulinghelper.MatchNodeSelectorTerms(&h.Node, pv.Spec.NodeAffinity.Required); !ok {
					return false
				}
			}
		}
	}
	return true
}

func (w *world) selector(given *metav1.LabelSelector, owner *corev1.Pod, same, different []string) labels.Selector {
	if w.selectors[given] == nil {
		w.selectors[given], _ = metav1.LabelSelectorAsSelector(given)
	}
	selector := w.selectors[given]
	for operator, keys := range map[selection.Operator][]string{selection.In: same, selection.NotIn: different} {
		for _, key := range keys {
			if value, ok := owner.Labels[key]; ok {
				r, _ := labels.NewRequirement(key, operator, []string{value})
				selector = selector.Add(*r)
			}
		}
	}
	return selector
}

func (w *world) selects(term corev1.PodAffinityTerm, owner, pod *corev1.Pod) bool {
	namespace := labels.Set{corev1.LabelMetadataName: pod.Namespace}
	for _, n := range w.Namespaces {
		if n.Name == pod.Namespace {
			maps.Copy(namespace, n.Labels)
		}
	}
	inScope := slices.Contains(term.Namespaces, pod.Namespace) || w.selector(term.NamespaceSelector, owner, nil, nil).Matches(namespace) ||
		len(term.Namespaces) == 0 && term.NamespaceSelector == nil && owner.Namespace == pod.Namespace
	return inScope && w.selector(term.LabelSelector, owner, term.MatchLabelKeys, term.MismatchLabelKeys).Matches(labels.Set(pod.Labels))
}

func sameDomain(key string, a, b *host) bool {
	value, ok := a.Labels[key]
	return ok && value == b.Labels[key]
}

func (w *world) affinityHolds(pod *corev1.Pod, h *host) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return true
	}
	terms := pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	matchesAll := func(other *corev1.Pod) bool {
		return !slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return !w.selects(t, pod, other) })
	}
	met, anywhere := true, false
	for _, term := range terms {
		if _, ok := h.Labels[term.TopologyKey]; !ok {
			return false
		}
		here := false
		for _, other := range w.hosts {
			if _, ok := other.Labels[term.TopologyKey]; ok && slices.ContainsFunc(other.pods, matchesAll) {
				anywhere, here = true, here || sameDomain(term.TopologyKey, h, other)
			}
		}
		met = met && here
	}
	return met || !anywhere && matchesAll(pod)
}

func (w *world) antiAffinityHolds(pod *corev1.Pod, h *host) bool {
	repels := func(owner, other *corev1.Pod, there *host) bool {
		if owner.Spec.Affinity == nil || owner.Spec.Affinity.PodAntiAffinity == nil {
			return false
		}
		return slices.ContainsFunc(owner.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(t corev1.PodAffinityTerm) bool {
			return sameDomain(t.TopologyKey, h, there) && w.selects(t, owner, other)
		})
	}
	for _, there := range w.hosts {
		for _, other := range there.pods {
			if repels(pod, other, there) || repels(other, pod, there) {
				return false
			}
		}
	}
	return true
}

func (w *world) spreadHolds(pod *corev1.Pod, h *host) bool {
	hard := slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.ScheduleAnyway
	})
	hasKeys := func(h *host) bool {
		return !slices.ContainsFunc(hard, func(c corev1.TopologySpreadConstraint) bool { return h.Labels[c.TopologyKey] == "" })
	}
	for _, c := range hard {
		selector := w.selector(c.LabelSelector, pod, c.MatchLabelKeys, nil)
		counts := map[string]int{}
		for _, other := range w.hosts {
			if !hasKeys(other) || ptr.Deref(c.NodeAffinityPolicy, "Honor") == "Honor" && !other.matches(pod) ||
				ptr.Deref(c.NodeTaintsPolicy, "Ignore") == "Honor" && !other.tolerated(pod) {
				continue
			}
			counts[other.Labels[c.TopologyKey]] += 0
			for _, p := range other.pods {
				if p.Namespace == pod.Namespace && p.DeletionTimestamp == nil && !selector.Empty() && selector.Matches(labels.Set(p.Labels)) {
					counts[other.Labels[c.TopologyKey]]++
				}
			}
		}
		least, here := math.MaxInt32, counts[h.Labels[c.TopologyKey]]
		for _, n := range counts {
			least = min(least, n)
		}
		if len(counts) < int(ptr.Deref(c.MinDomains, 1)) {
			least = 0
		}
		if selector.Matches(labels.Set(pod.Labels)) {
			here++
		}
		if !hasKeys(h) || here-least > int(c.MaxSkew) {
			return false
		}
	}
	return true
}
