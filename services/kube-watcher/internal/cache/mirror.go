package cache

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// A mirror lists its collection again whenever a list fails or a watch ends. If that keeps happening, the delay before
// the next list doubles from minRelistDelay up to maxRelistDelay. These delays use real time, not the injected clock.
const (
	minRelistDelay = 100 * time.Millisecond
	maxRelistDelay = 3 * time.Second
)

// mirror is the in-memory copy of one collection. A goroutine keeps it up to date.
type mirror struct {
	cache *Cache
	in    cluster.Collection
	stop  context.CancelFunc
	idle  clockwork.Timer

	firstListDone     chan struct{} // closed after the first attempt to list
	stopped           chan struct{} // closed when the goroutine has returned
	intervalShortened chan struct{} // signals that pollInterval was set or lowered

	mu sync.Mutex
	// err is the error of the last list. If that list was forbidden, objects holds only what readers have fetched by name,
	// with nil for an object that does not exist.
	err         error
	objects     map[string]*cluster.Object
	labels      map[string]labels.Set // by name; nil until a list has succeeded
	deletedJobs map[types.UID]*cluster.Object
	listed      time.Time // when the last successful list was requested, in real time

	// byName and bySelector hold the targets to wake on a change. A target is removed when it is woken.
	byName     targets
	bySelector map[selectorKey]labels.Selector
	// pollInterval is the shortest interval that a reader has asked for since the last list, or 0 if none has.
	pollInterval time.Duration
}

type selectorKey struct{ target, selector string }

// targets maps an object's name to the set of targets that have read the object.
type targets map[string]map[string]bool

func (t targets) add(name, target string) {
	if t[name] == nil {
		t[name] = map[string]bool{}
	}
	t[name][target] = true
}

func startMirror(c *Cache, in cluster.Collection) *mirror {
	ctx, stop := context.WithCancel(panics.WithReporter(context.Background(), func(caught *panics.Error) {
		c.Log.Error().Str("stack", string(caught.Stack)).Msg(caught.Error())
	}))
	m := &mirror{
		cache: c, in: in, stop: stop,
		firstListDone: make(chan struct{}), stopped: make(chan struct{}), intervalShortened: make(chan struct{}, 1),
		byName: targets{}, bySelector: map[selectorKey]labels.Selector{},
	}
	go m.follow(ctx)
	return m
}

// follow lists the collection and then watches it, until ctx ends. It lists again whenever the watch ends, whether from
// a 410, a server restart or the watch's timeout. If the list or the watch is forbidden, follow polls instead.
func (m *mirror) follow(ctx context.Context) {
	defer close(m.stopped)
	firstListDone := sync.OnceFunc(func() { close(m.firstListDone) })
	delay := backoff.New(minRelistDelay, maxRelistDelay)
	for ctx.Err() == nil {
		polled := m.cache.Clock.Now()
		version, err := panics.CatchValue(ctx, func() (string, error) { return m.list(ctx) })
		if panics.Is(err) {
			m.mu.Lock()
			m.err = err // readers get the panic as their error, which fails their tries
			m.mu.Unlock()
		}
		firstListDone()
		listed, began := err == nil, time.Now()
		if listed {
			err = panics.Catch(ctx, func() error { return m.cache.Source.Watch(ctx, m.in, version, m.applyEvent) })
		}
		if apierrors.IsForbidden(err) {
			m.awaitPoll(ctx, polled, listed)
			continue
		}
		m.cache.Log.Debug().Err(err).Stringer("of", m.in).Msg("the watch has ended")
		if time.Since(began) > maxRelistDelay {
			delay.Reset()
		}
		if err := delay.Wait(ctx, clockwork.NewRealClock()); err != nil {
			return
		}
	}
}

// awaitPoll waits until the next poll is due, which is pollInterval after the last poll. As long as nobody reads the
// collection, no poll is due. listed says whether the last list succeeded.
func (m *mirror) awaitPoll(ctx context.Context, last time.Time, listed bool) {
	for ctx.Err() == nil {
		m.mu.Lock()
		pollInterval := m.pollInterval
		m.mu.Unlock()
		var due <-chan time.Time
		if pollInterval > 0 {
			// The watch was forbidden, so warn about polling. If the list was forbidden too, do not warn yet: the server may
			// just be starting, and not have loaded its RBAC roles. View.Get logs the warning in that case, once a get by name
			// has succeeded.
			if listed {
				m.cache.warnOfPolling(m.in, pollInterval)
			}
			due = m.cache.Clock.After(m.cache.Clock.Until(last.Add(pollInterval)))
		}
		select {
		case <-due:
			return
		case <-m.intervalShortened:
		case <-ctx.Done():
		}
	}
}

