# Keeps stateful pods off spot: those of StatefulSets, those with persistent volumes, and those with a given label.
package purlin.placement

label := object.get(input.params, "label", "tier")

values := object.get(input.params, "values", ["db"])

stateful if input.pod.owner.kind == "StatefulSet"

stateful if input.pod.hasPersistentVolumes

stateful if input.pod.labels[label] in values

deny contains "stateful pods stay off spot" if {
	stateful
	input.offering.capacityType == "spot"
}
