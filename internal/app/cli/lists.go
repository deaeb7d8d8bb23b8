package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

// recentRuns is how many runs `muster runs` lists by default. It is also how many embedded stores `muster hosts` and
// `muster doctor` read.
const recentRuns = 20

// forEachStore calls f with a session for the server, if one is set. Otherwise it calls f for the stores of the newest
// maxRuns embedded runs, and then for the store of `muster up`. The id that f gets is that of the embedded run, or "".
//
// An embedded run's store that cannot be read is skipped with a warning, unless no store at all can be read.
func (a *app) forEachStore(ctx context.Context, maxRuns int, f func(s *session.Session, id string) error) error {
	ids := embedded.RunIDs(a.settings.Data)
	return a.forStores(ctx, ids[:min(maxRuns, len(ids))], f)
}

// forStores is forEachStore for the embedded runs with the given ids.
func (a *app) forStores(ctx context.Context, ids []string, f func(s *session.Session, id string) error) error {
	if a.settings.HasServer() {
		s, err := a.dial(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		return f(s, "")
	}
	var errs []error
	var readAny bool
	for _, id := range append(ids, "") {
		store := a.runStore(id)
		if id == "" {
			store = a.upStore()
		}
		if !store.Exists() {
			continue
		}
		s, err := a.sessions.Read(ctx, store)
		if err == nil {
			err = f(s, id)
			s.Close()
		}
		if errors.Is(err, &api.Error{Code: api.CodeBadRequest}) || ctx.Err() != nil || (id == "" && err != nil) {
			return err
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", store, err))
		} else {
			readAny = true
		}
	}
	if !readAny {
		return errors.Join(errs...)
	}
	for _, err := range errs {
		a.screen.Say("warning: %v", err)
	}
	return nil
}

func (a *app) runsCommand() *cobra.Command {
	var last uint16
	cmd := &cobra.Command{
		Use: "runs", Short: "List the runs, newest first", Args: cobra.NoArgs,
		Example: "  muster runs --last 5",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if last == 0 {
				return errors.New("--last must be 1 or more")
			}
			runs, err := a.newestRuns(cmd.Context(), int(last))
			if err != nil {
				return err
			}
			if !a.json {
				view.Runs(a.Out, runs)
				return nil
			}
			if len(runs) > 0 && !a.settings.HasServer() {
				// forEachStore has already warned of any store that cannot be read.
				chains, _ := a.retryChains(cmd.Context(), runs[len(runs)-1].Started)
				for i := range runs {
					markRetried(chains, &runs[i])
				}
			}
			return view.JSON(a.Out, api.RunList{Runs: runs})
		},
	}
	a.addJSONFlag(cmd)
	cmd.Flags().Uint16VarP(&last, "last", "n", recentRuns, "list at most this `number`")
	return cmd
}

// newestRuns returns at most maxRuns runs, newest first.
func (a *app) newestRuns(ctx context.Context, maxRuns int) ([]api.Report, error) {
	all := []api.Report{}
	err := a.forEachStore(ctx, maxRuns, func(s *session.Session, id string) error {
		runs, err := s.Runs(ctx)
		for _, run := range runs {
			// A retry's store also holds copies of the earlier runs. Those copies are not listed.
			if id == "" || id == run.Run {
				run.Interrupted = s.IsInterrupted(&run)
				all = append(all, run)
			}
		}
		return err
	})
	slices.SortStableFunc(all, func(a, b api.Report) int { return b.Started.Compare(a.Started) })
	return all[:min(maxRuns, len(all))], err
}

func (a *app) hostsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "hosts [GLOB]", Short: "Show each host's latest machine, VM and minion state, and its age",
		Long: "Workers report changes, so an old state is still current unless it is marked as last known. The\n" +
			"command then says which backend cannot be asked, why, and since when. It also lists the runs'\n" +
			"targets that no backend reports. After a coordinator restarts, the list reaches back a week.\n\n" +
			"A machine has the name that a plan used for it, and a minion is listed with its VM. A plan's\n" +
			"short name matches a reported host only if no other host has that short name, and the plan gives\n" +
			"no other address or parent.",
		Example: "  muster hosts 'kvm*'", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var fleets []*api.HostsPage
			err := a.forEachStore(cmd.Context(), recentRuns, func(s *session.Session, _ string) error {
				fleet, err := s.Fleet(cmd.Context(), cmp.Or(args...))
				if err == nil {
					fleets = append(fleets, fleet)
				}
				return err
			})
			if err != nil {
				return err
			}
			page := mergeFleets(fleets)
			if a.json {
				return view.JSON(a.Out, page)
			}
			view.Hosts(a.Out, page.Hosts)
			view.Backends(a.Out, page.Backends)
			return nil
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}
