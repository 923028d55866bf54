apiVersion: purlin.dev/v1alpha1
kind: NodePolicy
metadata:
  name: fleet-spend-cap
spec:
  mode: Enforce
  params:
    maxPricePerHour: 200
    # Caps for single pools, such as {batch: 50}.
    pools: {}
  rego: |
    # Launches no node that would take the fleet, or its pool, over a cap in dollars an hour.
    package purlin.launch

    fleet_cap := to_number(object.get(input.params, "maxPricePerHour", 200))

    pool_caps := object.get(input.params, "pools", {})

    # The allowance is for rounding, so that a fleet may cost exactly its cap.
    left(cap, spent) := (cap + 0.000001) - spent

    # Rules that do not read input.node are evaluated once for each fleet.
    fleet_left := left(fleet_cap, input.fleet.pricePerHour)

    pools_left := {pool: left(to_number(cap), input.fleet.pools[pool].pricePerHour) | some pool, cap in pool_caps}

    fleet_message := sprintf("the fleet would cost more than its cap of $%v an hour", [fleet_cap])

    deny contains fleet_message if input.node.pricePerHour > fleet_left

    deny contains sprintf("pool %s would cost more than its cap of $%v an hour", [pool, pool_caps[pool]]) if {
      pool := input.node.pool
      pools_left[pool] < input.node.pricePerHour
    }
