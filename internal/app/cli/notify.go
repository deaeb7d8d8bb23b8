package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
)

// How long a command waits for webhooks: at the end of an embedded run, and in `muster notify`.
const (
	notifyAtExit    = 10 * time.Second
	notifyOnRequest = 40 * time.Second
)

func (a *app) notifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "notify RUN", Short: "Deliver the notifications that a run without a server has left undelivered",
		Long: "Sends them to the webhooks of the setting `notify`, and exits with 1 if any is still undelivered.",
	}
	return a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		if s.Mode() != session.Reading || s.UsesUpStore() {
			return fmt.Errorf("run %s belongs to a server or a running command, which delivers its notifications", id)
		}
		if len(a.settings.Notify) == 0 {
			return errors.New("no webhook is configured: set `notify` in muster.yaml, or MUSTER_NOTIFY_URL")
		}
		ctx, cancel := context.WithTimeout(ctx, notifyOnRequest)
		defer cancel()
		if err := s.DeliverNotifications(ctx); err != nil {
			a.screen.Say("%v.", err)
			return exitFailed
		}
		a.screen.Say("No notification of run %s is waiting.", id)
		return nil
	})
}

// awaitNotifications gives the webhooks a moment to hear that an embedded run has ended, before this process exits.
func (a *app) awaitNotifications(ctx context.Context, s *session.Session, id string) {
	ctx, cancel := context.WithTimeout(ctx, notifyAtExit)
	defer cancel()
	await := s.AwaitNotifications
	if a.takesOver && s.Mode() == session.Reading && !s.UsesUpStore() {
		await = s.DeliverNotifications // the process that ended the run may have been killed before it could deliver
	}
	if err := await(ctx); err != nil {
		a.screen.Say("warning: %v. To try again: muster notify %s", err, id)
	}
}
