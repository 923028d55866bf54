package disruption

import (
	"math"
	"time"

	"purlin.dev/purlin/engine/internal/decide/consolidation"
)

// Few of a patient pool's nodes are near moving at any one time, so its searches reuse what they lately found out about
// the others. That holds for appraisalLasts, unless the node's idle share changes by more than appraisalSlack or the
// fleet's idle room jumps.
const (
	appraisalLasts = 5 * time.Minute
	appraisalSlack = 0.05
)

// appraised is what consolidation last made of a node, and how things stood then. The zero value is long out of date.
type appraised struct {
	consolidation.Appraisal
	at                        time.Time
	idleShare, fleetIdlePrice float64
}

func (d *decider) recallAppraisals(candidates []*consolidation.Candidate) {
	idlePrice := d.idlePrice()
	for _, c := range candidates {
		seen := d.memory.nodes[c.Name]
		last := seen.appraised
		if c.EvictionHurdle > 0 && d.Now.Sub(last.at) < appraisalLasts && math.Abs(seen.idle.share-last.idleShare) <= appraisalSlack &&
			idlePrice <= idleJump*last.fleetIdlePrice {
			c.Recent = &last.Appraisal
		}
		c.TooTight = c.EvictionHurdle > 0 && d.Now.Sub(seen.tooTight) < appraisalLasts
	}
}

func (d *decider) rememberAppraisals(candidates []*consolidation.Candidate, result consolidation.Result) {
	for _, name := range result.TooTight {
		d.memory.nodes[name].tooTight = d.Now
	}
	idlePrice := d.idlePrice()
	for _, c := range candidates {
		if appraisal, reached := result.Appraisals[c.Name]; reached && (c.Recent == nil || *c.Recent != appraisal) {
			seen := d.memory.nodes[c.Name]
			seen.appraised = appraised{appraisal, d.Now, seen.idle.share, idlePrice}
		}
	}
}
