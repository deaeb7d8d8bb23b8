package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// If a stream's files are damaged, NATS drops the unreadable messages and serves the rest without any error. To detect
// that, the coordinator writes marks to a separate stream after each commit. A mark is a small message that says what the
// log must contain: its last sequence, or the number of one run's messages.
const (
	// Marks matches the subjects of all marks.
	Marks = "muster.mark.>"
	// LogMark is the subject of the mark that says where the log must end. Its messages hold a Position.
	LogMark = "muster.mark.log"
	// DamageMark is the prefix of the subjects on which damage is reported, such as muster.mark.damage.MUSTER_LOG. Each
	// message holds a Damage. A repair clears the report by storing an empty Damage.
	DamageMark = "muster.mark.damage"
	// RunMarks is the prefix of the subjects muster.mark.run.<run id>. Each message holds that run's RunMark.
	RunMarks = "muster.mark.run."
	// CursorSubject is the subject of the last message in each commit to the log.
	CursorSubject = "muster.log.cursor"
)

// Position is the last commit that is known to have been stored.
type Position struct {
	Sequence uint64 `json:"sequence"`
	// Cursor is a copy of the commit's last message, which says how far the coordinator had read events and commands.
	Cursor json.RawMessage `json:"cursor"`
}

// RunMark counts a run's messages in the log as of one commit. An intact log may have more by now, but never fewer.
type RunMark struct {
	Sequence uint64 `json:"sequence"`
	Records  int    `json:"records"`
	// Tasks counts bundles. It is meaningful only while the run is unfinished, because a finished run's tasks are purged.
	Tasks int `json:"tasks"`
	// Heading is the run's report without its details, and Digest is the hash of the request that started the run. They let
	// muster still report on the run if its records are lost.
	Heading api.Report `json:"heading"`
	Digest  string     `json:"digest,omitempty"`
	// Purged means that the run's messages up to Sequence have been deleted on purpose, or are about to be.
	Purged bool `json:"purged,omitempty"`
}

// ReadRunMark returns the latest RunMark that was stored for a run, or the zero value if there is none.
func ReadRunMark(ctx context.Context, js jetstream.JetStream, run string) (mark RunMark, err error) {
	_, err = ReadLast(ctx, js, api.StreamMarks, RunMarks+run, &mark)
	return mark, err
}

// Damage describes a loss of messages from one stream.
type Damage struct {
	Stream string `json:"stream"`
	Cause  string `json:"cause"`
	// AnyRun means that it is unknown which runs are affected. It is always set for a stream other than the log.
	AnyRun bool `json:"any_run,omitempty"`
}

// Err returns an error with api.CodeStoreDamaged, which names the damage and says how to recover.
func (d Damage) Err() error {
	return api.Errorf(api.CodeStoreDamaged, "the store is damaged, so nothing runs: %s. "+
		"Restore a backup, or go on without the affected runs: muster repair", d.Cause)
}

// ReportDamage records damage, so that every service refuses to use the store until it is repaired. It needs the
// coordinator's NATS permissions.
func ReportDamage(ctx context.Context, js jetstream.JetStream, damage Damage) error {
	data, _ := json.Marshal(damage) // a Damage always marshals
	if _, err := js.Publish(ctx, DamageMark+"."+damage.Stream, data); err != nil {
		return fmt.Errorf("record that %s is damaged: %w", damage.Stream, err)
	}
	return nil
}

// CheckIntact returns an error with api.CodeStoreDamaged if damage has been reported, or if the log ends before the last
// commit that MUSTER_MARKS records. The check is quick, and does not find messages missing from the middle of the log.
// Only the coordinator finds such gaps, and it reports them with ReportDamage.
func CheckIntact(ctx context.Context, js jetstream.JetStream) error {
	if err := ReportedDamage(ctx, js); err != nil {
		return err
	}
	var mark Position // read the mark first: a commit between the two reads then only makes the log longer
	if _, err := ReadLast(ctx, js, api.StreamMarks, LogMark, &mark); err != nil {
		return err
	}
	last, err := ReadLast(ctx, js, api.StreamLog, CursorSubject, new(any))
	if err == nil && last < mark.Sequence {
		return ShortLog(last, mark.Sequence).Err()
	}
	return err
}

// ReportedDamage returns an error with api.CodeStoreDamaged if damage has been reported and not yet repaired.
func ReportedDamage(ctx context.Context, js jetstream.JetStream) error {
	var damage Damage
	if _, err := ReadLast(ctx, js, api.StreamMarks, DamageMark+".*", &damage); err != nil || damage.Cause == "" {
		return err
	}
	return damage.Err()
}

// ShortLog returns the Damage for a log that has lost its newest messages. last is the sequence at which the log ends,
// and marked is the sequence at which it should end.
func ShortLog(last, marked uint64) Damage {
	cause := fmt.Sprintf("%s ends at message %d, but %d were committed", api.StreamLog, last, marked)
	return Damage{Stream: api.StreamLog, Cause: cause}
}

// ReadLast decodes the last message on a subject of the named stream, and returns the message's sequence. It returns 0
// if the stream or the message does not exist.
func ReadLast(ctx context.Context, js jetstream.JetStream, name, subject string, into any) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var last *jetstream.RawStreamMsg
	stream, err := js.Stream(ctx, name)
	if err == nil {
		last, err = stream.GetLastMsgForSubject(ctx, subject)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err == nil {
		err = json.Unmarshal(last.Data, into)
	}
	if err != nil {
		return 0, fmt.Errorf("read %s from %s: %w", subject, name, err)
	}
	return last.Sequence, nil
}
