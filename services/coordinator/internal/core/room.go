package core

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// Room returns how many more bytes of log the run needs to finish, assuming terse records.
func (r *Run) Room() int64 {
	const summary, perStage, perAfter, perRollout, perApproval = 64 << 10, 4 << 10, 70, 64 << 10, 4 << 10
	room, works := r.room+summary, 0
	for _, s := range r.stages {
		room += int64(perStage + perAfter*len(s.After))
		works += len(s.works)
		if s.hasRollout() {
			room += perRollout
		}
		if s.Approval.Asks() {
			room += int64(perApproval * (1 + len(s.batches) - s.batch))
		}
	}
	return room + int64(min(works, maxFailuresListed)*api.MaxOutputs) // the summary lists failures with their outputs
}

// RoomFor returns how many more bytes of log the run would need if a retry reopened these works.
func (r *Run) RoomFor(refs []Ref) (room int64) {
	for _, ref := range refs {
		if w, err := r.find(ref); err == nil {
			room += w.cost
		}
	}
	return room
}

// logCost returns the bytes of log to reserve for the work. Each try takes two records and two task updates, with
// their subjects and headers. Even a terse record keeps the outputs that later stages need.
func (w *work) logCost() int64 {
	const fixed, perUnapplied = 3 << 10, 200
	names := len(w.target.Name) + len(w.stage.Name) + len(w.run.id)
	perTry := fixed + 8*names + len(w.target.Parent)
	if w.stage.hasWorker() {
		perTry += len(w.target.inputKeys()) * maxInput
	} else if w.stage.isEventWait() {
		perTry += maxSignalRecords * 3 * names // an event.wait has signal records instead of task updates
	}
	if len(w.stage.usedOutputs) > 0 {
		perTry += api.MaxOutputs
	}
	if len(w.stage.usedOutputs) > 0 && w.stage.isEventWait() {
		perTry += maxSignalRecords * api.MaxOutputs
	}
	payload := len(w.stage.action.Inputs)*maxInput + w.valuesCost()
	if w.run.start.Check {
		payload += min(w.stage.index, maxUnapplied) * (names + perUnapplied)
	}
	for _, layer := range w.params() {
		payload += min(len(layer), InlineParams)
	}
	if w.stage.action.Effect != action.Waits {
		payload *= 2 // a try that may write can store notes, and then its task is sent again
	}
	return int64(perTry+payload) * int64(1+w.stage.Retries)
}
