package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"purlin.dev/purlin/test/internal/tools"
)

// file is an archive's entry. A name that ends in a slash is a folder.
type file struct {
	name    string
	mode    int64
	content []byte
}

// tarOf gives the same bytes for the same files, whenever it runs.
func tarOf(files []file) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.content)), ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

func (r release) dist(ctx context.Context, binaries []binary) error {
	license, err := os.ReadFile(filepath.Join(r.root, "LICENSE"))
	if err != nil {
		return err
	}
	var names []string
	for _, b := range binaries {
		name := fmt.Sprintf("purlin-%s-%s-%s.tar.gz", r.version, b.os, b.arch)
		if err := writeArchive(filepath.Join(r.out, name), []file{{"purlin", 0o755, b.content}, {"LICENSE", 0o644, license}}); err != nil {
			return err
		}
		names = append(names, name)
	}

	helm, err := tools.Path(ctx, "helm")
	if err != nil {
		return err
	}
	pack := exec.CommandContext(ctx, helm, "package", filepath.Join(r.root, "charts", "purlin"), "--version", r.version, "--destination", r.out)
	if output, err := pack.CombinedOutput(); err != nil {
		return fmt.Errorf("packaging the chart: %w\n%s", err, output)
	}
	return r.writeChecksums(append(names, "purlin-"+r.version+".tgz"))
}

func writeArchive(path string, files []file) error {
	archive, err := tarOf(files)
	if err != nil {
		return err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err = w.Write(archive)
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, compressed.Bytes(), 0o644)
}

func (r release) writeChecksums(names []string) error {
	var sums strings.Builder
	for _, name := range names {
		path := filepath.Join(r.out, name)
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(content), name)
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), []byte(sums.String()), 0o644)
}
