package spec

import (
	"regexp"

	"github.com/muster-fleet/muster/pkg/action"
)

// StateParams are the parameters of salt.state.
type StateParams struct {
	// States are SLS names, such as linux.system. They are applied together, in one state.sls job.
	States []string `json:"states"`
	// SaltEnv is the environment from which the SLS files come. The default is the minion's own setting, or else base.
	SaltEnv string `json:"saltenv"`
	// PillarEnv is the environment from which the pillar is rendered for this job. If it does not exist, Salt renders no
	// pillar files and reports no error.
	PillarEnv string `json:"pillarenv"`
	// Exclude lists SLS names whose states are left out. A name may be a glob, such as nova.*. State ids do not work, and
	// Salt does not report a name that matches nothing.
	Exclude []string `json:"exclude"`
	// Pillar overrides values in the minion's pillar for this job.
	Pillar map[string]any `json:"pillar"`
	// BroadcastSecrets allows a {secret: …} or {model: …} in Pillar. These are refused by default, because Salt sends a
	// job's arguments to every minion of the master and keeps the arguments in its job cache.
	BroadcastSecrets bool `json:"broadcast_secrets"`
	// Resend sends the job one more time if the minion loses the job, for example because a state restarts the minion. Set
	// it only for states that are safe to run twice. A job counts as lost after 15s with this key, and after a minute
	// without it. With this key, the report shows `resent`, and a minion that is silent at the timeout fails as `timeout`
	// instead of `outcome_unknown`.
	Resend bool `json:"resend"`
	// AllowEmpty makes the action succeed if the SLS files render to no states on the minion. By default, that is a
	// failure.
	AllowEmpty bool `json:"allow_empty"`
}

// HighstateParams are the parameters of salt.highstate.
type HighstateParams struct {
	// SaltEnv is the environment from which the top file and the SLS files come. The default is the minion's own setting.
	SaltEnv string `json:"saltenv"`
	// PillarEnv is the environment from which the pillar is rendered for this job. If it does not exist, Salt renders no
	// pillar files and reports no error.
	PillarEnv string `json:"pillarenv"`
	// Exclude lists SLS names whose states are left out. A name may be a glob, such as nova.*. State ids do not work, and
	// Salt does not report a name that matches nothing.
	Exclude []string `json:"exclude"`
	// Pillar overrides values in the minion's pillar for this job.
	Pillar map[string]any `json:"pillar"`
	// BroadcastSecrets allows a {secret: …} or {model: …} in Pillar. These are refused by default, because Salt sends a
	// job's arguments to every minion of the master and keeps the arguments in its job cache.
	BroadcastSecrets bool `json:"broadcast_secrets"`
	// Resend sends the job one more time if the minion loses the job, for example because a state restarts the minion. Set
	// it only for states that are safe to run twice. A job counts as lost after 15s with this key, and after a minute
	// without it. With this key, the report shows `resent`, and a minion that is silent at the timeout fails as `timeout`
	// instead of `outcome_unknown`.
	Resend bool `json:"resend"`
	// AllowEmpty makes the action succeed if the SLS files render to no states on the minion.
	// A minion that matches no entry of the top file still fails.
	AllowEmpty bool `json:"allow_empty"`
}

var (
	// slsName matches a single SLS name. It excludes the characters that Salt would read as a list or a glob.
	slsName = regexp.MustCompile(`^[^\s,*?\[\]]+$`)
	// slsGlob is like slsName, but also matches a glob.
	slsGlob = regexp.MustCompile(`^[^\s,]+$`)
)

// Validate checks the parameters.
func (p *StateParams) Validate() error {
	if len(p.States) == 0 {
		return action.BadKey("states", "needs at least one state, such as linux.system")
	}
	if err := checkNames("states", p.States, slsName); err != nil {
		return err
	}
	return checkNames("exclude", p.Exclude, slsGlob)
}

// Validate checks the parameters.
func (p *HighstateParams) Validate() error { return checkNames("exclude", p.Exclude, slsGlob) }

func checkNames(key string, names []string, form *regexp.Regexp) error {
	for _, name := range names {
		if !form.MatchString(name) {
			return action.BadKey(key, "%q is not the name of one state; write several as a list, [ntp, rsyslog]", name)
		}
	}
	return nil
}

// ValidateReferences rejects a secret in Pillar unless BroadcastSecrets is set.
func (p *StateParams) ValidateReferences() error {
	return checkBroadcast("pillar", p.Pillar, p.BroadcastSecrets)
}

// ValidateReferences rejects a secret in Pillar unless BroadcastSecrets is set.
func (p *HighstateParams) ValidateReferences() error {
	return checkBroadcast("pillar", p.Pillar, p.BroadcastSecrets)
}

// checkBroadcast rejects a secret in a job's argument unless the plan accepts that every minion receives the secret.
func checkBroadcast(key string, value any, accepted bool) error {
	if !accepted && len(action.References(value)) > 0 {
		return action.BadKey(key, "Salt would send this secret to every minion of the master, not only to the target; "+
			"put it in the minion's own pillar, or accept that with broadcast_secrets: true")
	}
	return nil
}
