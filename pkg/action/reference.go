package action

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
)

// UploadKey is the key in {"$upload": NAME}. muster replaces a plan's {file: PATH} with that reference once it has
// uploaded the file. A plan may not use the key itself.
const UploadKey = "$upload"

// Reference names a value that may be secret. {secret: NAME} and {model: "NODE:path:to:key"} can stand anywhere in a
// parameter of type any. {file: PATH} can stand for the whole of such a parameter. The worker looks the value up when
// it acts, so the value never enters an event or the run's log.
type Reference struct {
	Secret string // a file in the service's secrets directory
	Model  string // a parameter of the reclass model
	Upload string // an object in api.BucketFiles
}

// AsReference tells whether a decoded JSON value is a reference.
func AsReference(v any) (Reference, bool) {
	m, _ := v.(map[string]any)
	if len(m) != 1 {
		return Reference{}, false
	}
	var ref Reference
	ref.Secret, _ = m["secret"].(string)
	ref.Model, _ = m["model"].(string)
	ref.Upload, _ = m[UploadKey].(string)
	return ref, ref != Reference{}
}

// ReplaceReferences returns a copy of a decoded JSON value in which each reference, at any depth, is replaced by what
// lookUp returns. It does not search the values that lookUp returns.
func ReplaceReferences(v any, lookUp func(Reference) (any, error)) (_ any, err error) {
	if ref, ok := AsReference(v); ok {
		return lookUp(ref)
	}
	switch v := v.(type) {
	case map[string]any:
		replaced := make(map[string]any, len(v))
		for key, item := range v {
			if replaced[key], err = ReplaceReferences(item, lookUp); err != nil {
				return nil, err
			}
		}
		return replaced, nil
	case []any:
		replaced := make([]any, len(v))
		for i, item := range v {
			if replaced[i], err = ReplaceReferences(item, lookUp); err != nil {
				return nil, err
			}
		}
		return replaced, nil
	}
	return v, nil
}

// References returns the references in a decoded JSON value, in no order.
func References(v any) (refs []Reference) {
	_, _ = ReplaceReferences(v, func(ref Reference) (any, error) { // only lookUp can make it fail
		refs = append(refs, ref)
		return nil, nil
	})
	return refs
}

// References returns the references in all parameters, in no order.
func (p Params) References() (refs []Reference) {
	for _, raw := range p {
		value, _ := decodeValue(raw) // a value that is not JSON holds no reference
		refs = append(refs, References(value)...)
	}
	return refs
}

// Resolve returns a copy of the parameters in which each reference is replaced by what lookUp returns.
func (p Params) Resolve(lookUp func(Reference) (any, error)) (Params, error) {
	resolved := make(Params, len(p))
	for key, raw := range p {
		value, err := decodeValue(raw)
		if err == nil {
			value, err = ReplaceReferences(value, lookUp)
		}
		if err == nil {
			resolved[key], err = json.Marshal(value)
		}
		if err != nil {
			return nil, err
		}
	}
	return resolved, nil
}

// decodeValue decodes JSON, and keeps each number exactly as it was written.
func decodeValue(raw json.RawMessage) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

func canHoldReference(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface, reflect.Map: // a whole map can come from the model
		return true
	case reflect.Pointer, reflect.Slice:
		return t == reflect.TypeFor[json.RawMessage]() || canHoldReference(t.Elem())
	case reflect.Struct:
		return slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool {
			return f.Tag.Get("json") != "" && canHoldReference(f.Type)
		})
	}
	return false
}
