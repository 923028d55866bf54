package kubelet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/awssim/boot"
)

const (
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	ebsDriver          = "ebs.csi.aws.com"
	ebsZoneLabel       = "topology.ebs.csi.aws.com/zone"
	// forgetAfter is how long the Node of a terminated instance stays. On EKS it is about a minute.
	forgetAfter = 10 * time.Second
)

func (k *Kubelets) instanceChanged(id string) {
	instance, _ := k.cloud.Instance(id)
	k.mu.Lock()
	m, decide := k.machines[id], k.bootOf
	k.mu.Unlock()
	if m != nil && !instance.Live() {
		m.powerOff()
	}
	if m != nil || instance.State != awssim.Running {
		return
	}
	ctx, powerOff := context.WithCancel(k.ctx)
	m, how := &machine{powerOff: powerOff}, decide(instance)
	k.mu.Lock()
	k.machines[id] = m
	k.mu.Unlock()
	k.busy.Go(func() {
		if name, joined := k.live(ctx, m, instance, how); joined {
			k.bury(name, id)
		}
	})
}

// live is an instance's life from power on to power off.
func (k *Kubelets) live(ctx context.Context, m *machine, instance awssim.Instance, how Boot) (name string, joined bool) {
	if how.After != nil {
		select {
		case <-how.After:
		case <-ctx.Done():
		}
	}
	if !pause(ctx, how.Delay) {
		return "", false
	}
	booted, err := boot.Boot(k.cloud, instance)
	if err != nil {
		k.cloud.WriteConsole(instance.ID, err.Error())
		return "", false
	}
	hardware, _ := k.cloud.InstanceType(instance.Type)
	object := newNode(instance, hardware, booted, how, k.cloud.Cluster().Version)
	k.mu.Lock()
	m.booted = booted
	k.mu.Unlock()
	if err := k.register(ctx, object, &node{instance: instance, cni: how.CNI}); err != nil {
		k.cloud.WriteConsole(instance.ID, "kubelet: unable to register the node: "+err.Error())
		return "", false
	}
	k.cloud.WriteConsole(instance.ID, "kubelet: registered the node "+object.Name)

	var agents sync.WaitGroup
	agents.Go(func() { k.initialize(ctx, object.Name, instance) })
	agents.Go(func() { k.becomeReady(ctx, object, instance, how) })
	k.heartbeat(ctx, object)
	agents.Wait()
	return object.Name, true
}

// initialize is the cloud controller's first look at a node.
func (k *Kubelets) initialize(ctx context.Context, name string, instance awssim.Instance) {
	_ = k.editNode(ctx, name, func(node *corev1.Node) {
		maps.Copy(node.Labels, map[string]string{
			corev1.LabelInstanceTypeStable: instance.Type, corev1.LabelInstanceType: instance.Type,
			corev1.LabelTopologyZone: instance.Zone, corev1.LabelFailureDomainBetaZone: instance.Zone,
			corev1.LabelTopologyRegion: k.cloud.Region(), corev1.LabelFailureDomainBetaRegion: k.cloud.Region(),
			"topology.k8s.aws/zone-id": instance.ZoneID,
		})
		removeTaint(node, uninitializedTaint)
	})
}

