package api

import "time"

// The parts of a block, which are also its keys in a plan.
const (
	PartStages   = "stages"   // run in order, until one fails
	PartRollback = "rollback" // run after a failure in PartStages
	PartAlways   = "always"   // run last, for every target that entered the block
)

// Rollout shows how targets move through a block, or through a plain stage that has max_unavailable, soak or only_during.
type Rollout struct {
	// Stage is the name of the block or stage.
	Stage string `json:"stage"`
	// Inside lists the first 50 targets that are inside now. InsideCount counts all of them.
	Inside      []Inside `json:"inside,omitempty"`
	InsideCount int      `json:"inside_count"`
	// MostInside is the largest number of targets that have been inside at once.
	MostInside int `json:"most_inside"`
	// Waiting counts the targets that have not entered yet. FirstWaiting names the first 10 of them.
	Waiting      int      `json:"waiting"`
	FirstWaiting []string `json:"first_waiting,omitempty"`
	// Batch is the number of the current batch, from 1 to Batches. Both are left out if the stage has no serial.
	Batch   int `json:"batch,omitempty"`
	Batches int `json:"batches,omitempty"`
	// Next says when the next target can enter, such as "when a slot is free". It is empty if no more targets will enter.
	// NextAt is set if only the clock holds the targets back, because of soak or only_during.
	Next   string    `json:"next,omitempty"`
	NextAt time.Time `json:"next_at,omitzero"`
	// Windows has an entry for each window, and for each group of a window with `per`. Of more than 100, it keeps those in
	// use first. MoreWindows counts the entries that are left out.
	Windows     []Window `json:"windows,omitempty"`
	MoreWindows int      `json:"more_windows,omitempty"`
	// Started is when the first target entered in this run. Finished is when the last target left, once all have.
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
}

// Inside is a target that is inside a block.
type Inside struct {
	Name string `json:"name"`
	// Stage is the inner stage that the target is in. It is empty for a plain stage.
	Stage string `json:"stage,omitempty"`
}

// Window shows who holds the slots of one window.
type Window struct {
	// Key is max_unavailable or concurrency.
	Key string `json:"key"`
	// Scope names the group, such as "rack r2". It is empty for a window over all of the stage's targets.
	Scope string `json:"scope,omitempty"`
	Max   int    `json:"max"`
	// Inside are the targets that hold a slot because they are inside. Down are the targets that hold a slot because they
	// failed, were stopped halfway, or were lost in an earlier stage.
	Inside Names `json:"inside"`
	Down   Names `json:"down"`
	// MostInside is the largest number of the group's targets that have been inside at once.
	MostInside int `json:"most_inside"`
}
