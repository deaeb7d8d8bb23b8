package leader

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/journal"
)

// The history has an entry for each command that took effect, and for each command that was refused. The journal makes the
// first kind from each record that has a Command. This file makes the second kind.
//
// A command that changes nothing has no entry. That covers a join, and a client's repeat of a request that took effect.

const (
	// maxRefusalsInLog is how many of one user's refusals the log holds. It keeps a flood of them from filling the log.
	maxRefusalsInLog = 64
	// maxRefusalText limits the reason and the message in the entry of a refusal.
	maxRefusalText = 256
)

// copyHistory keeps the history stream up to date. A failure does not end the term: the entries wait in the log.
func (l *leader) copyHistory(ctx context.Context) error {
	warned := false
	return store.Persist(ctx, func() error {
		return journal.CopyHistory(ctx, l.JS, func(sequence uint64) {
			warned = warned && sequence <= l.historyCopied.Load()
			l.historyCopied.Store(sequence)
		})
	}, func(err error) {
		if !warned {
			l.Log.Warn().Err(err).Msg("cannot copy to the history; its entries wait in the log, and no run is affected")
		}
		warned = true
	})
}

// recordRefusedRequest stores the entry for a request, if err is a final refusal. A request that is unconfirmed or
// unavailable has no entry, because its client sends it again.
func (l *leader) recordRefusedRequest(ctx context.Context, v verb, body []byte, from origin, err error) {
	refusal, refused := errors.AsType[*api.Error](err)
	if !refused || l.Leads == nil || refusal.Code == api.CodeUnconfirmed || refusal.Code == api.CodeUnavailable {
		return
	}
	entry := refusedEntry(v, body, from, err)
	_ = l.tell(ctx, func() error { return l.recordRefusal(ctx, entry) }) // if the term ends, the request is still refused
}

// refusedEntry describes a command whose outcome is a refusal.
func refusedEntry(v verb, body []byte, from origin, outcome error) api.HistoryEntry {
	refusal, _ := errors.AsType[*api.Error](outcome)
	_, isNotOwner := errors.AsType[notOwner](outcome)
	// Viewers read the history, and these refusals may quote a plan, a variable or whatever else the body holds.
	mayQuote := v.name() == api.VerbRun || v.name() == api.VerbRetry || refusal.Code == api.CodeBadRequest
	short := func(text string) string { return api.Clip(printable.Line(text), maxRefusalText) }
	named := readEnvelope(body)
	entry := api.HistoryEntry{Command: *from.command(v.name(), short(named.Reason)), Now: named.Now}
	entry.Refused = &api.Error{Code: refusal.Code}
	if isNotOwner || !mayQuote {
		entry.Refused.Message = short(refusal.Message)
	}
	if run := cmp.Or(named.Run, named.ID); api.CheckToken(run) == nil {
		entry.Run = run
	}
	if api.CheckToken(named.Stage) == nil {
		entry.Stage = named.Stage
	}
	return entry
}

// recordRefusal adds a refusal to the next commit. If the log holds too many of the user's refusals that are not copied
// yet, the refusal goes only to the coordinator's own log.
func (l *leader) recordRefusal(ctx context.Context, entry api.HistoryEntry) error {
	inLog := l.refusalsInLog[entry.By]
	if copied := l.historyCopied.Load(); len(inLog) >= maxRefusalsInLog && inLog[0] <= copied {
		if err := errors.Join(l.journal.PurgeHistory(ctx, copied), l.journal.PurgeCursors(ctx)); err != nil {
			return err
		}
		inLog = slices.DeleteFunc(inLog, func(sequence uint64) bool { return sequence <= copied })
	}
	if len(inLog) >= maxRefusalsInLog || l.journal.BatchFull() {
		l.Log.Warn().Str("by", entry.By).Str("verb", entry.Verb).Str("run", entry.Run).Str("code", entry.Refused.Code).
			Msg("too many refusals are waiting for the history, so this one is left out")
	} else {
		entry.Time = l.Clock.Now().UTC()
		l.journal.AddHistory(entry)
		inLog = append(inLog, l.journal.Last()+1)
	}
	l.refusalsInLog[entry.By] = inLog
	return nil
}
