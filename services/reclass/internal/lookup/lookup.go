// Package lookup answers questions about a model, from its files as they are when it is asked.
package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/reclass"
)

// Handlers returns the requests that only read the model in dir. They give out no value that allows refuses, and do not
// look first, so a refusal does not tell whether the key exists. A plan holds names and addresses, and is always given.
func Handlers(dir string, allows func(kind, name string) error) map[string]bus.Handler {
	s := &source{dir: dir, allows: allows}
	return map[string]bus.Handler{
		api.SubjectModelValue: bus.JSON(s.value),
		api.SubjectModelNode:  bus.JSON(s.node),
		api.SubjectModelPlan:  bus.JSON(s.plan),
	}
}

type source struct {
	dir    string
	allows func(kind, name string) error

	mu     sync.Mutex
	model  *modelplan.Model
	opened time.Time // when reading it began
}

// current returns the model as it is no earlier than now. Requests that queue while it is being opened share the next
// opening, so a thousand machines that ask for their passwords at once do not cost a thousand readings.
func (s *source) current() (*modelplan.Model, error) {
	asked := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.opened.After(asked) {
		began := time.Now()
		model, err := modelplan.Open(s.dir)
		if err != nil {
			return nil, err
		}
		s.model, s.opened = model, began
	}
	return s.model, nil
}

func (s *source) value(_ context.Context, request api.ValueRequest) (any, error) {
	path := strings.Split(request.Ref, ":")
	if len(path) < 2 || slices.Contains(path, "") {
		return nil, api.Errorf(api.CodeBadRequest, "ref must be NODE:path:to:key")
	}
	if err := s.allows(allow.Model, request.Ref); err != nil {
		return nil, err
	}
	var value any
	model, err := s.current()
	if err == nil {
		value, err = model.Value(path[0], path[1:])
	}
	return answer(request.Ref, api.Value{Value: value}, err)
}

func (s *source) node(_ context.Context, request api.NodeRequest) (any, error) {
	if request.Name == "" {
		return nil, api.Errorf(api.CodeBadRequest, "name: is missing")
	}
	// A file's name may have a colon, and the node a:b must not pass for the key b of the node a.
	if err := s.allows(allow.Model, strings.ReplaceAll(request.Name, ":", "%3A")); err != nil {
		return nil, err
	}
	var n *reclass.Node
	model, err := s.current()
	if err == nil {
		n, err = model.Node(request.Name)
	}
	if err != nil {
		return answer(request.Name, nil, err)
	}
	return answer(request.Name, api.Node{
		Name: n.Name, Environment: n.Environment, Parameters: n.Parameters, Exports: n.Exports,
		Classes: append([]string{}, n.Classes...), Applications: append([]string{}, n.Applications...),
	}, nil)
}

// answer turns what a look-up gave into JSON, or into a refusal.
func answer(asked string, found any, err error) (any, error) {
	if errors.Is(err, reclass.ErrNoNode) || errors.Is(err, modelplan.ErrNoKey) {
		return nil, api.Errorf(api.CodeNotFound, "%v", err)
	}
	if err != nil {
		// The model may be halfway through an edit, which is no reason to fail a host.
		return nil, api.Errorf(api.CodeUnavailable, "%v", err)
	}
	data, err := json.Marshal(found)
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%s holds a number that JSON cannot carry", asked)
	}
	return data, nil
}

func (s *source) plan(context.Context, struct{}) (any, error) {
	var result *modelplan.Result
	model, err := s.current()
	if err == nil {
		result, err = model.Plan()
	}
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	return api.ModelPlan{Plan: string(result.Plan), Warnings: result.Warnings}, nil
}

// Examine tells whether every node of the model in dir resolves.
func Examine(dir string) (string, error) {
	var nodes []*reclass.Node
	model, err := reclass.Open(dir)
	if err == nil {
		nodes, err = model.Inventory()
	}
	return fmt.Sprintf("every node with a file in %s resolves: %d", dir, len(nodes)), err
}