// list replaces the mirror's contents with a new list, and wakes every reader. If the list fails during an outage that
// readers already know about, they are not woken again.
func (m *mirror) list(ctx context.Context) (version string, err error) {
	asked := time.Now()
	objects, version, err := m.cache.Source.Snapshot(ctx, m.in)
	m.mu.Lock()
	defer m.mu.Unlock()
	wasDown := m.err != nil && !m.forbidden()
	m.err = err
	switch {
	case m.forbidden():
		m.objects, m.labels = map[string]*cluster.Object{}, nil
	case err != nil && wasDown:
		return "", err
	case err == nil:
		m.replace(objects)
		m.listed = asked
	}
	m.pollInterval = 0
	for name := range m.byName {
		m.wakeByName(name)
	}
	m.wakeBySelector(func(labels.Selector) bool { return true })
	return version, err
}

// replace stores the result of a list. Except after the first list, it reports every difference to OnChange.
func (m *mirror) replace(objects []*cluster.Object) {
	before, first := m.objects, m.labels == nil
	m.objects, m.labels = map[string]*cluster.Object{}, map[string]labels.Set{}
	m.deletedJobs = map[types.UID]*cluster.Object{}
	for _, object := range objects {
		m.store(object)
	}
	if first {
		return
	}
	for name, object := range before {
		if m.objects[name] == nil {
			m.cache.OnChange(m.in, object, nil)
		}
	}
	for name, object := range m.objects {
		if old := before[name]; old == nil || old.GetResourceVersion() != object.GetResourceVersion() {
			m.cache.OnChange(m.in, old, object)
		}
	}
}

// applyEvent applies one watch event to the mirror, and wakes the targets that the event affects.
func (m *mirror) applyEvent(object *cluster.Object, deleted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := object.GetName()
	before, oldLabels := m.objects[name], m.labels[name]
	m.store(object)
	newLabels := m.labels[name]
	if deleted {
		delete(m.objects, name)
		delete(m.labels, name)
		if m.in.Group == "batch" && m.in.Name == "Job" {
			m.deletedJobs[object.GetUID()] = object
		}
	}
	m.wakeByName(name)
	m.wakeBySelector(func(s labels.Selector) bool { return s.Matches(newLabels) || (before != nil && s.Matches(oldLabels)) })
	m.cache.OnChange(m.in, before, m.objects[name])
}

func (m *mirror) store(object *cluster.Object) {
	trim(object)
	m.objects[object.GetName()], m.labels[object.GetName()] = object, object.GetLabels()
}

// trim removes the fields that are large or secret. Readiness does not depend on any of them.
func trim(object *cluster.Object) {
	object.SetManagedFields(nil)
	delete(object.Object, "data")
	delete(object.Object, "binaryData")
	if annotations := object.GetAnnotations(); annotations[cluster.LastApplied] != "" {
		delete(annotations, cluster.LastApplied)
		object.SetAnnotations(annotations)
	}
}

func (m *mirror) keepUntilNextPoll(name string, object *cluster.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if object != nil {
		trim(object)
	}
	if m.forbidden() {
		m.objects[name] = object
	}
}

func (m *mirror) forbidden() bool { return apierrors.IsForbidden(m.err) }

// register records that v has read this collection. If v asks for a shorter poll interval, the mirror adopts that
// interval. If the data may be too old for v, register sets v.Stale. The caller must hold m.mu.
func (m *mirror) register(v *View) {
	v.Stale = v.Stale || !m.listed.After(v.Since) || (v.last != nil && v.last != m)
	v.last = m
	if m.pollInterval == 0 || v.PollInterval < m.pollInterval {
		m.pollInterval = v.PollInterval
		select {
		case m.intervalShortened <- struct{}{}:
		default:
		}
	}
}

func (m *mirror) wakeByName(name string) {
	for target := range m.byName[name] {
		m.cache.Wake(target)
	}
	delete(m.byName, name)
}

func (m *mirror) wakeBySelector(affected func(labels.Selector) bool) {
	for key, selector := range m.bySelector {
		if affected(selector) {
			m.cache.Wake(key.target)
			delete(m.bySelector, key)
		}
	}
}
