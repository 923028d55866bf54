package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"

	"purlin.dev/purlin/plugins/internal/sandbox"
	"purlin.dev/purlin/plugins/sdk"
)

const (
	requestSuffix  = ".request.json"
	expectedSuffix = ".expected.yaml"
)

// ReadRequest reads a request that a person wrote. Fields that it leaves out are empty.
func ReadRequest(r io.Reader) (sdk.Request, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), sandbox.MaxOutput+1))
	switch {
	case err != nil:
		return sdk.Request{}, err
	case len(data) > sandbox.MaxOutput:
		return sdk.Request{}, fmt.Errorf("the request is larger than the limit of %d bytes", sandbox.MaxOutput)
	case len(bytes.TrimSpace(data)) == 0:
		return sdk.Request{}, errors.New("the request is empty; give one JSON object, such as purlin plugin init writes in tests/")
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal(data, new(json.RawMessage)); errors.As(err, &syntax) {
		return sdk.Request{}, fmt.Errorf("the request is not JSON: line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	var request sdk.Request
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return sdk.Request{}, fmt.Errorf("the request does not fit %s: %w", sdk.ABI, err)
	}
	return request, nil
}

// CaseResult is the outcome of one of a plugin's test cases.
type CaseResult struct {
	Name string
	// Failure is the error, or the difference from what was expected. It is empty if the case passed.
	Failure string
	Updated bool
}

// Test runs each NAME.request.json in dir, and compares the response with NAME.expected.yaml beside
// it. With update, it writes that file where it differs.
func (m *Module) Test(ctx context.Context, dir string, update bool) ([]CaseResult, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var results []CaseResult
	for _, entry := range entries {
		name, isCase := strings.CutSuffix(entry.Name(), requestSuffix)
		if !isCase || strings.HasPrefix(name, ".") {
			continue
		}
		result := CaseResult{Name: name}
		if result.Updated, err = m.testCase(ctx, filepath.Join(dir, name), update); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			result.Failure = err.Error()
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("%s has no test: each is a file named NAME%s", dir, requestSuffix)
	}
	return results, nil
}

func (m *Module) testCase(ctx context.Context, base string, update bool) (updated bool, err error) {
	file, err := os.Open(base + requestSuffix)
	if err != nil {
		return false, err
	}
	defer file.Close()
	request, err := ReadRequest(file)
	if err != nil {
		return false, fmt.Errorf("%s: %w", file.Name(), err)
	}
	response, err := m.Run(ctx, request)
	if err != nil {
		return false, err
	}
	got, err := yaml.Marshal(response)
	if err != nil {
		return false, err
	}
	want, err := readExpected(base + expectedSuffix)
	switch {
	case err == nil && bytes.Equal(got, want):
		return false, nil
	case update:
		return true, os.WriteFile(base+expectedSuffix, got, 0o644)
	case errors.Is(err, fs.ErrNotExist):
		return false, fmt.Errorf("%s does not exist; write it with --update, then read it", base+expectedSuffix)
	case err != nil:
		return false, fmt.Errorf("%s: %w", base+expectedSuffix, err)
	}
	diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // It writes to a buffer, which cannot fail.
		A: difflib.SplitLines(strings.TrimSuffix(string(want), "\n")), FromFile: base + expectedSuffix,
		B: difflib.SplitLines(strings.TrimSuffix(string(got), "\n")), ToFile: "the response",
		Context: 2,
	})
	return false, errors.New(strings.TrimSuffix(diff, "\n"))
}

// readExpected writes the file anew, so that its comments, order and style do not count.
func readExpected(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var expected sdk.Response
	if err := yaml.UnmarshalStrict(data, &expected); err != nil {
		return nil, err
	}
	return yaml.Marshal(expected)
}
