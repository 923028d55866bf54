package planner

import (
	"encoding/binary"
	"slices"
	"strings"

	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// group is the pods of a request that have the same requirements, and that no pod selector tells apart.
type group struct {
	*spec
	pods  []scheduling.Pod
	avoid []string
	// sets are the pod sets that these pods are in, among those that the request's pods or the DaemonSets refer to.
	sets      []*podSet
	avoidedAs []*podSet
	// replicaRule is nil unless the search spreads the pods' workload. mayCrowd is true once it has given that up.
	replicaRule *replicaRule
	mayCrowd    bool
	// pool and poolKnown remember the result of poolFor.
	pool      *pool
	poolKnown bool

	// compatible are the options that the pods' own constraints allow. permitted are those of them that are also
	// available and that placement policies allow.
	compatible, permitted *optionSet
	// needsSpecialty has a bit for each of the specialties that the pods ask for or cannot do without.
	needsSpecialty uint
	// unassigned are the pods that report has not yet handed to a node. The search itself only counts pods.
	unassigned []scheduling.Pod
	// rank is the group's index in the search's queue.
	rank int
	// pendingPods is replaced each time that the group gives up a preference.
	pendingPods *pendingPods
}

// run is consecutive pods of a request that share one Pod object, as the replicas from a manifest do.
type run struct {
	*profile
	pods []scheduling.Pod
}

func (p *Planner) runsOf(pods []scheduling.Pod) []run {
	var runs []run
	users, deviceUsers := map[string]int{}, map[string]int{}
	for len(pods) > 0 {
		n := 1
		for n < len(pods) && pods[n].Object == pods[0].Object && pods[n].Placeholder == pods[0].Placeholder && slices.Equal(pods[n].Avoid, pods[0].Avoid) {
			n++
		}
		r := run{p.profileOf(pods[0]), pods[:n:n]}
		for _, claim := range r.unbound {
			users[claim] += n
		}
		if r.claims != nil {
			for _, claim := range r.claims.Named {
				deviceUsers[claim] += n
			}
		}
		runs, pods = append(runs, r), pods[n:]
	}
	for i := range runs {
		runs[i].profile = p.sharingClaims(p.sharingDevices(runs[i].profile, deviceUsers), users)
	}
	p.measureDevices()
	return runs
}

// groupPods sorts pods into groups, in the order in which the groups first appear. Pods with different replica rules
// are in different groups.
func (p *Planner) groupPods(pods []scheduling.Pod, replicaRuleOf func(scheduling.Pod) *replicaRule) []*group {
	runs := p.runsOf(pods)
	var referred setIndex
	for _, d := range p.daemons {
		referTo(&referred, d.spec)
	}
	for _, r := range runs {
		referTo(&referred, r.spec)
	}
	var groups []*group
	known := map[string]*group{}
	// The runs of a group are joined at the end, so that each pod is copied once at most.
	laterRuns := map[*group][][]scheduling.Pod{}
	for _, r := range runs {
		g := &group{spec: r.spec, pods: r.pods, avoid: r.pods[0].Avoid, sets: p.setsOf(&referred, r.identity), avoidedAs: r.avoidedAs}
		g.replicaRule = replicaRuleOf(r.pods[0])
		if key := g.key(); known[key] != nil {
			laterRuns[known[key]] = append(laterRuns[known[key]], r.pods)
		} else {
			known[key], groups = g, append(groups, g)
		}
	}
	for g, later := range laterRuns {
		g.pods = slices.Concat(slices.Insert(later, 0, g.pods)...)
	}
	return groups
}

func referTo(x *setIndex, s *spec) {
	for _, t := range s.terms {
		x.add(t.pods)
	}
	for _, preference := range s.preferences {
		if preference.term != nil {
			x.add(preference.term.pods)
		}
	}
}

func (g *group) key() string {
	key := binary.AppendUvarint(make([]byte, 0, 16), uint64(g.id))
	workload := -1
	if g.replicaRule != nil {
		workload = g.replicaRule.index
	}
	key = binary.AppendVarint(key, int64(workload))
	for _, sets := range [][]*podSet{g.sets, g.avoidedAs} {
		key = binary.AppendUvarint(key, uint64(len(sets)))
		for _, set := range sets {
			key = binary.AppendUvarint(key, uint64(set.id))
		}
	}
	return string(key) + strings.Join(g.avoid, " ")
}
