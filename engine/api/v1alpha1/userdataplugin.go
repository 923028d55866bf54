package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// UserDataPlugin says where a Wasm module comes from.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=purlin
// +kubebuilder:subresource:status
type UserDataPlugin struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   UserDataPluginSpec   `json:"spec"`
	Status UserDataPluginStatus `json:"status,omitzero,omitempty"`
}

// UserDataPluginList is a list of UserDataPlugins.
//
// +kubebuilder:object:root=true
type UserDataPluginList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []UserDataPlugin `json:"items"`
}

// UserDataPluginSpec is the wanted state of a UserDataPlugin.
type UserDataPluginSpec struct {
	// Digest pins the module, as sha256:HEX of the .wasm file.
	Digest string `json:"digest,omitempty"`
}

// UserDataPluginStatus is the observed state of a UserDataPlugin.
type UserDataPluginStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Digest is that of the module in use.
	Digest string `json:"digest,omitempty"`
}
