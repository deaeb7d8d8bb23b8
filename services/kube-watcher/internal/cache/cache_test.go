package cache_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster-fleet/muster/services/kube-watcher/internal/cache"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

var (
	pods      = cluster.Collection{Kind: cluster.Pods, Namespace: "shop"}
	forbidden = apierrors.NewForbidden(pods.GroupResource(), "", errors.New("no"))
)

// rig is a cache in front of a fake API server that has one pod, named web. Tests that use it run on synctest's clock.
type rig struct {
	*cache.Cache
	events chan *cluster.Object
	end    chan error

	mu                   sync.Mutex
	version              string
	listErr, watchErr    error
	gets, lists, watches int
	woken, changes       []string
}

func run(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{version: "1", events: make(chan *cluster.Object), end: make(chan error)}
		r.Cache = cache.New(cache.Config{
			Source: r, Clock: clockwork.NewRealClock(), Log: new(zerolog.Nop()),
			Wake: func(target string) { r.with(func() { r.woken = append(r.woken, target) }) },
			OnChange: func(_ cluster.Collection, _, after *cluster.Object) {
				r.with(func() { r.changes = append(r.changes, after.GetResourceVersion()) })
			},
		})
		defer r.Clear()
		test(t, r)
	})
}

func pod(name, version, app string) *cluster.Object {
	o := &cluster.Object{}
	o.SetName(name)
	o.SetResourceVersion(version)
	o.SetLabels(map[string]string{"app": app})
	return o
}

func (r *rig) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) Get(context.Context, cluster.Collection, string) (o *cluster.Object, _ error) {
	r.with(func() { r.gets, o = r.gets+1, pod("web", r.version, "web") })
	return o, nil
}

func (r *rig) Snapshot(context.Context, cluster.Collection) (list []*cluster.Object, version string, err error) {
	r.with(func() { r.lists, version, err = r.lists+1, r.version, r.listErr })
	return []*cluster.Object{pod("web", version, "web")}, version, err
}

func (r *rig) Watch(ctx context.Context, _ cluster.Collection, _ string, changed func(*cluster.Object, bool)) (err error) {
	if r.with(func() { r.watches, err = r.watches+1, r.watchErr }); err != nil {
		return err
	}
	for {
		select {
		case o := <-r.events:
			changed(o, false)
		case err := <-r.end:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (r *rig) view(target string) *cache.View {
	defer time.Sleep(time.Millisecond)
	return &cache.View{Cache: r.Cache, Target: target, PollInterval: 5 * time.Second, Since: time.Now()}
}

func (r *rig) read(t *testing.T, v *cache.View) (version string) {
	o, err := v.Get(t.Context(), pods, "web")
	require.NoError(t, err)
	return o.GetResourceVersion()
}

// after lets the time d pass, and returns the targets that the cache has woken since the last call.
func (r *rig) after(d time.Duration) (woken []string) {
	time.Sleep(d)
	synctest.Wait()
	r.with(func() { woken, r.woken = r.woken, nil })
	return woken
}

func TestAChangeWakesOnlyThoseWhoReadIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.read(t, r.view("by name"))
		for _, app := range []string{"web", "db", "other"} {
			_, err := r.view(app).List(t.Context(), pods, labels.SelectorFromSet(labels.Set{"app": app}))
			require.NoError(t, err)
		}
		r.events <- pod("web", "2", "db")
		assert.ElementsMatch(t, []string{"by name", "web", "db"}, r.after(0))
		assert.Equal(t, 1, r.watches)
	})
}

func TestAReaderIsToldOfAListThatIsOlderThanItsWait(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		first := r.view("first")
		r.read(t, first)
		second := r.view("second")
		r.read(t, second)
		assert.False(t, first.Stale)
		assert.True(t, second.Stale)
	})
}

func TestItListsAgainAfterA410(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.read(t, r.view("a"))
		r.with(func() { r.version = "9" })
		r.end <- apierrors.NewResourceExpired("too old")
		assert.Equal(t, []string{"a"}, r.after(time.Second))
		assert.Equal(t, "9", r.read(t, r.view("a")))
		assert.Equal(t, []string{"9"}, r.changes, "what the watch missed is passed on")
	})
}

func TestAnOutageIsAnErrorAndNoAnswer(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.read(t, r.view("a"))
		down := errors.New("connection refused")
		r.with(func() { r.listErr = down })
		r.end <- nil
		assert.Equal(t, []string{"a"}, r.after(time.Second))
		_, err := r.view("a").Get(t.Context(), pods, "web")
		assert.ErrorIs(t, err, down)
		assert.Empty(t, r.after(30*time.Second))
		r.with(func() {
			assert.Less(t, r.lists, 20)
			r.listErr = nil
		})
		assert.Equal(t, []string{"a"}, r.after(3*time.Second))
	})
}

func TestAForbiddenWatchIsPolledOnTimeAndOnlyForAReader(t *testing.T) {
	for _, listErr := range []error{nil, forbidden} {
		run(t, func(t *testing.T, r *rig) {
			r.watchErr, r.listErr = forbidden, listErr
			r.read(t, r.view("a"))
			r.with(func() { r.version = "2" })
			assert.Empty(t, r.after(4900*time.Millisecond))
			assert.Equal(t, "1", r.read(t, r.view("a")))
			assert.Equal(t, []string{"a"}, r.after(100*time.Millisecond))
			assert.Equal(t, "2", r.read(t, r.view("a")))
			r.after(50 * time.Second)
			assert.Equal(t, 3, r.lists)
			assert.LessOrEqual(t, r.gets, 2)
		})
	}
}

func TestAWatchEndsWhenNobodyReadsIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for _, pause := range []time.Duration{50 * time.Second, 50 * time.Second, 61 * time.Second} {
			r.read(t, r.view("a"))
			r.after(pause)
			assert.Equal(t, 1, r.watches)
		}
		r.read(t, r.view("a"))
		r.after(0)
		assert.Equal(t, 2, r.watches)
	})
}

type panicking struct{ *rig }

func (panicking) Snapshot(context.Context, cluster.Collection) ([]*cluster.Object, string, error) {
	panic("in a list")
}

func TestAPanicInAListIsItsReadersError(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Source = panicking{r}
		_, err := (&cache.View{Cache: r.Cache, Target: "a"}).Get(t.Context(), pods, "web")
		assert.EqualError(t, err, "panic: in a list")
	})
}
