package view

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/ui/internal/state"
)

// nodeStory is what the history holds about one node. Any part may be missing.
type nodeStory struct {
	claimName       string
	history         []*state.Brief
	launch, removal *v1alpha1.Decision
	launched        *v1alpha1.DecisionNode
	removed         *v1alpha1.RemovedNode
}

// ExplainNode says why a node was bought, and why it stays or went. It takes a Node's or NodeClaim's name, or an instance ID.
func ExplainNode(ctx context.Context, source state.Source, s *state.State, name string) (*Answer, error) {
	claim := findClaim(s, name)
	if claim == nil && slices.ContainsFunc(s.Nodes, func(node *state.Node) bool { return node.Name == name }) {
		answer := newAnswer("Node", name, nil)
		answer.State, answer.Headline = "Unmanaged", "Node "+name+" was not launched by Purlin, which counts its room but never removes it."
		return answer, nil
	}
	story := nodeStory{claimName: name}
	if claim != nil {
		story.claimName = claim.Name
	}
	if err := story.read(ctx, source, s, claim != nil); err != nil {
		return nil, err
	}
	if claim == nil && len(story.history) == 0 {
		return nil, fmt.Errorf("node %q %w, and no Decision names it", name, state.ErrNotFound)
	}
	answer := newAnswer("Node", story.claimName, story.history)
	if claim != nil {
		explainLiveNode(answer, s, claim, &story)
	} else {
		explainGoneNode(answer, &story)
	}
	if story.launch != nil {
		answer.Points = append(answer.Points, Point{Question: "Why it was launched", Text: story.launch.Spec.Summary, Decision: story.launch.Name})
		if answer.Decision == nil {
			answer.Decision = focused(story.launch, "", story.claimName)
		}
	}
	addInstanceFacts(answer)
	return answer, nil
}

// read goes through the Decisions that mention the node, and learns its claim's name from them if it was given another.
func (story *nodeStory) read(ctx context.Context, source state.Source, s *state.State, nameIsClaims bool) error {
	key := state.NodeKey(story.claimName)
	story.history = where(s.Decisions, func(b *state.Brief) bool { return b.Has(key) })
	acts := where(story.history, func(b *state.Brief) bool { return b.Outcome != v1alpha1.OutcomeNoAction })
	// The oldest launched it, and the newest few may have removed it.
	if len(acts) > 4 {
		acts = append(acts[:3:3], acts[len(acts)-1])
	}
	for _, brief := range acts {
		decision, err := readIfKept(ctx, source, brief.Name)
		if err != nil {
			return err
		}
		if decision == nil {
			continue
		}
		if found := story.note(decision); found != "" && found != story.claimName && !nameIsClaims {
			*story = nodeStory{claimName: found}
			return story.read(ctx, source, s, true)
		}
	}
	return nil
}

// note takes what one Decision says of the node, and returns the name of its claim there.
func (story *nodeStory) note(decision *v1alpha1.Decision) string {
	is := func(node v1alpha1.DecisionInstance) bool {
		return slices.Contains([]string{node.Name, node.NodeName, node.InstanceID}, story.claimName)
	}
	spec := &decision.Spec
	for i, node := range spec.Removed {
		if is(node.DecisionInstance) {
			if story.removal == nil && spec.Outcome != v1alpha1.OutcomeAbandoned && !spec.Shadow {
				story.removal, story.removed = decision, &spec.Removed[i]
			}
			return node.Name
		}
	}
	for i, node := range spec.Nodes {
		if is(node.DecisionInstance) {
			story.launch, story.launched = decision, &spec.Nodes[i]
			return node.Name
		}
	}
	if spec.Kind == v1alpha1.DecisionLaunch && slices.Contains(spec.OtherNodes, story.claimName) {
		story.launch = decision
	}
	return ""
}

