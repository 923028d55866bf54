# Launches no node that would take the fleet, or its pool, over a cap in dollars an hour.
package purlin.launch

fleet_cap := to_number(object.get(input.params, "maxPricePerHour", 200))

pool_caps := object.get(input.params, "pools", {})

# The allowance is for rounding in the sum, so that a fleet may cost exactly its cap.
over(spent, cap) if spent + input.node.pricePerHour > cap + 0.000001

deny contains sprintf("the fleet would cost more than its cap of $%v an hour", [fleet_cap]) if {
	over(input.fleet.pricePerHour, fleet_cap)
}

deny contains sprintf("pool %s would cost more than its cap of $%v an hour", [pool, cap]) if {
	some pool, cap in pool_caps
	pool == input.node.pool
	over(input.fleet.pools[pool].pricePerHour, to_number(cap))
}
