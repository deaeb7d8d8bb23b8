package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator"
)

// diagnosis is what `muster doctor --json` prints.
type diagnosis struct {
	Findings []api.Finding `json:"findings"`
	// Absent are the services that are not configured or, on a server, that nobody runs.
	Absent []string `json:"absent"`
}

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Try each configured backend, and say what to fix", Args: cobra.NoArgs,
		Long: "With a server, asks each service that runs there to try its backend. Without, tries the backends that the\n" +
			"settings name, a running `muster up`, and the stores under --data. It changes no backend, and exits with 1\n" +
			"if anything is wrong.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			examine, absence := a.examineLocally, "Not configured"
			if a.settings.HasServer() {
				examine, absence = a.examineServer, "Not running"
			}
			d := diagnosis{Findings: examine(cmd.Context()), Absent: []string{}}
			// Without the bus, there is no telling who runs.
			blind := slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Service == "nats" && !f.OK })
			for _, name := range workerNames(a.settings.Catalog) {
				if !blind && !slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Service == name }) {
					d.Absent = append(d.Absent, name)
				}
			}
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if !a.json {
				view.Findings(a.Out, d.Findings, absence, d.Absent, view.Colours(a.Out, a.Getenv))
			} else if err := a.printJSON(d); err != nil {
				return err
			}
			if slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return !f.OK }) {
				return exitFailed
			}
			return nil
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

func workerNames(catalog action.Catalog) (names []string) {
	for _, w := range catalog {
		names = append(names, w.Name)
	}
	slices.Sort(names)
	return names
}

func ailing(service string, err error) api.Finding {
	return api.Finding{Service: service, Message: err.Error()}
}

func (a *app) examineServer(ctx context.Context) []api.Finding {
	s, err := a.connect(ctx)
	if err != nil {
		return []api.Finding{ailing("nats", err)}
	}
	defer s.close()
	return s.examine(ctx)
}

// examine checks a server's bus, and asks each service that runs there.
func (s *session) examine(ctx context.Context) []api.Finding {
	var running []string
	err := s.health(ctx)
	if err == nil {
		js, _ := jetstream.New(s.conn) // only an option can make it fail
		running, err = lease.All(ctx, js)
	}
	if err != nil {
		return []api.Finding{ailing("nats", err)}
	}
	workers := slices.DeleteFunc(slices.Clone(running), func(name string) bool { return name == coordinator.Name })
	services := inParallel(append([]string{coordinator.Name}, workers...), func(name string) api.Finding {
		switch {
		case name != coordinator.Name:
			return consult(ctx, s.conn, name)
		case len(workers) == len(running):
			return ailing(name, errors.New("nobody runs it; start muster-coordinator, or `muster up`"))
		}
		return consultCoordinator(ctx, s.conn)
	})
	findings := []api.Finding{
		{Service: "nats", OK: true, Message: "version " + s.conn.ConnectedServerVersion() + ", with muster's streams"},
	}
	for _, fault := range servers.Faults(ctx, s.conn) { // last, so that it explains a service that has just failed to answer
		findings = append(findings, api.Finding{Service: "cluster", Message: fault})
	}
	return append(findings, services...)
}

func (a *app) examineLocally(ctx context.Context) []api.Finding {
	return slices.Concat(a.examineStores(ctx), a.examineUp(ctx), a.examineSettings(ctx))
}

// examineStores checks the store of `muster up`, and names those of the latest embedded runs that have a fault.
func (a *app) examineStores(ctx context.Context) (findings []api.Finding) {
	if ups := embedded.ServerStore(a.settings.Data); ups.Exists() {
		findings = []api.Finding{{Service: "store", OK: true, Message: "whole, in " + string(ups)}}
		if err := ups.Examine(ctx, a.settings.Store); err != nil {
			findings[0] = ailing("store", err)
		}
	}
	ids := embedded.RunIDs(a.settings.Data)
	for _, id := range ids[:min(len(ids), recentRuns)] {
		// A run that ends just now closes the connection.
		err := embedded.RunStore(a.settings.Data, id).Examine(ctx, a.settings.Store)
		if err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
			findings = append(findings, ailing("store", fmt.Errorf("run %s: %w", id, err)))
		}
	}
	return findings
}

// examineUp returns the faults of a `muster up` that serves the data directory, since runs would go to it.
func (a *app) examineUp(ctx context.Context) (faults []api.Finding) {
	up, _ := a.reachUp(ctx) // examineStores has named any fault
	if up == nil {
		return nil
	}
	defer up.close()
	for _, finding := range up.examine(ctx) {
		if !finding.OK {
			faults = append(faults, api.Finding{Service: "muster up", Message: finding.Service + ": " + finding.Message})
		}
	}
	return faults
}

// examineSettings starts each service on a bus of its own, where it has no task to act on.
func (a *app) examineSettings(ctx context.Context) []api.Finding {
	return inParallel(embedded.Configured(a.settings), func(name string) api.Finding {
		services, err := embedded.Services(a.settings, name)
		if err != nil {
			return ailing(name, err)
		}
		var listen string
		if slices.ContainsFunc(services, embedded.Service.IsChild) {
			listen = "127.0.0.1:0"
		}
		host, err := embedded.Scratch(a.settings.Catalog, listen, nil, zerolog.Nop())
		if err != nil {
			return ailing(name, err)
		}
		defer host.Close()
		if err = host.Prepare(ctx, store.Layout{Memory: true}); err == nil {
			err = host.Serve(ctx, services...)
		}
		if err != nil {
			return ailing(name, cmp.Or(errors.Unwrap(err), err))
		}
		return consult(ctx, host.Conn, name)
	})
}

func inParallel(names []string, examine func(name string) api.Finding) []api.Finding {
	findings := make([]api.Finding, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { findings[i] = examine(name) })
	}
	all.Wait()
	return findings
}

func consult(ctx context.Context, conn *nats.Conn, name string) api.Finding {
	finding, err := askHolder[api.Finding](ctx, conn, api.DoctorSubject(name), 20*time.Second)
	if err != nil {
		return ailing(name, err)
	}
	return *finding
}

func consultCoordinator(ctx context.Context, conn *nats.Conn) api.Finding {
	if _, err := askHolder[api.RunList](ctx, conn, api.SubjectRunList, 5*time.Second); err != nil {
		return ailing(coordinator.Name, err)
	}
	return api.Finding{Service: coordinator.Name, OK: true, Message: "leads"}
}

// askHolder asks again for a while, since a service takes its lease a moment before it answers.
func askHolder[Answer any](ctx context.Context, conn *nats.Conn, subject string, patience time.Duration) (*Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for last := error(nil); ; {
		answer, err := bus.Request[Answer](ctx, conn, subject, struct{}{})
		if err == nil {
			return answer, nil
		}
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return nil, fmt.Errorf("it holds its lease but refuses: %w", err)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("it holds its lease but does not answer: %w", last)
		}
	}
}
