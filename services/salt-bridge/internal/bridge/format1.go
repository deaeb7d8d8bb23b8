package bridge

// A bridge of format 1 did not store the ids of its state jobs. It computed them from the try, so they can be computed
// again. Such an id is the second in which the try was opened, a serial number, and a suffix that all of the stage's
// jobs share. The tries that were opened in one second share their ids.

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/worker"
)

const format1JobsPerTry = 1000

// findFormat1Job sets j to the job that a bridge of format 1 may have sent for this stage and target, if there is one.
// Like jobToResume, it ignores the tries from before a `muster retry`.
func (b *bridge) findFormat1Job(ctx context.Context, t *worker.Task, j *job, w jobSpec) error {
	old := task.ParseFormat1Note(t.Remembered(task.Format1Note))
	if *j != (job{}) || t.Check || old.Opened.Before(t.Started) || t.Remembered(noteKey) != "" {
		return nil
	}
	sum := sha256.Sum256([]byte(t.Run + "/" + t.Stage + "/" + w.activity))
	suffix := fmt.Sprint("_", binary.BigEndian.Uint64(sum[:]))

	// The job that is running may be that of a still earlier try, whose id cannot be computed.
	running, err := b.running.Ask(ctx, t.Target)
	if err != nil {
		return err
	}
	for _, p := range running.Values[t.Target] {
		if strings.HasSuffix(p.JID, suffix) {
			*j = job{id: p.JID, created: old.Opened, published: true}
			b.inbox.expect(t.Target, j.id)
			return saveJobNote(ctx, t, j)
		}
	}

	for number := range format1JobsPerTry {
		serial := (old.Number*format1JobsPerTry + number) % 1e6
		id := fmt.Sprintf("%s%06d%s", old.Opened.UTC().Format("20060102150405"), serial, suffix)
		cached, err := b.jobs.Ask(ctx, id)
		if err != nil || (!cached.Published && t.Since(old.Opened) <= cacheRetention) {
			return err
		}
		if answer, ok := cached.Returns[t.Target]; ok {
			if _, err := answer.States(); errors.Is(err, salt.ErrBusy) {
				continue // this job applied nothing, so the bridge went on to the next number
			}
		}
		// That bridge published one id several times, and a master may list only the minions of the last time. So within
		// one try, a job that was published at all counts as sent to this minion.
		sameTry := old.Opened.Equal(t.Opened)
		*j = job{id: id, created: old.Opened, published: sameTry, fromEarlierTry: !sameTry}
		break
	}
	return nil
}
