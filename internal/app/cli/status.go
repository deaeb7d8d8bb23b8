package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status RUN", Short: "Show how a run stands",
		Long: "Exits with 0 whatever the verdict is. A block is shown as one stage, with its inner stages\n" +
			"beneath it. An inner stage counts only the targets that ran it.",
	}
	a.addReportFlags(cmd)
	return a.withRun(cmd, a.showStatus)
}

// showStatus prints a run's current report, without waiting for the run to end.
func (a *app) showStatus(ctx context.Context, s *session.Session, id string) error {
	report, err := s.Report(ctx, id)
	if err != nil {
		return err
	}
	a.warnMissingWorkers(report.Missing)
	return a.printReport(ctx, s, report)
}

func (a *app) watchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "watch RUN", Short: "Follow a run, and exit with its verdict"}
	a.addVerdictFlags(cmd)
	return a.withRun(cmd, a.follow)
}

func (a *app) whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "why RUN", Short: "Say what has failed or is stuck, why, and what to type next",
		Long: "Lists the most pressing causes first: a fault of the bus, a service that is not running, a\n" +
			"backend that cannot be asked, failures, and then waits of more than five seconds.\n\n" +
			"Targets with the same trouble are one cause, and VMs are listed beneath the hypervisor that\n" +
			"holds them up. A closed gate says how many more targets must succeed. A rollout says who is\n" +
			"inside, and who holds each slot. If the plan may be at fault, `why` gives the retry that\n" +
			"corrects it.",
	}
	a.addJSONFlag(cmd)
	return a.withRun(cmd, a.why)
}

// why explains what has failed or is stuck in a run. If the run has been retried, why explains the newest retry instead.
func (a *app) why(ctx context.Context, s *session.Session, id string) error {
	report, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	why, err := s.Why(ctx, id)
	if mayHaveRetryStores(s, report) {
		s.Close()
		retries := a.findRetries(ctx, report)
		if len(retries) > 0 {
			newest := retries[len(retries)-1]
			s, err = a.sessions.Read(ctx, a.runStore(newest))
			if err != nil {
				return fmt.Errorf("run %s was retried by run %s: %w", id, newest, err)
			}
			defer s.Close()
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
	report.Interrupted = s.IsInterrupted(report)
	addEmbeddedAdvice(s, why, report.Interrupted)
	if a.json {
		return view.JSON(a.Out, why)
	}
	view.Why(a.Out, report, why, view.Colours(a.Out, a.Getenv))
	return nil
}

// addEmbeddedAdvice adds what the coordinator cannot know about a run in an embedded store: that no process drives the run,
// and how the nats CLI can reach the embedded server.
func addEmbeddedAdvice(s *session.Session, why *api.Why, interrupted bool) {
	if s.Store() == "" {
		return
	}
	resumeCommand, envCommand := "muster resume "+why.Run, "muster env "+why.Run
	if s.UsesUpStore() {
		resumeCommand, envCommand = "muster up", "muster env"
	}
	why.Interrupted = interrupted
	if interrupted {
		why.Causes = slices.Insert(why.Causes, 0, api.Cause{
			Status: api.Running, Reason: api.ReasonNoService, Subject: coordinator.Name, Message: "nothing is driving this run",
			Advice: "What follows is how it was left. To continue it:", Command: resumeCommand,
		})
	}
	why.ReachNATSWith(envCommand)
}
