package purlin.affinity_test

import data.purlin.affinity

rules(pod, params) := add if {
	add := affinity.add with input as {"pod": pod, "params": params}
}

zone := "topology.kubernetes.io/zone"

database := {"owner": {"kind": "StatefulSet"}, "labels": {"app": "db", "apps.kubernetes.io/pod-index": "0"}}

test_replicas_spread_by_the_labels_that_they_share if {
	rules(database, {"maxSkew": 2}) == {{"kind": "spread", "topologyKey": zone, "maxSkew": 2, "matchLabels": {"app": "db"}}}
}

test_a_pods_own_spread_is_kept if {
	count(rules(object.union(database, {"topologySpreadConstraints": [{"topologyKey": zone}]}), {})) == 0
}

test_other_kinds_are_left_alone if count(rules(database, {"kinds": ["Deployment"]})) == 0
