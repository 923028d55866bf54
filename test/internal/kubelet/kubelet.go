// Package kubelet plays, for every simulated instance at once, the parts of a cluster that run on or speak for a node:
// kubelet, the cloud controller, the CNI, the EBS CSI driver, the device plugins and the DRA drivers.
package kubelet

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/awssim/boot"
)

// Forever is a delay that does not end.
const Forever = 1000 * time.Hour

// Boot is how one instance comes up. The zero value joins at once and is Ready at once.
type Boot struct {
	// Delay is from running to registering. With Forever the node never joins.
	Delay time.Duration
	// After, if set, keeps the instance from booting until it is closed. Delay counts from then.
	After <-chan struct{}
	// ReadyDelay is from registering to Ready.
	ReadyDelay time.Duration
	// StartupTaint is on the node from registration, whether or not the user data has it, until TaintDelay after it is
	// Ready. It is removed once, by key, as an agent would.
	StartupTaint *corev1.Taint
	TaintDelay   time.Duration
	// CNI, if set, keeps the node NotReady until a pod for which it is true runs there. That pod needs hostNetwork.
	CNI func(*corev1.Pod) bool
	// DeviceDelay is from Ready until GPUs and accelerators are reported.
	DeviceDelay time.Duration
	// DRA runs NVIDIA's DRA driver in place of the device plugins. Devices are those of other DRA drivers, by driver.
	DRA     bool
	Devices map[string][]resourcev1.Device
	// CSIDelay is from Ready until the CSINode has the EBS driver.
	CSIDelay time.Duration
	// VolumeLimit replaces the attachment limit of the instance type.
	VolumeLimit int32
	// Capacity replaces or adds resources, before reservations.
	Capacity corev1.ResourceList
}

// Run is how one pod behaves. The zero value is Ready at once and stops at once.
type Run struct {
	// ReadyDelay is from Running to Ready. With Forever the pod never becomes Ready.
	ReadyDelay time.Duration
	// Duration, if set, is how long the pod runs before it succeeds.
	Duration time.Duration
	// StopDelay is how long the pod takes to end once it is deleted. Its grace period bounds it.
	StopDelay time.Duration
}

// Kubelets is all the kubelets of one cluster.
type Kubelets struct {
	ctx    context.Context
	client kubernetes.Interface
	cloud  *awssim.Cloud
	pods   cache.SharedIndexInformer
	queue  workqueue.TypedRateLimitingInterface[string]
	busy   sync.WaitGroup

	mu       sync.Mutex
	bootOf   func(awssim.Instance) Boot
	runOf    func(*corev1.Pod, awssim.Instance) Run
	machines map[string]*machine // by instance ID
	nodes    map[string]*node    // by name
	admitted map[types.UID]*admission
}

// machine is an instance that has begun to boot.
type machine struct {
	powerOff context.CancelFunc
	booted   *boot.Node
}

// node is a Node that has a kubelet.
type node struct {
	instance    awssim.Instance
	uid         types.UID
	allocatable corev1.ResourceList
	used        corev1.ResourceList
	// silent is true while kubelet does nothing, as when the instance is off.
	ready, silent bool
	cni           func(*corev1.Pod) bool
	cniRunning    bool
}

const byNode = "node"

// Start plays until ctx ends. Wait then waits for it to finish.
func Start(ctx context.Context, client kubernetes.Interface, cloud *awssim.Cloud) (*Kubelets, error) {
	k := &Kubelets{
		ctx: ctx, client: client, cloud: cloud,
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, time.Second)),
		bootOf:   func(awssim.Instance) Boot { return Boot{} },
		runOf:    func(*corev1.Pod, awssim.Instance) Run { return Run{} },
		machines: map[string]*machine{}, nodes: map[string]*node{}, admitted: map[types.UID]*admission{},
	}
	k.pods = informers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0,
		cache.Indexers{byNode: func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Spec.NodeName}, nil }},
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })
	nodes := informers.NewNodeInformer(client, 0, nil)
	err := errors.Join(
		k.watch(k.pods, cache.ResourceEventHandlerFuncs{AddFunc: k.podChanged, UpdateFunc: func(_, pod any) { k.podChanged(pod) }, DeleteFunc: k.podDeleted}),
		k.watch(nodes, cache.ResourceEventHandlerFuncs{AddFunc: k.nodeChanged, UpdateFunc: func(_, node any) { k.nodeChanged(node) }, DeleteFunc: k.nodeDeleted}),
	)
	if err != nil {
		return nil, err
	}

	changed := workqueue.NewTyped[string]()
	unwatch := cloud.Watch(changed.Add)
	context.AfterFunc(ctx, func() {
		unwatch()
		changed.ShutDown()
		k.queue.ShutDown()
	})
	k.busy.Go(func() {
		for id, done := changed.Get(); !done; id, done = changed.Get() {
			k.instanceChanged(id)
			changed.Done(id)
		}
	})
	for range 8 {
		k.busy.Go(k.syncPods)
	}
	return k, nil
}

func (k *Kubelets) watch(informer cache.SharedIndexInformer, handler cache.ResourceEventHandler) error {
	_, err := informer.AddEventHandler(handler)
	err = errors.Join(err, informer.SetTransform(func(object any) (any, error) {
		if meta, ok := object.(metav1.Object); ok {
			meta.SetManagedFields(nil)
		}
		return object, nil
	}))
	k.busy.Go(func() { informer.RunWithContext(k.ctx) })
	return err
}

// Wait returns once everything has stopped.
func (k *Kubelets) Wait() { k.busy.Wait() }

// OnBoot decides how each instance that starts running from now on comes up. Calls come one at a time, in that order.
func (k *Kubelets) OnBoot(decide func(awssim.Instance) Boot) {
	defer k.locked()()
	k.bootOf = decide
}

// OnPod decides how each pod that starts from now on behaves. The instance is empty on a node made by AddNode.
func (k *Kubelets) OnPod(decide func(*corev1.Pod, awssim.Instance) Run) {
	defer k.locked()()
	k.runOf = decide
}

// Booted returns what an instance booted with, by its ID or provider ID. It is nil until then, and for an instance
// whose image refused its user data; the reason is then in its console output.
func (k *Kubelets) Booted(id string) *boot.Node {
	instance, _ := k.cloud.Instance(id)
	defer k.locked()()
	if m := k.machines[instance.ID]; m != nil {
		return m.booted
	}
	return nil
}

func (k *Kubelets) locked() func() {
	k.mu.Lock()
	return k.mu.Unlock
}

// pause reports whether the delay passed before ctx ended.
func pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	return ctx.Err() == nil
}

// persist repeats a request through conflicts and outages of the API server, until it gets a lasting answer.
func persist(ctx context.Context, request func() error) error {
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		err := request()
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) || !pause(ctx, delay) {
			return err
		}
	}
}

func deleted[T any](object any) T {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	return object.(T)
}
