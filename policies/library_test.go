package policies

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	_ "time/tzdata"

	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "copy each library policy's Rego into its manifest")

func libraryNames(t *testing.T) (names []string) {
	t.Helper()
	paths, _ := filepath.Glob("library/*.rego")
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.rego") {
			names = append(names, strings.TrimSuffix(path, ".rego"))
		}
	}
	if len(names) == 0 {
		t.Fatal("the library is empty")
	}
	return names
}

func readSource(t *testing.T, path string) Source {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return Source{path, string(text)}
}

func TestLibraryPassesItsOwnTests(t *testing.T) {
	for _, name := range libraryNames(t) {
		results, err := Test(t.Context(), readSource(t, name+".rego"), readSource(t, name+"_test.rego"))
		if err != nil || len(results) == 0 {
			t.Errorf("%s: %d tests, error %v", name, len(results), err)
		}
		for _, result := range results {
			if result.Failure != "" || result.Skipped {
				t.Errorf("%s: %+v", name, result)
			}
		}
	}
}

func TestLibraryManifestsHoldTheirRego(t *testing.T) {
	const marker = "  rego: |\n"
	for _, name := range libraryNames(t) {
		source, manifest := readSource(t, name+".rego"), readSource(t, name+".yaml").Rego
		if *update {
			head, _, _ := strings.Cut(manifest, marker)
			manifest = head + marker + regexp.MustCompile(`(?m)^.`).ReplaceAllString(strings.ReplaceAll(source.Rego, "\t", "  "), "    $0")
			if err := os.WriteFile(name+".yaml", []byte(manifest), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		var object struct {
			Spec struct {
				Rego   string
				Params json.RawMessage
			}
		}
		if err := yaml.Unmarshal([]byte(manifest), &object); err != nil {
			t.Fatal(err)
		}
		if object.Spec.Rego != strings.ReplaceAll(source.Rego, "\t", "  ") {
			t.Errorf("%s.yaml is stale; run go generate ./policies", name)
		}
		policy, err := Compile(source, object.Spec.Params)
		if err != nil {
			t.Fatal(err)
		}
		if unread := policy.UnreadParams(); unread != nil {
			t.Errorf("%s.yaml sets %v, which the policy does not read", name, unread)
		}
	}
}

func TestTheManualHasAnExampleOfEachHookThatCompiles(t *testing.T) {
	hooks := map[Hook]bool{}
	for _, example := range regexp.MustCompile("(?s)package purlin\\.[^`]*").FindAllString(readSource(t, "../docs/policies.md").Rego, -1) {
		policy, err := Compile(Source{"example", example}, nil)
		if err != nil {
			t.Fatalf("%v in\n%s", err, example)
		}
		hooks[policy.Hook()] = true
	}
	if len(hooks) != len(inputs) {
		t.Errorf("there are examples of %v only", hooks)
	}
}
