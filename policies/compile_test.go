package policies

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"golang.org/x/text/encoding/unicode"

	"purlin.dev/purlin/policies/internal/sandbox"
)

func TestFaultsGiveLineColumnAndCause(t *testing.T) {
	const placement = "package purlin.placement\n"
	for name, c := range map[string]struct{ rego, params, want string }{
		"syntax":            {placement + "deny contains \"x\" if {\n\tinput.pod ==\n}", "", "p.rego:4:1: "},
		"old syntax":        {placement + `deny[msg] { msg := "x" }`, "", "p.rego:2:1: `if` keyword is required"},
		"empty":             {"", "", "empty module"},
		"unknown package":   {"package purlin.placment\ndeny contains 1", "", "p.rego:1:1: unknown package purlin.placment; use purlin.placement"},
		"unknown field":     {placement + "deny contains \"x\" if {\n\tinput.pod.lables.tier == \"db\"\n}", "", `p.rego:3:2: undefined ref: input.pod.lables.tier: there is no field "lables"; the fields are affinity, annotations`},
		"through an alias":  {placement + `deny contains "x" if { p := input.pod; p.lables.a }`, "", `no field "lables"`},
		"deep in affinity":  {placement + `deny contains "x" if input.pod.affinity.podAntiAfinity`, "", `no field "podAntiAfinity"`},
		"in a list":         {"package purlin.disruption\n" + `deny contains "x" if { some p in input.pods; p.lables.a }`, "", `no field "lables"`},
		"another hook's":    {"package purlin.affinity\n" + `deny contains "x" if input.offering.zone`, "", `no field "offering"`},
		"name before birth": {"package purlin.launch\n" + `deny contains input.node.name`, "", `no field "name"`},
		"wrong type":        {placement + `deny contains "x" if input.offering.vcpu == "2"`, "", "p.rego:2:22: match error"},
		"network":           {placement + `deny contains "x" if http.send({})`, "", "p.rego:2:22: http.send is not available"},
		"clock":             {placement + `deny contains "x" if time.now_ns() > 0`, "", "input.now"},
		"random":            {placement + `deny contains "x" if rand.intn("a", 2) == 0`, "", "rand.intn is not available"},
		"other data":        {placement + `deny contains "x" if data.teams.ml`, "", "data.teams.ml is not defined"},
		"no rule":           {placement + `denies contains "x"`, "", "decides nothing"},
		"not a set":         {placement + `deny if input.offering.gpus > 0`, "", "p.rego:2:1: deny must be a set"},
		"add in placement":  {placement + "deny contains 1\nadd contains {}", "", "p.rego:3:1: only package purlin.affinity"},
		"params":            {placement + "deny contains 1", "[1]", "params must be a JSON object"},
		"too large":         {placement + strings.Repeat("#\n", maxSourceBytes), "", "limit of 256 KiB"},
	} {
		_, err := Compile(Source{"p.rego", c.rego}, []byte(c.params))
		if faults := (Faults{}); !errors.As(err, &faults) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v\nwant %s", name, err, c.want)
		}
	}
}

func TestFilesSavedOnWindowsCompile(t *testing.T) {
	const rego = "package purlin.affinity\r\n\r\ndeny contains \"é\" if {\r\n\ttrue\r\n}\r\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(rego)
	for _, text := range []string{rego, "\ufeff" + rego, utf16, "# Old Mac line ends\r" + strings.ReplaceAll(rego, "\n", "")} {
		policy, err := Compile(Source{"p.rego", text}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if verdict, err := policy.Affinity(&Pod{}); err != nil || len(verdict.Deny) != 1 || verdict.Deny[0] != "é" {
			t.Errorf("got %v, %v", verdict, err)
		}
	}
}

func TestOnlyRepeatableBuiltinsAreAllowed(t *testing.T) {
	allowed := sandbox.Capabilities().Builtins
	// A name that OPA drops or renames would break users' policies on an upgrade.
	if want := 123; len(allowed) != want {
		t.Errorf("%d builtins are allowed, want %d", len(allowed), want)
	}
	for _, builtin := range allowed {
		if builtin.Nondeterministic || builtin == ast.NumbersRange {
			t.Errorf("%s is allowed", builtin.Name)
		}
	}
}

func TestMisspeltParamsAreNoticed(t *testing.T) {
	const params = `{"limit": 1, "limt": 2}`
	for rules, want := range map[string]string{
		`deny contains input.params.limit`:                   "[limt]",
		`deny contains object.get(input.params, "limit", 0)`: "[limt]",
		`deny contains key if some key, _ in input.params`:   "[]",
	} {
		if got := fmt.Sprint(mustCompile(t, Affinity, rules, params).UnreadParams()); got != want {
			t.Errorf("%s: got %s, want %s", rules, got, want)
		}
	}
}
