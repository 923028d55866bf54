package main

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func (r release) image(ctx context.Context, binaries []binary, push string) error {
	var index v1.ImageIndex = empty.Index
	for _, b := range binaries {
		image, err := r.imageFor(b)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: b.os, Architecture: b.arch}},
		})
	}
	if push == "" {
		return r.saveImage(index)
	}

	tag, err := name.NewTag(push, name.WithDefaultTag(r.version))
	if err != nil {
		return fmt.Errorf("PUSH must be a repository, with or without a tag: %w", err)
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w; credentials come from Docker's config.json (see docs/install.md)", tag.Name(), err)
	}
	digest, err := index.Digest()
	fmt.Printf("%s@%s\n", tag.Name(), digest)
	return err
}

// imageFor has no base: the binary is static and embeds the time zones, so it needs only CA roots and a user.
func (r release) imageFor(b binary) (v1.Image, error) {
	files, err := tarOf([]file{
		{"etc/", 0o755, nil},
		{"etc/passwd", 0o644, []byte("purlin:x:65532:65532::/:/sbin/nologin\n")},
		{"etc/group", 0o644, []byte("purlin:x:65532:\n")},
		{"etc/ssl/", 0o755, nil},
		{"etc/ssl/certs/", 0o755, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0o644, caRoots()},
		{"bin/", 0o755, nil},
		{"bin/purlin", 0o755, b.content},
	})
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: b.os, Architecture: b.arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			// A number, since kubelet cannot check runAsNonRoot against a name.
			User: "65532:65532", Entrypoint: []string{"/bin/purlin"}, Env: []string{"PATH=/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title": "purlin", "org.opencontainers.image.version": r.build, "org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// caRoots are Mozilla's, as Go's x/crypto carries them. A PEM file cannot say that a root is only partly trusted, so those stay out.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// saveImage writes an OCI archive, which skopeo, podman and containerd read.
func (r release) saveImage(index v1.ImageIndex) error {
	scratch, err := os.MkdirTemp("", "purlin-image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	dir, err := layout.Write(scratch, empty.Index)
	if err != nil {
		return err
	}
	if err := dir.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": r.version})); err != nil {
		return err
	}

	out, err := os.Create(filepath.Join(r.out, "purlin-"+r.version+"-image.tar"))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	if err := errors.Join(archive.AddFS(os.DirFS(scratch)), archive.Close(), out.Close()); err != nil {
		return err
	}
	fmt.Println(out.Name())
	return nil
}
