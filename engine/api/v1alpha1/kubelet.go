package v1alpha1

// Kubelet holds kubelet settings, under KubeletConfiguration's own names. Purlin computes those that allocatable needs when they are unset.
type Kubelet struct {
	// ClusterDNS is the pods' DNS addresses, in order. The default is the cluster's DNS Service, else derived from the service CIDR.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self.all(a, isIP(a))",message="each clusterDNS entry must be an IP address"
	ClusterDNS []string `json:"clusterDNS,omitempty"`
	// MaxPods defaults to what the class's podNetworking can address.
	// +kubebuilder:validation:Minimum=1
	MaxPods *int32 `json:"maxPods,omitempty"`
	// PodsPerCore lowers maxPods to this many for each vCPU. Zero means no such cap.
	// +kubebuilder:validation:Minimum=0
	PodsPerCore *int32 `json:"podsPerCore,omitempty"`
	// SystemReserved is kept from pods for the operating system. The default is none.
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu','memory','ephemeral-storage','pid'])",message="the keys are cpu, memory, ephemeral-storage and pid"
	SystemReserved map[string]string `json:"systemReserved,omitempty"`
	// KubeReserved is kept from pods for the kubelet and the runtime. Each key defaults to what the family's image reserves.
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu','memory','ephemeral-storage','pid'])",message="the keys are cpu, memory, ephemeral-storage and pid"
	KubeReserved map[string]string `json:"kubeReserved,omitempty"`
	// EvictionHard gives, by signal, the quantity or percentage at which pods are evicted at once. Each key has a default.
	EvictionHard map[string]string `json:"evictionHard,omitempty"`
	// EvictionSoft gives, by signal, the threshold at which pods are evicted after a grace period.
	EvictionSoft map[string]string `json:"evictionSoft,omitempty"`
	// EvictionSoftGracePeriod gives a duration for each signal in evictionSoft.
	EvictionSoftGracePeriod map[string]string `json:"evictionSoftGracePeriod,omitempty"`
	// EvictionMaxPodGracePeriod is in seconds.
	EvictionMaxPodGracePeriod *int32 `json:"evictionMaxPodGracePeriod,omitempty"`
	// ImageGCHighThresholdPercent is the disk use at which unused images are removed.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCHighThresholdPercent *int32 `json:"imageGCHighThresholdPercent,omitempty"`
	// ImageGCLowThresholdPercent is the disk use at which that removal stops.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCLowThresholdPercent *int32 `json:"imageGCLowThresholdPercent,omitempty"`
	CPUCFSQuota                *bool  `json:"cpuCFSQuota,omitempty"`
	ClusterDomain              string `json:"clusterDomain,omitempty"`
	PodPidsLimit               *int64 `json:"podPidsLimit,omitempty"`
	// +kubebuilder:validation:Enum=none;static
	CPUManagerPolicy string `json:"cpuManagerPolicy,omitempty"`
	// ReservedSystemCPUs lists CPUs kept from pods, such as "0-1". It replaces the cpu of both reservations.
	ReservedSystemCPUs string `json:"reservedSystemCPUs,omitempty"`
	// +kubebuilder:validation:Enum=none;best-effort;restricted;single-numa-node
	TopologyManagerPolicy string `json:"topologyManagerPolicy,omitempty"`
	// +kubebuilder:validation:Enum=container;pod
	TopologyManagerScope string `json:"topologyManagerScope,omitempty"`
	ContainerLogMaxSize  string `json:"containerLogMaxSize,omitempty"`
	// +kubebuilder:validation:Minimum=2
	ContainerLogMaxFiles            *int32   `json:"containerLogMaxFiles,omitempty"`
	RegistryPullQPS                 *int32   `json:"registryPullQPS,omitempty"`
	RegistryBurst                   *int32   `json:"registryBurst,omitempty"`
	KubeAPIQPS                      *int32   `json:"kubeAPIQPS,omitempty"`
	KubeAPIBurst                    *int32   `json:"kubeAPIBurst,omitempty"`
	EventRecordQPS                  *int32   `json:"eventRecordQPS,omitempty"`
	EventBurst                      *int32   `json:"eventBurst,omitempty"`
	AllowedUnsafeSysctls            []string `json:"allowedUnsafeSysctls,omitempty"`
	SeccompDefault                  *bool    `json:"seccompDefault,omitempty"`
	ShutdownGracePeriod             string   `json:"shutdownGracePeriod,omitempty"`
	ShutdownGracePeriodCriticalPods string   `json:"shutdownGracePeriodCriticalPods,omitempty"`
	ImageMinimumGCAge               string   `json:"imageMinimumGCAge,omitempty"`
	ImageMaximumGCAge               string   `json:"imageMaximumGCAge,omitempty"`
	MaxParallelImagePulls           *int32   `json:"maxParallelImagePulls,omitempty"`
	SingleProcessOOMKill            *bool    `json:"singleProcessOOMKill,omitempty"`
}

// KubeletValue is one effective kubelet setting of a pool.
type KubeletValue struct {
	// Field is the setting's name, with the key for a map: "kubeReserved.cpu".
	Field string `json:"field"`
	Value string `json:"value"`
	// Source is NodePool, NodeClass, UserData, Cluster or Default.
	Source string `json:"source"`
	// Overrides is the class's value, when the pool's hides it.
	Overrides string `json:"overrides,omitempty"`
}
