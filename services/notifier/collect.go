package notifier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

const (
	collectInterval = time.Second
	// lossInterval is how long further losses are gathered after a notification of losses. The end of a run cuts it short.
	lossInterval = time.Minute
	// maxQueued limits a webhook's queue, of which losses may fill half. What does not fit waits in the log.
	maxQueued = 1000
	// maxPerTurn limits the notifications of one event that are stored together.
	maxPerTurn = 100
)

// recordSubjects has the subjects of the records that each event comes from.
var recordSubjects = map[string]string{
	settings.EventFinished: "muster.run.*." + api.KindFinished,
	settings.EventApproval: "muster.run.*." + api.KindApproval + ".>",
	settings.EventLost:     "muster.run.*." + api.KindEnded + ".>",
}

// collector turns the log's records into queued notifications.
type collector struct {
	*Notifier
	box     *outbox
	senders []*sender
	log     jetstream.Stream
	// nextLosses holds, by queue, the time before which losses are left to gather.
	nextLosses map[string]time.Time
	// failedTurns counts the turns in a row in which something could not be read.
	failedTurns int
}

func (c *collector) run(ctx context.Context) (err error) {
	c.nextLosses = map[string]time.Time{}
	opening, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	if c.log, err = c.js.Stream(opening, api.StreamLog); err != nil {
		return fmt.Errorf("open %s: %w", api.StreamLog, err)
	}
	for {
		if err := c.takeTurn(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-c.hurry:
		case <-time.After(collectInterval):
		}
	}
}

// takeTurn queues what is new for each webhook. It fails only if the outbox does; what it cannot read is left for later.
func (c *collector) takeTurn(ctx context.Context) error {
	info, readErr := store.Info(ctx, c.js, api.StreamLog, "")
	for i := 0; info != nil && i < len(c.senders); i++ {
		s, sub := c.senders[i], &c.box.Subscribers[i]
		if sub.Read[settings.EventFinished] > info.State.LastSeq { // a repair has cut the log short, or replaced it
			clear(sub.Read)
		}
		before := maps.Clone(sub.Read)
		messages, err := c.collect(ctx, s, sub, info.State.LastSeq)
		readErr = errors.Join(readErr, err)
		if maps.Equal(before, sub.Read) {
			continue
		}
		if isCaughtUp(sub, info.State.LastSeq) && info.State.LastTime.After(sub.Since) {
			sub.Since = info.State.LastTime.Add(time.Nanosecond)
		}
		if err := c.box.save(ctx, messages); err != nil {
			return err
		}
		if len(messages) > 0 {
			wake(s.queued)
			wake(c.hurry)
		}
	}
	c.failedTurns++
	if readErr == nil {
		c.failedTurns = 0
	} else if c.failedTurns%60 == 10 { // a short failure is normal while the coordinator starts
		c.cfg.Log.Warn().Err(readErr).Msg("cannot read what has happened; trying again")
	}
	return nil
}

func isCaughtUp(sub *subscriber, end uint64) bool {
	for event := range recordSubjects {
		if sub.Read[event] < end {
			return false
		}
	}
	return true
}

// collect returns a webhook's new notifications up to the sequence end, and advances sub.Read. An event that cannot be read
// holds up no other, so the results are valid even with an error.
func (c *collector) collect(
	ctx context.Context, s *sender, sub *subscriber, end uint64,
) (messages []*nats.Msg, errs error) {
	if isCaughtUp(sub, end) {
		return nil, nil
	}
	queued, err := s.queue.length(ctx)
	if err != nil {
		return nil, err
	}
	for _, event := range []string{settings.EventApproval, settings.EventFinished, settings.EventLost} {
		var (
			found []notification
			err   error
		)
		span, lane := span{after: sub.Read[event], through: end, since: sub.Since}, laneFirst
		switch {
		case !slices.Contains(s.webhook.Events, event):
		case event != settings.EventLost && queued < maxQueued:
			found, err = c.readEach(ctx, event, &span)
		case event == settings.EventLost && queued < maxQueued/2 && c.lossesAreDue(ctx, sub):
			lane = laneLosses
			if found, err = c.readLosses(ctx, &span); len(found) > 0 {
				c.nextLosses[sub.Queue] = c.cfg.Clock.Now().Add(lossInterval)
			}
		default:
			continue
		}
		if err != nil {
			errs = errors.Join(errs, err)
			continue
		}
		sub.Read[event] = span.through
		for _, n := range found {
			messages = append(messages, s.queue.message(lane, n))
		}
	}
	return messages, errs
}

