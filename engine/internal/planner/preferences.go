package planner

import (
	"slices"

	"purlin.dev/purlin/engine/internal/planner/bitset"
)

// wish is the options that a node preference favours.
type wish struct {
	options bitset.Set
	weight  int
}

func (s *search) wishesOf(sh share) []wish {
	var wishes []wish
	for _, p := range sh.preferences {
		if p.nodes != nil {
			wishes = append(wishes, wish{s.market.labels.selected(*p.nodes), int(p.weight) * sh.count})
		}
	}
	return wishes
}

// census counts a term's pods, running and planned, by domain. For the host key a domain is a node or a new bin.
type census struct {
	counts map[any]int
	total  int
}

// meets reports whether the finished plan gives all of the group's placed pods what they prefer.
func (e *explainer) meets(g *group, p preference) bool {
	if p.term != nil {
		return e.meetsTerm(g, p.term)
	}
	return !slices.ContainsFunc(e.homes[g], func(b *bin) bool {
		switch {
		case p.nodes == nil:
			return b.node == isNew && e.planned(b).pool.discourages(g.reach)
		case b.node == isNew:
			return !e.market.labels.selected(*p.nodes).Has(b.offers[0])
		}
		return !e.cluster.labels.selected(*p.nodes).Has(b.node)
	})
}

func (e *explainer) meetsTerm(g *group, t *term) bool {
	c, self := e.censusOf(t), g.countsIn(t)
	least := 0
	if t.kind == spread && !t.onHost() {
		least = c.total
		for _, cell := range e.split(g.permitted, []*partition{e.partitionFor(g.spec, t)}) {
			if d := cell.domains[0]; d != absent {
				least = min(least, c.counts[d])
			}
		}
	}
	return !slices.ContainsFunc(e.homes[g], func(b *bin) bool {
		n := c.counts[e.domainOf(t, b)]
		switch t.kind {
		case apart:
			return n > self
		case together:
			return n <= self && (self == 0 || c.total > 1)
		}
		return n-least > t.maxSkew
	})
}

// domainOf returns nil for a node that lacks the key.
func (e *explainer) domainOf(t *term, b *bin) any {
	var d int32
	switch {
	case t.onHost() && b.node == isNew:
		return b
	case t.onHost():
		return b.node
	case b.node == isNew:
		d = e.market.labels.column(t.key)[b.offers[0]]
	default:
		d = e.cluster.labels.column(t.key)[b.node]
	}
	if d == absent {
		return nil
	}
	return d
}

func (e *explainer) censusOf(t *term) *census {
	if e.census[t] != nil {
		return e.census[t]
	}
	c := &census{counts: map[any]int{}}
	add := func(b *bin, n int) {
		if d := e.domainOf(t, b); d != nil {
			c.counts[d], c.total = c.counts[d]+n, c.total+n
		}
	}
	for node, n := range e.running(t.pods) {
		if !e.without.Has(node) {
			add(&bin{node: node}, n)
		}
	}
	for _, g := range e.members[t.pods] {
		for _, b := range e.homes[g] {
			for _, share := range b.shares {
				if share.group == g {
					add(b, share.count)
				}
			}
		}
	}
	e.census[t] = c
	return c
}
