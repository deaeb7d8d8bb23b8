package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// Survey is what the log holds.
type Survey struct {
	// Unfinished has the runs without a last record, oldest first. Some may have a Fault.
	Unfinished []*Replayed
	// Finished has the last record of each other run.
	Finished map[string]core.Record
	// Known has what the marks say of each unfinished run, in the form of a last record.
	Known map[string]core.Record
	// Reopened are runs that have finished, but have a task that is open because its closing message is lost.
	Reopened []string
}

// Survey replays the runs that are under way, and compares each with its mark. Call Damage afterwards.
func (j *Journal) Survey(ctx context.Context, locks *core.Locks) (*Survey, error) {
	marks, err := j.readMarks(ctx)
	if err != nil {
		return nil, err
	}
	if err := j.finishPurges(ctx, marks); err != nil {
		return nil, err
	}
	survey := &Survey{Known: map[string]core.Record{}}
	if survey.Finished, err = j.readFinished(ctx); err != nil {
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
		// The marks may have come from a replica that is behind, and has the mark of a run that was just purged.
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
			r.missing, r.Fault = 1, errors.New("the log has lost its last record")
		case missingTasks > 0:
			r.missing, r.Fault = missingTasks, fmt.Errorf("the log has lost %d of its %d tasks", missingTasks, m.Tasks)
		case !isMarked && r.First <= j.marked:
			r.missing, r.Fault = 1, errors.New("it has no mark, so there is no telling whether its records are complete")
		}
		if r.missing > 0 {
			lost = append(lost, id)
		}
		if r.Run != nil && !isMarked {
			m.Heading, m.Digest = *core.Heading(id, r.Run.Began(), r.Run.Start()), r.Run.Start().Digest
		}
		survey.Known[id] = core.Record{Record: api.Record{Summary: new(m.Heading)}, Digest: m.Digest}
		if r.Fault == nil {
			m.Records, m.Tasks = r.records, tasks.all[id]
			j.marks[id], j.unmarked[id] = &m, true
		}
		survey.Unfinished = append(survey.Unfinished, r)
	}
	slices.SortFunc(survey.Unfinished, func(a, b *Replayed) int { return int(a.First) - int(b.First) })
	if survey.Reopened, err = j.findReopened(ctx, tasks.open, unfinished); err != nil {
		return nil, err
	}

	if lost = append(lost, survey.Reopened...); len(lost) > 0 {
		j.found(store.Damage{Stream: api.StreamLog, Cause: api.StreamLog + " has lost messages of " + nameRuns(lost)})
	}
	if j.Cursor.Torn {
		j.found(tornCommit)
	}
	return survey, nil
}

func nameRuns(ids []string) string {
	const most = 10
	slices.Sort(ids)
	if len(ids) == 1 {
		return "run " + ids[0]
	}
	if len(ids) > most {
		ids = append(ids[:most], fmt.Sprintf("and %d more", len(ids)-most))
	}
	return "the runs " + strings.Join(ids, ", ")
}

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

// readFinished passes over a last record that cannot be read. The replay of its run then finds the fault.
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
