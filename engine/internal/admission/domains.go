package admission

import (
	"slices"
	"sync"
	"time"

	"purlin.dev/purlin/engine/internal/gate"
	"purlin.dev/purlin/engine/internal/planner"
)

// retiredInterval is how often nodes are looked through. A change of pools, which is what retires an offering,
// is seen at once.
const retiredInterval = time.Minute

// Domains keeps a gate.Domain, and the verdicts that it remembers, for as long as it describes the cluster.
type Domains struct {
	// Pools is called for each pod. It returns the same pointers while nothing changes.
	Pools func() []*planner.Pool
	// Retired returns the offerings that nodes run on and no pool offers, in a fixed order.
	Retired func() []*planner.Offering

	mu      sync.Mutex
	pools   []*planner.Pool
	checked time.Time
	domain  *gate.Domain
}

// Current returns the cluster's domain.
func (d *Domains) Current() *gate.Domain {
	d.mu.Lock()
	defer d.mu.Unlock()
	pools := d.Pools()
	if slices.Equal(pools, d.pools) && time.Since(d.checked) < retiredInterval {
		return d.domain
	}
	var offered []*planner.Offering
	for _, pool := range pools {
		offered = append(offered, pool.Offerings...)
	}
	if retired := d.Retired(); !d.domain.Holds(offered, retired) {
		d.domain = gate.NewDomain(offered, retired)
	}
	d.pools, d.checked = pools, time.Now()
	return d.domain
}
