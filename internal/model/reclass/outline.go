package reclass

import "fmt"

// UnresolvedError is the error for a node that exists and does not resolve.
type UnresolvedError struct {
	Node  string
	Cause error

	model *Model
	file  *modelFile
}

func (e *UnresolvedError) Error() string { return fmt.Sprintf("node %s: %v", e.Node, e.Cause) }

func (e *UnresolvedError) Unwrap() error { return e.Cause }

// Outline returns what can still be read of the node.
func (e *UnresolvedError) Outline() *Outline {
	o := &Outline{}
	if w, err := e.model.walkOver(e.file, func() { o.incomplete = true }); err == nil {
		o.resolver = w.resolver(w.parameters)
	}
	return o
}

// Outline reads single parameters of a node that does not resolve as a whole. It tells what the node is for. Do not act
// on its values: a class that could not be read might have replaced them.
//
// The zero Outline knows nothing. An Outline is not safe for concurrent use.
type Outline struct {
	resolver   *resolver
	incomplete bool // a class could not be read
}

// Lacks reports whether the node certainly has no value at path.
func (o *Outline) Lacks(path ...string) bool {
	value, resolved := o.at(path)
	return resolved && value == nil && !o.incomplete
}

// Scalar returns the value at path. It returns nil if that is absent, a map or a list, or does not resolve.
func (o *Outline) Scalar(path ...string) any {
	value, _ := o.at(path)
	if _, ok := value.(*branch); ok {
		return nil
	}
	return value
}

// Keys returns the keys of the map at path, if there is one.
func (o *Outline) Keys(path ...string) (keys []string) {
	value, _ := o.at(path)
	if b, ok := value.(*branch); ok && !b.isList() {
		for name := range (*Map)(b.keys.With(make([]any, len(b.cells)))).All() {
			keys = append(keys, name)
		}
	}
	return keys
}

func (o *Outline) at(path []string) (value any, resolved bool) {
	if o.resolver == nil {
		return nil, false
	}
	value, err := o.resolver.value(o.resolver.root)
	for i := 0; err == nil && i < len(path); i++ {
		b, ok := value.(*branch)
		if !ok || b.child(path[i]) == nil {
			return nil, true
		}
		value, err = o.resolver.value(b.child(path[i]))
	}
	if err != nil {
		return nil, false
	}
	return value, true
}
