apiVersion: purlin.dev/v1alpha1
kind: NodePolicy
metadata:
  name: max-node-price
spec:
  mode: Enforce
  params:
    maxPricePerHour: 2
  rego: |
    # Launches no node that costs more than a ceiling, in dollars an hour.
    package purlin.placement

    ceiling := to_number(object.get(input.params, "maxPricePerHour", 2))

    deny contains sprintf("a node may cost at most $%v an hour", [ceiling]) if input.offering.pricePerHour > ceiling
