package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/services/ansible-bridge/internal/record"
)

const (
	// inventoryTimeout limits a listing of the inventory, and inventoryLifetime is how long the listing is used.
	inventoryTimeout  = 5 * time.Minute
	inventoryLifetime = time.Minute
)

// launch takes a batch from its first member to the start of its process.
func (q *Queue) launch(b *batch) {
	var targets []string
	if !q.await(func() (closed bool) {
		targets, closed = q.close(b)
		return closed
	}) || len(targets) == 0 {
		return
	}
	err := q.start(b, targets)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.starting--
	if err != nil {
		q.tell(b, func(m *Member) { m.status.Err = err })
	}
}

// close stops the gathering if the batch's turn has come, or if it never will. Only in the first case does it return
// targets, and count the batch as starting. The caller must hold q.mu.
func (q *Queue) close(b *batch) (targets []string, closed bool) {
	b.gathered = len(b.members) >= b.Size
	if b.Size == 0 {
		b.gathered = time.Since(b.joined) > quietTime || time.Since(b.created) > maxGatherTime
	}
	isFirst := b.gathered && q.open[slices.IndexFunc(q.open, func(other *batch) bool { return other.gathered })] == b
	switch {
	case len(b.members) == 0:
	case !b.gathered && time.Since(b.joined) > maxCohortTime:
		q.tell(b, func(m *Member) { m.status.Err = ErrIncomplete })
	case isFirst && q.starting+len(q.running) < q.limit:
		q.starting++
		targets = b.targets()
	default:
		return nil, false
	}
	q.open = slices.DeleteFunc(q.open, func(other *batch) bool { return other == b })
	return targets, true
}

func (q *Queue) start(b *batch, targets []string) error {
	known, err := q.knownHosts(targets)
	if err != nil {
		return err
	}
	draft, err := q.store.Prepare()
	if err != nil {
		return err
	}
	defer draft.Close()
	q.mu.Lock()
	q.tell(b, func(m *Member) {
		// In a limit, a name that is not a host's would be a pattern. It could name a whole group.
		if m.status.Record = draft.Record; !known[m.target] {
			m.status = Status{Err: ErrUnknownHost}
		}
	})
	q.mu.Unlock()
	q.await(func() (done bool) {
		done, err = q.startIfConfirmed(b, draft)
		return done
	})
	return err
}

// startIfConfirmed starts the process once every member has confirmed. The caller must hold q.mu, so no member can leave
// meanwhile.
func (q *Queue) startIfConfirmed(b *batch, draft *record.Draft) (done bool, err error) {
	if b.Size > 0 && b.lostMember {
		return true, ErrDissolved
	}
	for _, m := range b.members {
		if !m.status.Confirmed {
			return false, nil
		}
	}
	if len(b.members) == 0 {
		return true, nil
	}
	if err := draft.Start(q.site, b.Job, b.targets()); err != nil {
		return true, err
	}
	q.watch(draft.Record)
	q.tell(b, func(m *Member) { m.status.Started = true })
	return true, nil
}

// inventory caches the names of the inventory's hosts.
type inventory struct {
	mu     sync.Mutex
	hosts  map[string]bool
	listed time.Time
}

// knownHosts returns the inventory's hosts. It asks Ansible again if a target is not among them, since an earlier stage may
// just have created that host.
func (q *Queue) knownHosts(targets []string) (map[string]bool, error) {
	cache := &q.inventory
	cache.mu.Lock()
	defer cache.mu.Unlock()
	isNew := func(target string) bool { return !cache.hosts[target] }
	if time.Since(cache.listed) < inventoryLifetime && !slices.ContainsFunc(targets, isNew) {
		return cache.hosts, nil
	}
	ctx, cancel := context.WithTimeout(q.ctx, inventoryTimeout)
	defer cancel()
	found, err := q.site.Hosts(ctx, action.HostQuery{Pattern: "all"})
	if err != nil {
		return nil, err
	}
	cache.hosts, cache.listed = map[string]bool{}, time.Now()
	for _, host := range found {
		cache.hosts[host.Name] = true
	}
	return cache.hosts, nil
}
