package main

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	toolscache "k8s.io/client-go/tools/cache"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

// startOnEC2 starts a cluster with the real catalog, a class named default, and subnets that do not run out.
func startOnEC2(ctx context.Context) (*harness.Cluster, error) {
	return startOnEC2With(ctx, harness.Options{})
}

func startOnEC2With(ctx context.Context, options harness.Options) (*harness.Cluster, error) {
	types, err := awssim.EC2Catalog()
	if err != nil {
		return nil, err
	}
	options.Cloud.Catalog = types
	c, err := harness.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, subnet := range c.Cloud.Subnets() {
		c.Cloud.SetFreeAddresses(subnet.ID, 60000)
	}
	if err := c.Client.Create(ctx, harness.Class("default")); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// createWorkload creates a workload file's controllers, and a pool with its pool's requirements that never consolidates.
func createWorkload(ctx context.Context, c *harness.Cluster, path string) (pods int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	var list unstructured.UnstructuredList
	if err := json.Unmarshal(text, &list); err != nil {
		return 0, err
	}
	for _, item := range list.Items {
		switch item.GetKind() {
		case "NodePool":
			var theirs v1alpha1.NodePool
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &theirs); err != nil {
				return 0, err
			}
			pool := harness.Pool(item.GetName(), "default")
			pool.Spec.Template.Spec.Requirements = theirs.Spec.Template.Spec.Requirements
			err = c.Client.Create(ctx, pool)
		case "Deployment", "DaemonSet":
			replicas, _, _ := unstructured.NestedInt64(item.Object, "spec", "replicas")
			pods += int(replicas)
			err = c.Client.Create(ctx, &item)
		}
		if err != nil {
			return 0, err
		}
	}
	return pods, nil
}

// podTimes holds when each pod, but for DaemonSets', was first seen unschedulable and first seen Ready.
type podTimes struct {
	mu                   sync.Mutex
	unschedulable, ready map[string]time.Time
}

func (p *podTimes) count(times map[string]time.Time) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(times)
}

func (p *podTimes) at(times map[string]time.Time, pod string) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return times[pod]
}

func (p *podTimes) waitsSince(start time.Time) (waits []time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ready := range p.ready {
		waits = append(waits, ready.Sub(start))
	}
	slices.Sort(waits)
	return waits
}

// stillWaiting counts the pods that have been unschedulable and have never been Ready.
func (p *podTimes) stillWaiting() (waiting int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.unschedulable {
		if p.ready[name].IsZero() {
			waiting++
		}
	}
	return waiting
}

func watchPods(ctx context.Context, c *harness.Cluster) (*podTimes, error) {
	p := &podTimes{unschedulable: map[string]time.Time{}, ready: map[string]time.Time{}}
	note := func(object any) {
		pod := object.(*corev1.Pod)
		if len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].Kind == "DaemonSet" {
			return
		}
		times := p.unschedulable
		if kubelet.Ready(pod) {
			times = p.ready
		} else if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }) {
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if _, seen := times[pod.Name]; !seen {
			times[pod.Name] = time.Now()
		}
	}
	informer := informers.NewSharedInformerFactory(c.Clientset, 0).Core().V1().Pods().Informer()
	err := informer.SetTransform(func(object any) (any, error) {
		pod := object.(*corev1.Pod)
		pod.ManagedFields, pod.Spec = nil, corev1.PodSpec{}
		return pod, nil
	})
	if err != nil {
		return nil, err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, object any) { note(object) }})
	go informer.RunWithContext(ctx)
	return p, err
}
