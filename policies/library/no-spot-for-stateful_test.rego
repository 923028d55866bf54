package purlin.placement_test

import data.purlin.placement

denied(pod, capacity_type, params) if {
	some _ in placement.deny with input as {"pod": pod, "offering": {"capacityType": capacity_type}, "params": params}
}

test_statefulsets_stay_off_spot if denied({"owner": {"kind": "StatefulSet"}}, "spot", {})

test_pods_with_volumes_stay_off_spot if denied({"hasPersistentVolumes": true}, "spot", {})

test_databases_stay_off_spot if denied({"labels": {"tier": "db"}}, "spot", {})

test_a_given_label_replaces_the_default if {
	denied({"labels": {"app": "kafka"}}, "spot", {"label": "app", "values": ["kafka"]})
	not denied({"labels": {"tier": "db"}}, "spot", {"label": "app", "values": ["kafka"]})
}

test_stateful_pods_may_use_on_demand if not denied({"hasPersistentVolumes": true}, "on-demand", {})

test_other_pods_may_use_spot if not denied({"owner": {"kind": "Deployment"}, "hasPersistentVolumes": false}, "spot", {})
