package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/internal/planner"
)

// The chart labels the controller's pods so.
const ownLabel, ownName = "app.kubernetes.io/name", "purlin"

// PodName is the name that plans know a pod by.
func PodName(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// OwnReplica reports whether a pod is one of the controller's own.
func (s *State) OwnReplica(pod *corev1.Pod) bool {
	return pod.Namespace == s.options.Namespace && pod.Labels[ownLabel] == ownName
}

// forPlanner plans the controller's own replicas strictly apart. The chart only prefers that, so that they can always
// start; but no plan should buy them one node, or merge their two.
func (s *State) forPlanner(pod *corev1.Pod) planner.Pod {
	if s.OwnReplica(pod) {
		pod = pod.DeepCopy()
		pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
		apart := cmp.Or(pod.Spec.Affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
		apart.RequiredDuringSchedulingIgnoredDuringExecution = append(apart.RequiredDuringSchedulingIgnoredDuringExecution, corev1.PodAffinityTerm{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{ownLabel: ownName}},
		})
		pod.Spec.Affinity.PodAntiAffinity = apart
	}
	return planner.Pod{Name: PodName(pod), Object: pod}
}

// Ended reports whether a pod has given its resources back.
func Ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// BelongsToNode reports whether a pod lives and dies with its node: a DaemonSet's, or a static one.
func BelongsToNode(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return static || ownerKind(pod) == "DaemonSet"
}

// SchedulerVerdict returns why kube-scheduler could not place a pod, and whether it has said so.
func SchedulerVerdict(pod *corev1.Pod) (string, bool) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message, true
		}
	}
	return "", false
}

// Waiting reports whether a pod waits for a node that Purlin could launch.
func (s *State) Waiting(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || Ended(pod) || BelongsToNode(pod) || !s.serves(pod) {
		return false
	}
	_, unschedulable := SchedulerVerdict(pod)
	return unschedulable
}

func (s *State) serves(pod *corev1.Pod) bool {
	return slices.Contains(s.options.SchedulerNames, pod.Spec.SchedulerName)
}

// needsSuccessor reports whether draining a pod's node will bring a pending pod that does not exist yet.
// Most controllers make the successor as soon as a pod is terminating; a StatefulSet waits until it is gone.
func needsSuccessor(pod *corev1.Pod) bool {
	kind := ownerKind(pod)
	return kind != "" && !BelongsToNode(pod) && (pod.DeletionTimestamp == nil || kind == "StatefulSet")
}

// DependsOnOthers reports whether kube-scheduler may refuse a pod its planned node until other pods are placed.
func DependsOnOthers(pod *corev1.Pod) bool {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
		return true
	}
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}

func ownerKind(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind
	}
	return ""
}
