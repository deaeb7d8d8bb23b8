// Package board is all that the dashboard reads from the bus. A run that somebody looks at is read once, followed
// through its log, and handed to any number of browsers as the changes since they last asked.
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
	// linger is how long a run is followed after the last look. A tab in the background may look only once a minute.
	linger = 90 * time.Second
	// patience is short, since the page has better things to say than nothing, and asks again.
	patience = 8 * time.Second
)

// Boards reads runs and hosts. It is safe for concurrent use.
type Boards struct {
	client *client.Client
	js     jetstream.JetStream
	clock  clockwork.Clock
	log    zerolog.Logger

	ctx       context.Context //nolint:containedctx // the boards' lifetime, which Close ends
	stop      context.CancelFunc
	following sync.WaitGroup

	openMu sync.Mutex
	open   map[string]*board
}

// New returns Boards that follow nothing yet.
func New(conn *nats.Conn, clock clockwork.Clock, log zerolog.Logger) *Boards {
	js, _ := jetstream.New(conn) // only an option can make it fail
	all := &Boards{client: client.New(conn), js: js, clock: clock, log: log, open: map[string]*board{}}
	all.ctx, all.stop = context.WithCancel(context.Background())
	return all
}

// Close stops following.
func (all *Boards) Close() {
	all.openMu.Lock()
	all.stop()
	all.openMu.Unlock()
	all.following.Wait()
}

// Run returns what has become of a run since the cursor of an earlier Update. The first may come without the grid.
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
		return b.since(cursor)
	case <-time.After(patience):
		return nil, all.silence()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (all *Boards) board(run string) (*board, error) {
	all.openMu.Lock()
	defer all.openMu.Unlock()
	if err := all.ctx.Err(); err != nil {
		return nil, err
	}
	if b := all.open[run]; b != nil {
		b.idle.Reset(linger)
		return b, nil
	}
	b := newBoard(all, run)
	ctx, stop := context.WithCancel(all.ctx)
	all.open[run], b.idle = b, time.AfterFunc(linger, stop)
	all.following.Go(func() {
		b.summarise(ctx, sync.OnceFunc(func() { all.following.Go(func() { b.follow(ctx) }) }))
		stop()
		all.openMu.Lock()
		defer all.openMu.Unlock()
		b.idle.Stop()
		delete(all.open, run)
	})
	return b, nil
}

// Runs is every run, newest first.
type Runs struct {
	Now  int64        `json:"now"`
	Runs []api.Report `json:"runs"`
}

// Runs lists the runs.
func (all *Boards) Runs(ctx context.Context) (*Runs, error) {
	runs, err := request(ctx, all, all.client.Runs)
	return &Runs{Now: millis(all.clock.Now()), Runs: runs}, err
}

// Fleet returns the last that the workers saw of each host.
func (all *Boards) Fleet(ctx context.Context) ([]api.Host, error) {
	return request(ctx, all, func(ctx context.Context) ([]api.Host, error) { return all.client.Hosts(ctx, "") })
}

// request asks the coordinator, and names who is absent if there is no answer.
func request[T any](ctx context.Context, all *Boards, ask func(context.Context) (T, error)) (none T, _ error) {
	if !all.js.Conn().IsConnected() {
		return none, all.silence()
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, err := ask(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return none, all.silence()
	}
	return answer, err
}

func (all *Boards) silence() error {
	if !all.js.Conn().IsConnected() {
		return api.Errorf(api.CodeUnavailable, "the dashboard cannot reach NATS")
	}
	return api.Errorf(api.CodeUnavailable, "no coordinator answers")
}
