package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/adapter/crd"
	"purlin.dev/purlin/engine/internal/command/manifest"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/launchspec"
	"purlin.dev/purlin/engine/internal/model/offers"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

const defaultName = "default"

// nodePools returns the input's pools. If the input has none, it returns a default pool.
func (s *session) nodePools() []*v1alpha1.NodePool {
	if pools := manifest.All[*v1alpha1.NodePool](s.input); len(pools) > 0 {
		return pools
	}
	pool := &v1alpha1.NodePool{}
	pool.Name = defaultName
	spec := &pool.Spec.Template.Spec
	spec.NodeClassRef.Name = defaultName
	if classes := manifest.All[*v1alpha1.NodeClass](s.input); len(classes) > 0 && named(classes, defaultName) == nil {
		spec.NodeClassRef.Name = classes[0].Name
	}
	spec.Requirements = []v1alpha1.Requirement{
		{Key: v1alpha1.LabelCapacityType, Operator: "In", Values: []string{v1alpha1.CapacityOnDemand}},
		{Key: corev1.LabelArchStable, Operator: "In", Values: []string{"amd64"}},
	}
	usual := []string{"c", "m", "r"}
	if !slices.ContainsFunc(s.catalog.InstanceTypes, func(t *catalog.InstanceType) bool {
		_, category, _, _ := t.Parts()
		return slices.Contains(usual, category)
	}) {
		s.note("no NodePool in the input: assuming one of all on-demand amd64 types, since the catalog has no c, m or r type")
		return []*v1alpha1.NodePool{pool}
	}
	spec.Requirements = append(spec.Requirements,
		v1alpha1.Requirement{Key: v1alpha1.LabelInstancePrefix + "category", Operator: "In", Values: usual},
		v1alpha1.Requirement{Key: v1alpha1.LabelInstancePrefix + "generation", Operator: "Gt", Values: []string{"2"}})
	s.note("no NodePool in the input: assuming one of on-demand amd64 c, m and r types above generation 2")
	return []*v1alpha1.NodePool{pool}
}

// classOf returns a pool's class. When the input has no class at all, it assumes one.
func (s *session) classOf(pool *v1alpha1.NodePool) (*v1alpha1.NodeClass, error) {
	classes, name := manifest.All[*v1alpha1.NodeClass](s.input), pool.Spec.Template.Spec.NodeClassRef.Name
	if class := named(classes, name); class != nil {
		return class, nil
	}
	if len(classes) > 0 {
		return nil, fmt.Errorf("spec.template.spec.nodeClassRef.name: the input has no NodeClass %q%s", name, suggestion(name, names(classes)))
	}
	s.note("no NodeClass in the input: assuming AL2023 with its default disk")
	class := &v1alpha1.NodeClass{}
	class.Name = name
	return class, nil
}

func suggestion(word string, choices []string) string {
	if hint := crd.Suggest(word, choices); hint != "" {
		return hint
	}
	return "; it has " + few(choices)
}

// pools resolves every pool against the catalog.
func (s *session) pools(ctx context.Context) ([]*fleet.Pool, error) {
	var pools []*fleet.Pool
	var offered []*scheduling.Pool
	var faults []error
	observed := s.observedCapacity()
	s.selectReservations()
	for _, pool := range s.nodePools() {
		faults = append(faults, s.checkKeys(pool))
		built, err := s.build(ctx, pool, observed)
		if err != nil && (pool.CreationTimestamp.IsZero() || ctx.Err() != nil) {
			faults = append(faults, fmt.Errorf("%s: %w", s.input.Place(pool), err))
			continue
		}
		if err != nil {
			// This pool comes from a cluster, where one broken pool does not stop the others.
			built = &offers.Pool{Pool: &scheduling.Pool{Name: pool.Name, NotReady: err.Error()}}
		}
		if built.NotReady != "" {
			s.note("pool %s can launch nothing: %s", pool.Name, built.NotReady)
		}
		for _, warning := range built.Warnings {
			s.note("pool %s: %s", pool.Name, warning)
		}
		if built.SpotAtOnDemandPrice {
			s.note("the catalog has no spot prices, so spot is offered at the on-demand price")
		}
		// A class that is missing has already made the pool a fault, or not ready.
		class, _ := s.classOf(pool)
		pools = append(pools, &fleet.Pool{Object: pool, Class: class, Offers: built, NotReady: built.NotReady})
		offered = append(offered, built.Pool)
	}
	s.noteOverlays(offered)
	return pools, errors.Join(faults...)
}

func (s *session) build(ctx context.Context, pool *v1alpha1.NodePool, observed map[string]corev1.ResourceList) (*offers.Pool, error) {
	class, err := s.classOf(pool)
	if err != nil {
		return nil, err
	}
	if omitted := class.Annotations[v1alpha1.AnnotationOmittedPlugins]; omitted != "" && len(class.Spec.Plugins) == 0 {
		s.missingPlugins[pool.Name] = strings.Split(omitted, ",")
		s.note("NodeClass %s: planned without its user data, since a snapshot leaves out its plugins (%s); give the class with another -f, and their modules with --plugin", class.Name, omitted)
	}
	if missing := s.pluginsWithoutModules(class); len(missing) > 0 {
		s.missingPlugins[pool.Name] = missing
		s.note("NodeClass %s: planned without its user data, since no --plugin NAME=FILE.wasm gives %s", class.Name, few(missing))
		class = class.DeepCopy()
		class.Spec.UserData, class.Spec.Plugins = "", nil
	}
	for _, note := range launchspec.OfflineNotes(class) {
		s.note("NodeClass %s: %s", class.Name, note)
	}
	in := offers.NewInput(pool, class, s.catalog, s.cluster(Facts{}, pool, class), s.renderer.Declared)
	in.Cache, in.Overlays = &s.offerings, s.overlays
	in.Observed = func(instanceType string) (corev1.ResourceList, bool) {
		capacity, ok := observed[instanceType]
		return capacity, ok
	}
	return offers.Build(ctx, in)
}

func (s *session) pluginsWithoutModules(class *v1alpha1.NodeClass) []string {
	var missing []string
	for _, plugin := range class.Spec.Plugins {
		if s.source.Plugins[plugin.Name] == "" {
			missing = append(missing, plugin.Name)
		}
	}
	return missing
}

// observedCapacity gives, by instance type, the least memory that any of the input's nodes reports.
func (s *session) observedCapacity() map[string]corev1.ResourceList {
	observed := map[string]corev1.ResourceList{}
	for _, node := range manifest.All[*corev1.Node](s.input) {
		t, memory := s.catalog.Type(node.Labels[corev1.LabelInstanceTypeStable]), node.Status.Capacity.Memory()
		// A real node never reports all of its type's listed memory, so a node that does was written by hand.
		if t == nil || memory.IsZero() || memory.Value() >= t.MemoryMiB<<20 {
			continue
		}
		if least, ok := observed[t.Name]; !ok || memory.Cmp(*least.Memory()) < 0 {
			observed[t.Name] = corev1.ResourceList{corev1.ResourceMemory: *memory}
		}
	}
	return observed
}

// few lists the first few names, and counts the rest.
func few(names []string) string { return kube.FirstOf(3, names) }
