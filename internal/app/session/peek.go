package session

import (
	"context"
	"errors"
	"fmt"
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
	private, err := embedded.NewCopy()
	if err != nil {
		return nil, err
	}
	// What is repaired in the copy, or fails there, has not happened to the store, and so is not logged.
	s := &Session{opener: &Opener{Settings: o.Settings, Log: zerolog.Nop()}, copy: private}
	err = s.readCopyOf(ctx, store)
	switch {
	case !store.Version().Equal(version): // the copy may show a run as interrupted that has just been resumed
		err = embedded.ErrChanged
	case err == nil:
		return s, nil
	case strings.Contains(err.Error(), private.Dir): // name the store, and not its copy
		err = errors.New(strings.ReplaceAll(err.Error(), private.Dir, o.Settings.Data))
	}
	s.Close()
	return nil, err
}

func (s *Session) readCopyOf(ctx context.Context, store embedded.Store) (err error) {
	if s.store, err = store.CopyToRead(s.copy.Dir); err != nil {
		return err
	}
	if s.lock, _, err = s.store.LockOrConnect(ctx); err != nil { // nobody else knows the copy, so this locks it
		return err
	}
	return s.startReading(ctx)
}
