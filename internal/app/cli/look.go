package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
)

// recentRuns is how many runs are listed, and how many embedded stores are read, unless more are asked for.
const recentRuns = 20

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status RUN", Short: "Show how a run stands"}
	a.reportFlags(cmd)
	return a.withRun(cmd, a.show)
}

func (a *app) watchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "watch RUN", Short: "Follow a run, and exit with its verdict"}
	a.verdictFlags(cmd)
	return a.withRun(cmd, a.follow)
}

func (a *app) whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "why RUN", Short: "Say what has failed or is stuck, why, and what to type next",
	}
	a.jsonFlag(cmd)
	return a.withRun(cmd, a.why)
}

// why explains the newest run in the line of the one that is named.
func (a *app) why(ctx context.Context, s *session, id string) error {
	report, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	why, err := s.Why(ctx, id)
	if s.idle && report.Status.Final() && a.isOwnStore(s, id) {
		if retries := a.retriesOf(ctx, s, report); len(retries) > 0 {
			newest := retries[len(retries)-1]
			opened, failure := a.read(ctx, embedded.RunStore(a.settings.Data, newest))
			if failure != nil {
				return fmt.Errorf("run %s was retried by run %s: %w", id, newest, failure)
			}
			*s = *opened
			why, err = s.Why(ctx, newest)
		}
	}
	if err == nil && why.Run != id {
		a.screen.Say("Run %s was retried. This is how its newest retry, run %s, stands.", id, why.Run)
		report, err = s.Get(ctx, why.Run)
	}
	if err != nil {
		return err
	}
	if report.Interrupted = s.idle && !report.Status.Final(); report.Interrupted {
		command := "muster resume " + why.Run
		if a.isUps(s) {
			command = "muster up"
		}
		why.Causes = slices.Insert(why.Causes, 0, api.Cause{
			Status: api.Running, Reason: api.ReasonNoService, Subject: coordinator.Name, Message: "nothing is driving this run",
			Advice: "What follows is how it was left. Take it on:", Command: command,
		})
	}
	for i, c := range why.Causes {
		if strings.HasPrefix(c.Command, "nats ") && s.store != "" { // which would otherwise look for another server
			env := "muster env"
			if !a.isUps(s) {
				env += " " + why.Run
			}
			why.Causes[i].Command = `eval "$(` + env + `)" && ` + c.Command
		}
	}
	if a.json {
		return view.JSON(a.Out, why)
	}
	view.Why(a.Out, report, why, view.Colours(a.Out, a.Getenv))
	return nil
}

// eachStore calls f with the server or, without one, with `muster up`'s store and those of the last runs.
// id is the run that a store was made for, if it was. An embedded run's store that cannot be read is passed over with a
// warning, unless no store can be read.
func (a *app) eachStore(ctx context.Context, last int, f func(s *session, id string) error) error {
	if a.settings.HasServer() {
		s, err := a.dial(ctx)
		if err != nil {
			return err
		}
		defer s.close()
		return f(s, "")
	}
	ids := embedded.RunIDs(a.settings.Data)
	var failures []error
	var read bool
	for _, id := range append(ids[:min(last, len(ids))], "") {
		store := embedded.RunStore(a.settings.Data, id)
		if id == "" {
			store = embedded.ServerStore(a.settings.Data)
		}
		if !store.Exists() {
			continue
		}
		s, err := a.read(ctx, store)
		if err == nil {
			err = f(s, id)
			s.close()
		}
		if errors.Is(err, &api.Error{Code: api.CodeBadRequest}) || ctx.Err() != nil || (id == "" && err != nil) {
			return err
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", store, err))
		} else {
			read = true
		}
	}
	if !read {
		return errors.Join(failures...)
	}
	for _, err := range failures {
		a.screen.Say("warning: %v", err)
	}
	return nil
}

// completeRun gives the shell the ids of the runs. It has little time, so it opens no embedded store.
func (a *app) completeRun(cmd *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 || a.loadSettings(cmd) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if !a.settings.HasServer() {
		return embedded.RunIDs(a.settings.Data), cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	if s, err := a.dial(ctx); err == nil {
		defer s.close()
		runs, _ := s.Runs(ctx) // without them, there is nothing to offer
		for _, run := range runs {
			ids = append(ids, run.Run+"\t"+string(run.Status))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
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
			list := api.RunList{Runs: []api.Report{}}
			err := a.eachStore(cmd.Context(), int(last), func(s *session, id string) error {
				runs, err := s.Runs(cmd.Context())
				for _, run := range runs {
					// A retry's store also holds a copy of the runs before it.
					if run.Interrupted = s.idle && !run.Status.Final(); id == "" || id == run.Run {
						list.Runs = append(list.Runs, run)
					}
				}
				return err
			})
			if err != nil {
				return err
			}
			slices.SortStableFunc(list.Runs, func(a, b api.Report) int { return b.Started.Compare(a.Started) })
			if list.Runs = list.Runs[:min(int(last), len(list.Runs))]; a.json {
				if len(list.Runs) > 0 && !a.settings.HasServer() {
					lines, _ := a.lines(cmd.Context(), list.Runs[len(list.Runs)-1].Started) // eachStore has warned
					for i := range list.Runs {
						markRetried(lines, &list.Runs[i])
					}
				}
				return view.JSON(a.Out, list)
			}
			view.Runs(a.Out, list.Runs)
			return nil
		},
	}
	a.jsonFlag(cmd)
	cmd.Flags().Uint16VarP(&last, "last", "n", recentRuns, "list at most this `number`")
	return cmd
}

func (a *app) hostsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "hosts [GLOB]", Short: "Show each host's latest machine, VM and minion state, and its age",
		Example: "  muster hosts 'kvm*'", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			known := map[string]api.Host{}
			err := a.eachStore(cmd.Context(), recentRuns, func(s *session, _ string) error {
				hosts, err := s.Hosts(cmd.Context(), cmp.Or(args...))
				for _, host := range hosts {
					other := known[host.Name]
					known[host.Name] = api.Host{
						Name: host.Name, Address: cmp.Or(other.Address, host.Address), Parent: cmp.Or(other.Parent, host.Parent),
						Machine: later(host.Machine, other.Machine), VM: later(host.VM, other.VM), Minion: later(host.Minion, other.Minion),
					}
				}
				return err
			})
			if err != nil {
				return err
			}
			page := api.HostsPage{Hosts: []api.Host{}}
			for _, name := range slices.Sorted(maps.Keys(known)) {
				page.Hosts = append(page.Hosts, known[name])
			}
			if a.json {
				return view.JSON(a.Out, page)
			}
			view.Hosts(a.Out, page.Hosts)
			return nil
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

func later(a, b *api.Sighting) *api.Sighting {
	if a == nil || (b != nil && b.Time.After(a.Time)) {
		return b
	}
	return a
}
