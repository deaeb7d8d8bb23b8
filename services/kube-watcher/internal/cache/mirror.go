package cache

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster-fleet/muster/internal/process/panics"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// The pause before listing again doubles from the one to the other, in real time, while lists fail or watches are brief.
const (
	minPause = 100 * time.Millisecond
	maxPause = 3 * time.Second
)

// mirror follows one collection.
type mirror struct {
	cache *Cache
	in    cluster.Collection
	stop  context.CancelFunc
	idle  clockwork.Timer
	// tried is closed after the first attempt to list, and ended when the mirror has stopped.
	tried, ended chan struct{}
	hurry        chan struct{} // every has shrunk

	mu sync.Mutex
	// err is why the last list failed. If it was forbidden, objects holds what readers got by name, nil included.
	err         error
	objects     map[string]*cluster.Object
	labels      map[string]labels.Set // by name; nil until a list has succeeded
	deletedJobs map[types.UID]*cluster.Object
	listed      time.Time // when the last list was asked for, in real time

	// The targets to wake, and the shortest pause between polls that any of them asked for.
	byName     targets
	bySelector map[[2]string]labels.Selector // by target, and the selector as text
	every      time.Duration
}

// targets holds a set of targets for each object's name.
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
		cache: c, in: in, stop: stop, tried: make(chan struct{}), ended: make(chan struct{}), hurry: make(chan struct{}, 1),
		byName: targets{}, bySelector: map[[2]string]labels.Selector{},
	}
	go m.follow(ctx)
	return m
}

// follow lists, then watches, and lists again however the watch ends: with a 410, a restart or its time.
func (m *mirror) follow(ctx context.Context) {
	defer close(m.ended)
	tried := sync.OnceFunc(func() { close(m.tried) })
	for pause := minPause; ctx.Err() == nil; {
		polled := m.cache.Clock.Now()
		version, err := panics.CatchValue(ctx, func() (string, error) { return m.list(ctx) })
		if panics.Is(err) {
			m.mu.Lock()
			m.err = err // which fails the tries that read this collection
			m.mu.Unlock()
		}
		tried()
		listed, began := err == nil, time.Now()
		if listed {
			err = panics.Catch(ctx, func() error { return m.cache.Source.Watch(ctx, m.in, version, m.take) })
		}
		if apierrors.IsForbidden(err) {
			m.awaitPoll(ctx, polled, listed)
			continue
		}
		m.cache.Log.Debug().Err(err).Stringer("of", m.in).Msg("the watch has ended")
		if time.Since(began) > maxPause {
			pause = minPause
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		pause = min(2*pause, maxPause)
	}
}

// awaitPoll returns when a reader is due another answer. While nobody reads, that is never.
func (m *mirror) awaitPoll(ctx context.Context, last time.Time, listed bool) {
	for ctx.Err() == nil {
		m.mu.Lock()
		every := m.every
		m.mu.Unlock()
		var due <-chan time.Time
		if every > 0 {
			if listed { // else this may be a server that has yet to load its roles, and a reader will find out
				m.cache.warnOnce(m.in, every)
			}
			due = m.cache.Clock.After(m.cache.Clock.Until(last.Add(every)))
		}
		select {
		case <-due:
			return
		case <-m.hurry:
		case <-ctx.Done():
		}
	}
}

// list replaces all that is known, and wakes every reader.
func (m *mirror) list(ctx context.Context) (version string, err error) {
	asked := time.Now()
	objects, version, err := m.cache.Source.Snapshot(ctx, m.in)
	m.mu.Lock()
	defer m.mu.Unlock()
	wasDown := m.err != nil && !m.forbidden()
	switch m.err = err; {
	case m.forbidden():
		m.objects, m.labels = map[string]*cluster.Object{}, nil
	case err != nil && wasDown:
		return "", err
	case err == nil:
		m.replace(objects)
		m.listed = asked
	}
	m.every = 0
	for name := range m.byName {
		m.wakeByName(name)
	}
	m.wakeBySelector(func(labels.Selector) bool { return true })
	return version, err
}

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

// take folds in one event of the watch.
func (m *mirror) take(object *cluster.Object, deleted bool) {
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

// trim drops what is large or secret, and says nothing of readiness.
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

// enrol notes how often a reader wants a poll, and tells it whether the list is older than it can trust.
func (m *mirror) enrol(v *View) {
	v.Stale = v.Stale || !m.listed.After(v.Since) || (v.last != nil && v.last != m)
	v.last = m
	if m.every == 0 || v.Every < m.every {
		m.every = v.Every
		select {
		case m.hurry <- struct{}{}:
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

func (m *mirror) wakeBySelector(concerned func(labels.Selector) bool) {
	for key, selector := range m.bySelector {
		if concerned(selector) {
			m.cache.Wake(key[0])
			delete(m.bySelector, key)
		}
	}
}
