package sandbox

import (
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// Settled carries the values of some rules from one evaluation to the next. The caller vouches that they depend on
// nothing that differs between those evaluations. It is safe for concurrent use.
type Settled struct {
	Rules  map[ast.String]bool
	values sync.Map // by name; a nil term means undefined
}

// ruleCache is OPA's cache of rule values for one evaluation, in front of which stand the settled ones.
type ruleCache struct {
	topdown.VirtualCache
	settled []*Settled
	learnt  []learnt
}

type learnt struct {
	in    *Settled
	name  ast.String
	value *ast.Term
}

func (c *ruleCache) find(ref ast.Ref) (*Settled, ast.String) {
	const ruleRefLength = 4 // data.purlin.<hook>.<rule>
	if len(ref) == ruleRefLength {
		name, _ := ref[ruleRefLength-1].Value.(ast.String)
		for _, settled := range c.settled {
			if settled.Rules[name] {
				return settled, name
			}
		}
	}
	return nil, ""
}

func (c *ruleCache) Get(ref ast.Ref) (value *ast.Term, undefined bool) {
	if settled, name := c.find(ref); settled != nil {
		if known, ok := settled.values.Load(name); ok {
			value = known.(*ast.Term)
			return value, value == nil
		}
	}
	return c.VirtualCache.Get(ref)
}

func (c *ruleCache) Put(ref ast.Ref, value *ast.Term) {
	if settled, name := c.find(ref); settled != nil {
		c.learnt = append(c.learnt, learnt{settled, name, value})
	}
	c.VirtualCache.Put(ref, value)
}

// keep is for after an evaluation that succeeded: OPA goes on past a builtin's error, and reports it only at the end.
func (c *ruleCache) keep() {
	for _, l := range c.learnt {
		l.in.values.Store(l.name, l.value)
	}
}
