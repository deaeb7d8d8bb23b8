package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/muster-fleet/muster/pkg/api"
)

// Signal returns the records that note a custom event for each event.wait that it concerns. A work keeps the latest
// until its next try, so the event may come before the stage does, or before a retry.
// sequence is the event's place in its stream.
func (r *Run) Signal(m Moment, sequence uint64, event, name string, signal api.Signal) (records []*Record) {
	result := api.Result{Status: api.Succeeded, Message: signal.Message}
	if signal.OK != nil && !*signal.OK {
		result.Status, result.Reason = api.Failed, api.ReasonSignalled
		result.Message = cmp.Or(result.Message, `the event said {"ok": false}`)
	}
	for _, w := range r.awaiting(sequence, event, name) {
		known := w.result // a refusal that has failed the work must not also fail its retry
		if w.signal != nil {
			known = *w.signal
		}
		isMeant := cmp.Or(signal.Run, r.id) == r.id && cmp.Or(signal.Stage, w.stage.Name) == w.stage.Name
		if isMeant && known.Status != result.Status {
			rec := r.record(api.KindSignal, m.Now, w)
			rec.Result = new(trim(result, m.Terse))
			records = append(records, rec)
		}
	}
	return records
}

// Misheard returns the notes that tell of a custom event whose body could not be read.
func (r *Run) Misheard(m Moment, sequence uint64, event, name string, why error) (records []*Record) {
	for _, w := range r.awaiting(sequence, event, name) {
		if rec := r.note(w, m, "passed over an event: "+why.Error()); rec != nil && !w.done() {
			records = append(records, rec)
		}
	}
	return records
}

// awaiting returns the works that an event could serve, now or after a retry.
func (r *Run) awaiting(sequence uint64, event, name string) (works []*work) {
	if t := r.byName[name]; t != nil && sequence > r.start.Events {
		for _, w := range t.works {
			over := w.result.Status == api.Succeeded || w.result.Status == api.Ignored
			if !w.stage.hasWorker() && !over && w.event() == event {
				works = append(works, w)
			}
		}
	}
	return works
}

// TakesSignals tells whether the run has an event.wait.
func (r *Run) TakesSignals() bool {
	return slices.ContainsFunc(r.stages, func(s *stage) bool { return !s.hasWorker() })
}

// signalled ends the open try of an event.wait, if it can.
func (r *Run) signalled(w *work, m Moment) *Record {
	switch {
	case w.stage.hasWorker() || w.task == "":
		return nil
	case r.start.Check:
		return r.ended(w, m.Now, api.Result{Status: api.Succeeded, Message: "would wait for " + w.signalSubject()})
	case w.signal != nil:
		return r.conclude(w, m, m.Now, *w.signal)
	}
	return nil
}

func (w *work) event() (event string) {
	raw, own := w.target.With[w.stage.Name]["event"]
	if !own {
		raw = w.stage.With["event"]
	}
	_ = json.Unmarshal(raw, &event) // the plan was validated
	return event
}

func (w *work) signalSubject() string {
	return api.EventSubject(api.NounCustom, w.event(), w.target.Name)
}

// signalCommand returns the command that ends this wait and no other. With -J it fails if the event is not stored.
func (w *work) signalCommand() string {
	body := fmt.Sprintf(`"run": %q`, w.run.id)
	sameEvent := func(other *work) bool { return other != w && !other.stage.hasWorker() && other.event() == w.event() }
	if slices.ContainsFunc(w.target.works, sameEvent) {
		body += fmt.Sprintf(`, "stage": %q`, w.stage.Name)
	}
	return fmt.Sprintf("nats pub -J %s '{%s}'", w.signalSubject(), body)
}
