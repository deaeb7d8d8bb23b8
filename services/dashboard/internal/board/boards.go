// Package board reads the dashboard's data from the bus. When a browser first asks for a run, the package loads the run
// once and then follows the run's log. Any number of browsers can then fetch the changes since their last request.
package board

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

const (
	// idleTimeout is how long a run is followed after the last request for it. A background tab may poll only once a
	// minute.
	idleTimeout = 90 * time.Second
	// requestTimeout limits the wait for the coordinator. It is short so that the page soon shows an error; the page
	// retries.
	requestTimeout = 8 * time.Second
)

// Boards reads runs and hosts. It is safe for concurrent use.
type Boards struct {
	// EnvCommand, if set, is the `muster env` command without which the nats CLI cannot reach this server. Set it before
	// the first request.
	EnvCommand string

	client *client.Client
	js     jetstream.JetStream
	clock  clockwork.Clock
	log    zerolog.Logger
	pulse  *pulse

	ctx       context.Context //nolint:containedctx // the lifetime of all boards; Close cancels it
	stop      context.CancelFunc
	following sync.WaitGroup

	openMu sync.Mutex
	open   map[string]*board
}

// New returns a Boards that is not following any run yet.
func New(conn *nats.Conn, clock clockwork.Clock, log zerolog.Logger) *Boards {
	js, _ := jetstream.New(conn) // only an option can make it fail
	all := &Boards{client: client.New(conn), js: js, clock: clock, log: log, open: map[string]*board{}}
	all.ctx, all.stop = context.WithCancel(context.Background())
	all.pulse = newPulse()
	all.following.Go(func() { all.pulse.watch(all.ctx, conn) })
	return all
}

// Close stops following all runs, and waits for the goroutines to end.
func (all *Boards) Close() {
	all.openMu.Lock()
	all.stop()
	all.openMu.Unlock()
	all.following.Wait()
}

// Run returns the changes to a run since the cursor of an earlier Update. An empty cursor returns the full state, but
// the grid is left out until it has loaded.
func (all *Boards) Run(ctx context.Context, run, cursor string) (*Update, error) {
	if err := api.CheckToken(run); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "the run's id %v", err)
	}
	b, err := all.board(run)
	if err != nil {
		return nil, err
	}
	select {
	case <-b.ready:
		update, err := b.since(cursor)
		if err == nil && update.Stale == "" && all.pulse.untilSilent().Err() != nil {
			update.Stale = all.unavailable().Error()
		}
		return update, err
	case <-time.After(requestTimeout):
		return nil, all.unavailable()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// board returns the run's board, and starts a new board if the run is not being followed.
func (all *Boards) board(run string) (*board, error) {
	all.openMu.Lock()
	defer all.openMu.Unlock()
	if err := all.ctx.Err(); err != nil {
		return nil, err
	}
	if b := all.open[run]; b != nil {
		b.idle.Reset(idleTimeout)
		return b, nil
	}
	b := newBoard(all, run)
	ctx, stop := context.WithCancel(all.ctx)
	b.idle = time.AfterFunc(idleTimeout, stop)
	all.open[run] = b
	// The log is followed only after the first report has shown that the run exists.
	startFollowing := sync.OnceFunc(func() {
		all.following.Go(func() { b.follow(ctx) })
	})
	all.following.Go(func() {
		b.pollReport(ctx, startFollowing)
		stop()
		all.openMu.Lock()
		defer all.openMu.Unlock()
		b.idle.Stop()
		delete(all.open, run)
	})
	return b, nil
}

// Runs is the list of all runs, newest first.
type Runs struct {
	Now  int64        `json:"now"`
	Runs []api.Report `json:"runs"`
}

// Runs lists the runs.
func (all *Boards) Runs(ctx context.Context) (*Runs, error) {
	runs, err := request(ctx, all, all.client.Runs)
	return &Runs{Now: millis(all.clock.Now()), Runs: runs}, err
}

// Fleet returns the latest state that the workers have reported for each host.
func (all *Boards) Fleet(ctx context.Context) (*api.HostsPage, error) {
	return request(ctx, all, func(ctx context.Context) (*api.HostsPage, error) { return all.client.Fleet(ctx, "") })
}

// request calls the coordinator with a timeout. If there is no answer, the error says whether NATS or the coordinator
// is down.
func request[T any](ctx context.Context, all *Boards, ask func(context.Context) (T, error)) (none T, _ error) {
	answering := all.pulse.untilSilent()
	if !all.js.Conn().IsConnected() || answering.Err() != nil {
		return none, all.unavailable()
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer context.AfterFunc(answering, cancel)()
	answer, err := ask(ctx)
	if err != nil && (errors.Is(ctx.Err(), context.DeadlineExceeded) || answering.Err() != nil) {
		return none, all.unavailable()
	}
	return answer, err
}

// unavailable returns the error for a request that got no answer.
func (all *Boards) unavailable() error {
	if !all.js.Conn().IsConnected() {
		return api.Errorf(api.CodeUnavailable, "the dashboard cannot reach NATS")
	}
	return api.Errorf(api.CodeUnavailable, "no coordinator answers")
}
