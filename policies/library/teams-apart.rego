# Never puts two teams on one node. A team is named by a label, either on its pods or on its namespaces.
package purlin.affinity

label := object.get(input.params, "label", "team")

other_teams(team) := [
	{"key": label, "operator": "Exists"},
	{"key": label, "operator": "NotIn", "values": [team]},
]

# Only DaemonSet pods have this label. They run on every node, so they cannot count.
not_daemon := {"key": "pod-template-generation", "operator": "DoesNotExist"}

add contains {
	"kind": "apart",
	"topologyKey": "kubernetes.io/hostname",
	"matchExpressions": array.concat(other_teams(input.pod.labels[label]), [not_daemon]),
	"namespaceSelector": {},
}

add contains {
	"kind": "apart",
	"topologyKey": "kubernetes.io/hostname",
	"matchExpressions": [not_daemon],
	"namespaceSelector": {"matchExpressions": other_teams(input.pod.namespaceLabels[label])},
}
