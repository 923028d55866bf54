package v1alpha1

// Kubelet holds kubelet settings, under KubeletConfiguration's own names. Purlin computes those that allocatable needs when they are unset.
type Kubelet struct {
	// ClusterDNS is the pods' DNS addresses, in order. The default is the cluster's DNS Service, else derived from the service CIDR.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self.all(a, isIP(a))",message="each clusterDNS entry must be an IP address"
	ClusterDNS []string `json:"clusterDNS,omitempty"`
	// MaxPods defaults to what the class's podNetworking can address.
	// +kubebuilder:validation:Minimum=0
	MaxPods *int32 `json:"maxPods,omitempty"`
	// +kubebuilder:validation:Minimum=0
	PodsPerCore *int32 `json:"podsPerCore,omitempty"`
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu','memory','ephemeral-storage','pid'])",message="the keys are cpu, memory, ephemeral-storage and pid"
	SystemReserved map[string]string `json:"systemReserved,omitempty"`
	// +kubebuilder:validation:MaxProperties=4
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu','memory','ephemeral-storage','pid'])",message="the keys are cpu, memory, ephemeral-storage and pid"
	KubeReserved            map[string]string `json:"kubeReserved,omitempty"`
	EvictionHard            map[string]string `json:"evictionHard,omitempty"`
	EvictionSoft            map[string]string `json:"evictionSoft,omitempty"`
	EvictionSoftGracePeriod map[string]string `json:"evictionSoftGracePeriod,omitempty"`
	// EvictionMaxPodGracePeriod is in seconds.
	EvictionMaxPodGracePeriod *int32 `json:"evictionMaxPodGracePeriod,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCHighThresholdPercent *int32 `json:"imageGCHighThresholdPercent,omitempty"`
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCLowThresholdPercent *int32 `json:"imageGCLowThresholdPercent,omitempty"`
	CPUCFSQuota                *bool  `json:"cpuCFSQuota,omitempty"`
	ClusterDomain              string `json:"clusterDomain,omitempty"`
	PodPidsLimit               *int64 `json:"podPidsLimit,omitempty"`
	// +kubebuilder:validation:Enum=none;static
	CPUManagerPolicy   string `json:"cpuManagerPolicy,omitempty"`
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
