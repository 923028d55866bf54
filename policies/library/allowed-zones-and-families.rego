# Confines pods to the given zones and instance families. An empty list allows all.
package purlin.placement

zones := object.get(input.params, "zones", [])

families := object.get(input.params, "families", [])

deny contains sprintf("the allowed zones are %s", [concat(", ", zones)]) if {
	count(zones) > 0
	not input.offering.zone in zones
}

deny contains sprintf("the allowed families are %s", [concat(", ", families)]) if {
	count(families) > 0
	not input.offering.family in families
}
