// Package families holds the built-in AMI families as one compressed WebAssembly module, built from ./guest.
package families

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"fmt"
	"io"
)

//go:generate go run ./internal/generate

//go:embed families.wasm.gz
var compressed []byte

// Module gives the plugin that serves AL2, AL2023, Bottlerocket and Windows, by the request's node.family.
func Module() ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, fmt.Errorf("unpacking the built-in families: %w", err)
	}
	return io.ReadAll(r)
}
