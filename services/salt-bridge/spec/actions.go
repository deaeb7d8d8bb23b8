package spec

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// The Salt actions. A target's name is its minion id.
var (
	// Registered waits until the master has accepted the minion's key. It counts as an action that makes changes, because
	// its parameters can make it accept or replace the key. It changes nothing else.
	Registered = action.Spec[RegisteredParams]{
		Name: "salt.registered", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute,
		Inputs: []string{FingerprintInput},
	}
	// Reachable waits until the minion answers a ping.
	Reachable = action.Spec[ReachableParams]{
		Name: "salt.reachable", Service: service, Effect: action.Waits, Timeout: 10 * time.Minute,
	}
	// Refresh brings the minion's modules, grains and pillar up to date.
	Refresh = action.Spec[RefreshParams]{
		Name: "salt.refresh", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute,
	}
	// State applies Salt states, and succeeds if all of the states succeed.
	State = action.Spec[StateParams]{
		Name: "salt.state", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		PlanReasons: []string{"state_error"},
	}
	// Highstate applies the states that the top file gives to the minion, and succeeds if all of the states succeed.
	Highstate = action.Spec[HighstateParams]{
		Name: "salt.highstate", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		PlanReasons: []string{"state_error"},
	}
	// Call runs one Salt function on the minion, and succeeds if the function returns with code 0.
	Call = action.Spec[CallParams]{
		Name: "salt.call", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		Outputs: []string{ValueOutput},
	}
	// Reboot reboots the minion's host, and waits until the minion answers with another boot id.
	Reboot = action.Spec[RebootParams]{
		Name: "salt.reboot", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		Outputs: []string{BootIDOutput},
	}
	// KeyAbsent deletes every key that the master holds for the minion.
	KeyAbsent = action.Spec[KeyAbsentParams]{
		Name: "salt.key_absent", Service: service, Effect: action.Changes, Timeout: time.Minute,
	}
)

// The Salt sources of targets.
var (
	// Source finds the minions that match a compound target, including minions that do not answer.
	Source = action.SourceSpec[Target]{Name: "salt", Service: service}
	// ControlSource finds the VMs that the matching hypervisors provide, according to their salt:control:cluster pillar.
	// Each VM's parent is its hypervisor.
	ControlSource = action.SourceSpec[Target]{
		Name: "salt_control", Service: service,
		StandIn: func(host string, name func(string) string) api.Found {
			return api.Found{Name: name("-vm") + ".example", Parent: host}
		},
	}
)

// FingerprintInput names the output of an earlier stage, such as vm.present, that holds the fingerprint of the minion's
// key.
const FingerprintInput = "fingerprint"

// The outputs of the Salt actions.
const (
	// ValueOutput is what the function of salt.call returned.
	ValueOutput = "value"
	// BootIDOutput is the host's boot id after salt.reboot.
	BootIDOutput = "boot_id"
)

// Target is a compound target, such as "I@salt:control and not kvm03*".
type Target string

// Validate rejects a blank target.
func (t *Target) Validate() error {
	if strings.TrimSpace(string(*t)) == "" {
		return errors.New(`needs a compound target, such as "I@salt:control"`)
	}
	return nil
}

// RegisteredParams are the parameters of salt.registered.
type RegisteredParams struct {
	// Accept says whether to accept a pending key. The default is true if the key's fingerprint is known or ReplaceKey is
	// set. If no fingerprint is known, any key that is presented under the minion's id is accepted.
	Accept *bool `json:"accept"`
	// Fingerprint is the fingerprint that the minion's key must have. The default is the fingerprint of the key that
	// vm.present gave to the VM. Two targets of a stage cannot have the same fingerprint.
	Fingerprint string `json:"fingerprint" distinct:"true"`
	// ReplaceKey deletes the stale key of a host that was rebuilt. If the fingerprint is known, any key with a different
	// fingerprint is stale. Otherwise, the accepted key is stale if the master has denied a second key and the minion does
	// not answer.
	ReplaceKey bool `json:"replace_key"`
}

var saltFingerprint = regexp.MustCompile(`^[0-9a-f]{2}(:[0-9a-f]{2}){31}$`)

// Validate checks the parameters, and puts the fingerprint in lower case.
func (p *RegisteredParams) Validate() error {
	p.Fingerprint = strings.ToLower(strings.TrimSpace(p.Fingerprint))
	if p.Fingerprint != "" && !saltFingerprint.MatchString(p.Fingerprint) {
		return action.BadKey("fingerprint",
			"needs 32 pairs of hex digits separated by colons, as `salt-call --local key.finger` prints")
	}
	return nil
}

// ReachableParams are the parameters of salt.reachable.
type ReachableParams struct{}

// RefreshParams are the parameters of salt.refresh.
type RefreshParams struct{}

// KeyAbsentParams are the parameters of salt.key_absent.
type KeyAbsentParams struct{}
