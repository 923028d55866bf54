// Package engine holds Purlin's entry points: the controller, and what the commands do without one.
package engine

import (
	"context"

	"purlin.dev/purlin/engine/internal/operator"
)

// ControllerOptions configure RunController. Each is a flag of `purlin controller`, whose help gives its meaning and default.
type ControllerOptions = operator.Options

// RunController runs the autoscaler against a cluster until ctx ends or the leader's lease is lost.
func RunController(ctx context.Context, options ControllerOptions) error {
	return operator.Run(ctx, options)
}
