package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"purlin.dev/purlin/engine/api/v1alpha1"
)

const (
	nodesPerPage = 24
	// maxListed bounds each other list of a page; a plan made offline is not trimmed.
	maxListed = 60
)

// Detail is one Decision. JSON gets the record as it is stored; the rest is the same record, laid out for people.
type Detail struct {
	Name string                `json:"name"`
	Spec v1alpha1.DecisionSpec `json:"spec"`

	Figures      []Figure                    `json:"-"`
	Nodes        List[Picture]               `json:"-"`
	Removed      []Picture                   `json:"-"`
	Workloads    []v1alpha1.DecisionWorkload `json:"-"`
	Funnels      []Funnel                    `json:"-"`
	Alternatives []Comparison                `json:"-"`
	Verdicts     []Verdict                   `json:"-"`
	Timeline     []Moment                    `json:"-"`
	// Existing says which pods go to nodes that were already there, or is "".
	Existing string `json:"-"`
	// Omitted says what the lists leave out, or is "".
	Omitted string `json:"-"`
}

// Figure is one number at the head of a page.
type Figure struct {
	Label, Value, Note string
	// Tone is "good", "bad" or "".
	Tone string
}

// Funnel is how the offerings narrowed for the workloads that share it.
type Funnel struct {
	Workloads string
	Stages    []Stage
}

// Stage is one filter of a Funnel.
type Stage struct {
	Filter    string
	Left, Cut int32
	Fraction  float64
	// Fatal marks the filter that left nothing.
	Fatal bool
}

// Comparison sets a chosen offering beside those that lost to it.
type Comparison struct {
	Node   string
	Chosen v1alpha1.Offering
	Losers []v1alpha1.DecisionAlternative
}

// Verdict is a policy's objection, with all the subjects that it was raised against.
type Verdict struct {
	v1alpha1.DecisionVerdict
	// Effect says in a word or three what it did.
	Effect string
}

// Moment is a step of the timeline.
type Moment struct {
	Time time.Time
	// Offset is the time since the first step, or a range of them.
	Offset, Step, Text string
}

// DetailOf lays a Decision out, with one page of its new nodes.
func DetailOf(decision *v1alpha1.Decision, page int) *Detail {
	spec := decision.Spec
	colors := newPalette(spec.Workloads)
	d := &Detail{
		Name: decision.Name, Spec: spec, Figures: figures(&spec),
		Nodes:     paged(spec.Nodes, Paging{Page: page, Size: nodesPerPage}, colors.newNode),
		Workloads: spec.Workloads[:min(len(spec.Workloads), maxListed)],
		Funnels:   funnels(spec.Workloads), Alternatives: comparisons(spec.Nodes), Verdicts: verdicts(spec.Verdicts), Timeline: timeline(spec.Timeline),
	}
	for _, node := range spec.Removed {
		d.Removed = append(d.Removed, colors.removedNode(node))
	}
	d.Existing = existingWords(spec.Existing)
	d.Omitted = omitted(&spec, len(d.Workloads))
	return d
}

// focused lays out only the part of a Decision that concerns one workload, or one node. Either may be "".
func focused(decision *v1alpha1.Decision, workload, node string) *Detail {
	part := &v1alpha1.Decision{ObjectMeta: decision.ObjectMeta, Spec: decision.Spec}
	spec := &part.Spec
	wanted := []string{workload}
	if node != "" {
		spec.Nodes = where(spec.Nodes, func(n v1alpha1.DecisionNode) bool { return n.Name == node })
		for _, n := range spec.Nodes {
			for _, share := range n.Packing {
				wanted = append(wanted, share.Workload)
			}
		}
	}
	spec.Workloads = where(spec.Workloads, func(w v1alpha1.DecisionWorkload) bool { return slices.Contains(wanted, w.Name) })
	spec.Verdicts = where(spec.Verdicts, func(v v1alpha1.DecisionVerdict) bool {
		return slices.Contains(wanted, v.Subject) || !strings.Contains(v.Subject, "/")
	})
	spec.Existing = nil
	d := DetailOf(part, 1)
	d.Spec, d.Omitted = decision.Spec, ""
	return d
}

