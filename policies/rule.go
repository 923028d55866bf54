package policies

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/open-policy-agent/opa/v1/ast"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxRules bounds what one policy adds to one pod, since kube-scheduler pays for each rule on every attempt.
const maxRules = 16

func decodeRules(terms []*ast.Term) ([]Rule, error) {
	if len(terms) > maxRules {
		return nil, fmt.Errorf("add has %d rules, and the limit is %d", len(terms), maxRules)
	}
	var rules []Rule
	for _, term := range terms {
		rule, err := decodeRule(term)
		if err != nil {
			return nil, fmt.Errorf("add contains %s: %w", term, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func decodeRule(term *ast.Term) (rule Rule, err error) {
	value, err := ast.JSON(term.Value)
	if err != nil {
		return rule, err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return rule, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&rule); err != nil {
		return rule, err
	}
	if rule.Kind == Spread && rule.MaxSkew == 0 {
		rule.MaxSkew = 1
	}
	return rule, rule.validate()
}

// validate refuses what the API server would, because a webhook that wrote it would get the pod refused.
func (r Rule) validate() error {
	switch {
	case r.Kind != Apart && r.Kind != Together && r.Kind != Spread:
		return errors.New(`kind must be "apart", "together" or "spread"`)
	case r.Kind == Spread && r.NamespaceSelector != nil:
		return errors.New("a spread rule counts pods of its own namespace, and takes no namespaceSelector")
	case r.Kind != Spread && r.MaxSkew != 0:
		return errors.New("only a spread rule takes maxSkew")
	case r.MaxSkew < 0:
		return errors.New("maxSkew must be at least 1")
	case len(r.MatchLabels)+len(r.MatchExpressions)+len(r.MatchLabelKeys) == 0 && r.NamespaceSelector == nil:
		return errors.New("it selects no pods: give matchLabels, matchExpressions, matchLabelKeys or namespaceSelector")
	}
	var strict metavalidation.LabelSelectorValidationOptions
	selector := &metav1.LabelSelector{MatchLabels: r.MatchLabels, MatchExpressions: r.MatchExpressions}
	faults := metavalidation.ValidateLabelName(r.TopologyKey, field.NewPath("topologyKey"))
	faults = append(faults, metavalidation.ValidateLabelSelector(selector, strict, nil)...)
	faults = append(faults, metavalidation.ValidateLabelSelector(r.NamespaceSelector, strict, field.NewPath("namespaceSelector"))...)
	for _, name := range r.MatchLabelKeys {
		faults = append(faults, metavalidation.ValidateLabelName(name, field.NewPath("matchLabelKeys"))...)
	}
	return faults.ToAggregate()
}
