package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

// errNotFound matches, with errors.Is, any error that has the code api.CodeNotFound.
var errNotFound = &api.Error{Code: api.CodeNotFound}

// runFunc does the work of a command that takes a run's id. s is a session with the coordinator that knows the run.
type runFunc func(ctx context.Context, s *session.Session, id string) error

// withRun makes cmd take a run's id as its argument, and call f for that run. If f was the guest of another process and
// that process exits, f is called again with a new session.
func (a *app) withRun(cmd *cobra.Command, f runFunc) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = exactlyOneRunID, a.completeRunID
	cmd.Example = cmp.Or(cmd.Example, "  muster "+cmd.Name()+" build-417")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, id := cmd.Context(), args[0]
		for {
			s, err := a.openRun(ctx, id)
			if err != nil {
				return err
			}
			err = f(ctx, s, id)
			ownerLeft := s.OwnerLeft(err)
			s.Close()
			if !ownerLeft {
				return err
			}
		}
	}
	return cmd
}

// openRun returns a session with the server, if one is set. Otherwise it opens the run's own store or, if there is none,
// the store of `muster up`. It does not resume an interrupted run.
func (a *app) openRun(ctx context.Context, id string) (*session.Session, error) {
	if a.settings.HasServer() {
		return a.dial(ctx)
	}
	for _, store := range []embedded.Store{a.runStore(id), a.upStore()} {
		if store.Exists() {
			return a.sessions.Read(ctx, store)
		}
	}
	return nil, api.Errorf(api.CodeNotFound,
		"there is no run %q under %s; for one on a server, set NATS_URL", id, a.settings.Data)
}

func (a *app) runStore(id string) embedded.Store { return embedded.RunStore(a.settings.Data, id) }

func (a *app) upStore() embedded.Store { return embedded.ServerStore(a.settings.Data) }

// exactlyOneRunID is a cobra.PositionalArgs.
func exactlyOneRunID(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes the id of one run; `muster runs` lists them", cmd.CommandPath())
	}
	return checkRunID(args[0])
}

func checkRunID(id string) error {
	if err := api.CheckToken(id); err != nil {
		return fmt.Errorf("invalid run id: %w", err)
	}
	return nil
}

// completeRunID lists the runs' ids for shell completion. It must be fast, so it opens no embedded store.
func (a *app) completeRunID(cmd *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if err := a.loadSettings(cmd); err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if !a.settings.HasServer() {
		return embedded.RunIDs(a.settings.Data), cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	if s, err := a.dial(ctx); err == nil {
		defer s.Close()
		runs, _ := s.Runs(ctx) // on an error, the shell gets no suggestions
		for _, run := range runs {
			ids = append(ids, run.Run+"\t"+string(run.Status))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
