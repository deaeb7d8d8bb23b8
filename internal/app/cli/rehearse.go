package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/examples"
	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/rehearsal"
	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
	"github.com/muster-fleet/muster/services/dashboard"
)

func (a *app) rehearseCommand() *cobra.Command {
	var (
		f     planFlags
		fails []string
		seed  uint64
		http  string
	)
	cmd := &cobra.Command{
		Use: "rehearse PLAN", Short: "Run a plan against a simulated site, on a fast clock",
		Long: "Runs the real coordinator and workers against a simulated MAAS, hypervisors and Salt master. It\n" +
			"touches no real address, reads no real secret, and keeps nothing. The clock runs up to a\n" +
			"thousand times faster, and skips the waits for `soak` and `only_during`.\n\n" +
			"With `--fail kvm02` that host is dead: a machine times out, and a VM does not start. With\n" +
			"`--fail kvm02:deploy` it fails that stage on every try. In a block, name an inner stage. A\n" +
			"rollback stage runs only after another failure, so name both stages.\n\n" +
			"With --http, a simulated minute takes a second or more, and the dashboard has a new password.",
		Example: "  muster rehearse site.yaml --fail kvm02\n" +
			"  muster rehearse --model /srv/salt/reclass --fail cmp001:deploy\n" +
			"  muster rehearse patch.yaml --fail web05:healthy,web05:downgrade",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.loadPlan(&f, args)
			if err != nil {
				return err
			}
			if err := a.askAnsible(cmd.Context(), c); err != nil {
				return err
			}
			if err := a.makeUpSourceTargets(c); err != nil {
				return err
			}
			site := simsite.Config{Seed: seed}
			for _, text := range fails {
				fault, err := rehearsal.ParseFault(c.Plan, text)
				if err != nil {
					return fmt.Errorf("--fail: %w", err)
				}
				site.Faults = append(site.Faults, fault)
			}
			a.warn(rehearsal.UnreachedFaults(c.Plan, site.Faults))
			return a.rehearse(cmd.Context(), c, site, http, a.sayUntested)
		},
	}
	f.register(cmd)
	f.registerCheck(cmd)
	a.addVerdictFlags(cmd)
	addHTTPFlag(cmd, &http)
	cmd.Flags().StringSliceVar(&fails, "fail", nil, "make `NAME[:STAGE]` dead, or fail in one stage; a short name will do")
	cmd.Flags().Uint64Var(&seed, "seed", 1, "the `number` that decides how long each simulated step takes")
	return cmd
}

// makeUpSourceTargets invents targets for each source that a real run would ask a backend about, and rebuilds the plan.
func (a *app) makeUpSourceTargets(c *checkedPlan) error {
	if len(c.Unanswered) == 0 {
		return nil
	}
	for _, source := range c.Unanswered {
		found := rehearsal.MakeUpTargets(c.catalog, c.Plan, source)
		c.attached.Groups[source.Group] = found
		a.screen.Say("A rehearsal asks no real %s source: group %s gets %d made-up targets, such as %s.",
			source.Kind, source.Group, len(found), found[0].Name)
		if source.Hosts != nil && source.Hosts.WithVars != nil {
			a.screen.Say("Those have no variables for with_vars. To rehearse with the real hosts, set ansible.dir.")
		}
	}
	return a.rebuild(c)
}

// rebuild checks the plan again after targets have been attached, and prints the warnings that are new.
func (a *app) rebuild(c *checkedPlan) error {
	if err := c.build(); err != nil {
		return err
	}
	for _, warning := range c.Warnings {
		if !slices.Contains(a.warned, warning.Error()) {
			a.warn([]string{warning.Error()})
		}
	}
	unmatched, err := c.applyLimit()
	a.warn(unmatched)
	return err
}

// sayUntested ends a rehearsal with what it did not test. With --json, the standard output must hold only the report.
func (a *app) sayUntested(site *rehearsal.Site) {
	out := a.Out
	if a.json {
		out = a.Err
	}
	view.Untested(out, site.Untested())
}

func addHTTPFlag(cmd *cobra.Command, http *string) {
	cmd.Flags().StringVar(http, "http", noDashboard,
		"serve the dashboard on `host:port` until Ctrl-C, and go at a pace that can be watched")
}

