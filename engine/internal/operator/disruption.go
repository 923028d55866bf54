package operator

import "context"

// DisruptionOptions are the settings of everything that removes nodes.
type DisruptionOptions struct{}

func (o *operator) setUpDisruption(context.Context) error { return nil }