func figures(spec *v1alpha1.DecisionSpec) []Figure {
	price, totals := spec.Price, spec.Totals
	var list []Figure
	if price.Forgone > 0 {
		list = append(list, Figure{"Saving forgone", Dollars(price.Forgone) + "/h", Monthly(price.Forgone) + " a month", "bad"})
	}
	if spec.Outcome == v1alpha1.OutcomeNoAction {
		return list
	}
	change := Figure{Label: "Price change", Value: Signed(price.Change) + "/h", Note: Monthly(price.Change) + " a month more"}
	switch {
	case price.Change < 0:
		change.Note, change.Tone = Monthly(price.Change)+" a month less", "good"
	case price.Change == 0:
		change.Note = "the same price"
	}
	list = append(list, change)
	if price.Fleet > 0 {
		list = append(list, Figure{Label: "Fleet", Value: Dollars(max(price.Fleet+price.Change, 0)) + "/h", Note: "from " + Dollars(price.Fleet) + "/h"})
	}
	list = append(list, Figure{Label: "Pods", Value: number(totals.Pods), Note: podsNote(spec)}, nodesFigure(spec))
	if totals.Nodes > 0 && int(totals.Nodes) == len(spec.Nodes) {
		list = append(list, fillFigure(spec.Nodes))
	}
	return list
}

func fillFigure(nodes []v1alpha1.DecisionNode) Figure {
	var used, room v1alpha1.DecisionResources
	for _, node := range nodes {
		addResources(&room, node.Allocatable)
		addResources(&used, node.Daemons)
		for _, share := range node.Packing {
			addResources(&used, share.DecisionResources)
		}
	}
	return Figure{Label: "CPU packed", Value: Percent(fraction(used.CPUMillis, room.CPUMillis)), Note: "and " + Percent(fraction(used.MemoryMiB, room.MemoryMiB)) + " of memory"}
}

func podsNote(spec *v1alpha1.DecisionSpec) string {
	if spec.Totals.Removed > 0 {
		return "to move"
	}
	return "of " + Plural(spec.Totals.Workloads, "workload")
}

func nodesFigure(spec *v1alpha1.DecisionSpec) Figure {
	totals := spec.Totals
	figure := Figure{Label: "Nodes", Value: number(totals.Nodes), Note: number(totals.Ready) + " Ready"}
	if totals.Removed > 0 {
		figure.Value, figure.Note = number(totals.Removed)+" → "+number(totals.Nodes), "removed → new"
	} else if spec.Outcome == v1alpha1.OutcomePlanned {
		figure.Note = "planned"
	}
	if totals.Failed > 0 {
		figure.Note, figure.Tone = fmt.Sprintf("%d Ready, %d failed", totals.Ready, totals.Failed), "bad"
	}
	return figure
}

func funnels(workloads []v1alpha1.DecisionWorkload) []Funnel {
	var list []Funnel
	var names [][]string
	position := map[string]int{}
	for _, workload := range workloads {
		shape := fmt.Sprint(workload.Funnel)
		if at, known := position[shape]; known {
			names[at] = append(names[at], workload.Name)
		} else if len(workload.Funnel) > 0 && len(list) < maxListed {
			position[shape] = len(list)
			list, names = append(list, Funnel{Stages: stages(workload.Funnel)}), append(names, []string{workload.Name})
		}
	}
	for i := range list {
		list[i].Workloads = some(names[i], 3)
	}
	return list
}

func stages(steps []v1alpha1.FunnelStep) []Stage {
	list := make([]Stage, len(steps))
	for i, step := range steps {
		before := steps[max(i-1, 0)].Left
		list[i] = Stage{
			Filter: step.Filter, Left: step.Left, Cut: before - step.Left,
			Fraction: fraction(int64(step.Left), int64(steps[0].Left)), Fatal: step.Left == 0 && (i == 0 || before > 0),
		}
	}
	return list
}