func (a *app) demoCommand() *cobra.Command {
	var http string
	cmd := &cobra.Command{
		Use: "demo", Short: "Rehearse bringing an example site up, and a rollout through it", Args: cobra.NoArgs,
		Long: "The example loses a host on purpose, and the command still exits with 0.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.checkPlan(&planFlags{}, "site.yaml", examples.Site)
			if err != nil {
				return err
			}
			a.screen.Say("In this demo kvm02 fails commissioning once, and cmp05 never deploys.")
			a.screen.Say("The plan tolerates that loss, and then upgrades the other compute nodes.")
			a.allowDegraded = true
			return a.rehearse(cmd.Context(), c, simsite.Config{Seed: 1, Faults: []simsite.Fault{
				{Target: "kvm02.dc1.example", Stage: "ready", Once: true},
				{Target: "cmp05.dc1.example", Stage: "deploy"},
			}}, http, func(*rehearsal.Site) {
				a.screen.Say("The whole site was simulated, so this tested only the plan's flow.")
			})
		},
	}
	a.addJSONFlag(cmd)
	addHTTPFlag(cmd, &http)
	return cmd
}

// rehearse runs a plan in memory against a simulated site. Unless http is noDashboard, it serves the dashboard on that
// address, and keeps serving it after the run has ended. It calls conclude once the report is printed.
func (a *app) rehearse(
	ctx context.Context, c *checkedPlan, cfg simsite.Config, http string, conclude func(*rehearsal.Site),
) (err error) {
	if slices.Contains(c.workers, api.ModelService) && a.settings.Model == "" {
		return errors.New("the plan needs a model: name its directory with --model")
	}
	var web *dashboard.Port
	startClock := simclock.Start
	if http != noDashboard {
		web, err = a.openDashboard(http, "")
		if err != nil {
			return err
		}
		defer web.Close()
		startClock = simclock.StartWatchable
	}
	// The clock must keep running after Ctrl-C, while the services shut down.
	clockCtx, stopClock := context.WithCancel(context.WithoutCancel(ctx))
	defer stopClock()
	clock := startClock(clockCtx)
	cfg.Plan, cfg.Model, cfg.Clock = c.Plan, a.settings.Model, clock
	site, err := rehearsal.New(cfg)
	if err != nil {
		return err
	}
	defer site.Close()
	services := []embedded.Service{site.EventPublisher()}
	for _, name := range c.workers {
		if service, _ := embedded.SplitWorkerName(name); !rehearsal.HasStandIn(service) {
			a.screen.Say("A rehearsal does not run the worker %s: its actions succeed, unless --fail says otherwise.", name)
		}
		services = append(services, site.Service(name).WithPolicy(&a.settings.Allow))
	}
	c.request.ID = "rehearsal"
	// Simulated time passes so fast that a busy worker would miss any normal grace period. No worker can really be down.
	s, err := a.sessions.InMemory(ctx, cfg.Clock, coordinator.Config{Grace: 1000 * time.Hour, Simulated: true}, services)
	if err != nil {
		return err
	}
	defer s.Close()
	started, err := a.submit(ctx, s, c)
	if err != nil {
		return err
	}
	go rehearsal.SkipWaits(clockCtx, c.Plan, clock, s.Client, started.Run)
	follow := func() (ended bool, err error) {
		err = a.follow(ctx, s, started.Run)
		_, isVerdict := errors.AsType[exitCode](err)
		if ended = ctx.Err() == nil && (err == nil || isVerdict); ended {
			conclude(site)
		}
		return ended, err
	}
	if web == nil {
		_, err := follow()
		return err
	}
	if err := s.Serve(ctx, dashboardService(web)); err != nil {
		return err
	}
	address := web.LoginURL() + "#run=" + started.Run
	a.screen.Say("The dashboard is at %s", address)
	ended, err := follow()
	if ended {
		stopClock() // freeze the site in the state that the run left it in
		a.screen.Say("The dashboard stays at %s until Ctrl-C.", address)
		<-ctx.Done()
	}
	return err
}
