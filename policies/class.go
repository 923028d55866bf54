package policies

import (
	"crypto/sha256"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Class is a placement policy applied to the pods that it cannot tell apart: those alike in what it reads, and those
// that leave the same question about the offering once all that concerns the pod is evaluated. It is safe for
// concurrent use.
type Class struct {
	policy   *Policy
	sample   *Pod
	verdicts memo[Verdict]
	late     atomic.Pointer[rest]
}

// Placement returns the pod's class, or nil if the policy allows the pod every offering. Alike pods usually get the
// same pointer. The class keeps the pod, which must not change afterwards.
func (p *Policy) Placement(pod *Pod) *Class {
	podKey := keyOf(pod, p.observed.Field("pod"))
	class, ok := p.classes.get(podKey)
	if !ok {
		class = p.classify(pod)
		p.classes.put(podKey, class)
	}
	return class
}

// classify uses partial evaluation only to sort pods. Denials always come from the policy as it was written.
func (p *Policy) classify(pod *Pod) *Class {
	class := &Class{policy: p, sample: pod}
	if p.hook != Placement || !p.Reads("pod") || p.breaker.check() != nil {
		return class
	}
	// Asking for a member lets OPA inline the rules, where asking for the set would keep them whole.
	query := p.query
	member := query.Body[0].Operand(0).Value.(ast.Ref).Append(ast.VarTerm("message"))
	query.Body = ast.NewBody(ast.NewExpr(ast.NewTerm(member)))
	unknown := ast.NewTerm(ast.InputRootRef.Append(ast.InternedTerm("offering")))
	residual, err := query.Residual(p.inputTerm(&affinityInput{pod}), unknown)
	p.breaker.note(err)
	if err != nil || !concernsOnlyOffering(residual) {
		return class
	}
	if residual == "" {
		return nil
	}
	residualKey := sha256.Sum256([]byte(residual))
	if alike, ok := p.residuals.get(residualKey); ok {
		return alike
	}
	p.residuals.put(residualKey, class)
	return class
}

// concernsOnlyOffering is false for a residual that still refers to the pod or to the policy's own rules, and so
// means different things for different pods.
func concernsOnlyOffering(residual string) bool {
	return strings.Count(residual, "input") == strings.Count(residual, "input.offering") &&
		!strings.Contains(residual, "data.purlin")
}

// Judge says whether the class's pods may use an offering. A nil Class allows all.
func (c *Class) Judge(offering *Offering) (Verdict, error) {
	if c == nil {
		return Verdict{}, nil
	}
	offeringKey := keyOf(offering, c.policy.observed.Field("offering"))
	if verdict, ok := c.verdicts.get(offeringKey); ok {
		return verdict, nil
	}
	// A class that is too slow rests by itself, before it trips the breaker that all classes share.
	if err := c.late.Load().check(); err != nil {
		return Verdict{}, err
	}
	verdict, err := c.policy.evaluate(Placement, &placementInput{c.sample, offering})
	if err == nil {
		c.verdicts.put(offeringKey, verdict)
	} else if errors.Is(err, ErrDeadline) {
		c.late.Store(&rest{err, time.Now().Add(restPeriod)})
	}
	return verdict, err
}
