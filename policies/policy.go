// Package policies is Purlin's Rego host. It compiles a module against the input schema of its hook, and evaluates
// it with no network, clock or random source, under a deadline.
//
// A verdict is remembered under just those parts of the input that the module can read, so a policy that looks at
// one label is evaluated once for each value of that label. Errors are never remembered.
package policies

//go:generate go test -run TestLibraryManifestsHoldTheirRego -update

import (
	"fmt"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"purlin.dev/purlin/policies/internal/document"
	"purlin.dev/purlin/policies/internal/reads"
	"purlin.dev/purlin/policies/internal/sandbox"
)

const (
	// deadline bounds one evaluation. Policies take microseconds; the slack is for a throttled container.
	deadline = time.Second

	denyRule = "deny"
	addRule  = "add"
)

// Policy is a compiled module with its parameters. It is safe for concurrent use.
// Of the four methods named after hooks, only that of the policy's own hook may be called.
type Policy struct {
	hook     Hook
	params   *ast.Term
	query    sandbox.Query
	observed *reads.Tree
	breaker  breaker

	verdicts           memo[Verdict]
	classes, residuals memo[*Class]
}

// Hook returns the hook that the module's package names.
func (p *Policy) Hook() Hook { return p.hook }

// Reads reports whether the policy may observe the input at or below a path, such as "offering", "pricePerHour".
func (p *Policy) Reads(path ...string) bool {
	tree := p.observed
	for _, name := range path {
		tree = tree.Field(name)
	}
	return tree != nil
}

// UnreadParams returns the parameters that the module never looks at, which are likely to be misspelt.
func (p *Policy) UnreadParams() (names []string) {
	for _, key := range p.params.Value.(ast.Object).Keys() {
		if name := string(key.Value.(ast.String)); !p.Reads("params", name) {
			names = append(names, name)
		}
	}
	return names
}

// Affinity says whether a node may be launched for a pod, and which rules are added to the pod.
func (p *Policy) Affinity(pod *Pod) (Verdict, error) {
	return p.remembered(Affinity, &affinityInput{pod})
}

// Launch says whether a node may be added to a fleet.
func (p *Policy) Launch(node *Offering, reason string, fleet *Fleet) (Verdict, error) {
	return p.remembered(Launch, &launchInput{node, reason, fleet})
}

// Disruption says whether a node may be removed voluntarily. The policy sees now in nanoseconds since the Unix epoch,
// which is what Rego's time functions take.
func (p *Policy) Disruption(node *Node, pods []Pod, reason string, now time.Time) (Verdict, error) {
	return p.remembered(Disruption, &disruptionInput{node, pods, reason, now.UnixNano()})
}

func (p *Policy) remembered(hook Hook, input any) (Verdict, error) {
	key := keyOf(input, p.observed)
	if verdict, ok := p.verdicts.get(key); ok && hook == p.hook {
		return verdict, nil
	}
	verdict, err := p.evaluate(hook, input)
	if err == nil {
		p.verdicts.put(key, verdict)
	}
	return verdict, err
}

func (p *Policy) evaluate(hook Hook, input any) (verdict Verdict, err error) {
	if hook != p.hook {
		return Verdict{}, fmt.Errorf("a %s policy was asked for a %s verdict", p.hook, hook)
	}
	if err := p.breaker.check(); err != nil {
		return Verdict{}, err
	}
	result, err := p.query.Run(p.inputTerm(input))
	p.breaker.note(err)
	if err != nil {
		return Verdict{}, err
	}
	for _, message := range members(result[denyRule]) {
		text, ok := message.Value.(ast.String)
		if !ok {
			text = ast.String(message.String())
		}
		verdict.Deny = append(verdict.Deny, string(text))
	}
	if verdict.Add, err = decodeRules(members(result[addRule])); err != nil {
		return Verdict{}, err
	}
	return verdict, nil
}

func (p *Policy) inputTerm(input any) *ast.Term {
	term := document.Term(input, p.observed)
	term.Value.(ast.Object).Insert(ast.InternedTerm("params"), p.params)
	return term
}

// constant evaluates a reference that depends on the parameters alone. It returns nil for an undefined one.
func (p *Policy) constant(ref ast.Ref) ast.Value {
	query := p.query
	query.Body = ast.NewBody(ast.Equality.Expr(ast.NewTerm(ref), ast.VarTerm("value")))
	result, err := query.Run(p.inputTerm(struct{}{}))
	if err != nil || result == nil {
		return nil
	}
	return result["value"].Value
}

func members(set *ast.Term) []*ast.Term {
	if set == nil {
		return nil
	}
	return set.Value.(ast.Set).Slice()
}
