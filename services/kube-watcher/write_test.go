package kubewatcher_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

type with = map[string]any

// pods makes the server answer for any namespace and pod name with a pod of the given age. ahead is how far the server's
// clock is ahead. The returned channel receives "namespace/name" for each pod that is deleted.
func (s *server) pods(age, ahead time.Duration) (deleted chan string) {
	deleted = make(chan string, 1)
	s.mux.HandleFunc("/api/v1/namespaces/{namespace}/pods/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			deleted <- r.PathValue("namespace") + "/" + r.PathValue("name")
		}
		now := time.Now().Add(ahead).UTC()
		w.Header().Set("Date", now.Format(http.TimeFormat))
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "uid": "u", "creationTimestamp": %q}}`,
			r.PathValue("name"), now.Add(-age).Format(time.RFC3339))
	})
	return deleted
}

func TestATargetsNamespaceHoldsWhateverElseTheStageGives(t *testing.T) {
	const manifest = "{apiVersion: v1, kind: Pod, metadata: {name: db, namespace: %s}}"
	s := start(t)
	deleted := s.pods(time.Hour, 0)
	for _, c := range []struct {
		target string
		with   with
		want   string
	}{
		{"pod/shop/web", with{"namespace": "other"}, "shop/web"},
		{"pod/shop/web", with{"kind": "Pod", "name": "db"}, "shop/db"},
		{"pod/shop/web", with{"kind": "Pod", "name": "db", "namespace": "other"}, "shop/db"},
		{"pod/shop/web", with{"manifest": fmt.Sprintf(manifest, "")}, "shop/db"},
		{"pod/shop/web", with{"manifest": fmt.Sprintf(manifest, "own")}, "own/db"},
		{"pod/web", with{"namespace": "other"}, "other/web"},
		{"cmp1", with{"kind": "Pod", "name": "db"}, "default/db"},
	} {
		c.with["wait"] = false
		result := s.Do(bustest.Try{Action: spec.Delete.Action(), Target: c.target, With: c.with})
		require.True(t, result.Changed, result.Message)
		assert.Equal(t, c.want, <-deleted, "%s with %v", c.target, c.with)
	}
}

func TestADeletionThatIsTakenUpAgainSparesASuccessor(t *testing.T) {
	// In every case, the deletion began a minute ago. A pod that is younger than that is a replacement, and must be spared.
	for name, c := range map[string]struct {
		age, ahead time.Duration
		skew       time.Duration // how far the watcher's clock is ahead
		takeover   bool
		spared     bool
	}{
		"retry":                       {age: 10 * time.Second, spared: true},
		"takeover":                    {age: 10 * time.Second, takeover: true, spared: true},
		"a server that is behind":     {age: 10 * time.Second, ahead: -time.Hour, spared: true},
		"a watcher that is behind":    {age: 10 * time.Second, skew: -time.Hour, spared: true},
		"the original, watcher ahead": {age: time.Minute, skew: time.Hour},
		"the original":                {age: time.Minute},
		"the original, server ahead":  {age: time.Minute, ahead: time.Hour},
		"the original, in a takeover": {age: time.Minute, takeover: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.skew = c.skew
			deleted := s.pods(c.age, c.ahead)
			try := bustest.Try{Action: spec.Delete.Action(), Target: "pod/web", With: with{"wait": false}}
			var opened *bustest.Opened
			if c.takeover {
				opened = s.Open(try)
				s.clock.Advance(time.Minute)
				s.serve()
			} else {
				s.serve()
				// Run another try first, so that the worker has finished starting and does not see the deletion as a takeover.
				s.Do(bustest.Try{Action: spec.Wait.Action(), Target: "pod/web", Check: true})
				try.Started = s.clock.Now().Add(-time.Minute)
				opened = s.Open(try)
			}
			result := opened.Result()
			assert.Equal(t, api.Succeeded, result.Status, result.Message)
			assert.Equal(t, c.spared, len(deleted) == 0)
		})
	}
}

func TestARetriedDeletionWithoutANoteDeletesNothing(t *testing.T) {
	s := start(t)
	deleted := s.pods(time.Hour, 0)
	result := s.Do(bustest.Try{Action: spec.Delete.Action(), Target: "pod/web", With: with{"wait": false}, Retry: true})
	assert.Equal(t, api.ReasonMismatch, result.Reason, result.Message)
	assert.Empty(t, deleted)
}

func TestAWaitForAbsenceThatIsTakenUpAgainKnowsASuccessor(t *testing.T) {
	s := start(t)
	s.pods(10*time.Second, 0)
	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "gone; another has taken its name"}, s.Do(bustest.Try{
		Action: spec.Wait.Action(), Target: "pod/web", With: with{"state": "absent"},
		Started: s.clock.Now().Add(-time.Minute), Timeout: -time.Second,
	}))
}

func TestNoRefusalQuotesASecretHoweverShort(t *testing.T) {
	s := start(t)
	s.mux.HandleFunc("/api/v1/namespaces/default/secrets/{code}", func(w http.ResponseWriter, r *http.Request) {
		code := http.StatusNotFound
		if r.Method == http.MethodPatch {
			_, _ = fmt.Sscan(r.PathValue("code"), &code)
		}
		refuse(w, code, `admission webhook "pins.example" denied the request: q7z is weak`)
	})
	for _, code := range []int{400, 403, 404, 409, 418, 422, 500, 503} {
		manifest := fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: "%d"}, stringData: {a: q7z}}`, code)
		result := s.Do(bustest.Try{
			Action: spec.Apply.Action(), Target: "secret/a", Check: true, Timeout: -time.Second,
			With: with{"manifest": manifest},
		})
		assert.NotContains(t, fmt.Sprint(result), "q7z", code)
		assert.Contains(t, fmt.Sprint(result), `admission webhook "pins.example" denied`, code)
	}
}

func TestAKindThatHasMovedIsNeitherGoneNorAwaited(t *testing.T) {
	s := start(t)
	s.answer("/apis", `{"groups": [{"name": "networking.k8s.io", "versions": [{"groupVersion": "networking.k8s.io/v1"}]}]}`)
	s.answer("/apis/networking.k8s.io/v1", `{"resources": [{"name": "ingresses", "kind": "Ingress"}]}`)
	for _, c := range []struct {
		action          action.Action
		version, reason string
	}{
		{spec.Delete.Action(), "extensions/v1beta1", api.ReasonTimeout},
		{spec.Delete.Action(), "networking.k8s.io/v1beta1", api.ReasonTimeout},
		{spec.Apply.Action(), "extensions/v1beta1", "rejected"},
		{spec.Apply.Action(), "networking.k8s.io/v1beta1", api.ReasonTimeout}, // a CRD could still add this version
	} {
		result := s.Do(bustest.Try{
			Action: c.action, Target: "ingress/a", Timeout: -time.Second,
			With: with{"manifest": fmt.Sprintf("{apiVersion: %s, kind: Ingress, metadata: {name: a}}", c.version)},
		})
		assert.Equal(t, c.reason, result.Reason, c.action.Name, c.version)
		assert.Contains(t, result.Message, "but has Ingress in networking.k8s.io/v1")
	}
}
