package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
)

// startupTimeout is how long to wait for a worker that may be starting, or taking over from another copy.
const startupTimeout = 20 * time.Second

// askService sends a request to a worker. If no copy of the worker holds its lease, a user's request fails at once.
// A published command waits for startupTimeout, because its sender is not there to try again.
func askService[Answer any](
	ctx context.Context, l *leader, from origin, service, subject string, body any,
) (*Answer, error) {
	if from.inFastQueue() {
		return nil, errMustWait
	}
	ctx, cancel := context.WithTimeout(ctx, task.SourceTimeout)
	defer cancel()
	for began := time.Now(); ; {
		answer, err := bus.Request[Answer](ctx, l.JS.Conn(), subject, body)
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return answer, err
		}
		late := time.Since(began) > startupTimeout
		if held, err := lease.Held(ctx, l.JS, service); err == nil && !held && (from.sequence == 0 || late) {
			return nil, api.Errorf(api.CodeBackend, "nobody runs %s; start it, or give `muster up` its settings", service)
		}
		if late {
			return nil, api.Errorf(api.CodeBackend, "%s does not answer: %v", service, err)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// askSources asks the workers for the sources' targets, and returns those groups together with the known ones.
func (l *leader) askSources(
	ctx context.Context, sources []plan.Source, known map[string][]api.Found, from origin,
) (map[string][]api.Found, error) {
	answers := make([][]api.Found, len(sources))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(4)
	for i, s := range sources {
		g.Go(func() error {
			via := cmp.Or(s.Via, task.DefaultBackend)
			subject := task.SourceSubject(s.Service, via, s.Kind)
			answer, err := askService[json.RawMessage](ctx, l, from, task.Worker(s.Service, via), subject, s.Query)
			if refusal, ok := errors.AsType[*api.Error](err); ok {
				return api.Errorf(refusal.Code, "plan:%d: the %s source of group %s: %v", s.Line, s.Kind, s.Group, err)
			}
			if err != nil {
				return err
			}
			return l.decodeLarge(ctx, from, blob.Shared, *answer, &answers[i])
		})
	}
	err, groups := g.Wait(), map[string][]api.Found{}
	maps.Copy(groups, known)
	for i, s := range sources {
		groups[s.Group] = answers[i]
	}
	return groups, err
}

// decodeLarge decodes JSON, which it first downloads if data only names one of the uploader's blobs.
func (l *leader) decodeLarge(ctx context.Context, from origin, uploader string, data json.RawMessage, into any) error {
	ctx, cancel := from.readLimit(ctx)
	defer cancel()
	data, err := blob.InlineFrom(ctx, l.JS, uploader, data)
	if err != nil && !blob.Unusable(err) {
		return err
	}
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return api.Errorf(api.CodeBadRequest, "unreadable targets or attachments: %v", err)
	}
	return nil
}
