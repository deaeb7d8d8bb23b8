// Package sshrunner is the worker that acts on hosts over SSH. It serves ssh.wait, ssh.run and ssh.reboot.
package sshrunner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// pollInterval is the time between two looks at a host. The end of a command is noticed at once.
const pollInterval = 2 * time.Second

// runner holds what all tries share.
type runner struct {
	w      *worker.Worker
	dialer *sshclient.Dialer
}

// ServeConfigured is Serve for a service that runs by itself. Such a service carries out other people's plans, so it
// does not fall back on the keys of the user who runs it.
func ServeConfigured(ctx context.Context, cfg worker.Config) error {
	if len(cfg.Settings) == 0 {
		return errors.New("ssh-runner is not configured: set MUSTER_SSH_CONFIG")
	}
	return Serve(ctx, cfg)
}

// Serve serves until ctx ends.
func Serve(ctx context.Context, cfg worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](cfg.Settings)
	if err != nil {
		return err
	}
	w := worker.New(cfg, spec.Worker.Service)
	r := &runner{w, &sshclient.Dialer{
		Config:      settings.Config,
		TCP:         allow.Dial(w.Allow),
		AllowUser:   func(user string) error { return w.Allow(allow.Users, user) },
		AllowTunnel: func(host string) error { return w.Allow(allow.Networks, host) },
	}}
	worker.Handle(w, spec.Wait, pollInterval, r.wait)
	worker.Handle(w, spec.Run, pollInterval, r.run)
	worker.Handle(w, spec.Reboot, pollInterval, r.reboot)
	w.Doctor(func(context.Context) (string, error) {
		return "uses " + cmp.Or(settings.Config, "the user's own SSH configuration") + "; no host was contacted", r.dialer.Check()
	})
	return w.Run(ctx)
}
