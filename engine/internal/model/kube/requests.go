package kube

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/resource"
)

// Requests returns what kube-scheduler counts for a pod, in a new map: containers, init containers and sidecars,
// pod-level resources, overhead, and a resize in progress. A limit stands in for a missing request. The pod's slot is
// not included.
func Requests(pod *corev1.Pod) corev1.ResourceList {
	return RequestsWithDefaults(pod, nil)
}

// RequestsWithDefaults is Requests after the defaults that admission would take from the namespace's LimitRanges.
func RequestsWithDefaults(pod *corev1.Pod, defaults corev1.ResourceList) corev1.ResourceList {
	if onlyContainers(pod) {
		// Most pods are like this, and a large cluster has tens of thousands to add up.
		sum := make(corev1.ResourceList, 2)
		addRequests(sum, pod.Spec.Overhead)
		for i := range pod.Spec.Containers {
			own := &pod.Spec.Containers[i].Resources
			addRequests(sum, Filled(Filled(own.Requests, own.Limits), defaults))
		}
		return sum
	}
	admitted := &corev1.Pod{Status: pod.Status, Spec: corev1.PodSpec{
		Containers:     withDefaultRequests(pod.Spec.Containers, defaults),
		InitContainers: withDefaultRequests(pod.Spec.InitContainers, defaults),
		Overhead:       pod.Spec.Overhead,
		Resources:      pod.Spec.Resources,
	}}
	if own := pod.Spec.Resources; own != nil && len(own.Limits) > 0 {
		// A pod-level limit becomes the request only where no container asks for that resource.
		asked := resource.AggregateContainerRequests(admitted, resource.PodResourcesOptions{})
		limits := maps.Clone(own.Limits)
		maps.DeleteFunc(limits, func(name corev1.ResourceName, _ apiresource.Quantity) bool {
			_, ok := asked[name]
			return ok && (name == corev1.ResourceCPU || name == corev1.ResourceMemory)
		})
		admitted.Spec.Resources = &corev1.ResourceRequirements{Requests: Filled(own.Requests, limits)}
	}
	resizing := Resizing(pod)
	return resource.PodRequests(admitted, resource.PodResourcesOptions{UseStatusResources: resizing, InPlacePodLevelResourcesVerticalScalingEnabled: resizing})
}

// CoresAndBytes returns the CPU and the memory of Requests. For most pods it allocates nothing.
func CoresAndBytes(pod *corev1.Pod) (cores, bytes float64) {
	add := func(list corev1.ResourceList) {
		cpu, memory := list[corev1.ResourceCPU], list[corev1.ResourceMemory]
		cores, bytes = cores+cpu.AsApproximateFloat64(), bytes+memory.AsApproximateFloat64()
	}
	if !onlyContainers(pod) {
		add(Requests(pod))
		return cores, bytes
	}
	add(pod.Spec.Overhead)
	for i := range pod.Spec.Containers {
		own := &pod.Spec.Containers[i].Resources
		add(Filled(own.Requests, own.Limits))
	}
	return cores, bytes
}

// onlyContainers reports whether a pod's requests are the plain sum of its containers' and its overhead.
func onlyContainers(pod *corev1.Pod) bool {
	return len(pod.Spec.InitContainers) == 0 && pod.Spec.Resources == nil && !Resizing(pod)
}

func addRequests(sum, more corev1.ResourceList) {
	for name, quantity := range more {
		total := sum[name]
		total.Add(quantity)
		sum[name] = total
	}
}

// Resizing reports whether kubelet may hold other amounts for the pod than its spec asks for.
func Resizing(pod *corev1.Pod) bool {
	differ := func(containers []corev1.Container, statuses []corev1.ContainerStatus) bool {
		for i := range statuses {
			status := &statuses[i]
			for c := range containers {
				asked := containers[c].Resources.Requests
				if containers[c].Name == status.Name && (otherThan(asked, status.AllocatedResources) || status.Resources != nil && otherThan(asked, status.Resources.Requests)) {
					return true
				}
			}
		}
		return false
	}
	return pod.Spec.Resources != nil && pod.Status.Resources != nil ||
		differ(pod.Spec.Containers, pod.Status.ContainerStatuses) || differ(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
}

// otherThan looks at CPU and memory, since nothing else can be resized.
func otherThan(asked, held corev1.ResourceList) bool {
	return held != nil && (!asked[corev1.ResourceCPU].Equal(held[corev1.ResourceCPU]) || !asked[corev1.ResourceMemory].Equal(held[corev1.ResourceMemory]))
}

// withDefaultRequests copies the containers only when one of them lacks a request.
func withDefaultRequests(containers []corev1.Container, defaults corev1.ResourceList) []corev1.Container {
	copied := false
	for i := range containers {
		own := containers[i].Resources
		requests := Filled(Filled(own.Requests, own.Limits), defaults)
		if len(requests) == len(own.Requests) {
			continue
		}
		if !copied {
			containers, copied = slices.Clone(containers), true
		}
		containers[i].Resources.Requests = requests
	}
	return containers
}

// Filled returns list with its missing entries taken from defaults. It returns list itself when none is missing.
func Filled(list, defaults corev1.ResourceList) corev1.ResourceList {
	for name := range defaults {
		if _, ok := list[name]; !ok {
			merged := maps.Clone(defaults)
			maps.Copy(merged, list)
			return merged
		}
	}
	return list
}

// Sum adds up lists of resources into a new one.
func Sum(lists ...corev1.ResourceList) corev1.ResourceList {
	sum := corev1.ResourceList{}
	for _, list := range lists {
		for name, quantity := range list {
			total := sum[name]
			total.Add(quantity)
			sum[name] = total
		}
	}
	return sum
}
