package web

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/dashboard/internal/board"
)

// Stores are the embedded stores of a data directory. Each has its own NATS server and coordinator.
type Stores interface {
	// Runs lists the runs of all stores, newest first.
	Runs() []api.Report
	// Fleet returns what the stores together know of the hosts.
	Fleet(ctx context.Context) (api.HostsPage, error)
	// Open returns the store in which to read a run, or the most recent store if run is empty. An error with the code
	// api.CodeConflict means that the store cannot be read.
	Open(ctx context.Context, run string) (Store, error)
}

// Store is an open store.
type Store struct {
	// Conn is closed as soon as it no longer shows the store as it is.
	Conn *nats.Conn
	// EnvCommand is the `muster env` command that gives the URL of the store's server.
	EnvCommand string
	// ResumeCommand is set if no process drives the store. It continues the store's runs.
	ResumeCommand string
	// Written is when the log of such a store was last written.
	Written time.Time
}

// Router is Handler for many stores. It passes each request to the store of the run that the request names.
type Router struct {
	*http.ServeMux
	stores Stores
	log    zerolog.Logger

	mu     sync.Mutex
	boards map[*nats.Conn]*board.Boards
}

// NewRouter returns a Router, which must be closed.
func NewRouter(stores Stores, log zerolog.Logger) *Router {
	router := &Router{ServeMux: http.NewServeMux(), stores: stores, log: log, boards: map[*nats.Conn]*board.Boards{}}
	router.Handle("GET /", pageHandler())
	router.Handle("GET /data/runs", jsonHandler(func(*http.Request) (any, error) {
		return board.Runs{Now: time.Now().UnixMilli(), Runs: stores.Runs()}, nil
	}))
	router.Handle("GET /data/fleet", jsonHandler(func(r *http.Request) (any, error) { return stores.Fleet(r.Context()) }))
	router.Handle("GET /data/run", jsonHandler(router.run))
	router.HandleFunc("GET /data/", func(w http.ResponseWriter, r *http.Request) {
		if _, boards, err := router.open(r); err != nil {
			jsonHandler(func(*http.Request) (any, error) { return nil, err }).ServeHTTP(w, r)
		} else {
			Handler(boards).ServeHTTP(w, r)
		}
	})
	return router
}

func (router *Router) run(r *http.Request) (any, error) {
	for {
		store, boards, err := router.open(r)
		if err != nil {
			return nil, err
		}
		update, err := boards.Run(r.Context(), r.FormValue("run"), r.FormValue("cursor"))
		if store.Conn.IsClosed() && r.Context().Err() == nil {
			continue // the run's process has just exited, and the store says how the run ended
		}
		if err == nil && store.ResumeCommand != "" {
			update.MarkInterrupted(store.ResumeCommand, store.Written)
		}
		return update, err
	}
}

func (router *Router) open(r *http.Request) (Store, *board.Boards, error) {
	run := r.FormValue("run")
	if err := api.CheckToken(run); err != nil && run != "" { // the id becomes part of a path
		return Store{}, nil, api.Errorf(api.CodeBadRequest, "the run's id %v", err)
	}
	store, err := router.stores.Open(r.Context(), run)
	if errors.Is(err, &api.Error{Code: api.CodeConflict}) {
		err = api.Errorf(api.CodeNotFound, "%v", err) // the page then shows the message in place of the run
	}
	if err != nil {
		return store, nil, err
	}
	router.mu.Lock()
	defer router.mu.Unlock()
	for conn, boards := range router.boards {
		if conn.IsClosed() {
			delete(router.boards, conn)
			go boards.Close()
		}
	}
	if router.boards[store.Conn] == nil {
		router.boards[store.Conn] = board.New(store.Conn, clockwork.NewRealClock(), router.log)
		router.boards[store.Conn].EnvCommand = store.EnvCommand
	}
	return store, router.boards[store.Conn], nil
}

// Close stops following all runs.
func (router *Router) Close() {
	router.mu.Lock()
	defer router.mu.Unlock()
	for _, boards := range router.boards {
		boards.Close()
	}
}
