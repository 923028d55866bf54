package purlin.placement_test

import data.purlin.placement

messages(namespace, gpus, params) := deny if {
	deny := placement.deny with input as {"pod": {"namespace": namespace}, "offering": {"gpus": gpus}, "params": params}
}

test_listed_namespaces_get_gpus if count(messages("vision", 1, {"namespaces": ["speech", "vision"]})) == 0

test_others_do_not if messages("web", 1, {}) == {"GPU nodes are kept for these namespaces: ml"}

test_others_get_plain_nodes if count(messages("web", 0, {})) == 0
