# Launches no nodes for development pods that demand a node each, by required anti-affinity on the hostname.
package purlin.affinity

label := object.get(input.params, "namespaceLabel", "environment")

values := object.get(input.params, "values", ["dev", "development"])

deny contains "one pod per node is not allowed in development; make the anti-affinity preferred" if {
	input.pod.namespaceLabels[label] in values
	some term in input.pod.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution
	term.topologyKey == "kubernetes.io/hostname"
}
