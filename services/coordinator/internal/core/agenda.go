package core

import (
	"container/heap"
	"time"
)

// agenda says which works are worth examining. Work that cannot go on waits in the line of whatever holds it up, and
// is queued when that changes. Examining a work too often does no harm, so none of this is stored.
type agenda struct {
	queue []*work
	freed []*slot

	delays  alarms // between tries
	signals alarms // the deadlines of event.wait
	answers alarms // the deadlines of the workers' tries
}

type line []*work

func (l *line) join(w *work) { *l = append(*l, w) }

func (l *line) wake() {
	for _, w := range *l {
		w.run.queue = append(w.run.queue, w)
	}
	*l = nil
}

// slot is one concurrency window. Its line moves only as far as there is room.
type slot struct {
	max, used int
	waiting   line
}

func (a *agenda) pop() (w *work) {
	for ; len(a.freed) > 0; a.freed = a.freed[1:] {
		if s := a.freed[0]; s.used < s.max && len(s.waiting) > 0 {
			w, s.waiting = s.waiting[0], s.waiting[1:]
			return w
		}
	}
	if len(a.queue) > 0 {
		w, a.queue = a.queue[0], a.queue[1:]
	}
	return w
}

// alarm belongs to one moment in a work's life, which the open try and the time identify.
type alarm struct {
	at   time.Time
	work *work
	task string
}

// alarmTime is the deadline of the open try or, between tries, the start of the next.
func (w *work) alarmTime() time.Time {
	if w.task != "" {
		return w.deadline
	}
	return w.again
}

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

func (a *alarms) set(w *work) { heap.Push(a, alarm{w.alarmTime(), w, w.task}) }

// first returns the earliest alarm whose work has not moved on, or the zero alarm.
func (a *alarms) first() alarm {
	for ; len(*a) > 0; heap.Pop(a) {
		if top := (*a)[0]; top.task == top.work.task && top.at.Equal(top.work.alarmTime()) {
			return top
		}
	}
	return alarm{}
}

// due returns a work whose alarm is at or before now. The alarm lapses when the work moves on.
func (a *alarms) due(now time.Time) *work {
	if top := a.first(); !top.at.After(now) {
		return top.work
	}
	return nil
}