func removeTaint(node *corev1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func (k *Kubelets) becomeReady(ctx context.Context, object *corev1.Node, instance awssim.Instance, how Boot) {
	name := object.Name
	if !pause(ctx, how.ReadyDelay) {
		return
	}
	for how.CNI != nil && !k.cniRunning(name) {
		if !pause(ctx, 20*time.Millisecond) {
			return
		}
	}
	if k.SetReady(ctx, name, corev1.ConditionTrue) != nil {
		return
	}

	var agents sync.WaitGroup
	defer agents.Wait()
	after := func(delay time.Duration, do func()) {
		agents.Go(func() {
			if pause(ctx, delay) {
				do()
			}
		})
	}
	if how.StartupTaint != nil {
		after(how.TaintDelay, func() { _ = k.editNode(ctx, name, func(node *corev1.Node) { removeTaint(node, how.StartupTaint.Key) }) })
	}
	hardware, _ := k.cloud.InstanceType(instance.Type)
	if devices := devicesOf(hardware, instance); len(devices) > 0 && !how.DRA {
		shareGPUs(devices, k.Booted(instance.ID))
		after(how.DeviceDelay, func() { _ = k.patchStatus(ctx, name, map[string]any{"capacity": devices, "allocatable": devices}) })
	}
	for driver, devices := range draDevices(hardware, instance, how) {
		after(how.DeviceDelay, func() { k.publish(ctx, object, driver, devices) })
	}
	after(how.CSIDelay, func() {
		k.installEBSDriver(ctx, object, instance, cmp.Or(how.VolumeLimit, volumeLimit(hardware, instance)))
	})
}

func (k *Kubelets) cniRunning(name string) bool {
	defer k.locked()()
	return k.nodes[name] != nil && k.nodes[name].cniRunning
}

// volumeLimit is what the EBS driver reports: the type's limit, less the disks and, where they share it, the interface.
func volumeLimit(hardware awssim.InstanceType, instance awssim.Instance) int32 {
	limit := cmp.Or(hardware.EBSAttachments, 27) - len(instance.Disks)
	if hardware.EBSAttachmentsShared {
		limit--
	}
	return int32(max(limit, 1))
}

func (k *Kubelets) installEBSDriver(ctx context.Context, object *corev1.Node, instance awssim.Instance, limit int32) {
	_ = k.editNode(ctx, object.Name, func(node *corev1.Node) { node.Labels[ebsZoneLabel] = instance.Zone })
	csiNode := &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: object.Name, OwnerReferences: ownedBy(object)},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
			Name: ebsDriver, NodeID: instance.ID, TopologyKeys: []string{ebsZoneLabel, corev1.LabelTopologyZone},
			Allocatable: &storagev1.VolumeNodeResources{Count: &limit},
		}}},
	}
	_ = persist(ctx, func() error {
		_, err := k.client.StorageV1().CSINodes().Create(ctx, csiNode, metav1.CreateOptions{})
		return err
	})
}

// bury does for a dead instance what the node and cloud controllers would, sooner.
func (k *Kubelets) bury(name, instanceID string) {
	k.mu.Lock()
	n := k.nodes[name]
	k.mu.Unlock()
	if n == nil || n.instance.ID != instanceID {
		return
	}
	for err := k.SetReady(k.ctx, name, corev1.ConditionUnknown); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err); {
		if !pause(k.ctx, forgetAfter) {
			return
		}
		if instance, _ := k.cloud.Instance(instanceID); instance.State != awssim.Stopped {
			err = k.client.CoreV1().Nodes().Delete(k.ctx, name, *metav1.NewPreconditionDeleteOptions(string(n.uid)))
		}
	}
	// The informer misses a node that came and went while it was cut off.
	k.forget(name, n.uid)
}

func newNode(instance awssim.Instance, hardware awssim.InstanceType, booted *boot.Node, how Boot, version string) *corev1.Node {
	system := "linux"
	labels := maps.Clone(booted.Labels)
	if instance.Image.Windows() {
		system = "windows"
		labels[corev1.LabelWindowsBuild] = map[string]string{awssim.Windows2019: "10.0.17763", awssim.Windows2022: "10.0.20348", awssim.Windows2025: "10.0.26100"}[instance.Image.Family]
	}
	maps.Copy(labels, map[string]string{corev1.LabelHostname: booted.Name, corev1.LabelOSStable: system, corev1.LabelArchStable: hardware.Arch})
	taints := append(slices.Clone(booted.Taints), corev1.Taint{Key: uninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	if how.StartupTaint != nil && !slices.ContainsFunc(taints, func(taint corev1.Taint) bool { return taint.MatchTaint(how.StartupTaint) }) {
		taints = append(taints, *how.StartupTaint)
	}

	capacity := capacityOf(instance, hardware, booted)
	maps.Copy(capacity, booted.Hugepages())
	maps.Copy(capacity, how.Capacity)
	allocatable := booted.Allocatable(capacity)
	for name, stated := range hardware.Allocatable {
		_, replaced := how.Capacity[corev1.ResourceName(name)]
		if !replaced && name != string(corev1.ResourcePods) {
			amount := resource.MustParse(stated)
			if name == string(corev1.ResourceMemory) {
				amount.Sub(boot.HugepageMemory(capacity))
			}
			allocatable[corev1.ResourceName(name)] = amount
		}
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: booted.Name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: instance.ProviderID(), Taints: taints},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: allocatable,
			Conditions: []corev1.NodeCondition{readyCondition(corev1.ConditionFalse)},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: instance.PrivateIP}},
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v" + version + ".0", OperatingSystem: system, Architecture: hardware.Arch, OSImage: instance.Image.Name},
		},
	}
}

