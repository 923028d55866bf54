package planner

import (
	"slices"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// WithoutPlaceholders takes out the pods that were planned only to make room. It edits the plan's nodes, which keep that room.
func (plan Plan) WithoutPlaceholders() Plan {
	return plan.WithoutPods(func(pod scheduling.Pod) bool { return pod.Placeholder })
}

// WithoutPods is WithoutPlaceholders for the placed pods that pass a test.
func (plan Plan) WithoutPods(drop func(scheduling.Pod) bool) Plan {
	actual := func(pods []scheduling.Pod) []scheduling.Pod {
		// Most lists have nothing to drop, and copying them all would slow a large plan.
		if !slices.ContainsFunc(pods, drop) {
			return pods
		}
		return slices.DeleteFunc(slices.Clone(pods), drop)
	}
	for _, node := range plan.Nodes {
		node.Pods = actual(node.Pods)
	}
	for i := range plan.Existing {
		plan.Existing[i].Pods = actual(plan.Existing[i].Pods)
	}
	plan.Existing = slices.DeleteFunc(plan.Existing, func(a Assignment) bool { return len(a.Pods) == 0 })
	for i := range plan.Groups {
		plan.Groups[i].Pods = actual(plan.Groups[i].Pods)
	}
	plan.Groups = slices.DeleteFunc(plan.Groups, func(g Group) bool { return len(g.Pods) == 0 })
	return plan
}
