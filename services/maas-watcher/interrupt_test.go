package maaswatcher_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

func parse(t *testing.T, text string) (params with) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(text), &params))
	return params
}

// ready adds a Ready machine.
func (s *site) ready(name string, hardware maassim.Hardware) {
	s.maas.SetHardware(name, hardware)
	require.NoError(s.t, s.maas.Add(maassim.Machine{Name: name, Status: maas.Ready}))
}

var machineInPath = regexp.MustCompile(`/(?:nodes|machines)/(\w+)/`)

// killDuring starts a watcher, opens the tries, and kills the watcher. For each try's machine, the watcher's last request
// is the one with the number that last gives, counted from 1: MAAS carries it out, but no answer arrives. Only requests
// that name the machine in their path count. killDuring returns the tries, still open.
func (s *site) killDuring(tries []bustest.Try, last func(i int) int) (open []*bustest.Opened) {
	var mu sync.Mutex
	left, cut := map[string]int{}, map[string]chan struct{}{}
	for i, try := range tries {
		id := s.machine(try.Target).SystemID
		left[id], cut[id] = last(i), make(chan struct{})
	}
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		match := machineInPath.FindStringSubmatch(r.URL.Path)
		if match == nil {
			return send(r)
		}
		mu.Lock()
		left[match[1]]--
		n := left[match[1]]
		mu.Unlock()
		if n > 0 {
			return send(r)
		}
		if n == 0 {
			if resp, err := send(r); err == nil {
				resp.Body.Close()
			}
			close(cut[match[1]])
		}
		return nil, errors.New("killed")
	})
	stop := s.start()
	for _, try := range tries {
		open = append(open, s.Open(within(forever, try)))
	}
	for _, done := range cut {
		<-done
	}
	stop()
	s.config.HTTPClient = nil
	return open
}

// survivesEveryKill applies params to one machine, and counts the requests. It then applies them to as many further
// machines, and kills the watcher after the first request for the first machine, the second for the second, and so on. The
// next watcher must leave each machine like the undisturbed one, by the same number of writes. prepare adds a machine.
func (s *site) survivesEveryKill(params with, prepare func(name string), describe func(name string) []string) []string {
	t := s.t
	prepare("whole")
	before := s.maas.Counts("whole").Other
	requests, stop := s.countRequests()
	planned := s.succeeds(check(configure("whole", params))).Changes
	assert.Equal(t, before, s.maas.Counts("whole").Other, "a check writes nothing")
	*requests = 0
	assert.Equal(t, planned, s.succeeds(within(forever, configure("whole", params))).Changes)
	tries := make([]bustest.Try, *requests)
	assert.False(t, s.succeeds(configure("whole", params)).Changed)
	stop()
	want := maassim.Counts{Writes: maassim.Writes{Other: before + len(planned)}}
	require.Equal(t, want, s.maas.Counts("whole"))
	require.NotEmpty(t, tries)

	for i := range tries {
		tries[i] = configure(fmt.Sprint("cut", i+1), params)
		prepare(tries[i].Target)
	}
	open := s.killDuring(tries, func(i int) int { return i + 1 })
	s.start()
	for i, try := range open {
		result, name := try.Result(), tries[i].Target
		require.Equal(t, api.Succeeded, result.Status, "%s: %s", name, result.Message)
		require.Equal(t, describe("whole"), describe(name), name)
		require.Equal(t, want, s.maas.Counts(name), name)
	}
	t.Logf("killed after each of %d requests", len(tries))
	return describe("whole")
}

// countRequests starts a watcher, and counts the requests that name a machine in their path. Use it with one try at a time.
func (s *site) countRequests() (count *int, stop func()) {
	count = new(int)
	s.intercept(func(r *http.Request, send roundTripper) (*http.Response, error) {
		if machineInPath.MatchString(r.URL.Path) {
			*count++
		}
		return send(r)
	})
	return count, s.start()
}
