package core

import (
	"container/heap"
	"time"
)

// agenda tracks which works Next must examine. A blocked work joins the wait list of whatever blocks it, and is queued
// again when that changes. Examining a work too often does no harm, so the agenda is not stored.
type agenda struct {
	queue []*work

	retryAlarms  alarms // when the next try is due, for works between tries
	eventAlarms  alarms // the deadlines of event.wait tries
	workerAlarms alarms // the deadlines of the workers' tries
}

// waitList holds the works that are blocked by the same thing.
type waitList []*work

func (l *waitList) join(w *work) { *l = append(*l, w) }

// wake empties the list, and puts each work on its run's queue.
func (l *waitList) wake() {
	for _, w := range *l {
		w.run.queue = append(w.run.queue, w)
	}
	*l = nil
}

// pop returns the next work to examine, or nil.
func (a *agenda) pop() (w *work) {
	if len(a.queue) > 0 {
		w, a.queue = a.queue[0], a.queue[1:]
	}
	return w
}

// alarm is a time at which a work needs a decision. An alarm is stale once the work's open try or alarmTime has changed.
type alarm struct {
	at     time.Time
	work   *work
	taskID string
}

// alarmTime is the deadline of the open try or, between tries, the start of the next.
func (w *work) alarmTime() time.Time {
	switch {
	case w.activity == nil:
		return time.Time{}
	case w.taskID != "":
		return w.tryDeadline
	}
	return w.nextTryAt
}

// alarms is a heap, with the earliest alarm on top.
type alarms []alarm

func (a alarms) Len() int           { return len(a) }
func (a alarms) Less(i, j int) bool { return a[i].at.Before(a[j].at) }
func (a alarms) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *alarms) Push(x any)        { *a = append(*a, x.(alarm)) }

func (a *alarms) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (a *alarms) set(w *work) { heap.Push(a, alarm{w.alarmTime(), w, w.taskID}) }

// first drops stale alarms from the top, and returns the earliest alarm. It returns the zero alarm if none is left.
func (a *alarms) first() alarm {
	for ; len(*a) > 0; heap.Pop(a) {
		if top := (*a)[0]; top.taskID == top.work.taskID && top.at.Equal(top.work.alarmTime()) {
			return top
		}
	}
	return alarm{}
}

// due returns a work whose alarm is at or before now, or nil. The alarm stays in the heap until it is stale.
func (a *alarms) due(now time.Time) *work {
	if top := a.first(); !top.at.After(now) {
		return top.work
	}
	return nil
}
