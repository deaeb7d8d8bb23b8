package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// The subjects of MUSTER_NOTIFY, which only the notifier writes.
const (
	Notify = "muster.notify.>"
	// NotifyState holds a Bookmark, among fields that are private to the notifier.
	NotifyState = "muster.notify.state"
	// NotifyQueue is the prefix of the notifications that are not delivered yet.
	NotifyQueue = "muster.notify.queue."
)

// NotifyFor is how long after an event muster goes on trying to deliver its notification.
const NotifyFor = 7 * 24 * time.Hour

// Bookmark tells the coordinator which runs it must not purge yet.
type Bookmark struct {
	// Read is the sequence up to which the notifier has no more need of the log.
	Read uint64 `json:"read"`
}

// ReadBookmark returns the notifier's bookmark, which is zero if notifications are off.
func ReadBookmark(ctx context.Context, js jetstream.JetStream) (bookmark Bookmark, err error) {
	_, err = decodeNext(ctx, js, api.StreamNotify, NotifyState, 0, &bookmark)
	return bookmark, err
}

// Next returns the first message on the subjects that has a sequence above after, or nil. It needs no consumer.
func Next(ctx context.Context, stream jetstream.Stream, subjects string, after uint64) (*Message, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m, err := stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(subjects))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream.CachedInfo().Config.Name, err)
	}
	return &Message{Subject: m.Subject, Data: m.Data, Sequence: m.Sequence, Stored: m.Time}, nil
}

// FirstUnnotified returns when the first run ended whose end the notifier has yet to read. It returns the zero time if
// there is no such run, or if notifications are off.
func FirstUnnotified(ctx context.Context, js jetstream.JetStream) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var bookmark Bookmark
	if found, err := decodeNext(ctx, js, api.StreamNotify, NotifyState, 0, &bookmark); !found {
		return time.Time{}, err
	}
	var finished struct{ Time time.Time }
	_, err := decodeNext(ctx, js, api.StreamLog, "muster.run.*."+api.KindFinished, bookmark.Read, &finished)
	return finished.Time, err
}

func decodeNext(ctx context.Context, js jetstream.JetStream, name, subjects string, after uint64, into any) (bool, error) {
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("open %s: %w", name, err)
	}
	m, err := Next(ctx, stream, subjects, after)
	if m == nil {
		return false, err
	}
	return true, json.Unmarshal(m.Data, into)
}

// Notifications tells whether a notifier has registered any webhook, and how many notifications are queued.
func Notifications(ctx context.Context, js jetstream.JetStream) (on bool, queued int, _ error) {
	info, err := Info(ctx, js, api.StreamNotify, Notify)
	if err != nil {
		return false, 0, err
	}
	for subject := range info.State.Subjects {
		if strings.HasPrefix(subject, NotifyQueue) {
			queued++
		}
	}
	return info.State.Subjects[NotifyState] > 0, queued, nil
}
