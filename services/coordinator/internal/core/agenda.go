package core

import (
	"container/heap"
	"slices"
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

// alarm belongs to one moment in a work's life, which the open try and the time of the next one identify.
type alarm struct {
	at    time.Time
	work  *work
	task  string
	again time.Time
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

func (a *alarms) set(at time.Time, w *work) { heap.Push(a, alarm{at, w, w.task, w.again}) }

// first returns the earliest alarm whose work has not moved on, or the zero alarm.
func (a *alarms) first() alarm {
	for ; len(*a) > 0; heap.Pop(a) {
		if top := (*a)[0]; top.task == top.work.task && top.again.Equal(top.work.again) {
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

// Locks lets one piece of work change a target at a time, across runs. The zero value is ready to use.
type Locks struct {
	// A target has several holders only while the runs are replayed one by one, each through its own past.
	holders map[string][]*work
	waiting map[string]*line
}

func (l *Locks) take(w *work) {
	if l.holders == nil {
		l.holders, l.waiting = map[string][]*work{}, map[string]*line{}
	}
	l.holders[w.target.Name] = append(l.holders[w.target.Name], w)
}

// holder returns the work that holds w's target, if any does, and puts w in line behind it.
func (l *Locks) holder(w *work) *work {
	name := w.target.Name
	if len(l.holders[name]) == 0 {
		return nil
	}
	if l.waiting[name] == nil {
		l.waiting[name] = new(line)
	}
	l.waiting[name].join(w)
	return l.holders[name][0]
}

func (l *Locks) release(w *work) {
	name := w.target.Name
	i := slices.Index(l.holders[name], w)
	if i < 0 {
		return
	}
	if l.holders[name] = slices.Delete(l.holders[name], i, i+1); len(l.holders[name]) == 0 {
		delete(l.holders, name)
	}
	if waiting := l.waiting[name]; waiting != nil {
		waiting.wake()
		delete(l.waiting, name)
	}
}
