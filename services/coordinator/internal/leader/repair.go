package leader

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// staleReadTime is how long a stream's former leader in a NATS cluster may go on serving stale data after an election.
const staleReadTime = 25 * time.Second

func (l *leader) onCluster() bool { return l.JS.Conn().ConnectedClusterName() != "" }

// openAndConfirmDamage calls open. On a cluster, a stale read can look like damage. So there it opens the log again and
// again, until new damage either disappears or has stayed the same for staleReadTime.
func (l *leader) openAndConfirmDamage(ctx context.Context) (*journal.Survey, error) {
	var suspected []store.Damage
	for since := time.Now(); ; {
		survey, err := l.open(ctx)
		if err != nil || len(l.journal.Damage()) == 0 || l.journal.Reported() || !l.onCluster() {
			return survey, err
		}
		if !slices.Equal(suspected, l.journal.Damage()) {
			suspected, since = l.journal.Damage(), time.Now()
			l.Log.Warn().Str("cause", suspected[0].Cause).Msg("the store may be damaged; checking again")
		} else if time.Since(since) > staleReadTime {
			return survey, nil
		}
		l.locks = core.Locks{}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

// refuseUntilRepaired runs a term on a damaged store. It makes no decisions, and refuses every request with the cause of
// the damage. The exception is a repair request, which ends the term.
func (l *leader) refuseUntilRepaired(ctx context.Context, survey *journal.Survey) error {
	var causes []string
	for _, damage := range l.journal.Damage() {
		causes = append(causes, damage.Cause)
		if l.Leads != nil {
			if err := store.ReportDamage(ctx, l.JS, damage); err != nil {
				return err
			}
		}
	}
	cause := strings.Join(causes, "; ")
	refusal := store.Damage{Cause: cause}.Err()
	term, end := context.WithCancel(ctx)
	defer end()
	handlers := l.handlers()
	for subject := range handlers {
		handlers[subject] = func(context.Context, []byte) (any, error) {
			if term.Err() != nil { // a repair has finished, and the next term has not begun yet
				return nil, api.Errorf(api.CodeUnavailable, "the coordinator is reloading the store; send the request again")
			}
			return nil, refusal
		}
	}
	if l.Leads != nil {
		l.Log.Error().Msg(refusal.Error())
	}
	repair := sync.OnceValues(func() (api.Repaired, error) {
		if l.Leads == nil { // a read-only term may write too: it is alone, and no later term resumes a run
			l.Leads = func() bool { return true }
		}
		return l.repair(ctx, survey, cause)
	})
	handlers[api.SubjectStoreRepair] = func(context.Context, []byte) (any, error) {
		defer end()
		return repair()
	}
	return bus.Serve(term, l.JS.Conn(), Name, handlers)
}

// repair sets aside the runs that the damage affects.
func (l *leader) repair(ctx context.Context, survey *journal.Survey, cause string) (api.Repaired, error) {
	done := api.Repaired{Cause: cause}
	affectsAll := func(d store.Damage) bool { return d.AnyRun || d.Stream != api.StreamLog }
	anyRun := slices.ContainsFunc(l.journal.Damage(), affectsAll)
	for _, r := range survey.Unfinished {
		reason := r.Unusable
		if reason == nil && anyRun {
			reason = errors.New("the run was in progress when the store was damaged: " + cause)
		}
		if reason != nil {
			if err := l.setAside(ctx, r.ID, survey.Known[r.ID], reason); err != nil {
				return done, err
			}
			if l.finished[r.ID].Status == api.SetAside {
				done.SetAside = append(done.SetAside, r.ID)
			} else {
				done.VerdictOnly = append(done.VerdictOnly, r.ID)
			}
		}
	}
	if anyRun {
		unstarted, err := l.refuseQueued(ctx, cause)
		if err != nil {
			return done, err
		}
		done.SetAside = append(done.SetAside, unstarted...)
	}
	for _, id := range survey.WithOpenTasks {
		if err := l.journal.CloseTasks(ctx, id, func() error { return l.commit(ctx) }); err != nil {
			return done, err
		}
	}
	l.journal.Cursor.Torn = false
	if err := l.commit(ctx); err != nil {
		return done, err
	}
	l.Log.Warn().Strs("set_aside", done.SetAside).Msg("store repaired")
	return done, l.journal.ClearDamage(ctx)
}

// refuseQueued refuses the commands that have not been carried out, and returns the ids of the runs that they would have
// started. Carrying them out is unsafe: the store may have lost a later cancel, or the record that a command was already
// carried out.
func (l *leader) refuseQueued(ctx context.Context, cause string) (unstarted []string, _ error) {
	cursor := &l.journal.Cursor
	why := api.Errorf(api.CodeStoreDamaged, "the command was queued when the store was damaged: %s", cause)
	queued := store.Query{Stream: api.StreamCommands, After: cursor.CommandsDone()}
	err := store.Read(ctx, l.JS, queued, func(m store.Message) error {
		if m.Sequence <= cursor.Commands && !slices.Contains(cursor.Waiting, m.Sequence) {
			return nil
		}
		cursor.Commands = max(cursor.Commands, m.Sequence)
		id := readEnvelope(m.Data).ID
		if _, exists := l.finished[id]; !exists && api.CheckToken(id) == nil && !slices.Contains(unstarted, id) {
			unstarted = append(unstarted, id)
		}
		if err := l.refuse(ctx, m, why); err != nil {
			return err
		}
		return l.recordRefusal(ctx, refusedEntry(l.verbFor(m.Subject), m.Data, l.originOf(m), why))
	})
	cursor.Waiting = nil
	return unstarted, err
}
