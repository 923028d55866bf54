package purlin.launch_test

import data.purlin.launch

messages(fleet, pool, node, params) := deny if {
	deny := launch.deny with input as {
		"node": {"pool": "batch", "pricePerHour": node},
		"fleet": {"pricePerHour": fleet, "pools": {"batch": {"pricePerHour": pool}}},
		"params": params,
	}
}

test_the_new_node_counts if messages(199.5, 0, 1, {}) == {"the fleet would cost more than its cap of $200 an hour"}

test_the_fleet_may_cost_exactly_its_cap if count(messages(0.1, 0, 0.2, {"maxPricePerHour": 0.3})) == 0

test_a_pool_has_its_own_cap if {
	messages(20, 9.5, 1, {"pools": {"batch": 10}}) == {"pool batch would cost more than its cap of $10 an hour"}
}

test_other_pools_caps_do_not_apply if count(messages(20, 9.5, 1, {"pools": {"web": 1}})) == 0
