package board

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// The limits on the interval between requests for a run's report. Explaining a large run is expensive for the
// coordinator, so the interval grows with the time that the last request took.
const (
	minPollInterval = 500 * time.Millisecond
	maxPollInterval = 5 * time.Second
)

var (
	errNotFound = &api.Error{Code: api.CodeNotFound}
	errReopened = errors.New("a retry has reopened finished work")
)

// Update holds the changes to a run since the cursor that a browser sent.
type Update struct {
	// Cursor is the value for the browser to send in its next request.
	Cursor string `json:"cursor"`
	// Now is the coordinator's time, in Unix milliseconds.
	Now int64 `json:"now"`
	// Stale, if not empty, says why the data may be out of date.
	Stale string `json:"stale,omitempty"`
	// Overview is empty unless it has changed.
	Overview
	// StopsNow is true once `muster cancel --now` has been given for a run that is not finished yet.
	StopsNow bool `json:"stops_now,omitempty"`
	// Commands are the last records that a user's command caused, oldest first. Every update has them.
	Commands []api.Record `json:"commands,omitempty"`
	// Targets is set when the browser must replace its whole grid. Cells then holds every cell; otherwise Cells holds only
	// the changed cells.
	Targets []Target `json:"targets,omitzero"`
	Cells   []Cell   `json:"cells,omitempty"`
}

// board is the cached state of one run. All browsers that show the run share the board.
type board struct {
	*Boards
	run string
	// epoch is a random prefix for this board's cursors. It lets the board ignore a cursor from an earlier board for the
	// same run.
	epoch string
	// idle stops the board when no browser has asked for the run in idleTimeout.
	idle *time.Timer
	// ready is closed, through markReady, once the first request for the report has succeeded or failed.
	ready     chan struct{}
	markReady func()
	// outdated receives a value when a record changes the state of the whole run, so that the report is fetched immediately.
	outdated chan struct{}

	mu       sync.Mutex
	overview *Overview
	grid     *grid
	latest   time.Time // the time of the latest record
	// steering holds the records that paused, resumed, approved, retried or stopped the run.
	steering []api.Record
	// version increases with every change to the board.
	version uint64
	// overviewVersion and gridVersion are the versions at which the overview and the grid were last replaced.
	overviewVersion, gridVersion uint64
	// reportErr is the last error from fetching the report, and logErr is the last error from following the run's log.
	reportErr, logErr error
}

func newBoard(all *Boards, run string) *board {
	b := &board{Boards: all, run: run, epoch: rand.Text(), ready: make(chan struct{}), outdated: make(chan struct{}, 1)}
	b.markReady = sync.OnceFunc(func() { close(b.ready) })
	return b
}

// change calls edit with the lock held, as a new version of the board.
func (b *board) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version++
	edit()
}

// pollReport fetches the run's overview repeatedly, and calls found after each success. It returns when
// ctx ends, when the run no longer exists, or when a different run has taken the same id.
func (b *board) pollReport(ctx context.Context, found func()) {
	defer b.markReady()
	for ctx.Err() == nil {
		began := time.Now()
		fresh, err := b.fetchOverview(ctx, b.run, b.overview)
		if err == nil && b.overview != nil && !fresh.Report.Started.Equal(b.overview.Report.Started) {
			return
		}
		b.change(func() {
			b.reportErr = err
			if err == nil && fresh != b.overview {
				b.overview, b.overviewVersion = fresh, b.version
			}
		})
		if errors.Is(err, errNotFound) {
			return
		}
		b.markReady()
		pause := minPollInterval
		if err == nil {
			found()
			pause = min(max(10*time.Since(began), minPollInterval), maxPollInterval)
		}
		select {
		case <-ctx.Done():
		case <-b.outdated:
		case <-time.After(pause):
		}
	}
}

