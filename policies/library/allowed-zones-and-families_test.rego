package purlin.placement_test

import data.purlin.placement

messages(zone, family, params) := deny if {
	deny := placement.deny with input as {"offering": {"zone": zone, "family": family}, "params": params}
}

lists := {"zones": ["a", "b"], "families": ["m6i"]}

test_listed_offerings_are_allowed if count(messages("b", "m6i", lists)) == 0

test_other_zones_are_denied if messages("c", "m6i", lists) == {"the allowed zones are a, b"}

test_other_families_are_denied if messages("a", "t3", lists) == {"the allowed families are m6i"}

test_empty_lists_allow_all if count(messages("c", "t3", {})) == 0
