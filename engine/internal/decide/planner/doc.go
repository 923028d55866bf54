// Package planner chooses the cheapest nodes that fit a set of pods.
//
// It does no I/O and reads no clock, and it bounds its search by counting work. So the same input gives the same plan on
// any machine. It never edits its input.
//
// # How a plan is made
//
//  1. Prepare indexes the nodes that exist and the pods on them (cluster.go).
//  2. Plan reads each pod's requirements (spec.go), and sorts alike pods into groups (group.go). From here on the search
//     counts pods, and does not look at single ones.
//  3. It lists every node that could be launched (inventory.go), and finds those that each group may use (permitted.go).
//  4. A round places the pods in an order that kube-scheduler would accept (round.go, assign.go). A pod goes on an
//     existing node if it can. Otherwise it is given only its topology domains, such as a zone (topology.go).
//  5. Package pack then packs those pods into the cheapest new nodes (buy.go), within the pools' limits, the subnets'
//     addresses and the launch policies (limits.go). Capacity reservations and commitments are filled first (prepaid.go).
//  6. Pods that are still left are placed one at a time (onebyone.go), and give up their preferences if they must
//     (preferences.go). Those that prefer a node of their own are then evened out (rebalance.go).
//     Replicas that are crowded on a node or in a zone swap places with other pods (swaps.go).
//  7. Steps 2 to 6 are one search. If it leaves replicas crowded or preferences unmet, it is repeated with those as
//     goals, and the result is kept if it is cheap enough (goals.go).
//  8. The best search becomes the plan. Its nodes get room for later pods (headroom.go) and alternatives
//     (alternatives.go, spot.go), and its choices and refusals get explanations (explain.go, refusal.go).
//
// Resource claims count as resources of the planner's own (devices.go), and kube-scheduler's allocator then judges each
// node of the plan (devices_check.go).
//
// A snapshot with very many offerings goes through steps 2 to 8 several times, with a few pools each time (stages.go).
//
// # Terms
//
//   - An open label is one that a pool requires but leaves to its pods, as in "team In [red, blue]".
//   - An option is an offering of a pool, with a value for each open label. Options are numbered in order of cost, and
//     sets of them are bit sets.
//   - A tier is the pools of one weight.
//   - A bin is a node, new or existing, that the plan puts pods on. A share is one group's pods in a bin.
//   - A domain is one value of a topology key, as in Kubernetes. A partition gives each node and option its domain for
//     one key. A cell is the options that have the same domain for all the keys that matter to a pod.
//   - A step puts some pods of one group on an existing node or in a cell.
package planner
