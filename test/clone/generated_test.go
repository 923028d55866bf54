// Package clone checks the committed files against each other.
package clone

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"purlin.dev/purlin/test/internal/tools"
)

const root = "../.."

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestCRDsAndDeepCopiesAreCurrent(t *testing.T) {
	generator, err := tools.Path(t.Context(), "controller-gen")
	if err != nil {
		t.Fatal(err)
	}
	const types, chart = root + "/engine/api/v1alpha1", root + "/charts/purlin/files/crds"
	fresh := t.TempDir()
	generate := exec.CommandContext(t.Context(), generator, "object", "crd:allowDangerousTypes=true", "paths=.", "output:dir="+fresh)
	generate.Dir = types
	if output, err := generate.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	committed, _ := filepath.Glob(chart + "/*")
	committed = append(committed, types+"/zz_generated.deepcopy.go")
	if generated, _ := os.ReadDir(fresh); len(generated) != len(committed) {
		t.Errorf("%v are generated, and %v committed; run make generate", generated, committed)
	}
	for _, path := range committed {
		if read(t, path) != read(t, fresh, filepath.Base(path)) {
			t.Errorf("%s is stale; run make generate", path)
		}
	}
}
