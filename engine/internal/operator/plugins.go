package operator

import (
	"context"

	"purlin.dev/purlin/engine/internal/userdata"
)

// PluginOptions are the settings of plugin loading.
type PluginOptions struct{}

// setUpPlugins sets o.plugins, on every replica. It runs before the state and the renderer exist.
func (o *operator) setUpPlugins(context.Context) error {
	o.plugins = userdata.NewFiles(nil)
	return nil
}