func existingWords(placements []v1alpha1.DecisionPlacement) string {
	if len(placements) == 0 {
		return ""
	}
	var parts []string
	for _, placement := range placements {
		parts = append(parts, fmt.Sprintf("%d on %s", placement.Pods, placement.Node))
	}
	return "Pods that fit on existing nodes: " + some(parts, 8) + "."
}

// some names the first few of many.
func some(names []string, limit int) string {
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(names[:limit], ", "), number(len(names)-limit))
}

// comparisons gives one for each type that was chosen.
func comparisons(nodes []v1alpha1.DecisionNode) []Comparison {
	var list []Comparison
	seen := map[string]bool{}
	for _, node := range nodes {
		chosen := v1alpha1.Offering{InstanceType: node.InstanceType, Zone: node.Zone, CapacityType: node.CapacityType, PricePerHour: node.PricePerHour}
		if node.Planned != nil {
			chosen = *node.Planned
		}
		key := chosen.InstanceType + " " + chosen.CapacityType
		if seen[key] || len(node.Alternatives) == 0 || len(list) == maxListed {
			continue
		}
		seen[key] = true
		list = append(list, Comparison{Node: node.Name, Chosen: chosen, Losers: node.Alternatives})
	}
	return list
}

func verdicts(all []v1alpha1.DecisionVerdict) []Verdict {
	var list []Verdict
	var subjects [][]string
	position := map[v1alpha1.DecisionVerdict]int{}
	for _, verdict := range all {
		subject := verdict.Subject
		verdict.Subject = ""
		if at, known := position[verdict]; known {
			subjects[at] = append(subjects[at], subject)
		} else if len(list) < maxListed {
			position[verdict] = len(list)
			list, subjects = append(list, Verdict{verdict, effect(verdict)}), append(subjects, []string{subject})
		}
	}
	for i := range list {
		list[i].Subject = some(subjects[i], 3)
	}
	return list
}

func effect(verdict v1alpha1.DecisionVerdict) string {
	switch {
	case verdict.Failed && verdict.Advisory:
		return "Error, ignored"
	case verdict.Failed:
		return "Error, denied"
	case verdict.Advisory:
		return "Would deny"
	}
	return "Denied"
}

func timeline(events []v1alpha1.DecisionEvent) []Moment {
	var list []Moment
	for _, event := range events {
		start := events[0].Time.Time
		moment := Moment{Time: event.Time.Time, Offset: "+" + Span(event.Time.Sub(start)), Step: Spaced(event.Step), Text: event.Message}
		if last := "+" + Span(event.Until.Sub(start)); !event.Until.IsZero() && last != moment.Offset {
			moment.Offset += " to " + last
		}
		ofNodes := slices.Contains([]string{v1alpha1.StepLaunched, v1alpha1.StepRegistered, v1alpha1.StepReady}, event.Step)
		if ofNodes && event.Message == "" {
			moment.Text = Plural(max(event.Count, 1), "node")
		} else if event.Count > 1 {
			moment.Text = strings.TrimSpace(fmt.Sprintf("%s (%d times)", event.Message, event.Count))
		}
		list = append(list, moment)
	}
	return list
}

func omitted(spec *v1alpha1.DecisionSpec, workloadsShown int) string {
	var parts []string
	if more := int(spec.Totals.Nodes+spec.Totals.Removed) - len(spec.Nodes) - len(spec.Removed); more > 0 {
		parts = append(parts, Plural(more, "more node"))
	}
	if more := int(spec.Totals.Workloads) - workloadsShown; more > 0 {
		parts = append(parts, Plural(more, "more workload"))
	}
	if len(parts) == 0 {
		if !spec.Trimmed {
			return ""
		}
		parts = []string{"some details"}
	}
	return "Left out for size: " + strings.Join(parts, " and ") + ". The totals are whole."
}
