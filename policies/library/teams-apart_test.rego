package purlin.affinity_test

import data.purlin.affinity

rules(labels, namespace_labels, params) := add if {
	add := affinity.add with input as {"pod": {"labels": labels, "namespaceLabels": namespace_labels}, "params": params}
}

test_a_labelled_pod_avoids_other_teams_pods_in_every_namespace if {
	[rule] := [r | some r in rules({"team": "red"}, {}, {})]
	{"key": "team", "operator": "Exists"} in rule.matchExpressions
	{"key": "team", "operator": "NotIn", "values": ["red"]} in rule.matchExpressions
	rule.namespaceSelector == {}
}

test_a_pod_in_a_labelled_namespace_avoids_other_teams_namespaces if {
	[rule] := [r | some r in rules({}, {"tenant": "red"}, {"label": "tenant"})]
	{"key": "tenant", "operator": "NotIn", "values": ["red"]} in rule.namespaceSelector.matchExpressions
}

test_pods_of_no_team_go_anywhere if count(rules({"app": "web"}, {}, {})) == 0
