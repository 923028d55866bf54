// Package document presents Go structs to Rego: their schema, and the observed part of a value as a term or a key.
// Fields take their JSON names. A field marked omitempty is absent when empty; any other is always there.
package document

import (
	"encoding/binary"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"

	"purlin.dev/purlin/policies/internal/reads"
)

type field struct {
	name      string
	term      *ast.Term
	index     []int
	typ       reflect.Type
	omitEmpty bool
}

var fieldCache sync.Map // reflect.Type to []field

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields = append(fields, field{name, ast.StringTerm(name), f.Index, f.Type, strings.Contains(options, "omitempty")})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// Schema returns the JSON schema of a type. Fields named in opaque are left as untyped objects.
func Schema(t reflect.Type, opaque ...string) map[string]any {
	switch t.Kind() {
	case reflect.Pointer:
		return Schema(t.Elem(), opaque...)
	case reflect.Struct:
		properties := map[string]any{}
		for _, f := range fieldsOf(t) {
			if slices.Contains(opaque, f.name) {
				properties[f.name] = map[string]any{}
			} else {
				properties[f.name] = Schema(f.typ, opaque...)
			}
		}
		return map[string]any{"type": "object", "properties": properties}
	case reflect.Map:
		return map[string]any{"type": "object"}
	case reflect.Slice:
		return map[string]any{"type": "array", "items": Schema(t.Elem(), opaque...)}
	case reflect.String:
		return map[string]any{"type": "string"}
	case reflect.Bool:
		return map[string]any{"type": "boolean"}
	default:
		return map[string]any{"type": "number"}
	}
}

// Term returns the observed part of a struct as a Rego object.
func Term(value any, observed *reads.Tree) *ast.Term {
	return term(reflect.ValueOf(value), observed)
}

func term(v reflect.Value, observed *reads.Tree) *ast.Term {
	switch v = deref(v); v.Kind() {
	case reflect.Struct, reflect.Map:
		var items [][2]*ast.Term
		members(v, observed, func(name string, key *ast.Term, member reflect.Value, part *reads.Tree) {
			if key == nil {
				key = ast.StringTerm(name)
			}
			items = append(items, ast.Item(key, term(member, part)))
		})
		return ast.ObjectTerm(items...)
	case reflect.Slice:
		items := make([]*ast.Term, v.Len())
		for i := range items {
			items[i] = term(v.Index(i), whole)
		}
		return ast.ArrayTerm(items...)
	case reflect.String:
		return ast.StringTerm(v.String())
	case reflect.Bool:
		return ast.InternedTerm(v.Bool())
	case reflect.Float64:
		return ast.NewTerm(ast.Number(strconv.FormatFloat(rounded(v.Float()), 'f', -1, 64)))
	default:
		return ast.NewTerm(ast.Number(strconv.FormatInt(v.Int(), 10)))
	}
}

// AppendKey appends bytes that are equal for two values of one type exactly when their observed parts are.
func AppendKey(key []byte, value any, observed *reads.Tree) []byte {
	if observed == nil {
		return key
	}
	return appendKey(key, reflect.ValueOf(value), observed)
}

func appendKey(key []byte, v reflect.Value, observed *reads.Tree) []byte {
	switch v = deref(v); v.Kind() {
	case reflect.Struct, reflect.Map:
		members(v, observed, func(name string, _ *ast.Term, member reflect.Value, part *reads.Tree) {
			key = appendKey(appendString(append(key, 1), name), member, part)
		})
		return append(key, 0)
	case reflect.Slice:
		key = binary.AppendUvarint(key, uint64(v.Len()))
		for i := range v.Len() {
			key = appendKey(key, v.Index(i), whole)
		}
		return key
	case reflect.String:
		return appendString(key, v.String())
	case reflect.Bool:
		return strconv.AppendBool(key, v.Bool())
	case reflect.Float64:
		return binary.BigEndian.AppendUint64(key, math.Float64bits(rounded(v.Float())))
	default:
		return binary.AppendVarint(key, v.Int())
	}
}

var whole = &reads.Tree{Whole: true}

// members visits the observed members of a struct or map that are present, in a fixed order.
// The key is the name as a term, where one is at hand.
func members(v reflect.Value, observed *reads.Tree, visit func(name string, key *ast.Term, member reflect.Value, part *reads.Tree)) {
	if v.Kind() == reflect.Struct {
		for _, f := range fieldsOf(v.Type()) {
			if part := observed.Field(f.name); part != nil {
				if member := v.FieldByIndex(f.index); !f.omitEmpty || !empty(member) {
					visit(f.name, f.term, member, part)
				}
			}
		}
		return
	}
	for _, name := range observedKeys(v, observed) {
		if member := v.MapIndex(reflect.ValueOf(name)); member.IsValid() {
			visit(name, nil, member, observed.Field(name))
		}
	}
}

func observedKeys(v reflect.Value, observed *reads.Tree) []string {
	var names []string
	if !observed.Whole {
		for _, part := range observed.Fields {
			names = append(names, part.Name)
		}
		return names
	}
	if labels, ok := reflect.TypeAssert[map[string]string](v); ok {
		return slices.Sorted(maps.Keys(labels))
	}
	for _, key := range v.MapKeys() {
		names = append(names, key.String())
	}
	slices.Sort(names)
	return names
}

func deref(v reflect.Value) reflect.Value {
	switch {
	case v.Kind() != reflect.Pointer:
		return v
	case v.IsNil():
		return reflect.Zero(v.Type().Elem())
	default:
		return v.Elem()
	}
}

func empty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// rounded drops the noise that summing prices leaves, so that 0.1 + 0.2 is not above a cap of 0.3.
func rounded(price float64) float64 { return math.Round(price*1e8) / 1e8 }

func appendString(key []byte, s string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(s))), s...)
}
