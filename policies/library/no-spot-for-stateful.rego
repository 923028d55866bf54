# Keeps stateful pods off spot: those of StatefulSets, those with persistent volumes, and those with given labels.
package purlin.placement

stateful_labels := object.get(input.params, "labels", {"tier": "db"})

stateful if input.pod.owner.kind == "StatefulSet"

stateful if input.pod.hasPersistentVolumes

stateful if {
	some key, value in stateful_labels
	input.pod.labels[key] == value
}

deny contains "stateful pods stay off spot" if {
	stateful
	input.offering.capacityType == "spot"
}
