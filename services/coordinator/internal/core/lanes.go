package core

import (
	"cmp"
	"container/heap"
	"slices"
)

// lane holds the works of a stage that are ready to start and need the same windows. Only its first work can start next.
// So when a slot becomes free, the run looks at one lane and not at every waiting target.
//
// A lane that has works is in one heap: the stage's candidates, or the parked lanes of a window that was full.
// Like the rest of the agenda, lanes are not stored.
type lane struct {
	windows []*window // the smallest group first
	works   ranked
	// rank is that of the first work when the lane was last placed. That work may have left the lane since.
	rank  int
	in    *lanes // the heap that holds the lane, or nil
	index int    // the position in that heap
	// wokenBy is the window that moved the lane to the candidates, until the lane has been looked at.
	wokenBy *window
}

// addLanes gives each of the stage's works its rank and its lane. Targets that failed before go first.
func (s *stage) addLanes() {
	// A lane is found by following the work's windows from the lane that has none.
	type step struct {
		from *lane
		by   *window
	}
	root, next := &lane{}, map[step]*lane{}
	for i, w := range s.ordered {
		w.rank, w.lane = i, root
		if w.failedBefore || w.isOutOfService() {
			w.rank -= len(s.ordered)
		}
		for _, by := range w.windows {
			if by.key == maxUnavailable && w.isDown() { // it holds that slot already
				continue
			}
			if next[step{w.lane, by}] == nil {
				windows := append(slices.Clone(w.lane.windows), by)
				slices.SortStableFunc(windows, func(a, b *window) int { return cmp.Compare(len(a.works), len(b.works)) })
				next[step{w.lane, by}] = &lane{windows: windows}
			}
			w.lane = next[step{w.lane, by}]
		}
	}
}

// joinLane queues a work that waits only for its turn to start.
func (w *work) joinLane() {
	if w.inLane {
		return
	}
	w.inLane = true
	w.stage.queued++
	l := w.lane
	heap.Push(&l.works, w)
	if l.in == nil || w.rank < l.rank {
		l.moveTo(&w.stage.candidates)
	}
}

// leaveLane takes a work out of its lane, if it is in one. The lane drops the work when it reaches the front.
func (w *work) leaveLane() {
	if w.inLane {
		w.inLane = false
		w.stage.queued--
	}
}

// dropFirst removes the lane's first work at once, for a work that may join the lane again.
func (l *lane) dropFirst() { heap.Pop(&l.works).(*work).leaveLane() }

// firstInLine returns the best-ranked work for which every window has room, or nil.
func (s *stage) firstInLine() *work {
	for len(s.candidates) > 0 {
		l := s.candidates[0]
		if window := l.wokenBy; window != nil {
			l.wokenBy = nil
			s.wakeLane(window) // l may not take the slot, or the window may have several
			continue
		}
		if len(l.works) == 0 || !l.works[0].inLane || l.works[0].rank != l.rank {
			l.moveTo(&s.candidates)
			continue
		}
		i := slices.IndexFunc(l.windows, (*window).isFull)
		if i < 0 {
			return l.works[0]
		}
		l.moveTo(&l.windows[i].parked)
	}
	return nil
}

// wakeLane makes a candidate of the best lane that waits for a window, if the window has room.
func (s *stage) wakeLane(window *window) {
	if !window.isFull() && len(window.parked) > 0 {
		l := heap.Pop(&window.parked).(*lane)
		l.wokenBy, l.in = window, &s.candidates
		heap.Push(l.in, l)
	}
}

// moveTo places the lane in a heap, by the rank of its first work. A lane without works is placed in no heap.
func (l *lane) moveTo(to *lanes) {
	if l.in != nil {
		heap.Remove(l.in, l.index)
		l.in = nil
	}
	for len(l.works) > 0 && !l.works[0].inLane {
		heap.Pop(&l.works)
	}
	if len(l.works) > 0 {
		l.rank, l.in = l.works[0].rank, to
		heap.Push(to, l)
	}
}

// ranked is a heap of works, with the lowest rank on top.
type ranked []*work

func (h ranked) Len() int           { return len(h) }
func (h ranked) Less(i, j int) bool { return h[i].rank < h[j].rank }
func (h ranked) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *ranked) Push(x any)        { *h = append(*h, x.(*work)) }

func (h *ranked) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// lanes is a heap of lanes, with the lowest rank on top.
type lanes []*lane

func (h lanes) Len() int           { return len(h) }
func (h lanes) Less(i, j int) bool { return h[i].rank < h[j].rank }

func (h lanes) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *lanes) Push(x any) {
	x.(*lane).index = len(*h)
	*h = append(*h, x.(*lane))
}

func (h *lanes) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
