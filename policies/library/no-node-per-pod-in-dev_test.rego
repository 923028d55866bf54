package purlin.affinity_test

import data.purlin.affinity

denied(namespace_labels, anti_affinity, params) if {
	pod := {"namespaceLabels": namespace_labels, "affinity": {"podAntiAffinity": anti_affinity}}
	some _ in affinity.deny with input as {"pod": pod, "params": params}
}

required(key) := {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key}]}

host := "kubernetes.io/hostname"

test_denied_in_development if denied({"environment": "dev"}, required(host), {})

test_allowed_in_production if not denied({"environment": "prod"}, required(host), {})

test_the_label_is_a_parameter if denied({"stage": "qa"}, required(host), {"namespaceLabel": "stage", "values": ["qa"]})

test_one_pod_per_zone_is_allowed if not denied({"environment": "dev"}, required("topology.kubernetes.io/zone"), {})

test_a_preference_is_allowed if {
	preferred := {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": {"topologyKey": host}}]}
	not denied({"environment": "dev"}, preferred, {})
}
