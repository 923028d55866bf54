package offers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/nodespec"
	"purlin.dev/purlin/engine/internal/model/reservation"
)

// hints returns scheduling.Pool.Hints for the labels and resources that a class decides.
func hints(class *v1alpha1.NodeClass) map[string]string {
	family := nodespec.Family(class)
	system := "Linux"
	if strings.HasPrefix(family, "Windows") {
		system = "Windows"
	}
	os := fmt.Sprintf("NodeClass %s is %s, which is %s; use a class whose amiSelectorTerms and amiFamily give the system that you want", class.Name, family, system)
	if family == v1alpha1.FamilyCustom {
		os = fmt.Sprintf("the amiSelectorTerms and amiFamily of NodeClass %s decide the operating system", class.Name)
	}
	disk := fmt.Sprintf("that disk is set by NodeClass %s; raise volumeSize in its blockDeviceMappings", class.Name)
	if class.Spec.InstanceStorePolicy == "RAID0" {
		disk = fmt.Sprintf("under the instanceStorePolicy of NodeClass %s, that is the type's local disks, or else the one in its blockDeviceMappings; "+
			"allow types with larger local disks, or raise volumeSize", class.Name)
	} else {
		disk += ", or set its instanceStorePolicy to RAID0 to use the local disks of types that have them"
	}
	hints := map[string]string{
		corev1.LabelOSStable:                    os,
		corev1.LabelWindowsBuild:                os,
		string(corev1.ResourceEphemeralStorage): disk,
		string(corev1.ResourcePods):             fmt.Sprintf("kubelet.maxPods and the podNetworking of NodeClass %s decide how many pods a node takes", class.Name),
	}
	var zones []string
	for _, subnet := range class.Status.Subnets {
		zones = append(zones, subnet.Zone)
	}
	if len(zones) > 0 {
		hints[corev1.LabelTopologyZone] = fmt.Sprintf("the subnetSelectorTerms of NodeClass %s select subnets in %s", class.Name, someOf(zones))
	}
	return hints
}

// whyNone explains why the pool has no offering.
func (b *builder) whyNone(hints map[string]string) string {
	if b.furthest != 0 && b.furthest != checkPlace {
		return b.why
	}
	var types, places []labelReader
	reserved := false
	for _, t := range b.Catalog.InstanceTypes {
		if len(t.Zones) == 0 {
			continue
		}
		labels := b.labelsOf(t)
		types = append(types, labels)
		if !meetsAll(b.onType, labels) || b.unfit(t) != "" {
			continue
		}
		for p := range b.placesOf(t) {
			places, reserved = append(places, b.placeLabels(p)), reserved || p.reservation != ""
		}
	}
	switch {
	case len(types) == 0:
		return "the catalog offers no instance type in any zone"
	case len(places) == 0 && b.catalogLacks() != "":
		return b.catalogLacks()
	case len(places) == 0:
		return "no offering meets all its requirements: " + whyNoneMeets(b.onType, types, "instance type", hints)
	case !reserved && b.onlyReserved():
		return fmt.Sprintf("it allows only reserved capacity, and the capacityReservationSelectorTerms of NodeClass %s select no active reservation of an allowed type", b.Class.Name)
	}
	return "no offering meets all its requirements: " + whyNoneMeets(b.onPlace, places, "offering of the allowed types", nil)
}

// onlyReserved reports whether the pool has a requirement that only a node in a capacity reservation can meet.
func (b *builder) onlyReserved() bool {
	return slices.ContainsFunc(b.onPlace, func(r v1alpha1.Requirement) bool {
		if r.Key == v1alpha1.LabelCapacityType {
			return kube.Satisfies(r, v1alpha1.CapacityReserved, true) && !kube.Satisfies(r, v1alpha1.CapacityOnDemand, true) && !kube.Satisfies(r, v1alpha1.CapacitySpot, true)
		}
		return slices.Contains(reservation.Labels, r.Key) && !kube.Satisfies(r, "", false)
	})
}

// catalogLacks explains a requirement that no type meets only because the catalog leaves something out, or returns "".
func (b *builder) catalogLacks() string {
	for _, r := range b.onType {
		var values []string
		if r.Operator == "In" {
			values = r.Values
		}
		metWithoutLabel := kube.Satisfies(r, "", false)
		if lacks := b.Catalog.LacksLabel(r.Key, values); lacks != "" && !metWithoutLabel {
			return fmt.Sprintf("every instance type is ruled out by %s, because %s", describe(r), lacks)
		}
	}
	return ""
}

// whyNoneMeets names the fewest requirements that rule out all the candidates, and the values that stand in the way.
func whyNoneMeets(requirements []v1alpha1.Requirement, candidates []labelReader, noun string, hints map[string]string) string {
	meeting := func(requirements []v1alpha1.Requirement) []labelReader {
		return slices.DeleteFunc(slices.Clone(candidates), func(c labelReader) bool { return !meetsAll(requirements, c) })
	}
	// A requirement that nothing meets by itself is the plainest cause, whatever else is wrong.
	clashing := requirements
	if at := slices.IndexFunc(requirements, func(r v1alpha1.Requirement) bool { return len(meeting([]v1alpha1.Requirement{r})) == 0 }); at >= 0 {
		clashing = requirements[at : at+1]
	}
	for i := len(clashing) - 1; i >= 0; i-- {
		if rest := slices.Concat(clashing[:i], clashing[i+1:]); len(meeting(rest)) == 0 {
			clashing = rest
		}
	}
	// The clearest account starts from the requirements that leave the fewest candidates, and says what those have.
	blamed, others := 0, slices.Clone(clashing[1:])
	for i := range clashing {
		if rest := slices.Concat(clashing[:i], clashing[i+1:]); len(meeting(rest)) < len(meeting(others)) {
			blamed, others = i, rest
		}
	}
	r := clashing[blamed]
	var values []string
	for _, candidate := range meeting(others) {
		if value, present := candidate(r.Key); present {
			values = append(values, value)
		}
	}
	every := "every " + noun
	if len(others) > 0 {
		every += " with " + describe(others...)
	}
	switch {
	case len(others) == 0 && hints[r.Key] != "":
		return fmt.Sprintf("it requires %s, but %s", describe(r), hints[r.Key])
	case len(others) == 0 && len(values) == 0:
		return fmt.Sprintf("%s is ruled out by %s, since it has no such label in this catalog; correct the key, or use a catalog that has it", every, describe(r))
	case len(others) == 0:
		return fmt.Sprintf("%s is ruled out by %s; this catalog has only %s for that label, so correct the requirement, or use a newer catalog",
			every, describe(r), someOf(values))
	case len(values) == 0:
		return fmt.Sprintf("%s lacks the label %s, and so is ruled out by %s; change one of these requirements", every, r.Key, describe(r))
	}
	return fmt.Sprintf("%s has %s %s, and so is ruled out by %s; change one of these requirements", every, r.Key, someOf(values), describe(r))
}

func describe(requirements ...v1alpha1.Requirement) string {
	var parts []string
	for _, r := range requirements {
		part := r.Key + " " + r.Operator
		if len(r.Values) > 0 {
			part += " [" + strings.Join(r.Values, ", ") + "]"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " and ")
}

// someOf lists the distinct values, or the first few of them. Shorter values come first, which puts numbers in order.
func someOf(values []string) string {
	byLength := func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }
	return kube.FirstOf(6, slices.Compact(slices.SortedFunc(slices.Values(values), byLength)))
}
