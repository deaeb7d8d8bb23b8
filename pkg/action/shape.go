package action

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Shape describes the Go type of a parameter in a Manifest.
type Shape struct {
	// Type is text, bool, count, number, duration, size, any, ordered_map, env, list, map or object.
	Type string `json:"type"`
	// Of describes the items of a list, or the values of a map.
	Of *Shape `json:"of,omitempty"`
	// Keys describes the keys of an object.
	Keys map[string]Shape `json:"keys,omitempty"`
	// ReferenceOnly means that a plan must give a reference such as {secret: NAME}, never the value itself. Distinct means
	// that no two targets of a stage may have the same value. Script means that a program parses the text, so a ${{ }}
	// within it must give one plain word. Program means that the text is a program, which takes no ${{ }}.
	ReferenceOnly bool `json:"reference_only,omitempty"`
	Distinct      bool `json:"distinct,omitempty"`
	Script        bool `json:"script,omitempty"`
	Program       bool `json:"program,omitempty"`
}

const (
	shapeList   = "list"
	shapeMap    = "map"
	shapeObject = "object"

	// maxShapeDepth limits nesting, and so also stops the recursion for a type that contains itself.
	maxShapeDepth = 16
)

var (
	simpleShapes = map[string]reflect.Type{
		"text": reflect.TypeFor[string](), "bool": reflect.TypeFor[bool](),
		"count": reflect.TypeFor[int](), "number": reflect.TypeFor[float64](),
		"duration": reflect.TypeFor[Duration](), "size": reflect.TypeFor[Size](),
		"any": reflect.TypeFor[any](), "ordered_map": reflect.TypeFor[json.RawMessage](), "env": reflect.TypeFor[Env](),
	}
	paramKey   = regexp.MustCompile(`^\w[\w-]{0,63}$`)
	errTooDeep = fmt.Errorf("nested more than %d deep", maxShapeDepth)
)

func shapeOf(t reflect.Type, depth int) (Shape, error) {
	for name, simple := range simpleShapes {
		if t == simple {
			return Shape{Type: name}, nil
		}
	}
	zero := reflect.Zero(t)
	switch kind := t.Kind(); {
	case depth > maxShapeDepth:
		return Shape{}, errTooDeep
	case t == settingTypes[DurationSetting]: // encoding/json would read a time.Duration as nanoseconds
		return Shape{}, fmt.Errorf("use action.Duration, not %s", t)
	case IsText(t) || kind == reflect.String:
		return Shape{Type: "text"}, nil
	case kind == reflect.Bool:
		return Shape{Type: "bool"}, nil
	case kind == reflect.Int:
		return Shape{Type: "count"}, nil
	case zero.CanInt() || zero.CanUint() || zero.CanFloat():
		return Shape{Type: "number"}, nil
	case kind == reflect.Pointer:
		return shapeOf(t.Elem(), depth+1)
	case kind == reflect.Slice:
		of, err := shapeOf(t.Elem(), depth+1)
		return Shape{Type: shapeList, Of: &of}, err
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		of, err := shapeOf(t.Elem(), depth+1)
		return Shape{Type: shapeMap, Of: &of}, err
	case kind == reflect.Struct:
		return shapeOfStruct(t, depth)
	}
	return Shape{}, fmt.Errorf("the type %s cannot be written in a plan", t)
}

func shapeOfStruct(t reflect.Type, depth int) (Shape, error) {
	object := Shape{Type: shapeObject, Keys: map[string]Shape{}}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "" && field.IsExported() {
			return object, fmt.Errorf(`the field %s needs a json tag with its key, or json:"-"`, field.Name)
		}
		if key == "" || key == "-" {
			continue
		}
		shape, err := shapeOf(field.Type, depth+1)
		if err != nil {
			return object, fmt.Errorf("%s: %w", key, err)
		}
		shape.ReferenceOnly, shape.Distinct = field.Tag.Get("reference") == "only", field.Tag.Get("distinct") == "true"
		shape.Script, shape.Program = field.Tag.Get("script") == "true", IsProgram(field)
		object.Keys[key] = shape
	}
	return object, nil
}

// goType builds a Go type of this shape. That type lets the plan parser read an outside worker's parameters in the same
// way as a built-in worker's.
func (s Shape) goType(depth int) (reflect.Type, error) {
	switch {
	case simpleShapes[s.Type] != nil:
		return simpleShapes[s.Type], nil
	case depth > maxShapeDepth:
		return nil, errTooDeep
	case s.Type == shapeObject:
		return s.structType(depth)
	case s.Type != shapeList && s.Type != shapeMap:
		return nil, fmt.Errorf("unknown type %.40q", s.Type)
	case s.Of == nil:
		return nil, fmt.Errorf(`a %s needs "of", which gives the type of its values`, s.Type)
	}
	of, err := s.Of.goType(depth + 1)
	if err != nil {
		return nil, err
	}
	if s.Type == shapeList {
		return reflect.SliceOf(of), nil
	}
	return reflect.MapOf(reflect.TypeFor[string](), of), nil
}

func (s Shape) structType(depth int) (reflect.Type, error) {
	var fields []reflect.StructField
	for i, key := range slices.Sorted(maps.Keys(s.Keys)) {
		if !paramKey.MatchString(key) {
			return nil, fmt.Errorf("the key %.80q must be at most 64 letters, digits, _ and -", key)
		}
		shape := s.Keys[key]
		t, err := shape.goType(depth + 1)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		tag := fmt.Sprintf(`json:"%s" distinct:"%t" script:"%t" program:"%t"`, key, shape.Distinct, shape.Script, shape.Program)
		if shape.ReferenceOnly {
			tag += ` reference:"only"`
		}
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("Key", i), Type: t, Tag: reflect.StructTag(tag)})
	}
	return reflect.StructOf(fields), nil
}
