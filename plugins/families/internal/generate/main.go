// Command generate rebuilds families.wasm.gz. It runs in the families folder, through go generate.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const output = "families.wasm.gz"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	dir, err := os.MkdirTemp("", "families")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "families.wasm")
	if _, err := goForWasm(".", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-o", path, "./guest"); err != nil {
		return err
	}
	wasm, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if w.Comment, err = sourceDigest("."); err != nil {
		return err
	}
	_, _ = w.Write(wasm) // A Buffer cannot fail.
	_ = w.Close()
	return os.WriteFile(output, packed.Bytes(), 0o644)
}

// sourceDigest hashes the guest's own source files and the versions of its libraries. It leaves the
// standard library out, so that another Go release does not make the module stale.
func sourceDigest(dir string) (string, error) {
	const format = `{{if not .Standard}}{{if .Module.Main}}{{range .GoFiles}}file {{$.Dir}}/{{.}}
{{end}}{{else}}library {{.ImportPath}}@{{.Module.Version}}{{end}}{{end}}`
	list, err := goForWasm(dir, "list", "-deps", "-f", format, "./guest")
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	for line := range strings.Lines(list) {
		switch kind, name, _ := strings.Cut(strings.TrimSpace(line), " "); kind {
		case "library":
			fmt.Fprintln(hash, name)
		case "file":
			source, err := os.ReadFile(name)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(hash, "%s %x\n", filepath.Base(name), sha256.Sum256(bytes.ReplaceAll(source, []byte("\r\n"), []byte("\n"))))
		}
	}
	return fmt.Sprintf("sources sha256:%x", hash.Sum(nil)), nil
}

func goForWasm(dir string, args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Dir, command.Stderr = dir, os.Stderr
	command.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm", "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false")
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return string(out), nil
}
