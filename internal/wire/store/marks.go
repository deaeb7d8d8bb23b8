package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// NATS drops what it cannot read from a stream's files, and serves the rest as if that were all. So after each commit
// the coordinator writes marks, in a stream of their own, that say what the log must hold.
const (
	Marks = "muster.mark.>"
	// LogMark holds a Position. DamageMark, followed by a stream's name, holds a Damage, which a repair replaces by an
	// empty one. RunMarks, followed by a run's id, holds a RunMark.
	LogMark    = "muster.mark.log"
	DamageMark = "muster.mark.damage"
	RunMarks   = "muster.mark.run."
	// CursorSubject is that of the message which ends each commit to the log.
	CursorSubject = "muster.log.cursor"
)

// Position is the last commit that is known to have been stored.
type Position struct {
	Sequence uint64 `json:"sequence"`
	// Cursor is the message that ended the commit.
	Cursor json.RawMessage `json:"cursor"`
}

// RunMark says how many of a run's messages the log had at one commit. The log may have more, but never fewer.
type RunMark struct {
	Sequence uint64 `json:"sequence"`
	Records  int    `json:"records"`
	// Tasks counts only while the run is under way. They are purged afterwards.
	Tasks int `json:"tasks"`
	// Heading and Digest are what stays known of a run whose records are lost.
	Heading api.Report `json:"heading"`
	Digest  string     `json:"digest,omitempty"`
	// Purged says that the run's messages up to Sequence are garbage.
	Purged bool `json:"purged,omitempty"`
}

// ReadRunMark returns a run's mark, or the zero mark if it has none.
func ReadRunMark(ctx context.Context, js jetstream.JetStream, run string) (mark RunMark, err error) {
	_, err = ReadLast(ctx, js, api.StreamMarks, RunMarks+run, &mark)
	return mark, err
}

// Damage is a loss that was found in one stream.
type Damage struct {
	Stream string `json:"stream"`
	Cause  string `json:"cause"`
	// AnyRun means that the marks cannot tell which runs are affected. That is always so outside the log.
	AnyRun bool `json:"any_run,omitempty"`
}

// Err returns the refusal that names the damage and the way out.
func (d Damage) Err() error {
	return api.Errorf(api.CodeStoreDamaged, "the store is damaged, so nothing runs: %s. "+
		"Restore a backup, or go on without the affected runs: muster repair", d.Cause)
}

// ReportDamage makes every service refuse the store until it is repaired. It needs the coordinator's rights.
func ReportDamage(ctx context.Context, js jetstream.JetStream, damage Damage) error {
	data, _ := json.Marshal(damage) // plain values
	if _, err := js.Publish(ctx, DamageMark+"."+damage.Stream, data); err != nil {
		return fmt.Errorf("note that %s is damaged: %w", damage.Stream, err)
	}
	return nil
}

// CheckIntact returns a refusal with api.CodeStoreDamaged if damage has been reported, or if the log ends before its
// mark. It is quick. Only the coordinator finds a hole in the middle of the log, and it then reports the damage.
func CheckIntact(ctx context.Context, js jetstream.JetStream) error {
	if err := ReportedDamage(ctx, js); err != nil {
		return err
	}
	var mark Position // read before the log, which a commit may lengthen meanwhile
	if _, err := ReadLast(ctx, js, api.StreamMarks, LogMark, &mark); err != nil {
		return err
	}
	last, err := ReadLast(ctx, js, api.StreamLog, CursorSubject, new(any))
	if err == nil && last < mark.Sequence {
		return ShortLog(last, mark.Sequence).Err()
	}
	return err
}

// ReportedDamage returns a refusal with api.CodeStoreDamaged if damage has been reported and not repaired.
func ReportedDamage(ctx context.Context, js jetstream.JetStream) error {
	var damage Damage
	if _, err := ReadLast(ctx, js, api.StreamMarks, DamageMark+".*", &damage); err != nil || damage.Cause == "" {
		return err
	}
	return damage.Err()
}

// ShortLog describes a log whose last commit is at one sequence, although one was stored at a later sequence.
func ShortLog(last, marked uint64) Damage {
	cause := fmt.Sprintf("%s ends at message %d, but %d were committed", api.StreamLog, last, marked)
	return Damage{Stream: api.StreamLog, Cause: cause}
}

// ReadLast decodes the last message on a subject, and returns its sequence. That is 0 if there is none.
func ReadLast(ctx context.Context, js jetstream.JetStream, name, subject string, into any) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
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
