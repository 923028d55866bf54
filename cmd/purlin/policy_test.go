package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPolicyCommands(t *testing.T) {
	const (
		policy = "package purlin.affinity\n\ndeny contains \"big\" if to_number(input.pod.labels.size) > 1\n"
		tests  = "package purlin.affinity\n\n"
		object = "apiVersion: purlin.dev/v1alpha1\nkind: NodePolicy\nmetadata: {name: p}\nspec:\n  params: {limt: 1}\n  rego: |\n    package purlin.launch\n"
	)
	folder := t.TempDir()
	for name, text := range map[string]string{
		"typo/p.rego":      "package purlin.affinity\n\ndeny contains \"x\" if input.pod.lables.a\n",
		"typo/p_test.rego": tests + "test_a if true",
		"mixed/p.rego":     policy,
		"mixed/any_test.rego": tests + `test_big if deny == {"big"} with input.pod.labels.size as "2"` + "\n" +
			`test_wrong if { print("saw", deny); count(deny) == 1 }` + "\n" +
			`test_error if count(deny) == 0 with input.pod.labels.size as "x"` + "\ntodo_test_later if true",
		"clock/p.rego":      policy,
		"clock/p_test.rego": tests + "test_a if time.now_ns() > 0",
		"untested/p.rego":   policy,
		"good.yaml":         object + "    deny contains input.params.limit\n",
		"bad.yaml":          object + "    deny contains input.pod\n",
		"empty/notes.txt":   "",
	} {
		path := filepath.Join(folder, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args   string
		status int
		want   []string
	}{
		{"check ../../policies/library", 0, []string{"fleet-spend-cap.yaml: fleet-spend-cap (launch)", "teams-apart.rego: teams-apart (affinity)"}},
		{"test ../../policies/library", 0, []string{"passed, 0 failed, 0 skipped"}},
		{"test -v ../../policies/library/teams-apart.rego", 0, []string{"test_pods_of_no_team_go_anywhere", "3 passed"}},
		{"check DIR/typo DIR/good.yaml", 1, []string{`p.rego:3:22: undefined ref: input.pod.lables.a`, "never reads these params: limt"}},
		{"check DIR/bad.yaml", 1, []string{"bad.yaml: NodePolicy p:2:15: "}},
		{"check DIR/empty", 1, []string{"found no .rego policy"}},
		{"check DIR/absent.rego", 1, []string{"no such file"}},
		{"check", 2, []string{"--help"}},
		{"test DIR/typo", 1, []string{`no field "lables"`}},
		{"test DIR/mixed", 1, []string{"any_test.rego:4: test_wrong", "saw set()", "to_number", "1 passed, 2 failed, 1 skipped"}},
		{"test DIR/clock", 1, []string{"p_test.rego:3:11: time.now_ns is not available"}},
		{"test DIR/untested/p.rego", 1, []string{"found no tests"}},
	} {
		args := []string{"policy"}
		for arg := range strings.FieldsSeq(c.args) {
			args = append(args, strings.Replace(arg, "DIR", folder, 1))
		}
		var output strings.Builder
		status := run(t.Context(), args, nil, &output, &output)
		for _, want := range c.want {
			if status != c.status || !strings.Contains(output.String(), want) {
				t.Errorf("policy %s: status %d, output\n%s\nwant status %d and %q", c.args, status, &output, c.status, want)
			}
		}
	}
}
