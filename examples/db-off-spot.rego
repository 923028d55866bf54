# purlin plan -f examples/pools.yaml --policy examples/db-off-spot.rego
package purlin.placement

deny contains "databases stay off spot" if {
	input.pod.labels.tier == "db"
	input.offering.capacityType == "spot"
}
