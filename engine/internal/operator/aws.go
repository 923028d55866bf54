package operator

import "context"

// AWSOptions are the settings of interruptions and leak collection.
type AWSOptions struct{}

func (o *operator) setUpAWS(context.Context) error { return nil }
