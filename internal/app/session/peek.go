package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/app/embedded"
)

// ErrNoAnswer means that a process serves a store, but accepts no connection. It may be frozen, or about to exit.
var ErrNoAnswer = errors.New("the process that has the store open does not answer")

// Peek is like Read, but never keeps another process from the store, and never writes to the store. If another process
// serves the store, the session is a Guest that can only read. Otherwise the session is Reading a private copy, which
// Close deletes.
//
// After ErrNoAnswer or embedded.ErrChanged, a later call may succeed.
func (o *Opener) Peek(ctx context.Context, store embedded.Store) (*Session, error) {
	version := store.Version()
	if store.IsServed() {
		conn, err := store.ConnectToRead()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoAnswer, err)
		}
		s := &Session{opener: o, store: store}
		s.connect(Guest, conn)
		return s, nil
	}
	dir, err := os.MkdirTemp("", "muster-copy-")
	if err != nil {
		return nil, err
	}
	s, err := o.readCopy(ctx, store, dir)
	if err == nil {
		s.copyDir = dir
	} else {
		_ = os.RemoveAll(dir)
	}
	if !store.Version().Equal(version) { // the copy may show a run as interrupted that has just been resumed
		if err == nil {
			s.Close()
		}
		return nil, embedded.ErrChanged
	}
	if err != nil && strings.Contains(err.Error(), dir) { // name the store, and not its copy
		err = errors.New(strings.ReplaceAll(err.Error(), dir, o.Settings.Data))
	}
	return s, err
}

func (o *Opener) readCopy(ctx context.Context, store embedded.Store, dir string) (*Session, error) {
	clone, err := store.CopyToRead(dir)
	if err != nil {
		return nil, err
	}
	// What is repaired in the copy, or fails there, has not happened to the store.
	quiet := &Opener{Settings: o.Settings, Log: zerolog.Nop()}
	return quiet.Read(ctx, clone)
}
