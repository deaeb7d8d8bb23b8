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
	// Registered waits until the master has accepted the minion's key. It counts as a change because it can be
	// asked to accept or replace the key; otherwise it writes nothing.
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
	// State applies states, and succeeds if every one of them does.
	State = action.Spec[StateParams]{
		Name: "salt.state", Service: service, Effect: action.Changes, Timeout: 30 * time.Minute,
	}
	// KeyAbsent deletes every key that the master holds for the minion.
	KeyAbsent = action.Spec[KeyAbsentParams]{
		Name: "salt.key_absent", Service: service, Effect: action.Changes, Timeout: time.Minute,
	}
)

// The Salt sources of targets.
var (
	// Source gives the minions that match, whether or not they answer.
	Source = action.SourceSpec[Target]{Name: "salt", Service: service}
	// ControlSource gives the VMs that the matching hypervisors provide in their salt:control:cluster pillar,
	// each with its hypervisor as its parent.
	ControlSource = action.SourceSpec[Target]{
		Name: "salt_control", Service: service,
		StandIn: func(host string, name func(string) string) api.Found {
			return api.Found{Name: name("-vm") + ".example", Parent: host}
		},
	}
)

// FingerprintInput is the output in which an earlier stage, such as vm.present, gives the minion key's fingerprint.
const FingerprintInput = "fingerprint"

// Target is a compound target, such as "I@salt:control and not kvm03*".
type Target string

// Validate refuses a blank target.
func (t *Target) Validate() error {
	if strings.TrimSpace(string(*t)) == "" {
		return errors.New(`needs a compound target, such as "I@salt:control"`)
	}
	return nil
}

// RegisteredParams are the parameters of salt.registered.
type RegisteredParams struct {
	// Accept says whether to accept a pending key. Left out, it is true if the key's fingerprint is known or
	// ReplaceKey is set. With no fingerprint, the key is accepted whoever presented it.
	Accept *bool `json:"accept"`
	// Fingerprint is that of the only key that will do. It defaults to that of the key which vm.present seeded.
	// No two targets of a stage may have the same.
	Fingerprint string `json:"fingerprint" distinct:"true"`
	// ReplaceKey deletes the key of the host as it was before a rebuild: one with another fingerprint or, if none is
	// known, one that stays silent after the master has denied a second.
	ReplaceKey bool `json:"replace_key"`
}

var saltFingerprint = regexp.MustCompile(`^[0-9a-f]{2}(:[0-9a-f]{2}){31}$`)

// Validate checks the parameters, and puts the fingerprint in lower case.
func (p *RegisteredParams) Validate() error {
	p.Fingerprint = strings.ToLower(strings.TrimSpace(p.Fingerprint))
	if p.Fingerprint != "" && !saltFingerprint.MatchString(p.Fingerprint) {
		return action.BadKey("fingerprint", "needs 32 pairs of hex digits with colons between, as `salt-call --local key.finger` prints")
	}
	return nil
}

// ReachableParams are the parameters of salt.reachable.
type ReachableParams struct{}

// RefreshParams are the parameters of salt.refresh.
type RefreshParams struct{}

// KeyAbsentParams are the parameters of salt.key_absent.
type KeyAbsentParams struct{}

// StateParams are the parameters of salt.state.
type StateParams struct {
	// States are SLS names, such as linux.system. They are applied together, in one run.
	States []string `json:"states"`
	// Pillar is laid over the minion's pillar for this run.
	Pillar map[string]any `json:"pillar"`
	// BroadcastSecrets allows a {secret: …} or {model: …} in Pillar. Salt sends a job's arguments to every minion of the
	// master, and keeps them in its job cache.
	BroadcastSecrets bool `json:"broadcast_secrets"`
	// Resend sends the job once more if the minion loses it, as it does when a state restarts it. Set it only for states
	// that are safe to run twice.
	Resend bool `json:"resend"`
	// AllowEmpty succeeds on a minion for which the states render to nothing.
	AllowEmpty bool `json:"allow_empty"`
}

// slsName leaves out what Salt would read as a list or a glob.
var slsName = regexp.MustCompile(`^[^\s,*?\[\]]+$`)

// Validate checks the parameters.
func (p *StateParams) Validate() error {
	if len(p.States) == 0 {
		return action.BadKey("states", "needs at least one state, such as linux.system")
	}
	for _, name := range p.States {
		if !slsName.MatchString(name) {
			return action.BadKey("states", "%q is not the name of one state; write several as a list, [ntp, rsyslog]", name)
		}
	}
	return nil
}

// ValidateReferences refuses a secret in the pillar, unless the plan accepts that every minion gets it.
func (p *StateParams) ValidateReferences() error {
	if !p.BroadcastSecrets && len(action.References(p.Pillar)) > 0 {
		return action.BadKey("pillar", "Salt would send this secret to every minion of the master, not only to the target; "+
			"put it in the minion's own pillar, or accept that with broadcast_secrets: true")
	}
	return nil
}
