package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

const (
	labelCategory   = "karpenter.k8s.aws/instance-category"
	labelGeneration = "karpenter.k8s.aws/instance-generation"
	mebibyte        = 1 << 20
)

var typeName = regexp.MustCompile(`^([a-z]+)\D*(\d*)`)

type catalogEntry struct {
	Name, Arch                        string
	VCPU, MemoryMiB, ENIs, IPv4PerENI int64
	Zones                             []string
	Prices                            map[string]float64
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func readCatalog(path string) ([]*cloudprovider.InstanceType, error) {
	var catalog struct{ InstanceTypes []catalogEntry }
	if err := readJSON(path, &catalog); err != nil {
		return nil, err
	}
	// The AWS provider registers its labels like this.
	karpenter.WellKnownLabels.Insert(labelCategory, labelGeneration)
	var all []*cloudprovider.InstanceType
	for _, entry := range catalog.InstanceTypes {
		if len(entry.Prices) > 0 && typeName.MatchString(entry.Name) {
			all = append(all, entry.instanceType())
		}
	}
	return all, nil
}

func among(key string, values ...string) *scheduling.Requirement {
	return scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...)
}

// instanceType has AL2023's default allocatable, as tools/check-plan computes it.
func (e catalogEntry) instanceType() *cloudprovider.InstanceType {
	pods := e.ENIs*(e.IPv4PerENI-1) + 2
	reservedCPU := 60 + 10*min(e.VCPU-1, 1) + 5*min(max(e.VCPU-2, 0), 2) + 5*max(e.VCPU-4, 0)/2
	memory := e.MemoryMiB
	if e.Arch == "arm64" {
		memory -= 64
	}
	memory -= int64(math.Ceil(0.075 * float64(memory)))
	parts := typeName.FindStringSubmatch(e.Name)
	capacityTypes := slices.Sorted(maps.Keys(e.Prices))
	t := &cloudprovider.InstanceType{
		Name: e.Name,
		Requirements: scheduling.NewRequirements(
			among(corev1.LabelInstanceTypeStable, e.Name), among(corev1.LabelArchStable, e.Arch), among(corev1.LabelOSStable, "linux"),
			among(corev1.LabelTopologyZone, e.Zones...), among(karpenter.CapacityTypeLabelKey, capacityTypes...),
			among(labelCategory, parts[1]), among(labelGeneration, cmp.Or(parts[2], "0"))),
		Capacity: amounts(1000*e.VCPU, memory),
		Overhead: &cloudprovider.InstanceTypeOverhead{KubeReserved: amounts(reservedCPU, 255+11*pods), EvictionThreshold: amounts(0, 100)},
	}
	t.Capacity[corev1.ResourcePods] = *resource.NewQuantity(pods, resource.DecimalSI)
	for _, zone := range e.Zones {
		for _, capacityType := range capacityTypes {
			t.Offerings = append(t.Offerings, &cloudprovider.Offering{
				Requirements: scheduling.NewRequirements(among(corev1.LabelTopologyZone, zone), among(karpenter.CapacityTypeLabelKey, capacityType)),
				Price:        e.Prices[capacityType], Available: true,
			})
		}
	}
	return t
}

func amounts(millicores, mib int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(millicores, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(mib*mebibyte, resource.BinarySI),
	}
}

type workload struct {
	pools         []*karpenter.NodePool
	daemons, pods []*corev1.Pod
}

func readWorkload(path string) (workload, error) {
	var w workload
	var list struct{ Items []json.RawMessage }
	if err := readJSON(path, &list); err != nil {
		return w, err
	}
	for i, item := range list.Items {
		if err := w.add(item); err != nil {
			return w, fmt.Errorf("reading item %d of %s: %w", i+1, path, err)
		}
	}
	return w, nil
}

func (w *workload) add(item json.RawMessage) error {
	var meta metav1.TypeMeta
	if err := json.Unmarshal(item, &meta); err != nil {
		return err
	}
	switch meta.Kind {
	case "NodePool":
		w.pools = append(w.pools, &karpenter.NodePool{})
		return json.Unmarshal(item, w.pools[len(w.pools)-1])
	case "DaemonSet", "Deployment":
		// A DaemonSet has all the fields that are read here, but for the replicas.
		var d appsv1.Deployment
		if err := json.Unmarshal(item, &d); err != nil {
			return err
		}
		if d.Spec.Replicas == nil {
			if meta.Kind == "DaemonSet" {
				w.daemons = append(w.daemons, replica(&d, 0))
			} else {
				w.pods = append(w.pods, replica(&d, 0))
			}
			return nil
		}
		for i := range int(*d.Spec.Replicas) {
			w.pods = append(w.pods, replica(&d, i))
		}
	}
	return nil
}

func replica(d *appsv1.Deployment, i int) *corev1.Pod {
	name := fmt.Sprintf("%s-%d", d.Name, i)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: d.Namespace, UID: types.UID(d.Namespace + "/" + name), Labels: d.Spec.Template.Labels},
		Spec:       *d.Spec.Template.Spec.DeepCopy(),
	}
}
