# Keeps GPU nodes for the given namespaces, whether or not a pod asks for a GPU.
package purlin.placement

namespaces := object.get(input.params, "namespaces", ["ml"])

deny contains sprintf("GPU nodes are kept for these namespaces: %s", [concat(", ", namespaces)]) if {
	not input.pod.namespace in namespaces
	input.offering.gpus > 0
}
