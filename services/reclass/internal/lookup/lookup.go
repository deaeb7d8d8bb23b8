// Package lookup answers the requests that read a model. Each answer reflects the model's files at the time of the
// request.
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

// Handlers returns the handlers of the read-only requests for the model in dir, by subject.
//
// The handlers for values and nodes call allows before they read the model, so a refusal does not reveal whether a key
// exists. The plan is always given out: it holds names and addresses, but no passwords.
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
	opened time.Time // when the call that opened model began
}

// current returns a model that was opened after this call began. Requests that arrive while the model is being opened
// all share the next open. So a thousand machines can ask for their passwords at once without a thousand reads.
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
	// A node's name comes from a file name, so it may contain a colon. Escape the colon, or permission to read key b of
	// node a would also allow reading the whole node "a:b".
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

// answer returns the result of a lookup as JSON, or converts the lookup's error to an *api.Error. asked names what was
// looked up.
func answer(asked string, found any, err error) (any, error) {
	if errors.Is(err, reclass.ErrNoNode) || errors.Is(err, modelplan.ErrNoKey) {
		return nil, api.Errorf(api.CodeNotFound, "%v", err)
	}
	if err != nil {
		// Someone may be in the middle of editing the model. CodeUnavailable makes the caller retry, instead of failing the
		// host that needs the value.
		return nil, api.Errorf(api.CodeUnavailable, "%v", err)
	}
	data, err := json.Marshal(found)
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%s holds a number that JSON cannot represent, such as .inf or .nan", asked)
	}
	return data, nil
}

func (s *source) plan(_ context.Context, request api.ModelPlanRequest) (any, error) {
	maker, err := modelplan.ParseVMMaker(request.VMs)
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "vms %v", err)
	}
	var result *modelplan.Result
	model, err := s.current()
	if err == nil {
		result, err = model.Plan(modelplan.Options{Site: request.Site, VMs: maker})
	}
	if errors.Is(err, modelplan.ErrNoSite) {
		return nil, api.Errorf(api.CodeBadRequest, "%v", err)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	return api.ModelPlan{Plan: string(result.Plan), Warnings: result.Warnings, Incomplete: result.Incomplete}, nil
}

// Examine is the service's check for `muster doctor`. It returns an error unless every node of the model in dir
// resolves.
func Examine(dir string) (string, error) {
	var nodes []*reclass.Node
	model, err := reclass.Open(dir)
	if err == nil {
		nodes, err = model.Inventory()
	}
	return fmt.Sprintf("every node with a file in %s resolves: %d", dir, len(nodes)), err
}
