package bridge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/salt-bridge/spec"
)

// maxRefusals is how many times in a row the master must refuse a request before the try fails. One refusal is not
// enough: it can be caused by a restart of salt-api, or by another minion in the same batch.
const maxRefusals = 3

// maxConcurrentProbes limits how many permission checks `muster doctor` sends at once. salt-api keeps processing
// requests even after `muster doctor` has timed out, so a large burst would leave it busy.
const maxConcurrentProbes = 2

// The functions that the bridge calls on minions.
var (
	actionFunctions = []string{
		"test.ping", "state.sls", "pillar.ls",
		"saltutil.running", "saltutil.sync_all", "saltutil.refresh_grains", "saltutil.refresh_pillar",
	}
	// optionalFunctions are those that a site need not grant, with the feature that uses each.
	optionalFunctions = map[string]string{
		"match.compound": "the sources", "pillar.item": "the sources", "pillar.keys": "the sources",
		"state.highstate": spec.Highstate.Name, salt.RebootFunction: spec.Reboot.Name,
	}
)

// allow returns an error unless the operator's allow lists permit all that an action's parameters need.
func (b *bridge) allow(needs map[string][]string) error {
	for kind, names := range needs {
		for _, name := range names {
			if err := b.w.Allow(kind, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// failIfForbidden wraps an action so that the try fails early if the master forbids one of its requests. Waiting for
// the timeout would not help.
func failIfForbidden[P any](action worker.Func[P]) worker.Func[P] {
	return func(ctx context.Context, t *worker.Task, params P) (err error) {
		for range maxRefusals {
			if err = action(ctx, t, params); !errors.Is(err, salt.ErrForbidden) {
				return err
			}
		}
		return worker.Fail(spec.ReasonForbidden, "%v", err)
	}
}

// doctor answers `muster doctor`. It checks the login, each of salt-api's client types, and the permission for each
// function that the bridge calls on minions. It sends nothing to any minion.
func (b *bridge) doctor(ctx context.Context) (string, error) {
	keys, err := b.client.Keys(ctx)
	if err == nil {
		_, err = b.client.Job(ctx, salt.JobID(b.w.Clock().Now()))
	}
	var forbidden []string
	if err == nil {
		forbidden, err = b.forbidden(ctx, slices.Concat(actionFunctions, slices.Sorted(maps.Keys(optionalFunctions))))
	}
	if err != nil {
		return "", fmt.Errorf("%w; check MUSTER_SALT_URL, _USERNAME, _PASSWORD, _EAUTH and _CA_FILE", err)
	}
	summary := fmt.Sprintf("%d of %d keys accepted", len(acceptedIDs(keys)), len(keys))
	if len(forbidden) == 0 {
		return summary, nil
	}
	problem := fmt.Sprintf("%s may not call %s", b.client.Username(), strings.Join(forbidden, ", "))
	if slices.Contains(actionFunctions, forbidden[0]) { // the actions' functions come first in the list
		return "", errors.New(problem + "; add the permissions to the master's external_auth")
	}
	var features []string
	for _, function := range forbidden {
		features = append(features, optionalFunctions[function])
	}
	return fmt.Sprintf("%s; %s, needed only for %s", summary, problem, strings.Join(slices.Compact(features), ", ")), nil
}

// forbidden returns the functions that the master does not allow the user to call, in the order in which they were
// given.
func (b *bridge) forbidden(ctx context.Context, functions []string) ([]string, error) {
	refused := make([]string, len(functions))
	var probes errgroup.Group
	probes.SetLimit(maxConcurrentProbes)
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
