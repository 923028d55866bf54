package kubelet

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// HeartbeatPeriod is six times a real kubelet's, to keep a thousand nodes cheap. The node controller's grace period must
// be well above it.
const HeartbeatPeriod = time.Minute

// AddNode adds a Ready node that is no instance, such as one of a managed group. It needs a name and
// Status.Allocatable. Pods run on it as on any other.
func (k *Kubelets) AddNode(ctx context.Context, object *corev1.Node) error {
	labels := map[string]string{corev1.LabelHostname: object.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	maps.Copy(labels, object.Labels)
	object.Labels = labels
	if object.Status.Capacity == nil {
		object.Status.Capacity = object.Status.Allocatable
	}
	object.Status.Conditions = []corev1.NodeCondition{readyCondition(corev1.ConditionTrue)}
	if err := k.register(ctx, object, &node{ready: true}); err != nil {
		return err
	}
	own := object.DeepCopy()
	k.busy.Go(func() { k.heartbeat(k.ctx, own) })
	return nil
}

// register creates the Node and fills in its UID. Like kubelet, it waits while an earlier machine's Node has the name.
func (k *Kubelets) register(ctx context.Context, object *corev1.Node, state *node) error {
	nodes := k.client.CoreV1().Nodes()
	state.allocatable, state.used = object.Status.Allocatable, corev1.ResourceList{}
	return persist(ctx, func() error {
		created, err := nodes.Create(ctx, object, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) && object.Spec.ProviderID != "" {
			if created, err = nodes.Get(ctx, object.Name, metav1.GetOptions{}); err != nil || created.Spec.ProviderID != object.Spec.ProviderID {
				return fmt.Errorf("the name %s is taken", object.Name)
			}
		}
		if err != nil {
			return err
		}
		object.UID, state.uid = created.UID, created.UID
		k.mu.Lock()
		k.nodes[object.Name] = state
		k.mu.Unlock()
		k.wakePods(object.Name)
		return nil
	})
}

// SetReady sets a node's Ready condition. With False no new pod starts there. With Unknown kubelet has gone silent: no
// pod starts or ends there either.
func (k *Kubelets) SetReady(ctx context.Context, name string, status corev1.ConditionStatus) error {
	k.mu.Lock()
	if n := k.nodes[name]; n != nil {
		n.ready, n.silent = status == corev1.ConditionTrue, status == corev1.ConditionUnknown
	}
	k.mu.Unlock()
	defer k.wakePods(name)
	return k.patchStatus(ctx, name, map[string]any{"conditions": []corev1.NodeCondition{readyCondition(status)}})
}

func readyCondition(status corev1.ConditionStatus) corev1.NodeCondition {
	now := metav1.Now()
	reason := map[corev1.ConditionStatus]string{corev1.ConditionTrue: "KubeletReady", corev1.ConditionFalse: "KubeletNotReady", corev1.ConditionUnknown: "NodeStatusUnknown"}[status]
	return corev1.NodeCondition{Type: corev1.NodeReady, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
}

func (k *Kubelets) patchStatus(ctx context.Context, name string, status map[string]any) error {
	patch, err := json.Marshal(map[string]any{"status": status})
	if err != nil {
		return err
	}
	return persist(ctx, func() error {
		_, err := k.client.CoreV1().Nodes().Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
}

func (k *Kubelets) editNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	return persist(ctx, func() error {
		object, err := k.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(object)
		_, err = k.client.CoreV1().Nodes().Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

func ownedBy(object *corev1.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: object.Name, UID: object.UID}}
}

// heartbeat renews the node's lease until ctx ends.
func (k *Kubelets) heartbeat(ctx context.Context, object *corev1.Node) {
	leases := k.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: object.Name, OwnerReferences: ownedBy(object)},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &object.Name, LeaseDurationSeconds: new(int32(4 * HeartbeatPeriod.Seconds()))},
	}
	for alive := true; alive; alive = pause(ctx, HeartbeatPeriod) {
		k.mu.Lock()
		n := k.nodes[object.Name]
		beating := n != nil && n.uid == object.UID && !n.silent
		k.mu.Unlock()
		if !beating {
			continue
		}
		_ = persist(ctx, func() error {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			// An update creates a lease that is missing.
			renewed, err := leases.Update(ctx, lease, metav1.UpdateOptions{})
			if apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
				renewed, _ = leases.Get(ctx, lease.Name, metav1.GetOptions{})
			}
			if renewed != nil {
				lease.ResourceVersion = renewed.ResourceVersion
			}
			return err
		})
	}
}

func (k *Kubelets) nodeChanged(object any) {
	seen := object.(*corev1.Node)
	defer k.locked()()
	if n := k.nodes[seen.Name]; n != nil && n.uid == seen.UID {
		n.allocatable = seen.Status.Allocatable
	}
}

// nodeDeleted stands in for the pod garbage collector, which would take a minute to remove the node's pods.
func (k *Kubelets) nodeDeleted(object any) {
	gone := deleted[*corev1.Node](object)
	k.forget(gone.Name, gone.UID)
}

func (k *Kubelets) forget(name string, uid types.UID) {
	k.mu.Lock()
	if n := k.nodes[name]; n != nil && n.uid == uid {
		k.nodes[name] = nil
	}
	k.mu.Unlock()
	k.wakePods(name)
}
