package offers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/overlay"
)

func input(t *testing.T, spec string) Input {
	t.Helper()
	toy, err := catalog.Load("../../model/catalog/testdata/toy-catalog.json")
	if err != nil {
		t.Fatal(err)
	}
	in := Input{Pool: &v1alpha1.NodePool{}, Class: &v1alpha1.NodeClass{}, Catalog: toy, Cluster: nodespec.Cluster{ServiceCIDR: "10.10.0.0/16"}}
	in.Pool.Name, in.Class.Name = "general", "default"
	if err := yaml.UnmarshalStrict([]byte(spec), &in.Pool.Spec); err != nil {
		t.Fatal(err)
	}
	return in
}

func requiring(requirements string) string {
	return "template: {spec: {requirements: [" + requirements + "]}}"
}

func build(t *testing.T, in Input) *Pool {
	t.Helper()
	pool, err := Build(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

func names(pool *Pool) string {
	var all []string
	for _, o := range pool.Offerings {
		all = append(all, fmt.Sprint(strings.TrimPrefix(o.Type.Name, "toy1."), "/", o.Zone, "/", o.CapacityType, "/", o.Price))
	}
	return strings.Join(all, " ")
}

func TestOfferingsFollowRequirementsAndPrices(t *testing.T) {
	in := input(t, `template: {metadata: {labels: {topology.kubernetes.io/zone: b}}, spec: {requirements: [
  {key: karpenter.k8s.aws/instance-cpu, operator: Lte, values: ["4"]}, {key: beta.kubernetes.io/arch, operator: In, values: [amd64]}]}}`)
	pool := build(t, in)
	if got, want := names(pool), "small/b/on-demand/0.1 small/b/spot/0.1 medium/b/on-demand/0.2 medium/b/spot/0.2"; got != want || !pool.SpotAtOnDemandPrice {
		t.Errorf("with no spot price: got %s, want %s", got, want)
	}

	in.Catalog.Type("toy1.medium").Prices["spot"] = 0.07
	if got, want := names(build(t, in)), "medium/b/spot/0.07 small/b/on-demand/0.1 medium/b/on-demand/0.2"; got != want {
		t.Errorf("with one spot price: got %s, want %s", got, want)
	}

	in.Catalog.Type("toy1.medium").SpotPrices = map[string]float64{"a": 0.05}
	in.Catalog.Type("toy1.small").Prices["on-demand"] = 0
	if got, want := names(build(t, in)), "medium/b/on-demand/0.2"; got != want {
		t.Errorf("with prices missing: got %s, want %s", got, want)
	}
}

func TestCostCountsDisksDiscountAndFixedCost(t *testing.T) {
	in := input(t, "pricing: {discountPercent: 30, fixedPerNodeHour: 0.02}")
	in.Class.Spec.BlockDeviceMappings = []v1alpha1.BlockDeviceMapping{{EBS: &v1alpha1.BlockDevice{VolumeSize: new(resource.MustParse("730Gi"))}}}
	pool := build(t, in)
	for capacityType, want := range map[string]float64{"on-demand": 0.07 + 0.08 + 0.02, "spot": 0.1 + 0.08 + 0.02} {
		if o := pool.Offering("toy1.small", "a", capacityType); math.Abs(o.Cost-want) > 1e-9 || o.Price != 0.1 {
			t.Errorf("%s: cost %v and price %v, want %v and 0.1", capacityType, o.Cost, o.Price, want)
		}
	}
}

func TestLabelsThatNoOfferingSets(t *testing.T) {
	in := input(t, requiring("{key: team, operator: In, values: [a]}, {key: tier, operator: In, values: [web, db]}, {key: node.kubernetes.io/instance-type, operator: Exists, minValues: 2}"))
	pool := build(t, in)
	labels := pool.Offerings[0].NodeLabels()
	if labels["team"] != "a" || labels["karpenter.sh/nodepool"] != "general" || len(pool.Open) != 1 || pool.Open[0].Key != "tier" || pool.MinValues[corev1.LabelInstanceTypeStable] != 2 {
		t.Errorf("labels %v, open %v, minValues %v", labels, pool.Open, pool.MinValues)
	}
	in.OmitKarpenterPoolLabel = true
	if _, ok := build(t, in).Offerings[0].Label("karpenter.sh/nodepool"); ok {
		t.Error("Karpenter's pool label is still there")
	}
}

func TestAnEmptyPoolSaysWhy(t *testing.T) {
	for want, in := range map[string]func(*Input){
		"ruled out by karpenter.k8s.aws/instance-cpu Gt [8]": func(in *Input) {
			*in = input(t, requiring(`{key: kubernetes.io/arch, operator: In, values: [amd64]}, {key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["8"]}`))
		},
		"has no such label in this catalog": func(in *Input) {
			*in = input(t, requiring("{key: karpenter.k8s.aws/instance-gpu-name, operator: Exists}"))
		},
		"NodeClass default is AL2023, which is Linux": func(in *Input) {
			*in = input(t, requiring("{key: kubernetes.io/os, operator: In, values: [windows]}"))
		},
		"instance-family In [c7g] has kubernetes.io/arch arm64, and so is ruled out by kubernetes.io/arch In [amd64]": func(in *Input) {
			*in = input(t, requiring(`{key: kubernetes.io/arch, operator: In, values: [amd64]},
				{key: karpenter.k8s.aws/instance-size, operator: In, values: [large]}, {key: karpenter.k8s.aws/instance-family, operator: In, values: [c7g]}`))
			in.Catalog = catalog.Embedded()
		},
		"ruled out by topology.kubernetes.io/zone In [d]; this catalog has only a, b, c": func(in *Input) {
			*in = input(t, requiring("{key: topology.kubernetes.io/zone, operator: In, values: [d]}"))
		},
		"has no subnet in an allowed zone": func(in *Input) { in.Zones = []string{"d"} },
		"select no image for amd64":        func(in *Input) { in.HasImage = func(string, string) bool { return false } },
	} {
		changed := input(t, "")
		in(&changed)
		if pool := build(t, changed); len(pool.Offerings) > 0 || !strings.Contains(pool.NotReady, want) {
			t.Errorf("got %q, want %q", pool.NotReady, want)
		}
	}
}

func TestThePlannerCountsOnWhatUserDataDeclares(t *testing.T) {
	in := input(t, requiring("{key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, m5a]}"))
	in.Catalog = catalog.Embedded()
	var asked []string
	in.Declare = func(_ context.Context, node nodespec.Node) (nodespec.Declared, error) {
		asked = append(asked, fmt.Sprint(*node.Kubelet.MaxPods, node.Kubelet.KubeReserved))
		return nodespec.Declared{
			Labels:  map[string]string{"team": "a", "kubernetes.io/arch": "s390x"},
			Taints:  []corev1.Taint{{Key: "mine", Effect: "NoSchedule"}, {Key: "karpenter.sh/unregistered", Effect: "NoExecute"}},
			Kubelet: v1alpha1.Kubelet{MaxPods: new(int32(7))}}, nil
	}
	pool := build(t, in)
	o := pool.Offering("m5.large", "us-east-1a", "on-demand")
	if len(asked) != 1 || o.Labels["team"] != "a" || o.Labels["kubernetes.io/arch"] != "amd64" || o.Allocatable.Pods().Value() != 7 || len(pool.Taints) != 1 {
		t.Errorf("asked %d times; labels %v, pods %v, taints %v", len(asked), o.Labels, o.Allocatable.Pods(), pool.Taints)
	}
	if node, _ := pool.Node("m5.large"); *node.Kubelet.MaxPods != 29 {
		t.Errorf("the request for user data has maxPods %d, which the user data itself declared", *node.Kubelet.MaxPods)
	}

	asked, in.Class.Spec.Plugins = nil, []v1alpha1.PluginReference{{Name: "mine"}}
	build(t, in)
	if distinct := slices.Compact(slices.Sorted(slices.Values(asked))); len(asked) != 8 || len(distinct) != 8 {
		t.Errorf("a user's plugin must see each of 8 sizes once, but saw %v", asked)
	}

	broken := errors.New("the plugin trapped")
	in.Declare = func(context.Context, nodespec.Node) (nodespec.Declared, error) { return nodespec.Declared{}, broken }
	if _, err := Build(t.Context(), in); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestObservedCapacityCorrectsTheEstimateBothWays(t *testing.T) {
	in := input(t, requiring("{key: node.kubernetes.io/instance-type, operator: In, values: [i4i.32xlarge]}"))
	in.Catalog = catalog.Embedded()
	for observed, want := range map[string]string{"": "989612Mi", "1015885Mi": "1007423Mi", "900000Mi": "891538Mi"} {
		in.Observed = func(string) (corev1.ResourceList, bool) {
			quantity, err := resource.ParseQuantity(observed)
			return corev1.ResourceList{"memory": quantity}, err == nil
		}
		if got := build(t, in).Offerings[0].Allocatable.Memory().String(); got != want {
			t.Errorf("having seen %q: got %s, want %s", observed, got, want)
		}
	}
}

func TestForNode(t *testing.T) {
	node := &corev1.Node{}
	node.Labels = map[string]string{"node.kubernetes.io/instance-type": "m5.large", "topology.kubernetes.io/zone": "us-east-1b", "eks.amazonaws.com/capacityType": "SPOT"}
	o := ForNode(catalog.Embedded(), node)
	if o.Zone != "us-east-1b" || o.CapacityType != "spot" || o.Price != 0.096 || o.Labels["karpenter.k8s.aws/instance-family"] != "m5" {
		t.Errorf("got %+v with labels %v", o, o.Labels)
	}
	if ForNode(catalog.Embedded(), &corev1.Node{}) != nil {
		t.Error("a node of unknown type has an offering")
	}
}

func TestPoolsThatShareOfferingsGetWhatTheyWouldAlone(t *testing.T) {
	cache, first := &Cache{}, input(t, "")
	first.Cache = cache
	base := build(t, first)
	for spec, shares := range map[string]bool{
		"template: {metadata: {labels: {team: b}}, spec: {taints: [{key: b, effect: NoSchedule}]}}": true,
		requiring("{key: topology.kubernetes.io/zone, operator: In, values: [b]}"):                  true,
		"template: {spec: {kubelet: {maxPods: 7}}}":                                                 false,
		"pricing: {discountPercent: 30}":                                                            false,
	} {
		in := input(t, spec)
		in.Pool.Name, in.Class.Name, in.Catalog = "other", "another", first.Catalog
		alone := build(t, in)
		in.Cache = cache
		shared := build(t, in)
		if !reflect.DeepEqual(shared.OwnOfferings(), alone.Offerings) {
			t.Errorf("%s: the shared offerings differ from the pool's own", spec)
		}
		if got := slices.Contains(base.Offerings, shared.Offerings[0]); got != shares {
			t.Errorf("%s: shares is %t, want %t", spec, got, shares)
		}
		if o := shared.Offering("toy1.small", "b", "spot"); o.Pool != "other" || o.Labels[v1alpha1.LabelNodeClass] != "another" {
			t.Errorf("%s: an offering has the pool %q and the labels %v", spec, o.Pool, o.Labels)
		}
	}
}

func TestOverlaysChangeOnlyThePoolsThatTheySelect(t *testing.T) {
	in := input(t, "")
	in.Cache = &Cache{}
	in.Overlays = overlay.NewSet([]*v1alpha1.NodeOverlay{{Spec: v1alpha1.NodeOverlaySpec{
		Requirements: []v1alpha1.Requirement{{Key: v1alpha1.LabelNodePool, Operator: "In", Values: []string{"general"}}},
		Price:        "5", Capacity: corev1.ResourceList{"example.com/fuse": resource.MustParse("2")},
	}}})
	selected := build(t, in).Offerings[0]
	in.Pool = &v1alpha1.NodePool{}
	in.Pool.Name = "other"
	other := build(t, in).Offerings[0]
	if _, has := selected.Allocatable["example.com/fuse"]; !has || selected.Cost < 5 || selected.Price != other.Price {
		t.Errorf("the selected pool has %+v with %v", selected, selected.Allocatable)
	}
	if _, has := other.Allocatable["example.com/fuse"]; has || other.Cost >= 5 {
		t.Errorf("the other pool has %+v with %v", other, other.Allocatable)
	}
}

func TestAPluginThatAsksAboutTheTypeIsAskedForEachType(t *testing.T) {
	in := input(t, requiring("{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, m5a.large]}"))
	in.Catalog, in.Class.Spec.Plugins = catalog.Embedded(), []v1alpha1.PluginReference{{Name: "mine"}}
	in.Declare = func(_ context.Context, node nodespec.Node) (nodespec.Declared, error) {
		gibibytes := map[string]int64{"m5.large": 730, "m5a.large": 73}[node.Type.Name]
		return nodespec.Declared{PerType: true, DiskGiB: map[string]int64{"/dev/xvda": gibibytes}, Warnings: []string{"careful"}}, nil
	}
	pool := build(t, in)
	for name, want := range map[string]float64{"m5.large": 0.08, "m5a.large": 0.008} {
		if o := pool.Offering(name, "us-east-1a", "on-demand"); math.Abs(o.Cost-o.Price-want) > 1e-9 {
			t.Errorf("the disk of %s costs %v, want %v", name, o.Cost-o.Price, want)
		}
	}
	if got := pool.Declared("m5a.large").DiskGiB["/dev/xvda"]; got != 73 || fmt.Sprint(pool.Warnings) != "[careful]" {
		t.Errorf("got a disk of %d GiB and the warnings %v", got, pool.Warnings)
	}
}