// follow keeps the grid up to date from the run's log. After any error it reloads the grid from a new report, so no
// change is missed.
func (b *board) follow(ctx context.Context) {
	_ = store.Persist(ctx, func() error { return b.loadAndFollow(ctx) }, func(err error) {
		if !errors.Is(err, errReopened) {
			b.log.Debug().Err(err).Str("run", b.run).Msg("cannot follow the run's log; reloading the run")
			b.change(func() { b.logErr = err })
		}
	})
}

func (b *board) loadAndFollow(ctx context.Context) error {
	// Find the end of the log before fetching the report. Every record is then either included in the report or read
	// afterwards.
	last, err := b.lastRecord(ctx)
	if errors.Is(err, jetstream.ErrMsgNotFound) { // the run's records were lost
		last, err = &jetstream.RawStreamMsg{}, nil
	}
	if err != nil {
		return fmt.Errorf("read the run's log: %w", err)
	}
	report, err := b.client.Report(ctx, b.run)
	if err != nil {
		return err
	}
	through := last.Sequence
	if report.Status.Final() { // nothing follows, and the run may have ended after that sequence
		through = math.MaxUint64
	}
	steering, err := b.readSteering(ctx, through)
	if err != nil {
		return fmt.Errorf("read the run's log: %w", err)
	}
	fresh := newGrid(report)
	b.change(func() { b.grid, b.gridVersion, b.steering, b.logErr = fresh, b.version, steering, nil })
	if report.Status.Final() {
		return nil
	}
	query := store.Query{Stream: api.StreamLog, Subjects: api.RunSubjects(b.run), After: last.Sequence}
	return store.Follow(ctx, b.js, query, func(m store.Message) error {
		var record api.Record
		if json.Unmarshal(m.Data, &record) != nil {
			return nil
		}
		b.change(func() {
			b.grid.apply(record, b.version)
			b.latest = record.Time
			if slices.Contains(steeringKinds, record.Kind) {
				b.steering = append(b.steering, record)
			}
		})
		switch record.Kind {
		case api.KindPaused, api.KindResumed, api.KindStopping, api.KindApproval, api.KindApproved:
			b.refreshReport()
		case api.KindRetried:
			b.refreshReport()
			return errReopened
		case api.KindFinished:
			b.refreshReport()
			return store.ErrEnough
		}
		return nil
	})
}

// refreshReport makes pollReport fetch the report without its usual pause.
func (b *board) refreshReport() {
	select {
	case b.outdated <- struct{}{}:
	default: // a refresh is due already
	}
}

func (b *board) lastRecord(ctx context.Context) (*jetstream.RawStreamMsg, error) {
	stream, err := b.js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, err
	}
	return stream.GetLastMsgForSubject(ctx, api.RunSubjects(b.run))
}

// since returns the changes since a cursor. If the cursor did not come from this board, it returns the full state.
func (b *board) since(cursor string) (*Update, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overview == nil || errors.Is(b.reportErr, errNotFound) {
		return nil, cmp.Or(b.reportErr, b.unavailable())
	}
	var seen uint64
	if version, ours := strings.CutPrefix(cursor, b.epoch+"-"); ours {
		seen, _ = strconv.ParseUint(version, 10, 64)
	}
	u := &Update{Cursor: fmt.Sprintf("%s-%d", b.epoch, b.version), Now: max(millis(b.clock.Now()), millis(b.latest))}
	u.StopsNow, u.Commands = stopsNow(b.steering) && !b.overview.Report.Status.Final(), lastCommands(b.steering)
	if !b.js.Conn().IsConnected() {
		u.Stale = b.unavailable().Error()
	} else if err := cmp.Or(b.reportErr, b.logErr); err != nil {
		u.Stale = err.Error()
	}
	if seen < b.overviewVersion {
		u.Overview = *b.overview
	}
	switch {
	case b.grid == nil:
	case seen < b.gridVersion:
		u.Targets, u.Cells = b.grid.targets, slices.Clone(b.grid.cells)
	default:
		u.Cells = b.grid.changedSince(seen)
	}
	return u, nil
}
