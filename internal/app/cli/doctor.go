package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/service/outside"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/servers"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator"
)

// diagnosis is what `muster doctor --json` prints.
type diagnosis struct {
	Findings []api.Finding `json:"findings"`
	// Absent lists the workers that are not configured or, with a server, that are not running.
	Absent []string `json:"absent"`
}

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Try each configured backend, and say what to fix", Args: cobra.NoArgs,
		Long: "With a server, asks each service that runs there to try its backend. Without, tries the backends that the\n" +
			"settings name, a running `muster up`, and the stores under --data. It changes no backend, and exits with 1\n" +
			"if anything is wrong.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			check, absentHeading := a.checkLocally, "Not configured"
			if a.settings.HasServer() {
				check, absentHeading = a.checkServer, "Not running"
			}
			d := diagnosis{Findings: check(cmd.Context()), Absent: []string{}}
			// If NATS is down, it is unknown which workers are running, so none is listed as absent.
			natsIsDown := slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Service == "nats" && !f.OK })
			for _, name := range workerNames(a.settings.Catalog) {
				if !natsIsDown && !slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return f.Service == name }) {
					d.Absent = append(d.Absent, name)
				}
			}
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if !a.json {
				view.Findings(a.Out, d.Findings, absentHeading, d.Absent, view.Colours(a.Out, a.Getenv))
			} else if err := a.printJSON(d); err != nil {
				return err
			}
			if slices.ContainsFunc(d.Findings, func(f api.Finding) bool { return !f.OK }) {
				return exitFailed
			}
			return nil
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

func workerNames(catalog action.Catalog) (names []string) {
	for _, w := range catalog {
		names = append(names, w.Name)
	}
	slices.Sort(names)
	return names
}

func failedFinding(service string, err error) api.Finding {
	return api.Finding{Service: service, Message: err.Error()}
}

func (a *app) checkServer(ctx context.Context) []api.Finding {
	s, err := a.connect(ctx)
	if err != nil {
		return []api.Finding{failedFinding("nats", err)}
	}
	defer s.Close()
	if err := sender.CheckUsers(s.Conn()); err != nil {
		return []api.Finding{failedFinding("nats", err)}
	}
	return checkServices(ctx, s)
}

// checkServices checks a server's streams, and asks each service that is running there for a finding.
func checkServices(ctx context.Context, s *session.Session) []api.Finding {
	var running []string
	js := jetStream(s)
	err := store.CheckHealth(ctx, js)
	if err == nil {
		running, err = lease.All(ctx, js)
	}
	if err != nil {
		return []api.Finding{failedFinding("nats", err)}
	}
	workers := slices.DeleteFunc(slices.Clone(running), func(name string) bool { return name == coordinator.Name })
	services := inParallel(append([]string{coordinator.Name}, workers...), func(name string) api.Finding {
		switch {
		case name != coordinator.Name:
			return askWorker(ctx, s.Conn(), name)
		case !slices.Contains(running, coordinator.Name):
			return failedFinding(name, errors.New("not running; start muster-coordinator, or `muster up`"))
		}
		return askCoordinator(ctx, s.Conn())
	})
	findings := []api.Finding{
		{Service: "nats", OK: true, Message: "version " + s.Conn().ConnectedServerVersion() + ", with muster's streams"},
	}
	// The cluster is checked after the services, so that a server that has just failed explains a missing answer.
	for _, problem := range servers.Faults(ctx, s.Conn()) {
		findings = append(findings, api.Finding{Service: "cluster", Message: problem})
	}
	return append(findings, services...)
}

func (a *app) checkLocally(ctx context.Context) []api.Finding {
	return slices.Concat(a.checkStores(ctx), a.checkUp(ctx), a.checkSettings(ctx))
}

// checkStores checks the store of `muster up`, and the stores of the newest embedded runs. An embedded run's store gets a
// finding only if something is wrong with it.
func (a *app) checkStores(ctx context.Context) (findings []api.Finding) {
	check := func(s embedded.Store) error {
		return s.Check(ctx, a.settings.Store, embedded.HostConfig{Log: zerolog.Nop(), OnDiskFailure: a.abort})
	}
	if upStore := a.upStore(); upStore.Exists() {
		findings = []api.Finding{{Service: "store", OK: true, Message: "not damaged, in " + string(upStore)}}
		if err := check(upStore); err != nil {
			findings[0] = failedFinding("store", err)
		}
	}
	ids := embedded.RunIDs(a.settings.Data)
	for _, id := range ids[:min(len(ids), recentRuns)] {
		err := check(a.runStore(id))
		// A closed connection means only that the run has just ended, and its process has exited.
		if err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
			findings = append(findings, failedFinding("store", fmt.Errorf("run %s: %w", id, err)))
		}
	}
	return findings
}

