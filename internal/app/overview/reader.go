package overview

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/services/dashboard"
)

const (
	// settleTime is how long a store may change or refuse connections before that is shown. A store does both for a moment
	// when its process starts or exits.
	settleTime = 2 * time.Second
	// listTimeout limits the wait for the list of a store's runs.
	listTimeout = 30 * time.Second
	// frozenAfter is how long a process may leave a ping unanswered before it counts as frozen.
	frozenAfter = 4 * time.Second
	// rereadAfter is how long a store counts as unreadable if it does not change. The cause may be a full temporary directory.
	rereadAfter = 5 * time.Minute
	// rereadAfterTimeout is the same for a store that took too long to read, which happens on a busy machine.
	rereadAfterTimeout = 15 * time.Second
)

// The statuses of a row that stands for a store whose runs are not known.
const (
	statusLoading      api.Status = "loading"
	statusUnreadable   api.Status = "unreadable"
	statusNotAnswering api.Status = "not_answering"
)

// errUnreadable matches the error for a store that is damaged, or was written by a newer muster.
var errUnreadable = &api.Error{Code: api.CodeConflict}

// listing is the result of reading a store.
type listing struct {
	runs []api.Report
	err  error
	// ofCopy is true if no process served the store. The listing then holds for as long as the store has this version.
	ofCopy  bool
	version embedded.Version
	made    time.Time
	// rereadAt is when to try again, if the copy could not be read.
	rereadAt time.Time
}

func (l listing) find(id string) *api.Report {
	if i := slices.IndexFunc(l.runs, func(run api.Report) bool { return run.Run == id }); i >= 0 {
		return &l.runs[i]
	}
	return nil
}

// reader reads one store.
type reader struct {
	opener *session.Opener
	store  embedded.Store
	id     string // empty for the store of `muster up`

	listing    atomic.Pointer[listing]
	lastFleet  atomic.Pointer[rememberedFleet]
	refreshing atomic.Bool

	mu      sync.Mutex // held while the store is being opened
	session *session.Session
	used    time.Time // when a browser last asked for the store
	closed  bool
}

func (r *reader) lastListing() listing { return *cmp.Or(r.listing.Load(), &listing{}) }

func (r *reader) isUpToDate() bool {
	last := r.lastListing()
	return last.ofCopy && last.version.Equal(r.store.Version()) && (last.err == nil || time.Now().Before(last.rereadAt))
}

// rows returns the store's rows in the list of runs. The earlier runs in a retry's store are left out.
func (r *reader) rows() (rows []api.Report) {
	last := r.lastListing()
	for _, run := range last.runs {
		if r.id != "" && r.id != run.Run {
			continue
		}
		run.Interrupted = last.ofCopy && !run.Status.Final()
		if run.Interrupted {
			run.Message = r.resumeCommand()
		} else if last.err != nil && !run.Status.Final() {
			run.Status, run.Paused, run.Message = statusNotAnswering, false, last.err.Error()
		}
		rows = append(rows, run)
	}
	row := api.Report{Run: cmp.Or(r.id, "muster-up"), Status: statusLoading}
	switch {
	case len(rows) > 0, last.err == nil && !last.made.IsZero():
		return rows
	case errors.Is(last.err, errUnreadable):
		row.Status, row.Message = statusUnreadable, last.err.Error()
	case last.err != nil:
		row.Status, row.Message = statusNotAnswering, last.err.Error()
	}
	return []api.Report{row}
}

func (r *reader) resumeCommand() string {
	if r.id == "" {
		return "muster up"
	}
	return "muster resume " + r.id
}

// open opens the store for a browser.
func (r *reader) open(ctx context.Context) (dashboard.Store, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A browser that leaves must not end the reading of a large store, or it might never be read.
	err := r.connect(context.WithoutCancel(ctx))
	r.used = time.Now()
	if err != nil {
		return dashboard.Store{}, err
	}
	store := dashboard.Store{Conn: r.session.Conn(), EnvCommand: strings.TrimSpace("muster env " + r.id)}
	if r.session.Mode() == session.Reading {
		store.ResumeCommand, store.Written = r.resumeCommand(), r.lastListing().version.Written
	}
	return store, nil
}

