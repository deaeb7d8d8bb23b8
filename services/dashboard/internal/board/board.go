package board

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

// The coordinator goes through all of a run's work to explain it, so a run that is slow to explain is asked about less.
const (
	shortestRest = 500 * time.Millisecond
	longestRest  = 5 * time.Second
)

var (
	errNotFound = &api.Error{Code: api.CodeNotFound}
	errReopened = errors.New("a retry has opened work again")
)

// Update is what has become of a run since a cursor.
type Update struct {
	Cursor string `json:"cursor"`
	// Now is the coordinator's time, in Unix milliseconds.
	Now int64 `json:"now"`
	// Stale says why the rest may be out of date.
	Stale  string      `json:"stale,omitempty"`
	Report *api.Report `json:"report,omitempty"`
	Why    *api.Why    `json:"why,omitempty"`
	// Targets, if there, begin the grid anew, and Cells are then all of them.
	Targets []Target `json:"targets,omitzero"`
	Cells   []Cell   `json:"cells,omitempty"`
}

// board is one run, as all who look at it see it.
type board struct {
	*Boards
	run string
	// epoch tells this board's cursors from those of one that was here before.
	epoch string
	idle  *time.Timer
	// ready is closed when there is something to tell, and ended is signalled by the run's last record.
	ready   chan struct{}
	isReady func()
	ended   chan struct{}

	mu     sync.Mutex
	report *api.Report
	why    *api.Why
	grid   *grid
	latest time.Time // of a record
	// version counts changes. summarised and loaded are its values when the report and the grid were last replaced.
	version, summarised, loaded uint64
	askErr, readErr             error
}

func newBoard(all *Boards, run string) *board {
	b := &board{Boards: all, run: run, epoch: rand.Text(), ready: make(chan struct{}), ended: make(chan struct{}, 1)}
	b.isReady = sync.OnceFunc(func() { close(b.ready) })
	return b
}

func (b *board) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.version++
	edit()
}

// summarise keeps the report and its explanation fresh. It returns when the run is gone, or its id is another run's.
func (b *board) summarise(ctx context.Context, found func()) {
	defer b.isReady()
	for ctx.Err() == nil {
		began := time.Now()
		report, why, err := b.ask(ctx)
		if err == nil && b.report != nil && !report.Started.Equal(b.report.Started) {
			return
		}
		b.change(func() {
			if b.askErr = err; err == nil && why != b.why {
				b.report, b.why, b.summarised = report, why, b.version
			}
		})
		if errors.Is(err, errNotFound) {
			return
		}
		b.isReady()
		rest := shortestRest
		if err == nil {
			found()
			if rest = min(max(10*time.Since(began), rest), longestRest); report.Status.Final() {
				rest = longestRest
			}
		}
		select {
		case <-ctx.Done():
		case <-b.ended:
		case <-time.After(rest):
		}
	}
}

// ask returns the report and why. A run that has ended is explained only once, unless it has been retried: the
// explanation is then that of the newest run in its line.
func (b *board) ask(ctx context.Context) (*api.Report, *api.Why, error) {
	report, err := request(ctx, b.Boards, func(ctx context.Context) (*api.Report, error) { return b.client.Get(ctx, b.run) })
	if err != nil || (b.report != nil && b.report.Status.Final() && report.RetriedBy+b.report.RetriedBy == "") {
		return report, b.why, err
	}
	why, err := b.client.Why(ctx, b.run)
	return report, why, err
}

// follow keeps the grid up to date. After any break it starts again from a new report, so nothing can be missed.
func (b *board) follow(ctx context.Context) {
	_ = store.Persist(ctx, func() error { return b.loadAndFollow(ctx) }, func(err error) {
		if !errors.Is(err, errReopened) {
			b.log.Debug().Err(err).Str("run", b.run).Msg("reading the run anew")
			b.change(func() { b.readErr = err })
		}
	})
}

func (b *board) loadAndFollow(ctx context.Context) error {
	// The log's end is noted first, so that each record is either in the report or yet to be read.
	last, err := b.lastRecord(ctx)
	if errors.Is(err, jetstream.ErrMsgNotFound) { // its records were lost
		last, err = &jetstream.RawStreamMsg{}, nil
	}
	if err != nil {
		return fmt.Errorf("read the run's log: %w", err)
	}
	report, err := b.client.Report(ctx, b.run)
	if err != nil {
		return err
	}
	fresh := newGrid(report)
	b.change(func() { b.grid, b.loaded, b.readErr = fresh, b.version, nil })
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
		})
		switch record.Kind {
		case api.KindRetried:
			return errReopened
		case api.KindFinished:
			b.ended <- struct{}{}
			return store.ErrEnough
		}
		return nil
	})
}

func (b *board) lastRecord(ctx context.Context) (*jetstream.RawStreamMsg, error) {
	stream, err := b.js.Stream(ctx, api.StreamLog)
	if err != nil {
		return nil, err
	}
	return stream.GetLastMsgForSubject(ctx, api.RunSubjects(b.run))
}

// since returns what has changed since a cursor, or everything if the cursor is not one of its own.
func (b *board) since(cursor string) (*Update, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.report == nil || errors.Is(b.askErr, errNotFound) {
		return nil, cmp.Or(b.askErr, b.silence())
	}
	var seen uint64
	if version, ours := strings.CutPrefix(cursor, b.epoch+"-"); ours {
		seen, _ = strconv.ParseUint(version, 10, 64)
	}
	u := &Update{Cursor: fmt.Sprintf("%s-%d", b.epoch, b.version), Now: max(millis(b.clock.Now()), millis(b.latest))}
	if !b.js.Conn().IsConnected() {
		u.Stale = b.silence().Error()
	} else if err := cmp.Or(b.askErr, b.readErr); err != nil {
		u.Stale = err.Error()
	}
	if seen < b.summarised {
		u.Report, u.Why = b.report, b.why
	}
	switch {
	case b.grid == nil:
	case seen < b.loaded:
		u.Targets, u.Cells = b.grid.targets, slices.Clone(b.grid.cells)
	default:
		u.Cells = b.grid.changedSince(seen)
	}
	return u, nil
}
