package operator

import "context"

// PolicyOptions are the settings of the admission webhook.
type PolicyOptions struct{}

func (o *operator) setUpPolicies(context.Context) error { return nil }
