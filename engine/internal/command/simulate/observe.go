package simulate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/backoff"
	"purlin.dev/purlin/engine/internal/model/drift"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// ownNamespace is where the simulated controller is taken to run.
const ownNamespace = "purlin"

var schedulerNames = []string{corev1.DefaultSchedulerName}

// fleet shows the deciders the cluster, as the controller's caches would.
func (c *cluster) fleet() *fleet.Fleet {
	objects := c.objects
	objects.Pods = make(map[string][]scheduling.Pod, len(c.machines)+1)
	objects.Pods[""] = named(c.unbound)
	for _, m := range c.machines {
		if m.claim != nil {
			objects.Claims = append(objects.Claims, m.claim)
		}
		if m.node != nil {
			objects.Nodes, objects.Pods[m.node.Name] = append(objects.Nodes, m.node), m.namedPods()
		}
	}
	for _, w := range c.workloads {
		switch object := w.object.(type) {
		case *appsv1.Deployment:
			objects.Deployments = append(objects.Deployments, object)
		case *appsv1.StatefulSet:
			objects.StatefulSets = append(objects.StatefulSets, object)
		}
	}
	for _, budget := range c.pdbs {
		objects.PDBs = append(objects.PDBs, c.withStatus(budget))
	}
	for _, object := range c.buffers {
		if resolved, err := c.resolveBuffer(object); err == nil {
			objects.Buffers = append(objects.Buffers, resolved)
		}
	}
	objects.Today = map[fleet.PoolType][]v1alpha1.LaunchInput{}
	for _, key := range fleet.TypesInUse(objects.Claims, c.failures) {
		objects.Today[key] = c.todayFor(key)
	}

	env := fleet.Env{
		Now: c.now, Namespace: ownNamespace, SchedulerNames: schedulerNames, Catalog: c.catalog, Policies: c.policies, ShiftedZones: c.shiftedZones,
	}
	if backedOff := c.backoffs.Snapshot(); len(backedOff.Entries(c.now)) > 0 {
		now := c.now
		env.Unavailable = func(class, instanceType, zone, capacityType string) string {
			entry, _ := backedOff.Find(backoff.Target{Class: class, InstanceType: instanceType, Zone: zone, CapacityType: capacityType}, now)
			return entry.Reason
		}
	}
	return fleet.Build(objects, fleet.InFlight{Planned: c.planned, Failures: c.failures}, env)
}

func named(pods []*pod) []scheduling.Pod {
	list := make([]scheduling.Pod, len(pods))
	for i, p := range pods {
		list[i] = scheduling.Pod{Name: p.name, Object: p.Pod}
	}
	return list
}

func objectsOf(pods []*pod) []*corev1.Pod {
	list := make([]*corev1.Pod, len(pods))
	for i, p := range pods {
		list[i] = p.Pod
	}
	return list
}

// pool returns a resolved pool by name, or nil.
func (c *cluster) pool(name string) *fleet.Pool {
	if at := slices.IndexFunc(c.objects.Pools, func(p *fleet.Pool) bool { return p.Object.Name == name }); at >= 0 {
		return c.objects.Pools[at]
	}
	return nil
}

// setPool adds or replaces a pool, and lets it adopt the claims that name it.
func (c *cluster) setPool(pool *fleet.Pool) {
	c.objects.Pools = replaced(c.objects.Pools, pool, func(p *fleet.Pool) string { return p.Object.Name })
	c.annotateClaims(pool.Object, func(annotations map[string]string) { delete(annotations, v1alpha1.AnnotationPoolDeleted) })
}

// deletePool removes a pool, and leaves its claims for disruption to remove.
func (c *cluster) deletePool(name string) {
	pool := c.pool(name)
	if pool == nil {
		return
	}
	c.objects.Pools = slices.DeleteFunc(slices.Clone(c.objects.Pools), func(p *fleet.Pool) bool { return p == pool })
	c.annotateClaims(pool.Object, func(annotations map[string]string) {
		annotations[v1alpha1.AnnotationPoolDeleted] = c.now.Format(time.RFC3339)
	})
}

