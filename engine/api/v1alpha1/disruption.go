package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Disruption says when a pool's nodes may be removed or replaced.
type Disruption struct {
	// ConsolidationPolicy says which nodes consolidation may touch. The default is WhenEmptyOrUnderutilized.
	// +kubebuilder:validation:Enum=WhenEmpty;WhenEmptyOrUnderutilized;Balanced
	ConsolidationPolicy string `json:"consolidationPolicy,omitempty"`
	// ConsolidateAfter is how long a node's pods must have been unchanged first. The default is 0s.
	ConsolidateAfter Span `json:"consolidateAfter,omitempty"`
	// Budgets cap how many nodes are disrupted at once; the tightest active one rules. The default is one of 10%.
	// +kubebuilder:validation:MaxItems=50
	Budgets []Budget `json:"budgets,omitempty"`
}

// Budget caps voluntary disruption.
//
// +kubebuilder:validation:XValidation:rule="has(self.schedule) == has(self.duration)",message="schedule and duration go together; set both or neither"
type Budget struct {
	// Nodes is a count, or a percentage of the pool that is rounded up.
	// +kubebuilder:validation:Pattern=`^((100|[0-9]{1,2})%|[0-9]+)$`
	// +kubebuilder:default="10%"
	Nodes string `json:"nodes,omitempty"`
	// Reasons are those that the budget applies to. None means all.
	// +kubebuilder:validation:items:Enum=Underutilized;Empty;Drifted;Expired
	Reasons []string `json:"reasons,omitempty"`
	// Schedule is a five-field cron expression, or a word such as @daily, at which the budget becomes active.
	Schedule string `json:"schedule,omitempty"`
	// Duration is how long the budget then stays active.
	// +kubebuilder:validation:Pattern=`^((([0-9]+(h|m))|([0-9]+h[0-9]+m))(0s)?)$`
	Duration string `json:"duration,omitempty"`
	// TimeZone is the IANA zone of the schedule. The default is UTC.
	TimeZone string `json:"timeZone,omitempty"`
}

// Stay says why a node is not being removed.
type Stay struct {
	// Reason is one word for programs, such as PodDisruptionBudget or NoSaving.
	Reason string `json:"reason"`
	// Message names the blocker in a sentence.
	Message string `json:"message"`
	// SavingPerHour is what removing or replacing the node would save.
	SavingPerHour float64     `json:"savingPerHour,omitempty"`
	Since         metav1.Time `json:"since"`
}

// LaunchInput is one thing that a node was launched with. Drift is a difference from what it would get today.
type LaunchInput struct {
	Field string `json:"field"`
	// Version names the way in which Hash was computed.
	Version int32  `json:"version"`
	Hash    string `json:"hash"`
	// Value is the input for people, or its digest where it may hold secrets.
	Value string `json:"value,omitempty"`
}
