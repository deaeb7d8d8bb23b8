package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxSignalRecords limits how many changes between ok and not ok one try writes to the log.
const maxSignalRecords = 4

// unreadablePrefix starts the note about a custom event whose body cannot be read.
const unreadablePrefix = "ignored an unreadable event: "

// A signal is a custom event that says ok or not ok. workSignals holds the one that a target's `event.wait` stage has
// received since its last try ended.
//
// Each change of the signal gets a record in the run's log, but only maxSignalRecords times in a try, so that a sender
// cannot fill the log. Later changes only update this struct. After a restart, Reread recovers them from the events.
type workSignals struct {
	signal        *api.Result
	signalRecords int
	// lastRecorded is 0 until maxSignalRecords is reached. Then it is the sequence of the last event that got a record.
	lastRecorded uint64
}

// Signal returns a record for each event.wait that a custom event applies to. A work keeps the latest signal until a try
// uses it, so the event may arrive before the stage starts or before a retry. sequence is the event's position in its
// stream, and name is the target.
func (r *Run) Signal(m Moment, sequence uint64, event, name string, signal api.Signal) (records []*Record) {
	r.Reread(m, sequence, event, name, signal)
	for _, w := range r.awaiting(sequence, event, name) {
		result := w.signalResult(m, signal)
		known := w.result // a repeat of the "not ok" that failed the work must not also fail its retry
		if w.signal != nil {
			known = *w.signal
		}
		if w.lastRecorded == 0 && w.matches(signal) && known.Status != result.Status {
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

// Reread passes a custom event to the works that have reached maxSignalRecords. It changes them without a record.
func (r *Run) Reread(m Moment, sequence uint64, event, name string, signal api.Signal) {
	for _, w := range r.awaiting(sequence, event, name) {
		if w.lastRecorded != 0 && sequence > w.lastRecorded && w.matches(signal) {
			w.signal = new(w.signalResult(m, signal))
		}
	}
}

// RereadAfter says where to start after a replay: pass Reread each custom event after the returned sequence. It returns
// 0 if no work has reached maxSignalRecords.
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

func (w *work) signalResult(m Moment, signal api.Signal) api.Result {
	result := api.Result{Status: api.Succeeded, Message: signal.Message, Outputs: signal.Outputs}
	if m.Terse {
		result.Outputs = w.neededOutputs(result.Outputs)
	}
	if signal.OK != nil && !*signal.OK {
		result.Status, result.Reason = api.Failed, api.ReasonSignalled
		result.Message = cmp.Or(result.Message, `the event said {"ok": false}`)
	}
	return trim(result, m.Terse)
}

// matches tells whether a signal applies to this work. A signal can be limited to one run or one stage.
func (w *work) matches(signal api.Signal) bool {
	return cmp.Or(signal.Run, w.run.id) == w.run.id && cmp.Or(signal.Stage, w.stage.Name) == w.stage.Name
}

// UnreadableSignal returns the notes that report a custom event whose body could not be read. Each work gets a note only
// for the first such event.
func (r *Run) UnreadableSignal(m Moment, sequence uint64, event, name string, why error) (records []*Record) {
	for _, w := range r.awaiting(sequence, event, name) {
		if w.done() || strings.HasPrefix(w.result.Message, unreadablePrefix) {
			continue
		}
		if rec := r.note(w, m, unreadablePrefix+why.Error()); rec != nil {
			records = append(records, rec)
		}
	}
	return records
}

// awaiting returns the event.wait works that could use an event, now or after a retry.
func (r *Run) awaiting(sequence uint64, event, name string) (works []*work) {
	if t := r.byName[name]; t != nil && sequence > r.start.Events {
		for _, w := range t.works {
			over := w.result.Status == api.Succeeded || w.result.Status == api.Ignored
			if w.stage.isEventWait() && !over && w.event() == event {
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
		*common = cmp.Or(*common, value)
		if *common != value {
			*common = wildcard
		}
	}
	for _, s := range r.stages {
		if !s.isEventWait() {
			continue
		}
		for _, w := range s.works {
			widen(&event, w.event(), "*")
			widen(&name, w.target.Name, ">")
		}
	}
	if event == "" {
		return ""
	}
	return api.EventSubject(api.NounCustom, event, name)
}

// signalled returns the record that ends the open try of an event.wait, if its signal has arrived or the run is a check.
func (r *Run) signalled(w *work, m Moment) *Record {
	switch {
	case w.stage.hasWorker() || w.taskID == "":
		return nil
	case r.start.Check:
		message := "would wait for " + w.signalSubject()
		return r.ended(w, m.Now, api.Result{Status: api.Succeeded, Reason: api.ReasonUnchecked, Message: message})
	case w.signal != nil:
		return r.endTry(w, m, m.Now, *w.signal)
	}
	return nil
}

// event returns the name of the custom event that an event.wait waits for.
func (w *work) event() (event string) {
	_ = json.Unmarshal(w.target.Params(w.stage.Stage)["event"], &event) // the plan was validated
	return event
}

func (w *work) signalSubject() string {
	return api.EventSubject(api.NounCustom, w.event(), w.target.Name)
}

// signalCommand returns a shell command that ends this wait and no other. The flag -J makes nats fail if the event is
// not stored.
func (w *work) signalCommand() string {
	body := fmt.Sprintf(`"run": %q`, w.run.id)
	sameEvent := func(other *work) bool { return other != w && other.stage.isEventWait() && other.event() == w.event() }
	if slices.ContainsFunc(w.target.works, sameEvent) {
		body += fmt.Sprintf(`, "stage": %q`, w.stage.Name)
	}
	return fmt.Sprintf("nats pub -J %s '{%s}'", w.signalSubject(), body)
}
