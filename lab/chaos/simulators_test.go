package chaos_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
)

// simulators is a simulated MAAS and a simulated Salt master. A machine's minion starts when MAAS has deployed the
// machine. Both run in the test's process, so the times in their records come from one clock.
type simulators struct {
	maas *maassim.MAAS
	salt *saltsim.Master

	mu sync.Mutex
	// failingStates says, for each host, how many state jobs will fail after the host's next deployment.
	failingStates map[string]int
}

func startSimulators(t *testing.T) *simulators {
	s := &simulators{failingStates: map[string]int{}}
	var err error
	s.salt, err = saltsim.New(saltsim.Config{AutoAccept: true, Register: 300 * time.Millisecond, State: time.Second})
	require.NoError(t, err)
	t.Cleanup(s.salt.Close)
	s.maas, err = maassim.New(maassim.Config{Commission: time.Second, Deploy: 2 * time.Second, OnDeployed: s.boot})
	require.NoError(t, err)
	t.Cleanup(s.maas.Close)
	return s
}

// settings returns the environment variables that point muster at the simulators.
func (s *simulators) settings() []string {
	return []string{
		"MUSTER_MAAS_URL=" + s.maas.URL, "MUSTER_MAAS_API_KEY=" + s.maas.APIKey,
		"MUSTER_SALT_URL=" + s.salt.URL, "MUSTER_SALT_USERNAME=" + s.salt.Username,
		"MUSTER_SALT_PASSWORD=" + s.salt.Password, "MUSTER_SALT_EAUTH=" + s.salt.EAuth,
	}
}

func (s *simulators) failStatesAfterDeployment(host string, jobs int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failingStates[host] = jobs
}

func (s *simulators) boot(host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.salt.Inject(host, saltsim.StateFails, s.failingStates[host])
	delete(s.failingStates, host)
	s.salt.Boot(host)
}

// step is something that a backend did to a host.
type step struct {
	// name is "release", "deploy", or the name of a Salt state. " failed" is added to the name of a state that failed.
	name  string
	began time.Time
	// ended is set only for a Salt state that has finished.
	ended time.Time
}

// steps returns what MAAS and Salt have done to a host, oldest first.
func (s *simulators) steps(host string) (steps []step) {
	for _, change := range s.maas.Changes(host) {
		switch change.To {
		case maas.Releasing:
			steps = append(steps, step{name: "release", began: change.At})
		case maas.Deploying:
			steps = append(steps, step{name: "deploy", began: change.At})
		}
	}
	for _, job := range s.salt.StateJobs(host) {
		name := strings.Join(job.States, ",")
		if job.Failed {
			name += " failed"
		}
		steps = append(steps, step{name: name, began: job.Began, ended: job.Ended})
	}
	slices.SortFunc(steps, func(a, b step) int { return a.began.Compare(b.began) })
	return steps
}

// wasDown reports whether a host was out of service at a given time. A host goes down when a drain, a release or a
// deployment begins. It is back in service when an undrain has succeeded.
func (s *simulators) wasDown(host string, at time.Time) (down bool) {
	for _, step := range s.steps(host) {
		if step.began.After(at) {
			break
		}
		switch step.name {
		case "drain", "release", "deploy":
			down = true
		case "undrain":
			down = step.ended.IsZero() || step.ended.After(at)
		}
	}
	return down
}

// mostDown returns the largest set of the given hosts that were down at the same time. A host can go down only when a
// step begins, so it is enough to look at those times.
func (s *simulators) mostDown(hosts []string) (most []string) {
	for _, host := range hosts {
		for _, step := range s.steps(host) {
			down := slices.DeleteFunc(slices.Clone(hosts), func(other string) bool { return !s.wasDown(other, step.began) })
			if len(down) > len(most) {
				most = down
			}
		}
	}
	return most
}
