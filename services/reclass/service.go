// Package reclass answers questions about a reclass model: the value of a parameter, and the plan that the model implies.
package reclass

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/lease"
	"github.com/muster-fleet/muster/internal/modelplan"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/reclass"
)

const name = "reclass"

// Config configures the service.
type Config struct {
	Conn *nats.Conn
	// Model is the model's directory. It is only read, and each answer reflects the edits made before the request.
	Model string
	Log   zerolog.Logger
	// Holder names this copy in the lease. It defaults to a random id.
	Holder string
}

// Run serves until ctx ends. It fails at once if the model cannot be opened.
func Run(ctx context.Context, cfg Config) error {
	if cfg.Model == "" {
		return errors.New("the reclass service needs a model; set MUSTER_MODEL to its directory")
	}
	s := &service{dir: cfg.Model}
	if _, err := s.current(); err != nil {
		return err
	}
	js, err := jetstream.New(cfg.Conn)
	if err != nil {
		return err
	}
	claim := lease.Claim{Name: name, Holder: cfg.Holder, Log: cfg.Log}
	lease.Hold(ctx, js, claim, func(ctx context.Context, _ *lease.Lease) error {
		return bus.Serve(ctx, cfg.Conn, name, map[string]bus.Handler{
			api.SubjectModelValue: bus.JSON(s.value),
			api.SubjectModelPlan:  bus.JSON(s.plan),
		})
	})
	return nil
}

type service struct {
	dir string

	mu     sync.Mutex
	model  *modelplan.Model
	opened time.Time // when reading it began
}

// current returns the model as it is no earlier than now. Requests that queue while it is being opened share the next
// opening, so a thousand machines that ask for their passwords at once do not cost a thousand readings.
func (s *service) current() (*modelplan.Model, error) {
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

func (s *service) value(_ context.Context, request api.ValueRequest) (any, error) {
	path := strings.Split(request.Ref, ":")
	if len(path) < 2 || slices.Contains(path, "") {
		return nil, api.Errorf(api.CodeBadRequest, "ref must be NODE:path:to:key")
	}
	var value any
	model, err := s.current()
	if err == nil {
		value, err = model.Value(path[0], path[1:])
	}
	if errors.Is(err, reclass.ErrNoNode) || errors.Is(err, modelplan.ErrNoKey) {
		return nil, api.Errorf(api.CodeNotFound, "%v", err)
	}
	if err != nil {
		// The model may be halfway through an edit, which is no reason to fail a host.
		return nil, api.Errorf(api.CodeUnavailable, "%v", err)
	}
	answer, err := json.Marshal(api.Value{Value: value})
	if err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%s holds a number that JSON cannot carry", request.Ref)
	}
	return answer, nil
}

func (s *service) plan(context.Context, struct{}) (any, error) {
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
