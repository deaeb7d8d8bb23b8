package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// Survey lists the runs in the log.
type Survey struct {
	// Unfinished holds the runs that have no record of the kind "finished", oldest first. Some may have Unusable set.
	Unfinished []*Replayed
	// Finished holds the "finished" record of each run that has one, by run id.
	Finished map[string]core.Record
	// Known holds a summary and the digest of each unfinished run, mostly from MUSTER_MARKS. If a run cannot be replayed,
	// the leader builds the run's "finished" record from this entry.
	Known map[string]core.Record
	// WithOpenTasks lists the finished runs that have an open task, because the log lost the message that closed the task.
	WithOpenTasks []string
}

// Survey replays the unfinished runs, and checks each against the message counts in MUSTER_MARKS. Call Damage afterwards
// to learn what is missing.
func (j *Journal) Survey(ctx context.Context, locks *core.Locks) (*Survey, error) {
	marks, err := j.readMarks(ctx)
	if err != nil {
		return nil, err
	}
	if err := j.finishPurges(ctx, marks); err != nil {
		return nil, err
	}
	survey := &Survey{Known: map[string]core.Record{}}
	survey.Finished, err = j.readFinished(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := j.readStarted(ctx)
	if err != nil {
		return nil, err
	}
	unfinished := map[string]*Replayed{}
	for _, id := range slices.AppendSeq(slices.Clone(ids), maps.Keys(marks)) {
		if _, finished := survey.Finished[id]; finished || unfinished[id] != nil {
			continue
		}
		// readMarks may have read from a lagging replica, which can still list a run that has been purged. So read this run's
		// entry again, from the stream's leader.
		latest, err := store.ReadRunMark(ctx, j.js, id)
		if err == nil && (latest.Records > 0 || slices.Contains(ids, id)) {
			unfinished[id], err = replay(ctx, j.js, id, marks[id], locks)
		}
		if err != nil {
			return nil, err
		}
	}
	tasks, err := j.countTasks(ctx, unfinished, marks)
	if err != nil {
		return nil, err
	}

	j.marks = map[string]*store.RunMark{}
	var lost []string
	for id, r := range unfinished {
		m, isMarked := marks[id]
		switch missingTasks := m.Tasks - tasks.marked[id]; {
		case r.missing > 0:
		case m.Heading.Status.Final():
			r.missing, r.Unusable = 1, errors.New("the log has lost the run's last record")
		case missingTasks > 0:
			r.missing = missingTasks
			r.Unusable = fmt.Errorf("the log has lost %d of its %d messages to the workers", missingTasks, m.Tasks)
		case !isMarked && r.First <= j.marked:
			r.missing, r.Unusable = 1, errors.New("the run has no entry in "+api.StreamMarks+", so its records may be incomplete")
		}
		if r.missing > 0 {
			lost = append(lost, id)
		}
		if r.Run != nil && !isMarked {
			m.Heading, m.Digest = *core.Heading(id, r.Run.Began(), r.Run.Start()), r.Run.Start().Digest
		}
		survey.Known[id] = core.Record{Record: api.Record{Summary: new(m.Heading)}, Digest: m.Digest}
		if r.Unusable == nil {
			m.Records, m.Tasks = r.records, tasks.all[id]
			j.marks[id], j.changedMarks[id] = &m, true
		}
		survey.Unfinished = append(survey.Unfinished, r)
	}
	slices.SortFunc(survey.Unfinished, func(a, b *Replayed) int { return int(a.First) - int(b.First) })
	survey.WithOpenTasks, err = j.confirmOpen(ctx, tasks.open)
	if err != nil {
		return nil, err
	}

	lost = append(lost, survey.WithOpenTasks...)
	if len(lost) > 0 {
		j.addDamage(store.Damage{Stream: api.StreamLog, Cause: api.StreamLog + " has lost messages of " + nameRuns(lost)})
	}
	if j.Cursor.Torn {
		j.addDamage(tornCommit)
	}
	return survey, nil
}

func nameRuns(ids []string) string {
	slices.Sort(ids)
	if len(ids) == 1 {
		return "run " + ids[0]
	}
	return "the runs " + brief.Join(ids, 10)
}

// readStarted returns the ids of the runs that have a record of the kind "started".
func (j *Journal) readStarted(ctx context.Context) (ids []string, err error) {
	info, err := store.Info(ctx, j.js, api.StreamLog, "muster.run.*."+api.KindStarted)
	if err != nil {
		return nil, fmt.Errorf("list the runs: %w", err)
	}
	for subject := range info.State.Subjects {
		if id := strings.Split(subject, ".")[2]; api.CheckToken(id) == nil {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// readFinished returns the records of the kind "finished", by run id. It skips a record that cannot be decoded. That run
// then counts as unfinished, and its replay reports the error.
func (j *Journal) readFinished(ctx context.Context) (map[string]core.Record, error) {
	finished := map[string]core.Record{}
	query := store.Query{Stream: api.StreamLog, Subjects: "muster.run.*." + api.KindFinished}
	return finished, store.Read(ctx, j.js, query, func(m store.Message) error {
		rec, err := unmarshalRecord(m.Data)
		if err == nil && rec.Summary != nil && rec.Subject() == m.Subject {
			finished[rec.Run] = rec.Record
		}
		return nil
	})
}
