package action

import (
	"regexp"
	"time"
)

// The Salt actions. A target's name is its minion id.
var (
	// SaltRegistered waits until the master has accepted the minion's key. It counts as a change because it can be
	// asked to accept the key; otherwise it writes nothing.
	SaltRegistered = Spec[SaltRegisteredParams]{
		Name: "salt.registered", Service: saltBridge, Effect: Changes, Timeout: 10 * time.Minute,
	}
	// SaltReachable waits until the minion answers a ping.
	SaltReachable = Spec[SaltReachableParams]{
		Name: "salt.reachable", Service: saltBridge, Effect: Waits, Timeout: 10 * time.Minute,
	}
	// SaltRefresh brings the minion's modules, grains and pillar up to date.
	SaltRefresh = Spec[SaltRefreshParams]{
		Name: "salt.refresh", Service: saltBridge, Effect: Changes, Timeout: 10 * time.Minute,
	}
	// SaltState applies states, and succeeds if every one of them does.
	SaltState = Spec[SaltStateParams]{
		Name: "salt.state", Service: saltBridge, Effect: Changes, Timeout: 30 * time.Minute,
	}
)

// SaltRegisteredParams are the parameters of salt.registered.
type SaltRegisteredParams struct {
	// Accept accepts a pending key that bears the target's name, whoever presented it.
	Accept bool `json:"accept"`
}

// SaltReachableParams are the parameters of salt.reachable.
type SaltReachableParams struct{}

// SaltRefreshParams are the parameters of salt.refresh.
type SaltRefreshParams struct{}

// SaltStateParams are the parameters of salt.state.
type SaltStateParams struct {
	// States are SLS names, such as linux.system. They are applied together, in one run.
	States []string `json:"states"`
	// Pillar is laid over the minion's pillar for this run.
	Pillar map[string]any `json:"pillar"`
}

// slsName leaves out what Salt would read as a list or a glob.
var slsName = regexp.MustCompile(`^[^\s,*?\[\]]+$`)

// Validate checks the parameters.
func (p *SaltStateParams) Validate() error {
	if len(p.States) == 0 {
		return badKey("states", "needs at least one state, such as linux.system")
	}
	for _, name := range p.States {
		if !slsName.MatchString(name) {
			return badKey("states", "%q is not the name of one state; write several as a list, [ntp, rsyslog]", name)
		}
	}
	return nil
}

var (
	saltActions = []Action{SaltRegistered.Action(), SaltReachable.Action(), SaltRefresh.Action(), SaltState.Action()}
	saltSources []Source
)
