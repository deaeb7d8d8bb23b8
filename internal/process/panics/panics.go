// Package panics turns a panic into an error, so that a bug in one piece of work does not end the whole process.
package panics

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
)

// Error is a panic that was caught. Its text may hold a secret.
type Error struct {
	Value any
	Stack []byte

	reported sync.Once
}

func (e *Error) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

type reporterKey struct{}

// WithReporter returns a context under which Catch passes each panic to report.
func WithReporter(ctx context.Context, report func(*Error)) context.Context {
	return context.WithValue(ctx, reporterKey{}, report)
}

// Catch returns fn's error, or an *Error if fn panics. Every goroutine of a worker must run its work through Catch.
//
// If calls of Catch are nested, a panic is reported only once: by the innermost call whose context has a reporter.
func Catch(ctx context.Context, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Error{Value: value, Stack: debug.Stack()}
		}
		report, _ := ctx.Value(reporterKey{}).(func(*Error))
		if caught, ok := errors.AsType[*Error](err); ok && report != nil {
			caught.reported.Do(func() { report(caught) })
		}
	}()
	return fn()
}

// CatchValue is Catch for a function that returns a value.
func CatchValue[T any](ctx context.Context, fn func() (T, error)) (value T, err error) {
	err = Catch(ctx, func() (err error) {
		value, err = fn()
		return err
	})
	return value, err
}

// Is tells whether an error comes from a panic.
func Is(err error) bool { return errors.As(err, new(*Error)) }
