package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"purlin.dev/purlin/engine/internal/adapter/crd"
)

// document is one object of the input, with its place in its file.
type document struct {
	file string
	// number counts the file's documents from 1, leaving out empty ones. It is 0 if the file is not made of documents.
	number int
	// item is the path from the document to the object, if the object is in a List.
	item crd.Path
	// node is the object as YAML, for line numbers. It is nil in a JSON file.
	node *yaml.Node
	// repeated holds the keys that one of the object's maps has twice.
	repeated []*yaml.Node
	json     jsontext.Value
	header
}

type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   *struct {
		Name         string `json:"name"`
		GenerateName string `json:"generateName"`
		Namespace    string `json:"namespace"`
	} `json:"metadata"`
	Spec  present          `json:"spec"`
	Items []jsontext.Value `json:"items"`
}

// present records that a JSON member exists, without decoding its value.
type present bool

func (p *present) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	*p = true
	return decoder.SkipValue()
}

func (d *document) name() string {
	if d.Metadata == nil {
		return ""
	}
	return cmp.Or(d.Metadata.Name, strings.TrimSuffix(d.Metadata.GenerateName, "-"))
}

func (d *document) group() string {
	if group, _, ok := strings.Cut(d.APIVersion, "/"); ok {
		return group
	}
	return ""
}

// at names the file, the line where known, the document and the field.
func (d *document) at(path crd.Path) string {
	place := d.file
	if line := lineOf(d.node, path); line > 0 {
		place += ":" + strconv.Itoa(line)
	}
	if d.number > 0 {
		place += ": document " + strconv.Itoa(d.number)
	}
	if len(d.item) > 0 {
		place += ", " + d.item.String()
	}
	if label := strings.TrimSpace(d.Kind + " " + d.name()); strings.ContainsFunc(label, unicode.IsControl) {
		place += fmt.Sprintf(" (%.100q)", label)
	} else if label != "" {
		place += fmt.Sprintf(" (%.300s)", label)
	}
	if len(path) > 0 {
		place += ": " + path.String()
	}
	return place
}

func (d *document) errorf(path crd.Path, format string, args ...any) error {
	return fmt.Errorf("%s: %s", d.at(path), fmt.Sprintf(format, args...))
}

// lineOf returns the line of a field. If the field is missing, it returns the line of the nearest parent that exists.
func lineOf(node *yaml.Node, path crd.Path) int {
	if node == nil {
		return 0
	}
	line := node.Line
	for _, step := range path {
		key, value := child(node, step)
		if value == nil {
			break
		}
		line, node = key.Line, value
	}
	return line
}

func child(node *yaml.Node, step any) (key, value *yaml.Node) {
	if node == nil {
		return nil, nil
	}
	node = resolved(node)
	if i, ok := step.(int); ok && node.Kind == yaml.SequenceNode && i < len(node.Content) {
		return node.Content[i], node.Content[i]
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == step {
			key, value = node.Content[i], node.Content[i+1]
		}
	}
	return key, value
}

// split returns a file's documents. JSON is tried first, because it is about ten times faster to read than YAML.
func split(name string, text []byte) ([]*document, error) {
	start := bytes.TrimLeft(text, " \t\r\n")
	if len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return splitYAML(name, text)
	}
	documents, jsonErr := splitJSON(name, text)
	if jsonErr == nil {
		return documents, nil
	}
	documents, err := splitYAML(name, text)
	if err != nil && bytes.HasPrefix(bytes.TrimLeft(start, "{[ \t\r\n"), []byte(`"`)) && !bytes.Contains(text, []byte("\n---")) {
		err = jsonErr
	}
	return documents, err
}

func splitJSON(name string, text []byte) ([]*document, error) {
	var documents []*document
	// Repeated keys are left to the decoding of each object, which can say where they are.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
	for {
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			line := 1 + bytes.Count(text[:min(int(syntax.ByteOffset), len(text))], []byte("\n"))
			return nil, fmt.Errorf("%s:%d: document %d: not valid JSON: %w", name, line, len(documents)+1, syntax.Err)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		end := int(decoder.InputOffset())
		documents = append(documents, &document{file: name, number: len(documents) + 1, json: text[end-len(value) : end]})
	}
}

// objects reads the document's header, and returns the document itself, or the objects in it if it is a list.
func (d *document) objects() ([]*document, error) {
	list, steps := d.node, crd.Path{}
	switch d.json.Kind() {
	case 'n':
		return nil, nil
	case '[':
		if err := json.Unmarshal(d.json, &d.Items, jsontext.AllowDuplicateNames(true)); err != nil {
			return nil, d.decodeError(err)
		}
	case '{':
		if err := json.Unmarshal(d.json, &d.header, jsontext.AllowDuplicateNames(true)); err != nil {
			return nil, d.decodeError(err)
		}
		if !strings.HasSuffix(d.Kind, "List") || d.Items == nil && (bool(d.Spec) || d.name() != "") {
			return []*document{d}, nil
		}
		_, list = child(d.node, "items")
		steps = crd.Path{"items"}
	default:
		return nil, d.errorf(nil, "this is not a Kubernetes object; give YAML or JSON, as from kubectl get -o yaml")
	}
	if len(d.item) > 8 {
		return nil, d.errorf(nil, "lists are nested too deeply")
	}
	objects, errs := make([][]*document, len(d.Items)), make([]error, len(d.Items))
	inParallel(d.Items, func(i int, value jsontext.Value) {
		item := &document{file: d.file, number: d.number, item: d.item.With(steps.With(i)...), json: value}
		_, item.node = child(list, i)
		item.repeated = within(d.repeated, list, i)
		if d.Kind != "List" && d.Kind != "" {
			// The API's own lists, such as PodList, leave the version and the kind out of each item.
			item.APIVersion, item.Kind = d.APIVersion, strings.TrimSuffix(d.Kind, "List")
		}
		objects[i], errs[i] = item.objects()
	})
	return slices.Concat(objects...), cmp.Or(errs...)
}

// within returns the keys that lie in one element of a list.
func within(keys []*yaml.Node, list *yaml.Node, i int) []*yaml.Node {
	_, this := child(list, i)
	if len(keys) == 0 || this == nil {
		return nil
	}
	_, next := child(list, i+1)
	return slices.DeleteFunc(slices.Clone(keys), func(key *yaml.Node) bool {
		return key.Line < this.Line || next != nil && key.Line >= next.Line
	})
}
