package leader

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/muster-fleet/muster/internal/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// refuseUntilRepaired is a term on a damaged store. It decides nothing, and answers every request with the cause.
// The term ends once a request has had the store repaired.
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
	handlers := l.handlers()
	for subject := range handlers {
		handlers[subject] = func(context.Context, []byte) (any, error) { return nil, refusal }
	}
	term, end := context.WithCancel(ctx)
	defer end()
	if l.Leads != nil {
		l.Log.Error().Msg(refusal.Error())
		repair := sync.OnceValues(func() ([]string, error) { return l.repair(ctx, survey, cause) })
		handlers[api.SubjectStoreRepair] = func(context.Context, []byte) (any, error) {
			defer end()
			aside, err := repair()
			return api.Repaired{Cause: cause, SetAside: aside}, err
		}
	}
	return bus.Serve(term, l.JS.Conn(), Name, handlers)
}

// repair sets aside the runs that the damage affects, and returns their ids.
func (l *leader) repair(ctx context.Context, survey *journal.Survey, cause string) (aside []string, err error) {
	anyRun := slices.ContainsFunc(l.journal.Damage(), func(d store.Damage) bool { return d.AnyRun || d.Stream != api.StreamLog })
	for _, r := range survey.Unfinished {
		fault := r.Fault
		if fault == nil && anyRun {
			fault = errors.New("it was under way when the store was damaged: " + cause)
		}
		if fault != nil {
			if err := l.setAside(ctx, r.ID, survey.Known[r.ID], fault); err != nil {
				return nil, err
			}
			aside = append(aside, r.ID)
		}
	}
	for _, id := range survey.Reopened {
		if err := l.journal.CloseTasks(ctx, id, func() error { return l.commit(ctx) }); err != nil {
			return nil, err
		}
	}
	if err := l.commit(ctx); err != nil {
		return nil, err
	}
	l.Log.Warn().Strs("set_aside", aside).Msg("store repaired")
	return aside, l.journal.ClearDamage(ctx)
}
