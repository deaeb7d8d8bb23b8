// Package ansiblebridge is the worker that runs a site's own Ansible. It serves ansible.playbook and the ansible source.
package ansiblebridge

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/batch"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/site"
	"github.com/muster-fleet/muster/services/ansible-bridge/spec"
)

const (
	// pollInterval is the time between two looks at a playbook's progress. Its start and its end are noticed at once.
	pollInterval     = 2 * time.Second
	defaultProcesses = 4
)

// bridge holds what all tries share.
type bridge struct {
	w     *worker.Worker
	site  *site.Site
	store record.Store
	queue *batch.Queue
}

// Serve serves until ctx ends.
func Serve(ctx context.Context, cfg worker.Config) error {
	settings, err := action.ReadSettings[spec.Settings](cfg.Settings)
	if err != nil {
		return err
	}
	b := &bridge{w: worker.New(cfg, spec.Worker.Service)}
	if b.site, err = site.Open(settings); err != nil {
		return err
	}
	if b.store, err = openStore(settings.Records); err != nil {
		return fmt.Errorf("ansible.records: %w", err)
	}
	b.queue = batch.NewQueue(ctx, b.site, b.store, int(cmp.Or(settings.Processes, defaultProcesses)), b.w.Wake)
	worker.Handle(b.w, spec.Playbook, pollInterval, b.playbook)
	worker.Supply(b.w, spec.Hosts, b.hosts)
	b.w.Doctor(func(context.Context) (string, error) {
		_, err := site.Open(settings)
		return "runs Ansible in " + b.site.Dir + "; the inventory was not read", err
	})
	return b.w.Run(ctx)
}

func openStore(dir string) (_ record.Store, err error) {
	if dir == "" {
		if dir, err = os.UserHomeDir(); err != nil {
			return "", err
		}
		dir = filepath.Join(dir, ".muster", "ansible")
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	return record.Store(dir), os.MkdirAll(dir, 0o700)
}