// refresh renews the listing, unless another call is doing so.
func (r *reader) refresh(ctx context.Context) {
	if !r.refreshing.CompareAndSwap(false, true) {
		return
	}
	defer r.refreshing.Store(false)
	r.mu.Lock()
	err := r.connect(ctx)
	if err != nil || r.session.Mode() == session.Reading {
		r.mu.Unlock()
		r.closeCopyIfIdle(copyIdleTime)
		return
	}
	guest, conn := r.session, r.session.Conn()
	r.mu.Unlock()

	var runs []api.Report
	if err = ping(conn); err == nil {
		runs, err = listRuns(ctx, client.New(conn))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.session != guest, conn.IsClosed(): // the next call finds out what became of the process
	case err != nil:
		r.noteNoAnswer(err)
	default:
		r.listing.Store(&listing{runs: runs, made: time.Now()})
	}
}

// ping tells a frozen process from one that is slow to answer a large request.
func ping(conn *nats.Conn) error {
	if conn.FlushTimeout(frozenAfter) != nil {
		return session.ErrNoAnswer
	}
	return nil
}

func listRuns(ctx context.Context, c *client.Client) ([]api.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	return c.Runs(ctx)
}

func (r *reader) noteNoAnswer(err error) {
	r.listing.Store(&listing{runs: r.lastListing().runs, err: err, made: time.Now()})
}

// connect makes r.session show the store as it is now. If it opens a copy, it renews the listing. r.mu must be held.
func (r *reader) connect(ctx context.Context) error {
	if r.closed {
		return context.Canceled
	}
	if s := r.session; s != nil && !s.Conn().IsClosed() && (s.Mode() == session.Guest || r.isUpToDate()) {
		return nil
	}
	r.closeSession()
	if err := r.lastListing().err; err != nil && r.isUpToDate() {
		return err
	}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		err := r.peek(ctx)
		if !errors.Is(err, session.ErrNoAnswer) && !errors.Is(err, embedded.ErrChanged) {
			return err
		}
		if time.Since(began) > settleTime || ctx.Err() != nil {
			r.noteNoAnswer(err)
			return err
		}
	}
}

func (r *reader) peek(ctx context.Context) (err error) {
	fresh := listing{ofCopy: true, version: r.store.Version(), made: time.Now()}
	r.session, err = r.opener.Peek(ctx, r.store)
	if errors.Is(err, session.ErrNoAnswer) || errors.Is(err, embedded.ErrChanged) {
		return err
	}
	if err == nil && r.session.Mode() == session.Guest {
		return nil
	}
	if err == nil {
		fresh.runs, err = listRuns(ctx, r.session.Client)
	}
	if err != nil {
		r.closeSession()
		fresh.err, fresh.rereadAt = api.Errorf(errUnreadable.Code, "%v", err), time.Now().Add(rereadAfter)
		if errors.Is(err, context.DeadlineExceeded) {
			fresh.rereadAt = time.Now().Add(rereadAfterTimeout)
		}
	}
	r.listing.Store(&fresh)
	return fresh.err
}

func (r *reader) closeSession() {
	if r.session != nil {
		r.session.Close()
		r.session = nil
	}
}

// hasCopy reports whether a copy of the store is open. It does not wait for a store that is being opened.
func (r *reader) hasCopy() bool {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	return r.session != nil && r.session.Mode() == session.Reading
}

func (r *reader) closeCopyIfIdle(idleTime time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.session != nil && r.session.Mode() == session.Reading && time.Since(r.used) > idleTime {
		r.closeSession()
	}
}

func (r *reader) closeForGood() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.closeSession()
}
