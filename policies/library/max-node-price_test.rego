package purlin.placement_test

import data.purlin.placement

messages(price, params) := deny if {
	deny := placement.deny with input as {"offering": {"pricePerHour": price}, "params": params}
}

test_dearer_nodes_are_denied if messages(0.51, {"maxPricePerHour": 0.5}) == {"a node may cost at most $0.5 an hour"}

test_the_ceiling_itself_is_allowed if count(messages(0.5, {"maxPricePerHour": 0.5})) == 0

test_a_quoted_ceiling_is_a_number if count(messages(0.51, {"maxPricePerHour": "0.5"})) == 1

test_the_default_is_two_dollars if {
	count(messages(2, {})) == 0
	count(messages(2.01, {})) == 1
}
