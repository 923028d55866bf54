// Package document presents Go structs to Rego: their schema, and the observed part of a value as a term or a key.
// Fields take their JSON names. A field marked omitempty is absent when empty; any other is always there.
package document

import (
	"reflect"
	"slices"
	"strings"
)

type field struct {
	reflect.StructField
	name      string
	omitEmpty bool
}

func fieldsOf(t reflect.Type) (fields []field) {
	for _, f := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields = append(fields, field{f, name, strings.Contains(options, "omitempty")})
		}
	}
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
				properties[f.name] = Schema(f.Type, opaque...)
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
