package embedded

import (
	"context"
	"errors"

	"github.com/muster-fleet/muster/internal/natsserver/access"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/services/notifier"
)

// StartNotifier starts the notifier, unless the setting `notify` is absent. Call it before the coordinator starts.
// A failure is only logged, because no run depends on notifications.
func (h *Host) StartNotifier(ctx context.Context, webhooks []settings.Webhook) {
	if webhooks == nil {
		return
	}
	if err := h.startNotifier(ctx, notifier.Config{Webhooks: webhooks}); err != nil {
		h.log.Error().Err(err).Msg("cannot start the notifier")
	}
}

// DeliverNotifications starts the notifier, and waits as AwaitNotifications does. It drops nothing, since the caller may
// have other settings than the run had.
func (h *Host) DeliverNotifications(ctx context.Context, webhooks []settings.Webhook) error {
	if len(webhooks) > 0 {
		if err := h.startNotifier(ctx, notifier.Config{Webhooks: webhooks, KeepQueues: true}); err != nil {
			return err
		}
	}
	return h.AwaitNotifications(ctx)
}

func (h *Host) startNotifier(ctx context.Context, cfg notifier.Config) error {
	conn, err := h.connect(access.Notifier)
	if err != nil {
		return err
	}
	cfg.Conn, cfg.Holder, cfg.Clock, cfg.Log = conn, leaseHolder, h.clock, h.log
	n := notifier.New(cfg)
	if err := n.Register(ctx); err != nil && cfg.KeepQueues {
		conn.Close()
		return err
	} else if err != nil {
		h.log.Warn().Err(err).Msg("cannot store the list of webhooks; trying again")
	}
	h.notifier = n
	h.services.Go(func() {
		defer conn.Close()
		n.Run(h.ctx)
	})
	return nil
}

// AwaitNotifications waits until the host's notifier has delivered everything. If ctx ends first, the error says what is
// left. A host without a notifier returns an error if the store's webhooks have yet to hear of something.
func (h *Host) AwaitNotifications(ctx context.Context) error {
	if h.notifier == nil {
		// The errors are ignored, so that a user without webhooks never reads about them.
		unread, _ := store.FirstUnnotified(ctx, h.coordinatorJS)
		if _, queued, _ := store.Notifications(ctx, h.coordinatorJS); queued > 0 || !unread.IsZero() {
			return errors.New("the run's webhooks have not been told, because the setting `notify` is missing here")
		}
		return nil
	}
	return h.notifier.Drain(ctx)
}
