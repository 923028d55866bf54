package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// NodePolicy is one Rego module that gates placement, affinity, launches or disruption.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=purlin
// +kubebuilder:subresource:status
type NodePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   NodePolicySpec   `json:"spec"`
	Status NodePolicyStatus `json:"status,omitzero,omitempty"`
}

// NodePolicyList is a list of NodePolicies.
//
// +kubebuilder:object:root=true
type NodePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodePolicy `json:"items"`
}

// NodePolicySpec is the wanted state of a NodePolicy.
type NodePolicySpec struct {
	// Rego is one Rego v1 module. Its package picks the hook.
	Rego string `json:"rego"`
	// Mode is Enforce, the default, or DryRun.
	// +kubebuilder:validation:Enum=Enforce;DryRun
	Mode string `json:"mode,omitempty"`
	// Params reaches the policy as input.params.
	Params *runtime.RawExtension `json:"params,omitempty"`
	// FailurePolicy says what an error or a timeout means: Deny, the default, or Ignore.
	// +kubebuilder:validation:Enum=Deny;Ignore
	FailurePolicy string `json:"failurePolicy,omitempty"`
}

// NodePolicyStatus is the observed state of a NodePolicy.
type NodePolicyStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