func (c *collector) lossesAreDue(ctx context.Context, sub *subscriber) bool {
	if c.draining.Load() || !c.cfg.Clock.Now().Before(c.nextLosses[sub.Queue]) {
		return true
	}
	finished, _ := store.Next(ctx, c.log, recordSubjects[settings.EventFinished], sub.Read[settings.EventLost])
	return finished != nil
}

// span is the part of the log to read. A reader that stops early lowers through.
type span struct {
	after, through uint64
	since          time.Time // applies only if after is 0
}

func (s span) isOld(m store.Message) bool { return s.after == 0 && m.Stored.Before(s.since) }

// readEach returns a notification for each finished record, or for each approval record.
func (c *collector) readEach(ctx context.Context, event string, s *span) (found []notification, _ error) {
	for at := s.after; ; {
		if len(found) == maxPerTurn {
			s.through = at
			return found, nil
		}
		m, err := store.Next(ctx, c.log, recordSubjects[event], at)
		if m == nil || m.Sequence > s.through {
			return found, err
		}
		at = m.Sequence
		var rec api.Record
		switch {
		case s.isOld(*m) || json.Unmarshal(m.Data, &rec) != nil:
		case rec.Summary != nil && !rec.Summary.Simulated:
			found = append(found, finishedNotification(rec))
		case rec.Approval != nil:
			report, err := c.report(ctx, rec.Run)
			if err != nil {
				return nil, err
			}
			if !report.Simulated && !report.Check {
				found = append(found, approvalNotification(rec, report))
			}
		}
	}
}

// readLosses returns one notification for each run that has lost targets.
func (c *collector) readLosses(ctx context.Context, s *span) (found []notification, _ error) {
	query := store.Query{Stream: api.StreamLog, Subjects: recordSubjects[settings.EventLost], After: s.after}
	if m, err := store.Next(ctx, c.log, query.Subjects, s.after); m == nil {
		return nil, err
	}
	if s.after == 0 {
		query.From = s.since
	}
	var runs []string
	byRun := map[string]*losses{}
	if err := store.Read(ctx, c.js, query, func(m store.Message) error {
		if len(runs) == maxPerTurn {
			s.through = min(s.through, m.Sequence-1)
		}
		if m.Sequence > s.through {
			return store.ErrEnough
		}
		var rec api.Record
		// Most records are of successes, and are not worth decoding.
		if !bytes.Contains(m.Data, []byte(`"lost":true`)) || json.Unmarshal(m.Data, &rec) != nil || !rec.Lost {
			return nil
		}
		if byRun[rec.Run] == nil {
			runs, byRun[rec.Run] = append(runs, rec.Run), &losses{}
		}
		byRun[rec.Run].add(rec)
		return nil
	}); err != nil {
		return nil, err
	}
	for _, run := range runs {
		report, err := c.report(ctx, run)
		if err != nil {
			return nil, err
		}
		if !report.Simulated && !report.Check {
			found = append(found, lostNotification(byRun[run], report))
		}
	}
	return found, nil
}

// report asks the coordinator about a run. For a run that has been purged, the report has only the id.
func (n *Notifier) report(ctx context.Context, run string) (*api.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	report, err := bus.Request[api.Report](ctx, n.cfg.Conn, api.SubjectRunGet, api.RunRequest{Run: run})
	if errors.Is(err, &api.Error{Code: api.CodeNotFound}) {
		return &api.Report{Run: run}, nil
	}
	return report, err
}
