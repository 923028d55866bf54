package pack

import (
	"cmp"
	"slices"
)

// filler is the scratch space of fill.
type filler struct {
	// offered are the candidates for the bin. all holds each one's index, and live the indexes of those that may still fit.
	offered     []candidate
	all, live   []int32
	free        []int64
	scarcity    []float64
	best, trial []Share
}

// inlineDims is how many resources a candidate holds itself. Most problems have only CPU, memory and pod slots.
const inlineDims = 3

// candidate is what fill reads of an item. Packing spends most of its time on these, so they lie close together.
type candidate struct {
	demand [inlineDims]int64
	value  float64
	item   int32
	// left is the item's.
	left int32
	// If the item's only counter is one that it both raises and caps, counter is that and most is the cap. Otherwise
	// counter is -1. Anti-affinity and spread over hosts have this form.
	counter, most int32
	// simple is true if the item has no further resource and no further counter.
	simple bool
}

// offer makes some items the candidates of the next fills.
func (p *packer) offer(items []int) {
	f := &p.filler
	if f.free == nil {
		f.free, f.scarcity = make([]int64, max(p.dims, inlineDims)), make([]float64, max(p.dims, inlineDims))
	}
	f.offered = f.offered[:0]
	for _, i := range items {
		it := &p.items[i]
		c := candidate{value: it.value, item: int32(i), left: int32(it.left), counter: -1}
		if len(it.adds) == 1 && len(it.caps) == 1 && it.adds[0] == it.caps[0].Counter {
			c.counter, c.most = int32(it.adds[0]), int32(it.perBin)
		}
		c.simple = p.dims <= inlineDims && (c.counter >= 0 || len(it.adds)+len(it.caps) == 0)
		copy(c.demand[:], it.demand)
		f.offered = append(f.offered, c)
	}
	for len(f.all) < len(items) {
		f.all, f.live = append(f.all, int32(len(f.all))), append(f.live, 0)
	}
}

// fill adds candidates to the draft until a bin with the given room takes no more. Each step takes the item with the
// most value for its share of what is still free. That steers the bin towards running out of all resources at once.
func (p *packer) fill(room []int64, except int) {
	d, f, offered := &p.draft, &p.filler, p.filler.offered
	for live := f.all[:len(offered)]; ; {
		for r := range p.dims {
			f.free[r] = room[r] - d.load[r]
			f.scarcity[r] = 1 / float64(max(f.free[r], 1))
		}
		free, scarcity := (*[inlineDims]int64)(f.free), (*[inlineDims]float64)(f.scarcity)
		p.work += 2*len(live) + 4
		best, bestValue, bestSize, kept := -1, 0.0, 1.0, 0
		for _, at := range live {
			c := &offered[at]
			// One test of the sign bits is much quicker than three tests that the processor cannot predict.
			if (free[0]-c.demand[0])|(free[1]-c.demand[1])|(free[2]-c.demand[2]) < 0 {
				continue
			}
			i := int(c.item)
			if i == except || d.taken[i] >= int(c.left) {
				continue
			}
			if c.counter >= 0 && d.counts[c.counter] >= min(d.limits[c.counter], int(c.most)) {
				continue
			}
			size := 1e-12 + float64(float64(c.demand[0])*scarcity[0]) + float64(float64(c.demand[1])*scarcity[1]) + float64(float64(c.demand[2])*scarcity[2])
			if !c.simple {
				var fits bool
				if size, fits = p.fitsInFull(&p.items[i], size); !fits {
					continue
				}
			}
			if c.value*bestSize > bestValue*size {
				best, bestValue, bestSize = i, c.value, size
			}
			f.live[kept] = at
			kept++
		}
		if best < 0 {
			return
		}
		live = f.live[:kept]
		it := &p.items[best]
		d.add(best, (d.most(it, room, it.left-d.taken[best])+1)/2)
	}
}

// fitsInFull checks an item's counters and further resources against the draft, and adds those resources to its size.
func (p *packer) fitsInFull(it *item, size float64) (fullSize float64, fits bool) {
	f := &p.filler
	for r := inlineDims; r < p.dims; r++ {
		if it.demand[r] > f.free[r] {
			return 0, false
		}
		size += float64(float64(it.demand[r]) * f.scarcity[r])
	}
	return size, len(it.adds)+len(it.caps) == 0 || p.draft.permitted(it) >= 1
}

// refine tries to raise the value of a filled draft. Each try takes out one copy of an item and fills the gap with
// others.
func (p *packer) refine(room []int64, tries int) {
	d, f := &p.draft, &p.filler
	f.best = append(f.best[:0], d.shares...)
	value := d.value
	for at, failures := len(f.best)-1, 0; tries > 0 && failures < len(f.best); at, tries = at+len(f.best)-1, tries-1 {
		at %= len(f.best)
		f.trial = append(f.trial[:0], f.best...)
		f.trial[at].Count--
		d.reset(f.trial)
		p.fill(room, f.trial[at].Item)
		failures++
		if d.value > value*(1+tolerance) {
			f.best, value, failures = append(f.best[:0], d.shares...), d.value, 0
		}
	}
	d.reset(f.best)
}

const maxRefinements = 20

// bestFill fills the draft with a content of high value for a bin of the given type.
func (p *packer) bestFill(k int, candidates []int) {
	room := p.binTypes[k].room
	p.draft.reset(nil)
	p.offer(candidates)
	p.fill(room, -1)
	p.refine(room, maxRefinements)
}

// maxCandidates bounds the items that one fill looks at.
const maxCandidates = 96

// candidates returns the items that have copies left and may go in the bin type. If there are many, it returns the
// first few and an even sample of the rest.
func (p *packer) candidates(k int, items, into []int) []int {
	for stride := 1 + len(items)/maxCandidates; ; stride = 1 + stride/4 {
		into = into[:0]
		for at := 0; at < len(items); at++ {
			it := &p.items[items[at]]
			p.work++
			if it.left > 0 && it.binTypes.Has(k) && fits(it.demand, p.binTypes[k].room) {
				into = append(into, items[at])
			}
			if at >= maxCandidates/4 {
				at += stride - 1
			}
		}
		if stride == 1 || len(into) >= maxCandidates/4 {
			return into
		}
	}
}

// byValue returns the shares' items with the most valuable first. It also sets each item's left to its number of copies
// there.
func (p *packer) byValue(shares []Share) []int {
	order := make([]int, len(shares))
	for at, share := range shares {
		order[at], p.items[share.Item].left = share.Item, share.Count
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(p.items[b].value, p.items[a].value), cmp.Compare(a, b))
	})
	return order
}
