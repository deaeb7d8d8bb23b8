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

// startingUp bounds the wait for a service that may be starting together with this one, or taking over from another.
const startingUp = 20 * time.Second

// askService makes a request of the service that holds a lease. If nobody holds it, it is patient only for a command,
// whose sender is not there to ask again.
func askService[Answer any](
	ctx context.Context, l *leader, from origin, service, subject string, body any,
) (*Answer, error) {
	if from.hurried() {
		return nil, errMustWait
	}
	ctx, cancel := context.WithTimeout(ctx, task.SourcePatience)
	defer cancel()
	for began := time.Now(); ; {
		answer, err := bus.Request[Answer](ctx, l.JS.Conn(), subject, body)
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return answer, err
		}
		late := time.Since(began) > startingUp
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

// askSources returns the groups that are known, with those of the sources added.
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
			return l.decodeLarge(ctx, from, *answer, &answers[i])
		})
	}
	err, groups := g.Wait(), map[string][]api.Found{}
	maps.Copy(groups, known)
	for i, s := range sources {
		groups[s.Group] = answers[i]
	}
	return groups, err
}

// decodeLarge decodes JSON that may have gone through the object store.
func (l *leader) decodeLarge(ctx context.Context, from origin, data json.RawMessage, into any) error {
	ctx, cancel := from.readLimit(ctx)
	defer cancel()
	data, err := blob.Inline(ctx, l.JS, data)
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