func explainLiveNode(answer *Answer, s *state.State, claim *v1alpha1.NodeClaim, story *nodeStory) {
	row := nodeRows(s, []*v1alpha1.NodeClaim{claim})[0]
	answer.State, answer.Instance = row.State, packedNow(s, claim, row)
	title := "Node " + cmp.Or(row.NodeName, row.Name)
	switch {
	case s.Offline:
		answer.Headline = fmt.Sprintf("%s would be %s.", title, offeringWords(offeringOf(claim)))
	case story.removal != nil && (row.State == nodeLeaving || story.removal.Spec.Outcome == v1alpha1.OutcomeInProgress):
		answer.State, answer.Headline = nodeLeaving, title+" is on its way out. "+story.removal.Spec.Summary
		answer.Decision = DetailOf(story.removal, 1)
	case row.StayReason != "" && row.State == nodeReady:
		answer.Headline = title + " stays: " + row.Why
	default:
		answer.Headline = title + ": " + row.Why
	}
	if row.SavingForgone > 0 {
		point := Point{Question: "Saving forgone", Text: fmt.Sprintf("%s an hour, or %s a month, since %s.",
			Dollars(row.SavingForgone), Monthly(row.SavingForgone), Clock(claim.Status.Stay.Since.Time))}
		if blocked := newest(story.history, func(b *state.Brief) bool { return b.Kind == v1alpha1.DecisionBlocked }); blocked != nil {
			point.Decision = blocked.Name
		}
		answer.Points = append(answer.Points, point)
	}
	if row.NodeName != "" && !s.Offline {
		var planned []v1alpha1.DecisionWorkload
		if answer.Decision != nil {
			planned = answer.Decision.Workloads
		} else if story.launch != nil {
			planned = focused(story.launch, "", claim.Name).Workloads
		}
		now := newPalette(planned).picture(answer.Instance)
		answer.Now = &now
	}
	if !row.Created.IsZero() {
		answer.addFact("Created", Clock(row.Created))
	}
}

func packedNow(s *state.State, claim *v1alpha1.NodeClaim, row *NodeRow) v1alpha1.DecisionInstance {
	node := v1alpha1.DecisionInstance{
		Name: row.Name, NodeName: row.NodeName, Pool: row.Pool,
		InstanceType: row.InstanceType, Zone: row.Zone, CapacityType: row.CapacityType, PricePerHour: row.PricePerHour,
		InstanceID: claim.Status.InstanceID, ImageID: claim.Status.ImageID, SubnetID: claim.Status.SubnetID, Allocatable: row.allocatable,
	}
	shares := map[string]v1alpha1.WorkloadShare{}
	for _, pod := range s.Pods {
		switch {
		case pod.Node != row.NodeName || pod.Node == "" || pod.Ended:
		case pod.Daemon:
			addResources(&node.Daemons, pod.Requests)
		default:
			share := shares[pod.Workload]
			share.Workload, share.Pods = pod.Workload, share.Pods+1
			addResources(&share.DecisionResources, pod.Requests)
			shares[pod.Workload] = share
		}
	}
	node.Packing = slices.SortedFunc(maps.Values(shares), func(a, b v1alpha1.WorkloadShare) int {
		return cmp.Or(cmp.Compare(b.CPUMillis, a.CPUMillis), cmp.Compare(a.Workload, b.Workload))
	})
	return node
}

func explainGoneNode(answer *Answer, story *nodeStory) {
	answer.State = "Gone"
	if story.launched != nil {
		answer.Instance = story.launched.DecisionInstance
	}
	if story.removed != nil {
		stateReason := cmp.Or(story.removed.StateReason, answer.Instance.StateReason)
		answer.Instance = story.removed.DecisionInstance
		answer.Instance.StateReason = stateReason
	}
	title := "Node " + cmp.Or(answer.Instance.NodeName, story.claimName)
	switch {
	case story.launched != nil && story.launched.Failure != "":
		answer.State, answer.Headline = v1alpha1.StepFailed, title+" never became Ready: "+sentence(story.launched.Failure)
	case story.removal != nil:
		answer.Headline = title + " is gone. " + story.removal.Spec.Summary
		answer.Decision = DetailOf(story.removal, 1)
	case story.launch != nil && story.launch.Spec.Shadow:
		answer.State, answer.Headline = nodePlanned, title+" was planned in shadow mode, and never launched."
	default:
		answer.Headline = title + " is gone. No Decision that is still kept removed it; it may have been deleted by hand."
	}
}

func addInstanceFacts(answer *Answer) {
	node := answer.Instance
	answer.addFact("Pool", node.Pool)
	answer.addFact("Type", node.InstanceType)
	answer.addFact("Capacity", node.CapacityType)
	answer.addFact("Zone", node.Zone)
	if node.PricePerHour > 0 {
		answer.addFact("Price", Dollars(node.PricePerHour)+"/h")
	}
	answer.addFact("Instance", node.InstanceID)
	answer.addFact("AMI", node.ImageID)
	answer.addFact("Subnet", node.SubnetID)
	answer.addFact("EC2's state reason", node.StateReason)
}