func (c *cluster) annotateClaims(pool *v1alpha1.NodePool, edit func(map[string]string)) {
	for _, m := range c.machines {
		if m.claim != nil && m.claim.Spec.NodePool == pool.Name {
			c.editClaim(m, func(claim *v1alpha1.NodeClaim) {
				claim.Annotations[v1alpha1.AnnotationDrainSettings] = fleet.EncodeDrainSettings(pool)
				edit(claim.Annotations)
			})
		}
	}
	c.batch.Nudge(c.now)
	c.touch()
}

// replaced returns a new list in order of key, with the item in place of any that has the same key.
func replaced[T any](list []T, item T, key func(T) string) []T {
	at, found := slices.BinarySearchFunc(list, key(item), func(other T, wanted string) int { return strings.Compare(key(other), wanted) })
	list = slices.Clone(list)
	if found {
		list[at] = item
		return list
	}
	return slices.Insert(list, at, item)
}

// todayRecord is what one type would be launched with under one resolution of its pool.
type todayRecord struct {
	pool   *fleet.Pool
	inputs []v1alpha1.LaunchInput
}

func (c *cluster) todayFor(key fleet.PoolType) []v1alpha1.LaunchInput {
	pool := c.pool(key.Pool)
	if pool != nil && c.today[key].pool != pool {
		record := todayRecord{pool: pool}
		if inputs, err := inputsOf(pool, key.InstanceType); err == nil {
			record.inputs = drift.Record(inputs)
		}
		c.today[key] = record
	}
	if pool == nil {
		return nil
	}
	return c.today[key].inputs
}

// inputsOf returns what a node boots with. No user data is rendered, so an edit of its sources stands for a change of it.
func inputsOf(pool *fleet.Pool, instanceType string) (drift.Inputs, error) {
	inputs, err := pool.Inputs(instanceType)
	if err != nil {
		return inputs, err
	}
	sources, err := json.Marshal([]any{pool.Class.Spec.UserData, pool.Class.Spec.Plugins})
	inputs.UserData.UserDigest = fmt.Sprintf("sha256:%x", sha256.Sum256(sources))
	return inputs, err
}

// Booting implements startup.Cluster, as do the six methods below.
func (c *cluster) Booting() (claims []*v1alpha1.NodeClaim) {
	for _, m := range c.machines {
		if m.claim != nil && m.claim.DeletionTimestamp == nil && !kube.Initialized(m.claim) {
			claims = append(claims, m.claim)
		}
	}
	return claims
}

func (c *cluster) Node(name string) *corev1.Node {
	if m := c.machine(name); m != nil {
		return m.node
	}
	return nil
}

func (c *cluster) PodsOn(nodeName string) []*corev1.Pod { return objectsOf(c.machine(nodeName).pods) }

func (c *cluster) Unbound() []*corev1.Pod { return objectsOf(c.unbound) }

func (c *cluster) DaemonSets() []*appsv1.DaemonSet { return c.objects.DaemonSets }

func (c *cluster) NodeOfClaim(claim string) string { return claim }

func (c *cluster) WaitingPods() map[string][]*corev1.Pod {
	waiting := map[string][]*corev1.Pod{}
	for _, p := range c.unbound {
		if node := c.planned[p.name]; node != "" {
			waiting[node] = append(waiting[node], p.Pod)
		}
	}
	return waiting
}

// Workload implements drain.Cluster, as does Destination.
func (c *cluster) Workload(object *corev1.Pod) *kube.Workload {
	key, ok := kube.WorkloadKeyOf(object)
	w := c.byKey[key]
	if !ok || w == nil {
		return nil
	}
	deployment, _ := w.object.(*appsv1.Deployment)
	statefulSet, _ := w.object.(*appsv1.StatefulSet)
	return kube.NewWorkload(key, objectsOf(w.pods), deployment, statefulSet)
}

func (c *cluster) Destination(pod string) (node string, booting bool) {
	m := c.machine(c.planned[pod])
	if m == nil || m.claim != nil && m.claim.DeletionTimestamp != nil {
		return "", false
	}
	return m.name, m.claim != nil && !kube.Initialized(m.claim)
}
