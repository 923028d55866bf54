package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Decision records what Purlin decided, and why. Purlin alone writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=purlin
type Decision struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DecisionSpec `json:"spec"`
}

// DecisionList is a list of Decisions.
//
// +kubebuilder:object:root=true
type DecisionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Decision `json:"items"`
}

// DecisionKind says what sort of thing was decided.
type DecisionKind string

// The kinds of Decision.
const (
	DecisionLaunch        DecisionKind = "Launch"
	DecisionRefusal       DecisionKind = "Refusal"
	DecisionConsolidation DecisionKind = "Consolidation"
	DecisionDrift         DecisionKind = "Drift"
	DecisionExpiry        DecisionKind = "Expiry"
	DecisionRepair        DecisionKind = "Repair"
	DecisionInterruption  DecisionKind = "Interruption"
	DecisionBlocked       DecisionKind = "Blocked"
)

// DecisionSpec is the record.
type DecisionSpec struct {
	Kind DecisionKind `json:"kind"`
	// Summary is one plain sentence.
	Summary string `json:"summary"`
}
