# Spreads the replicas of each workload over zones, unless it has a spread constraint of its own for them.
package purlin.affinity

kinds := object.get(input.params, "kinds", ["Deployment", "StatefulSet"])

topology_key := object.get(input.params, "topologyKey", "topology.kubernetes.io/zone")

max_skew := object.get(input.params, "maxSkew", 1)

# Replicas share all their labels but these.
own_labels := ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"]

spread_already if input.pod.topologySpreadConstraints[_].topologyKey == topology_key

add contains {"kind": "spread", "topologyKey": topology_key, "maxSkew": max_skew, "matchLabels": shared} if {
	input.pod.owner.kind in kinds
	not spread_already
	shared := object.remove(input.pod.labels, own_labels)
	count(shared) > 0
}
