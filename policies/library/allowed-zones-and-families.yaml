apiVersion: purlin.dev/v1alpha1
kind: NodePolicy
metadata:
  name: allowed-zones-and-families
spec:
  mode: Enforce
  params:
    # Such as [us-east-1a, us-east-1b].
    zones: []
    families: [c6a, c6g, c6i, c7g, c7i, m6a, m6g, m6i, m7g, m7i, r6a, r6g, r6i, r7g, r7i]
  rego: |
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
