package plugins

import (
	"fmt"
	"io"
	"os"

	"purlin.dev/purlin/plugins/internal/sandbox"
)

// Read reads a module, but no further than the size limit, and refuses what is plainly none.
func Read(r io.Reader) ([]byte, error) {
	wasm, err := io.ReadAll(io.LimitReader(r, sandbox.MaxModule+1))
	if err != nil {
		return nil, err
	}
	if err := sandbox.CheckHeader(wasm); err != nil {
		return nil, guestError(err, nil)
	}
	return wasm, nil
}

// ReadFile is Read for a file.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	wasm, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return wasm, nil
}
