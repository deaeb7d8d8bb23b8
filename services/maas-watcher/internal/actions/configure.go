package actions

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// setting is a request to MAAS that is still needed to make a machine match the plan. key and value describe the change
// in the run's report.
type setting struct {
	key, value string
	send       func(context.Context) error
}

// readError is an error of a request for something that the machine's record lacks. It says nothing about the machine.
type readError struct{ error }

// Configure serves maas.configure. Each call compares the machine's record with the parameters, and sends the first
// write that is still needed.
func (h *Handlers) Configure(ctx context.Context, t *worker.Task, p spec.ConfigureParams) error {
	if len(p.Interfaces) == 0 && p.DiskLayout.IsZero() {
		t.Say("nothing to configure")
		return nil
	}
	l, err := h.newLook(ctx, t)
	if err != nil {
		return err
	}
	status := l.machine.Status
	// Commissioning discovers the interfaces and disks, and resets any earlier settings.
	uncommissioned := l.isUncommissioned()
	if status != maas.Ready {
		clear(l.accepted)
	}
	switch {
	case uncommissioned && l.mayBePrepared():
		return l.onceReady("configure")
	case !l.exists:
		return l.notFound()
	case status != maas.Ready && status.LeadsTo(maas.Ready) || !status.Known():
		return l.keepWaiting()
	case uncommissioned:
		return l.failStuck(ctx, "Ready")
	}
	if err := l.checkOwner(ctx, api.ReasonMismatch); err != nil {
		return err
	}
	missing, err := l.missingSettings(ctx, p)
	if unread, ok := errors.AsType[readError](err); ok {
		return unread.error
	}
	switch {
	case err != nil:
		return l.fail(api.ReasonMismatch, "%v", err)
	case len(missing) == 0:
		return l.succeed("%s, and configured", status)
	case status == maas.Deployed || status == maas.Deploying:
		return l.fail(api.ReasonMismatch, "the machine is %s, and its settings differ from the plan; "+
			"correct the plan, or release the machine so that these changes can be made: %s",
			status, joinKeys(missing))
	case status != maas.Ready:
		return l.fail(spec.ReasonWrongStatus,
			"the machine is %s, but must be Ready for these changes: %s", status, joinKeys(missing))
	}
	if t.Check {
		for _, s := range missing {
			t.Record(s.key, l.withMAASName(s.value))
		}
	}
	next := missing[0]
	// A setting may still be missing although MAAS accepted its write. Pick such a setting first: l.write refuses to send
	// a write twice, so the try fails before it changes anything else.
	if i := slices.IndexFunc(missing, func(s setting) bool { return l.accepted[s.key] }); i >= 0 {
		next = missing[i]
	}
	send := func() error { return next.send(ctx) }
	return l.write(ctx, change{key: next.key, value: next.value, isSetting: true, send: send})
}

// missingSettings returns the writes that the machine still needs, in the order to send them. Any error but a readError
// explains why the machine cannot be configured as the plan asks.
func (l *look) missingSettings(ctx context.Context, p spec.ConfigureParams) ([]setting, error) {
	network, err := l.networkSettings(ctx, p.Interfaces)
	if err != nil {
		return nil, err
	}
	storage, err := l.storageSettings(ctx, p.DiskLayout)
	if err != nil {
		return nil, err
	}
	missing := slices.Concat(network, storage)
	if c := l.unconfirmed; c != nil && !slices.ContainsFunc(missing, func(s setting) bool { return s.key == c.key }) {
		l.task.Record(c.key, c.value) // the write took effect, although MAAS did not confirm it
		l.unconfirmed = nil
	}
	return missing, nil
}

func joinKeys(settings []setting) string {
	var all []string
	for _, s := range settings {
		all = append(all, s.key)
	}
	return brief.Join(all, 8)
}

// joinLabelled appends each label and its value to start, and skips a pair whose value is empty.
// For example, joinLabelled("lvm", " on ", "sda", ", size ", "") returns "lvm on sda".
func joinLabelled(start string, labelsAndValues ...string) string {
	for pair := range slices.Chunk(labelsAndValues, 2) {
		if pair[1] != "" {
			start += pair[0] + pair[1]
		}
	}
	return strings.TrimLeft(start, ", ")
}
