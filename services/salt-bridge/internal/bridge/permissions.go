package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/worker"
)

// refusals is how often in a row the master must refuse a function before a try fails. A single refusal can come from a
// restart of salt-api, or be about another minion in the same request.
const refusals = 3

// probesAtOnce spares salt-api, which works on through its requests after the doctor has stopped waiting for them.
const probesAtOnce = 2

// The functions that the bridge calls on minions.
var (
	actionFunctions = []string{
		"test.ping", "state.sls", "pillar.ls",
		"saltutil.running", "saltutil.sync_all", "saltutil.refresh_grains", "saltutil.refresh_pillar",
	}
	sourceFunctions = []string{"match.compound", "pillar.item", "pillar.keys"}
)

// failIfForbidden ends a try whose request the master does not allow. Waiting would not change that.
func failIfForbidden[P any](look worker.Func[P]) worker.Func[P] {
	return func(ctx context.Context, t *worker.Task, params P) (err error) {
		for range refusals {
			if err = look(ctx, t, params); !errors.Is(err, salt.ErrForbidden) {
				return err
			}
		}
		return worker.Fail(reasonForbidden, "%v", err)
	}
}

// examine tries the login, each of salt-api's clients, and the permission for each function of the minions.
// It sends nothing to any minion.
func (b *bridge) examine(ctx context.Context) (string, error) {
	keys, err := b.client.Keys(ctx)
	if err == nil {
		_, err = b.client.Job(ctx, salt.JobID(b.w.Clock().Now()))
	}
	var forbidden []string
	if err == nil {
		forbidden, err = b.forbidden(ctx, slices.Concat(actionFunctions, sourceFunctions))
	}
	if err != nil {
		return "", fmt.Errorf("%w; check MUSTER_SALT_URL, _USERNAME, _PASSWORD, _EAUTH and _CA_FILE", err)
	}
	found := fmt.Sprintf("%d of %d keys accepted", len(acceptedIDs(keys)), len(keys))
	if len(forbidden) == 0 {
		return found, nil
	}
	lacks := fmt.Sprintf("%s may not call %s", b.client.Username(), strings.Join(forbidden, ", "))
	if slices.Contains(actionFunctions, forbidden[0]) {
		return "", errors.New(lacks + "; add the permissions to the master's external_auth")
	}
	return found + "; " + lacks + ", which only the sources need", nil
}

// forbidden returns those of the functions that the master does not allow, in the same order.
func (b *bridge) forbidden(ctx context.Context, functions []string) ([]string, error) {
	refused := make([]string, len(functions))
	var probes errgroup.Group
	probes.SetLimit(probesAtOnce)
	for i, function := range functions {
		probes.Go(func() error {
			err := panics.Catch(ctx, func() error { return b.client.Probe(ctx, function) })
			if errors.Is(err, salt.ErrForbidden) {
				refused[i], err = function, nil
			}
			return err
		})
	}
	err := probes.Wait()
	return slices.DeleteFunc(refused, func(function string) bool { return function == "" }), err
}
