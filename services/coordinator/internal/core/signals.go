package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxSignalRecords bounds how often one try's answer is recorded as it changes between yes and no.
const maxSignalRecords = 4

const misheard = "passed over an event: "

// workSignals is what an event.wait has been told since its last try ended.
//
// A sender that keeps changing its answer must not fill the log. So after maxSignalRecords, the latest answer is kept only
// here and in the stream of events. A new leader reads it back from that stream; see Reread.
type workSignals struct {
	signal        *api.Result
	signalRecords int
	// lastRecorded is the sequence of the last event that was recorded, once later ones no longer are.
	lastRecorded uint64
}

// Signal returns the records that note a custom event for each event.wait that it concerns. A work keeps the latest
// until its next try, so the event may come before the stage does, or before a retry.
// sequence is the event's place in its stream.
func (r *Run) Signal(m Moment, sequence uint64, event, name string, signal api.Signal) (records []*Record) {
	r.Reread(m, sequence, event, name, signal)
	result := signalResult(m, signal)
	for _, w := range r.awaiting(sequence, event, name) {
		known := w.result // a refusal that has failed the work must not also fail its retry
		if w.signal != nil {
			known = *w.signal
		}
		if w.lastRecorded == 0 && w.isMeantBy(signal) && known.Status != result.Status {
			rec := r.record(api.KindSignal, m.Now, w)
			rec.Result = &result
			if w.signalRecords+1 >= maxSignalRecords {
				rec.Event = sequence
			}
			records = append(records, rec)
		}
	}
	return records
}

// Reread gives a custom event to the works whose answers are no longer recorded.
func (r *Run) Reread(m Moment, sequence uint64, event, name string, signal api.Signal) {
	for _, w := range r.awaiting(sequence, event, name) {
		if w.lastRecorded != 0 && sequence > w.lastRecorded && w.isMeantBy(signal) {
			w.signal = new(signalResult(m, signal))
		}
	}
}

// RereadAfter returns the sequence after which a run that has been replayed needs Reread, or 0 if it needs none.
func (r *Run) RereadAfter() (after uint64) {
	for _, s := range r.stages {
		for _, w := range s.works {
			if w.lastRecorded != 0 && (after == 0 || w.lastRecorded < after) {
				after = w.lastRecorded
			}
		}
	}
	return after
}

func signalResult(m Moment, signal api.Signal) api.Result {
	result := api.Result{Status: api.Succeeded, Message: signal.Message}
	if signal.OK != nil && !*signal.OK {
		result.Status, result.Reason = api.Failed, api.ReasonSignalled
		result.Message = cmp.Or(result.Message, `the event said {"ok": false}`)
	}
	return trim(result, m.Terse)
}

func (w *work) isMeantBy(signal api.Signal) bool {
	return cmp.Or(signal.Run, w.run.id) == w.run.id && cmp.Or(signal.Stage, w.stage.Name) == w.stage.Name
}

// Misheard returns the notes that tell of a custom event whose body could not be read. A work notes only the first.
func (r *Run) Misheard(m Moment, sequence uint64, event, name string, why error) (records []*Record) {
	for _, w := range r.awaiting(sequence, event, name) {
		if w.done() || strings.HasPrefix(w.result.Message, misheard) {
			continue
		}
		if rec := r.note(w, m, misheard+why.Error()); rec != nil {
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

// SignalFilter returns the narrowest subject that matches every event the run waits for, or "" if it waits for none.
func (r *Run) SignalFilter() string {
	var event, name string
	widen := func(common *string, value, wildcard string) {
		if *common = cmp.Or(*common, value); *common != value {
			*common = wildcard
		}
	}
	for _, s := range r.stages {
		for i := 0; !s.hasWorker() && i < len(s.works); i++ {
			widen(&event, s.works[i].event(), "*")
			widen(&name, s.works[i].target.Name, ">")
		}
	}
	if event == "" {
		return ""
	}
	return api.EventSubject(api.NounCustom, event, name)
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
