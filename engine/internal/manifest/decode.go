package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/resource"

	"purlin.dev/purlin/engine/internal/crd"
)

// hugeExponent matches quantities that would take minutes to parse.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*\d{3}`)

var (
	lenient = json.WithUnmarshalers(json.UnmarshalFunc(decodeQuantity))
	strict  = json.JoinOptions(lenient, json.RejectUnknownMembers(true))
)

func decodeQuantity(text []byte, quantity *resource.Quantity) error {
	if len(text) > 100 || bytes.ContainsAny(text, "eE") && hugeExponent.Match(text) || quantity.UnmarshalJSON(text) != nil {
		return fmt.Errorf("%.40s is not a quantity such as 2, 500m or 512Mi", text)
	}
	return nil
}

// decode reads one of Kubernetes' own kinds. A field that this release does not know may be a newer cluster's, so it
// gives a note and not an error.
func (d *document) decode(into any) (note string, err error) {
	err = json.Unmarshal(d.json, into, strict)
	if err != nil {
		d.dropZeroFractions()
		reflect.ValueOf(into).Elem().SetZero()
		err = json.Unmarshal(d.json, into, strict)
	}
	if errors.Is(err, json.ErrUnknownName) {
		if path, message := explain(err); path[0] != "status" {
			note = fmt.Sprintf("%s: %s (ignored)", d.at(path), message)
		}
		reflect.ValueOf(into).Elem().SetZero()
		err = json.Unmarshal(d.json, into, lenient)
	}
	if err != nil {
		return "", d.decodeError(err)
	}
	if note == "" && len(d.repeated) > 0 {
		note = d.repeatedKey().Error() + "; the last stands"
	}
	return note, nil
}

// dropZeroFractions rewrites 3.0 as 3, as kubectl does.
func (d *document) dropZeroFractions() {
	if rewritten := d.json.Clone(); rewritten.Format(jsontext.CanonicalizeRawFloats(true)) == nil {
		d.json = rewritten
	}
}

func (d *document) repeatedKey() error {
	return d.errorf(nil, "the key %q is given again on line %d", d.repeated[0].Value, d.repeated[0].Line)
}

func (d *document) decodeError(err error) error {
	path, message := explain(err)
	return d.errorf(path, "%s", message)
}

// explain words a decoding error for someone who wrote YAML.
func explain(err error) (crd.Path, string) {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return pathOf(syntax.JSONPointer), "the key is given twice"
		}
		return pathOf(syntax.JSONPointer), syntax.Err.Error()
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return nil, err.Error()
	}
	path, wanted := pathOf(semantic.JSONPointer), kindInWords(semantic.GoType)
	switch got := semantic.JSONKind; {
	case errors.Is(err, json.ErrUnknownName):
		return path, "unknown field" + crd.Suggest(semantic.JSONPointer.LastToken(), fieldNames(semantic.GoType))
	case errors.Is(err, strconv.ErrRange):
		return path, fmt.Sprintf("%.40s is too large", semantic.JSONValue)
	case semantic.Err != nil && !errors.Is(err, strconv.ErrSyntax):
		return path, semantic.Err.Error()
	case wanted == "text" && (got == '0' || got == 't' || got == 'f'):
		return path, "must be text; put it in quotes"
	case got == '"':
		return path, "must be " + wanted + ", not text"
	}
	return path, "must be " + wanted
}

func pathOf(pointer jsontext.Pointer) crd.Path {
	var path crd.Path
	for token := range pointer.Tokens() {
		if index, err := strconv.Atoi(token); err == nil && index >= 0 {
			path = append(path, index)
		} else {
			path = append(path, token)
		}
	}
	return path
}

func kindInWords(t reflect.Type) string {
	if t == nil {
		return "something else"
	}
	switch t.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a map"
	case reflect.Float64:
		return "a number"
	}
	return "a whole number"
}

func fieldNames(t reflect.Type) []string {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	var names []string
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		} else if field.Anonymous {
			names = append(names, fieldNames(field.Type)...)
		}
	}
	return names
}
