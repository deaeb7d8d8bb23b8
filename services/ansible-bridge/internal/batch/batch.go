// Package batch gathers the targets that are ready for the same playbook, and starts one Ansible process for them.
//
// A batch gathers members until a process is free. It then checks their names against the inventory, and makes a record.
// Each member notes the record's id in the run's log, and confirms that. Only then does the process start.
package batch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/site"
)

const (
	// A batch of no fixed size is gathered when no target has joined for quietTime, or at the latest after maxGatherTime.
	quietTime     = 250 * time.Millisecond
	maxGatherTime = 2 * time.Second
	// maxCohortTime is how long a batch of a fixed size waits for its next member.
	maxCohortTime = 10 * time.Minute
)

// The errors with which a batch turns a member away. Any other error means that Ansible could not be asked or started.
var (
	ErrUnknownHost = errors.New("the host is not in Ansible's inventory")
	ErrIncomplete  = errors.New("some of the targets that must run together did not arrive, so nothing was run")
	ErrDissolved   = errors.New("one of the targets that must run together has left")
)

// Queue holds the batches of one worker. Its times are real times, as those of a process are.
type Queue struct {
	ctx       context.Context
	site      *site.Site
	store     record.Store
	limit     int
	wake      func(target string)
	inventory inventory

	mu       sync.Mutex
	open     []*batch                   // the batches that take new members, the oldest first
	starting int                        // the batches that have been given a process, and have not started it yet
	running  map[string]map[string]bool // by record id, the targets to wake when the process ends
}

// NewQueue returns a queue that runs at most limit processes at once, until ctx ends. It calls wake when a target has news.
func NewQueue(ctx context.Context, s *site.Site, store record.Store, limit int, wake func(target string)) *Queue {
	return &Queue{ctx: ctx, site: s, store: store, limit: limit, wake: wake, running: map[string]map[string]bool{}}
}

// Request is a target's wish to run a job.
type Request struct {
	Target string
	Job    record.Job
	// Key is equal for requests that may share a process. Their jobs must be equal.
	Key string
	// Size, unless it is 0, is the number of targets that must all be in the process.
	Size int
	// TimeLeft is what remains of the target's timeout. It does not shrink while the target waits in a batch.
	TimeLeft time.Duration
}

// mayJoin tells whether the request may share a process with another. One target's timeout ends the process for all, so
// targets that need not run together must have about the same time left.
func (r Request) mayJoin(other Request) bool {
	return r.Key == other.Key && (r.Size > 0 || (r.TimeLeft-other.TimeLeft).Abs() <= time.Second+other.TimeLeft/20)
}

type batch struct {
	Request         // of the first member
	members         map[string]*Member
	created, joined time.Time
	gathered        bool
	lostMember      bool
}

// Member is a target in a batch.
type Member struct {
	q      *Queue
	batch  *batch
	target string
	status Status
}

// Status says how far a member has come.
type Status struct {
	// Missing counts the members that a batch of a fixed size is still waiting for.
	Missing int
	// Record is set once the batch has a record. The member must then note the record's id, and call Confirm.
	Record             record.Record
	Confirmed, Started bool
	// Err is set if the batch has turned the member away.
	Err error
}

// Join adds a target to a batch. The target leaves when ctx ends.
func (q *Queue) Join(ctx context.Context, r Request) *Member {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.open, func(b *batch) bool { return r.mayJoin(b.Request) })
	if i < 0 {
		i = len(q.open)
		q.open = append(q.open, &batch{Request: r, members: map[string]*Member{}, created: time.Now()})
		go q.launch(q.open[i])
	}
	m := &Member{q: q, batch: q.open[i], target: r.Target}
	m.batch.members[r.Target], m.batch.joined = m, time.Now()
	context.AfterFunc(ctx, func() { m.Leave() })
	return m
}

// Status returns the member's status.
func (m *Member) Status() Status {
	m.q.mu.Lock()
	defer m.q.mu.Unlock()
	status := m.status
	if !m.batch.gathered {
		status.Missing = max(m.batch.Size-len(m.batch.members), 0)
	}
	return status
}

// Confirm says that the process may start with this member.
func (m *Member) Confirm() {
	m.q.mu.Lock()
	defer m.q.mu.Unlock()
	m.status.Confirmed = true
}

// Leave takes the member out of its batch, unless the process has started. It returns the final status.
func (m *Member) Leave() Status {
	m.q.mu.Lock()
	defer m.q.mu.Unlock()
	if b := m.batch; b.members[m.target] == m && !m.status.Started {
		delete(b.members, m.target)
		b.lostMember = b.lostMember || !slices.Contains(m.q.open, b)
	}
	return m.status
}

// Watch counts a process against the limit until it ends, and then wakes the target. Call it for each running process that
// a try follows, since an earlier worker may have started that process.
func (q *Queue) Watch(r record.Record, target string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watch(r)[target] = true
}

func (q *Queue) watch(r record.Record) (targets map[string]bool) {
	if q.running[r.ID] == nil {
		q.running[r.ID] = map[string]bool{}
		go q.await(func() bool {
			if running, err := r.IsRunning(); running || err != nil {
				return false
			}
			for target := range q.running[r.ID] {
				q.wake(target)
			}
			delete(q.running, r.ID)
			return true
		})
	}
	return q.running[r.ID]
}

// await calls done, with q.mu held, until it returns true. It returns false if the queue's context ends first.
func (q *Queue) await(done func() bool) bool {
	ticker := time.NewTicker(record.PollInterval)
	defer ticker.Stop()
	for !q.locked(done) {
		select {
		case <-ticker.C:
		case <-q.ctx.Done():
			return false
		}
	}
	return true
}

func (q *Queue) locked(f func() bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return f()
}

// tell changes the status of each member of a batch. A member whose status then has an error is turned away. The caller
// must hold q.mu.
func (q *Queue) tell(b *batch, change func(m *Member)) {
	for target, m := range b.members {
		if change(m); m.status.Err != nil {
			delete(b.members, target)
		}
		q.wake(target)
	}
}

func (b *batch) targets() []string { return slices.Sorted(maps.Keys(b.members)) }
