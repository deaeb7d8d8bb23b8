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
	//
	// If the master has denied a second key, the minion must also answer a ping. By default, muster accepts a key only if
	// it knows the fingerprint, and otherwise waits for someone to accept the key.
	Registered = action.Spec[RegisteredParams]{
		Name: "salt.registered", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute,
		Inputs: []string{FingerprintInput},
	}
	// Reachable waits until the minion answers a ping.
	Reachable = action.Spec[ReachableParams]{
		Name: "salt.reachable", Service: service, Effect: action.Waits, Timeout: 10 * time.Minute,
	}
	// Refresh brings the minion's modules, grains and pillar up to date.
	//
	// It fails if the pillar does not render. The report lists the modules that were synced. `--check` only pings the
	// minion, and reports `unchecked`.
	Refresh = action.Spec[RefreshParams]{
		Name: "salt.refresh", Service: service, Effect: action.Changes, Timeout: 10 * time.Minute,
	}
	// State applies Salt states, and succeeds if all of the states succeed.
	//
	// The report lists the states that changed. `--check` runs the states with `test=True`.
	State = action.Spec[StateParams]{
		Name: "salt.state", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		PlanReasons: []string{"state_error"},
	}
	// Highstate applies the states that the top file gives to the minion, and succeeds if all of the states succeed.
	//
	// The report lists the states that changed. `--check` runs the states with `test=True`.
	Highstate = action.Spec[HighstateParams]{
		Name: "salt.highstate", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		PlanReasons: []string{"state_error"},
	}
	// Call runs one Salt function on the minion, and succeeds if the function returns with code 0.
	//
	// Only the code decides, so a function such as `service.status` succeeds even if it returns `false`. Every call counts
	// as a change. `--check` only pings the minion, and reports `unchecked`.
	//
	// The `cmd` functions pass their command to a shell. Put `${{ }}` values into their `env`, and not into the command.
	Call = action.Spec[CallParams]{
		Name: "salt.call", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		Outputs: []string{ValueOutput},
	}
	// Reboot reboots the minion's host, and waits until the minion answers with another boot id.
	//
	// The host must run Linux. muster stores the boot id in the run's log, and waits for the minion's other jobs to end.
	// The host then runs the command only if it still has that boot id. `--check` only reads the boot id.
	//
	// If the host reboots after the timeout, a retry succeeds without another reboot, unless it has also redone an earlier
	// stage. muster never calls off a delayed reboot, even if you cancel the run.
	Reboot = action.Spec[RebootParams]{
		Name: "salt.reboot", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
		Outputs: []string{BootIDOutput},
	}
	// KeyAbsent deletes every key that the master holds for the minion.
	//
	// A minion that still runs will present its key again.
	KeyAbsent = action.Spec[KeyAbsentParams]{
		Name: "salt.key_absent", Service: service, Effect: action.Changes, Timeout: time.Minute,
	}
)

// The Salt sources of targets.
var (
	// Source finds the minions that match a compound target, including minions that do not answer.
	//
	// Only minions with an accepted key are found. A dead minion matches by the grains and pillar that the master last saw.
	// Sources are asked before the first stage, so they see each pillar as it was last refreshed.
	Source = action.SourceSpec[Target]{Name: "salt", Service: service}
	// ControlSource finds the VMs that the matching hypervisors provide, according to their salt:control:cluster pillar.
	// Each VM's parent is its hypervisor.
	//
	// It reads every cluster whose `engine` is `virt`, unless `salt:control:enabled` is false. A VM is named
	// `<name>.<domain>`, where `name` defaults to the node's key. A dead hypervisor's VMs are taken from what the other
	// hypervisors list. If they list none, the run is refused.
	//
	// Only the keys of clusters and nodes, and each `engine`, `domain`, `name` and `provider`, leave the hypervisor. For
	// sizes and images, use [a model](../models.md).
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
	// ValueOutput is the value that the function returned, if `output` is set. A value of more than 4 KiB gives no output.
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
	// set. If no fingerprint is known, any key that is presented under the minion's id is accepted. Do that only on a
	// network that you trust.
	Accept *bool `json:"accept"`
	// Fingerprint is the SHA-256 fingerprint that the key must have, even if the key is already accepted. Use what
	// `salt-call --local key.finger` or `salt-key -f` prints, in each target's own `with`; two targets cannot share one.
	// The default is the fingerprint of the key that vm.present gave to the VM.
	Fingerprint string `json:"fingerprint" distinct:"true"`
	// ReplaceKey deletes the stale key of a rebuilt host, even with `accept: false`. If the fingerprint is known, any
	// other key is stale, even if its minion answers. Otherwise, the accepted key is stale if its minion is silent for 30s
	// while the master lists a denied key, however old. A try replaces a key only once, and never replaces a rejected key.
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
