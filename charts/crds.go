// Package charts lets the offline commands check manifests against the very CRDs that the chart installs.
package charts

import "embed"

// CRDs holds purlin/files/crds/purlin.dev_PLURAL.yaml for each kind.
//
//go:embed purlin/files/crds/*.yaml
var CRDs embed.FS