// checkUp returns the failed findings of the `muster up` that serves the data directory, if one is running. They matter
// because new runs go to that server. It also returns a finding for each worker that connects from elsewhere, since only
// that server can reach such a worker.
func (a *app) checkUp(ctx context.Context) (shown []api.Finding) {
	up, _ := a.connectToUp(ctx) // checkStores has already reported any error
	if up == nil {
		return nil
	}
	defer up.Close()
	findings := checkServices(ctx, up)
	for _, finding := range findings {
		if !finding.OK {
			shown = append(shown, api.Finding{Service: "muster up", Message: finding.Service + ": " + finding.Message})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Outside)) {
		if outside.IsProgram(a.settings.Outside[name]) {
			continue
		}
		finding := failedFinding(name, errors.New("not connected to `muster up`; `workers` has only its manifest, so start it"))
		isCopy := func(f api.Finding) bool { return f.Service == name || strings.HasPrefix(f.Service, name+"/") }
		if i := slices.IndexFunc(findings, isCopy); i >= 0 {
			finding = findings[i]
		}
		shown = append(shown, finding)
	}
	return shown
}

// checkSettings starts each configured worker, and asks it to try its backend. Each worker gets an empty in-memory server,
// so it has no task to act on.
func (a *app) checkSettings(ctx context.Context) []api.Finding {
	return inParallel(embedded.ConfiguredWorkers(a.settings), func(name string) api.Finding {
		services, err := embedded.Workers(a.settings, name)
		if err != nil {
			return failedFinding(name, err)
		}
		var listen string
		if slices.ContainsFunc(services, embedded.Service.IsChild) {
			listen = "127.0.0.1:0"
		}
		host, err := embedded.StartInMemory(embedded.HostConfig{Catalog: a.settings.Catalog, Listen: listen, Log: zerolog.Nop()})
		if err != nil {
			return failedFinding(name, err)
		}
		defer host.Close()
		err = host.Prepare(ctx, store.Layout{Memory: true})
		if err == nil {
			err = host.Serve(ctx, services...)
		}
		if err != nil {
			return failedFinding(name, cmp.Or(errors.Unwrap(err), err))
		}
		return askWorker(ctx, host.Conn, name)
	})
}

func inParallel(names []string, check func(name string) api.Finding) []api.Finding {
	findings := make([]api.Finding, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() { findings[i] = check(name) })
	}
	all.Wait()
	return findings
}

func askWorker(ctx context.Context, conn *nats.Conn, name string) api.Finding {
	finding, err := askLeaseHolder[api.Finding](ctx, conn, api.DoctorSubject(name), 20*time.Second)
	if err != nil {
		return failedFinding(name, err)
	}
	return *finding
}

func askCoordinator(ctx context.Context, conn *nats.Conn) api.Finding {
	if _, err := askLeaseHolder[api.RunList](ctx, conn, api.SubjectRunList, 5*time.Second); err != nil {
		return failedFinding(coordinator.Name, err)
	}
	return api.Finding{Service: coordinator.Name, OK: true, Message: "is the leader"}
}

// askLeaseHolder sends a request to a service that holds its lease. It retries until the timeout, because a service takes
// its lease shortly before it starts to answer.
func askLeaseHolder[T any](ctx context.Context, conn *nats.Conn, subject string, timeout time.Duration) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var lastErr error
	for {
		answer, err := bus.Request[T](ctx, conn, subject, struct{}{})
		if err == nil {
			return answer, nil
		}
		if !errors.Is(err, &api.Error{Code: api.CodeUnavailable}) {
			return nil, fmt.Errorf("the service holds its lease but refuses the check: %w", err)
		}
		if lastErr == nil || ctx.Err() == nil { // an earlier error says more than the timeout does
			lastErr = err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("the service holds its lease but does not answer: %w", lastErr)
		}
	}
}
