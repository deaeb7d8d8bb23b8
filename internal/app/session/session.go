// Package session gives a command a coordinator to talk to: on a server, in another muster process, or in this process.
//
// A session is always in one Mode. The methods of Opener choose the first mode:
//
//	Remote           Remote
//	LockOrConnect    Guest if another process serves the store, or else Locked
//	Read             Guest if another process serves the store, or else Reading
//	Peek             Guest if another process serves the store, or else Reading a copy of the store
//	StartInNewStore  Guest if another process serves the store, or else Driving
//	InMemory         InMemory
//
// These methods of Session change the mode:
//
//	Drive, DriveToCancel  from Locked or Reading to Driving
//	StopDriving           from Driving to Reading
//	RetryInNewStore       from Reading to Driving, on the retry's new store
//	DeleteStore           from Reading or Driving to Locked
//	Close                 from any mode to Closed
package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// Mode says who runs a session's coordinator, and who holds its store's lock.
type Mode int

const (
	// Closed is the mode after Close.
	Closed Mode = iota
	// Remote is a connection to the NATS server that the settings name. The session has no store.
	Remote
	// Guest is a connection to another muster process, which holds the store's lock and runs the coordinator. That process
	// is `muster up`, or a command such as `muster run`.
	Guest
	// Locked means that this process holds the store's lock and runs nothing. The session cannot make requests.
	Locked
	// Reading means that this process holds the store's lock and runs a read-only coordinator. The coordinator answers
	// questions, but no run advances. Other processes cannot connect, and wait for the lock.
	Reading
	// Driving means that this process holds the store's lock and runs the coordinator and the workers, so the store's run
	// advances. Other processes can connect as guests.
	Driving
	// InMemory means that this process runs the coordinator and the workers without a store. Nothing is kept after Close.
	InMemory
)

// Session is a client of a coordinator, together with whatever this process runs or has locked for it.
type Session struct {
	*client.Client

	opener *Opener
	mode   Mode
	conn   *nats.Conn     // nil if Closed or Locked
	store  embedded.Store // empty if the session was opened as Remote or InMemory
	lock   *embedded.Lock // set if Locked, Reading or Driving
	host   *embedded.Host // set if Reading, Driving or InMemory

	copy *embedded.Copy // set if Peek made the store
}

// Mode returns the session's current mode.
func (s *Session) Mode() Mode { return s.mode }

// Conn returns the client's connection, or nil if the session is Closed or Locked.
func (s *Session) Conn() *nats.Conn { return s.conn }

// Store returns the session's store, or "" if it has none. Close does not change the result.
func (s *Session) Store() embedded.Store { return s.store }

// UsesUpStore reports whether the session's store is that of `muster up`, whether or not `muster up` is running.
func (s *Session) UsesUpStore() bool { return s.store == embedded.ServerStore(s.opener.Settings.Data) }

// UsesStoreOf reports whether the session's store is the one that was created for the given run.
func (s *Session) UsesStoreOf(runID string) bool {
	return s.store == embedded.RunStore(s.opener.Settings.Data, runID)
}

// HoldsLock reports whether this process holds the store's lock, which it does in the modes Locked, Reading and Driving.
func (s *Session) HoldsLock() bool { return s.lock != nil }

// IsInterrupted reports whether one of the session's runs is unfinished while no process drives it.
func (s *Session) IsInterrupted(report *api.Report) bool {
	return s.mode == Reading && !report.Status.Final()
}

// Failed delivers a fatal error of the services in this process. If the session runs none, the channel never delivers.
func (s *Session) Failed() <-chan error {
	if s.host == nil {
		return nil
	}
	return s.host.Failed
}

// OwnerLeft reports whether err means that the process which served a store to this one has exited. The caller should open
// the store again, to learn whether that process finished its run or was interrupted.
//
// OwnerLeft also works after Close, for a command that went on to be a guest of another store.
func (s *Session) OwnerLeft(err error) bool {
	return s.store != "" && !s.HoldsLock() && errors.Is(err, nats.ErrConnectionClosed)
}

// AwaitOwnerExit waits until the process that serves a Guest session has closed the store. Call it only after the store's
// run has ended, when that process is about to exit.
func (s *Session) AwaitOwnerExit(ctx context.Context) error {
	closed := s.conn.StatusChanged(nats.CLOSED)
	if s.conn.IsClosed() {
		return nil
	}
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(30 * time.Second):
		return fmt.Errorf("another process has %s open, although its run has ended; stop that process, and try again", s.store)
	}
}

// Close stops whatever this process runs for the session, and releases the store's lock. It can be called more than once.
func (s *Session) Close() {
	s.disconnect()
	if s.lock != nil {
		s.lock.Release()
	}
	if s.copy != nil {
		s.copy.Delete()
	}
	s.mode, s.lock, s.copy = Closed, nil, nil
}

func (s *Session) connect(mode Mode, conn *nats.Conn) {
	s.mode, s.conn, s.Client = mode, conn, client.New(conn)
}

// disconnect closes the connection, and stops the server if this process runs one. A session that holds a lock keeps the
// lock, and becomes Locked.
func (s *Session) disconnect() {
	if s.host != nil {
		s.host.Close()
	} else if s.conn != nil {
		s.conn.Close()
	}
	s.mode, s.host, s.conn = Closed, nil, nil
	if s.lock != nil {
		s.mode = Locked
	}
}