// memoryMiB is the memory that Linux finds. The kernel keeps 64 bytes for each page of 4 KiB, and about 64 MiB for its own
// image. From 4 GiB up it also keeps a 64 MiB buffer for I/O. Nitro keeps about 2% of a virtual machine, and more on c5.
func memoryMiB(hardware awssim.InstanceType) int {
	listed := hardware.MemoryMiB
	left := listed - listed/64 - 64
	if listed >= 4096 || hardware.Arch == "arm64" && listed > 1024 {
		left -= 64
	}
	if hardware.Hypervisor != "xen" && !hardware.BareMetal {
		left -= listed / 50
	}
	if strings.HasPrefix(hardware.Name, "c5.") {
		left -= 128
	}
	return left
}

func capacityOf(instance awssim.Instance, hardware awssim.InstanceType, booted *boot.Node) corev1.ResourceList {
	pods := int(booted.Kubelet.MaxPods)
	if perCore := int(booted.Kubelet.PodsPerCore); perCore > 0 {
		pods = min(pods, perCore*hardware.VCPU)
	}

	disk := instance.Disks[0]
	if instance.Image.Family == awssim.Bottlerocket {
		disk = instance.Disks[1]
	}
	storage := int64(disk.SizeGiB) << 30
	if booted.InstanceStore && hardware.LocalNVMeGB > 0 {
		storage = int64(hardware.LocalNVMeGB) * 1e9
	}

	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(hardware.VCPU), resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(int64(memoryMiB(hardware))<<20, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(int64(pods), resource.DecimalSI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(storage, resource.BinarySI),
	}
	if instance.Image.Windows() {
		capacity["vpc.amazonaws.com/PrivateIPv4Address"] = *resource.NewQuantity(int64(hardware.IPv4PerENI-1), resource.DecimalSI)
	}
	return capacity
}

// devicesOf is what the device plugins report. NVIDIA and Neuron devices need their driver in the image.
func devicesOf(hardware awssim.InstanceType, instance awssim.Instance) corev1.ResourceList {
	image := instance.Image
	devices := corev1.ResourceList{}
	add := func(name corev1.ResourceName, count int) {
		devices[name] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
	if gpu := hardware.GPU; gpu != nil && (gpu.Manufacturer != "nvidia" || slices.Contains(image.Drivers, "nvidia")) {
		// A slice of a GPU has the count zero, and shows as one device.
		add(map[string]corev1.ResourceName{"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}[gpu.Manufacturer], max(gpu.Count, 1))
	}
	if attached := instance.EFAs(); attached > 0 {
		add("vpc.amazonaws.com/efa", attached)
	}
	if neuron := hardware.Accelerator; neuron != nil && slices.Contains(image.Drivers, "neuron") {
		add("aws.amazon.com/neuron", neuron.Count)
		add("aws.amazon.com/neuroncore", neuron.Count*neuron.NeuronCores())
	}
	return devices
}

// shareGPUs is the NVIDIA device plugin's time-slicing.
func shareGPUs(devices corev1.ResourceList, booted *boot.Node) {
	const whole, shared = "nvidia.com/gpu", "nvidia.com/gpu.shared"
	gpus, hasGPUs := devices[whole]
	if !hasGPUs || booted.GPUReplicas == 0 {
		return
	}
	gpus.Mul(int64(booted.GPUReplicas))
	devices[whole] = gpus
	if booted.GPUsRenamed {
		devices[shared] = gpus
		delete(devices, whole)
	}
}
