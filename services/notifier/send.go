package notifier

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	firstDelay, longestDelay = time.Second, 2 * time.Minute
	// refusedInterval is the time between a refusal and the next offer of a refused notification.
	refusedInterval = 10 * time.Minute
	// maxServerErrors is how many answers of 500 in a row count as a refusal. The notification itself may cause them.
	maxServerErrors = 5
)

// sender empties one webhook's queue.
type sender struct {
	*Notifier
	webhook settings.Webhook
	queue   queue
	// queued signals that the queue has grown.
	queued     chan struct{}
	holdsLease func() bool
	client     *http.Client
	log        zerolog.Logger

	delays       *backoff.Backoff
	serverErrors int
	// nextRefused is the time before which laneRefused is left alone.
	nextRefused time.Time
}

func (n *Notifier) newSender(webhook settings.Webhook, q queue, holdsLease func() bool) *sender {
	return &sender{
		Notifier: n, webhook: webhook, queue: q, queued: make(chan struct{}, 1), holdsLease: holdsLease, client: newClient(),
		log: n.cfg.Log.With().Int("webhook", webhook.Number).Logger(), delays: backoff.New(firstDelay, longestDelay),
	}
}

// run sends until ctx ends or the bus fails.
func (s *sender) run(ctx context.Context) error {
	for ctx.Err() == nil {
		lanes, idle := []string{laneFirst, laneLosses}, s.cfg.Clock.Until(s.nextRefused)
		if idle <= 0 {
			lanes, idle = append(lanes, laneRefused), refusedInterval
		}
		m, lane, err := s.queue.head(ctx, lanes)
		switch {
		case err != nil:
		case m == nil:
			s.sleep(ctx, idle, s.queued)
		default:
			err = s.deliver(ctx, m, lane)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deliver makes one attempt. After a failure, it returns only when the receiver may be asked again.
func (s *sender) deliver(ctx context.Context, m *store.Message, lane string) error {
	var n notification
	err := json.Unmarshal(m.Data, &n)
	log := s.log.With().Str("run", n.Subject).Str("type", n.Type).Str("id", n.ID).Logger()
	if err != nil || s.cfg.Clock.Since(n.Time) > store.NotifyFor {
		log.Error().Err(err).Msg("giving up a notification that could not be delivered within a week")
		return s.queue.remove(ctx, m)
	}
	if n.Data.Approval != nil {
		n.Data.Approval.Open = s.mayBeOpen(ctx, n.Data)
	}
	if !s.holdsLease() {
		return nil // ctx has ended
	}
	failed := s.post(ctx, n)
	if failed == nil {
		log.Info().Msg("delivered")
		s.problems.Delete(s.webhook.Number)
		s.resetDelays()
		return s.queue.remove(ctx, m)
	}
	if ctx.Err() != nil {
		return nil
	}
	before, _ := s.problems.Swap(s.webhook.Number, failed.problem)
	if failed.status == http.StatusInternalServerError {
		s.serverErrors++
	}
	if failed.isRefusal() || s.serverErrors >= maxServerErrors {
		if lane != laneRefused {
			log.Error().Str("cause", failed.problem).Msg("a notification was refused; it is kept, and offered again later")
		}
		s.resetDelays()
		s.nextRefused = s.cfg.Clock.Now().Add(refusedInterval)
		err = s.queue.setAside(ctx, m, n)
		s.sleep(ctx, failed.retryAfter, nil)
		return err
	}
	if before != failed.problem {
		log.Warn().Str("cause", failed.problem).Msg("cannot deliver a notification; it is kept for another try")
	}
	s.sleep(ctx, max(s.delays.Next(), failed.retryAfter), nil)
	return nil
}

func (s *sender) resetDelays() {
	s.delays.Reset()
	s.serverErrors = 0
}

// mayBeOpen tells whether a run still waits for an approval, or whether that cannot be found out.
func (s *sender) mayBeOpen(ctx context.Context, d details) bool {
	report, err := s.report(ctx, d.Run)
	if err != nil {
		return true
	}
	return report.Started.Equal(d.Started) && slices.ContainsFunc(report.Approvals, func(open api.Approval) bool {
		return open.Request == d.Approval.Request
	})
}

// sleep waits for a delay, for a signal, or until ctx ends.
func (s *sender) sleep(ctx context.Context, delay time.Duration, signal <-chan struct{}) {
	if delay <= 0 {
		return
	}
	timer := s.cfg.Clock.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.Chan():
	case <-signal:
	case <-ctx.Done():
	}
}
