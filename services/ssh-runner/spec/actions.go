package spec

import (
	"cmp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

var inputs = []string{HostKey}

// Wait waits until a login works. Unlike the other ssh actions, it keeps trying while the host refuses the user or shows
// another key than is known, as a host does during its first boot.
//
// It also keeps trying while the host is unreachable. Use it before the other actions on a host that may not be up yet.
var Wait = action.Spec[WaitParams]{
	Name: "ssh.wait", Service: service, Effect: action.Waits, Timeout: 10 * time.Minute,
	Inputs: inputs, Outputs: []string{HostKey}, PlanReasons: []string{ReasonHostKey},
}

// WaitParams are the parameters of ssh.wait.
type WaitParams struct {
	// CloudInit also waits until cloud-init has finished, and fails if cloud-init reports an error.
	CloudInit bool `json:"cloud_init"`
	// AcceptHostKey trusts the key that the host shows, and saves it in known_hosts. "new" does so only if no key is known
	// for the host. "changed" also replaces a known key, as after a reinstall.
	AcceptHostKey string `json:"accept_host_key"`
	// Host is another machine to connect to, on the target's behalf. The default is the target itself.
	Host string `json:"host"`
	// User is the user to log in as. The default is the inventory's ansible_user, or else as in the SSH configuration.
	User string `json:"user"`
	// Port is the SSH port. The default is the inventory's ansible_port, or else as in the SSH configuration.
	Port int `json:"port"`
	// Become acts as root, through sudo, which must need no password.
	Become bool `json:"become"`
}

// Validate checks the parameters.
func (p *WaitParams) Validate() error {
	p.AcceptHostKey = strings.ToLower(p.AcceptHostKey)
	if p.AcceptHostKey != "" && p.AcceptHostKey != "new" && p.AcceptHostKey != "changed" {
		return action.BadKey("accept_host_key", "must be new or changed")
	}
	return p.Login().validate()
}

// Login returns the parameters that all ssh actions have.
func (p *WaitParams) Login() Login { return Login{p.Host, p.User, p.Port, p.Become} }

// Needs returns what the allow lists must permit.
func (p *WaitParams) Needs() map[string][]string { return p.Login().needs() }

// Run runs a command or a script once, and succeeds if it exits with 0. The command goes on if the connection is lost or
// muster is restarted. Lines of the form KEY=VALUE that it writes to the file $MUSTER_OUTPUT become outputs.
//
// The command starts in the user's home, with no input and no terminal. An output is text, except for `true` and `false`.
// Viewers can read outputs. A command counts as a change unless it writes `changed=false`. `--check` only tests the login.
var Run = action.Spec[RunParams]{
	Name: "ssh.run", Service: service, Effect: action.Changes, ReadOnlyIf: "read_only", Timeout: time.Hour,
	Inputs: inputs, Outputs: []string{ExitCode, action.AnyOutput}, PlanReasons: []string{ReasonCommandFailed},
}

// RunParams are the parameters of ssh.run.
type RunParams struct {
	// Command is a program and its arguments, as a list. No shell interprets them.
	Command []string `json:"command"`
	// Script is the text of a script, or {file: PATH}. It is run by sh, unless its first line names another program after
	// #!. It takes no ${{ }}: use env.
	Script any `json:"script" program:"true"`
	// Env holds environment variables for the command. A value may be {secret: NAME}.
	Env action.Env `json:"env"`
	// ReadOnly declares that the command changes nothing, as in a health check. It then also runs under --check and takes
	// no lock. It is run again two seconds after each failure, until it exits with 0, and the default timeout is 10m.
	ReadOnly bool `json:"read_only"`
	// Host is another machine to connect to on the target's behalf, such as a load balancer. The lock and the result are
	// still the target's.
	Host string `json:"host"`
	// User is the user to log in as. The default is the inventory's ansible_user, or else as in the SSH configuration.
	User string `json:"user"`
	// Port is the SSH port. The default is the inventory's ansible_port, or else as in the SSH configuration.
	Port int `json:"port"`
	// Become acts as root, through `sudo -n -H sh`. sudo must need no password.
	Become bool `json:"become"`
}

// Validate checks the parameters.
func (p *RunParams) Validate() error {
	_, isReference := action.AsReference(p.Script)
	script, isText := p.Script.(string)
	switch {
	case p.Script == nil && len(p.Command) == 0:
		return action.BadKey("command", "is missing; give either command or script")
	case p.Script != nil && len(p.Command) > 0:
		return action.BadKey("script", "cannot be combined with command")
	case p.Script != nil && !isReference && (!isText || strings.TrimSpace(script) == ""):
		return action.BadKey("script", "must be the text of a script, or {file: PATH}; put a word such as true in quotes")
	case strings.Contains(script, "\x00"):
		return action.BadKey("script", "is not text")
	case p.Env["MUSTER_OUTPUT"] != nil:
		return action.BadKey("env", "cannot set MUSTER_OUTPUT, which muster sets")
	}
	return cmp.Or(checkCommand(p.Command), p.Env.Check("env"), p.Login().validate())
}

// Timeout returns the default timeout.
func (p *RunParams) Timeout() time.Duration {
	if p.ReadOnly {
		return 10 * time.Minute
	}
	return time.Hour
}

// Login returns the parameters that all ssh actions have.
func (p *RunParams) Login() Login { return Login{p.Host, p.User, p.Port, p.Become} }

// Needs returns what the allow lists must permit.
func (p *RunParams) Needs() map[string][]string { return p.Login().needs() }

// Reboot reboots a Linux host, and succeeds when a login shows another boot id than before.
//
// The host runs the command only if it still has the boot id that muster noted, so it never reboots twice. If the host
// comes back after the timeout, a retry succeeds without another reboot, unless it has also redone an earlier stage.
var Reboot = action.Spec[RebootParams]{
	Name: "ssh.reboot", Service: service, Effect: action.Changes, Timeout: 20 * time.Minute,
	Inputs: inputs, Outputs: []string{BootID}, PlanReasons: []string{ReasonCommandFailed},
}

// RebootParams are the parameters of ssh.reboot.
type RebootParams struct {
	// Command starts the reboot, at once or after a delay. It is a list, which no shell interprets. The default is [reboot].
	Command []string `json:"command"`
	// Host is another machine to connect to, on the target's behalf. The default is the target itself.
	Host string `json:"host"`
	// User is the user to log in as. The default is the inventory's ansible_user, or else as in the SSH configuration.
	User string `json:"user"`
	// Port is the SSH port. The default is the inventory's ansible_port, or else as in the SSH configuration.
	Port int `json:"port"`
	// Become acts as root, through sudo, which must need no password.
	Become bool `json:"become"`
}

// Validate checks the parameters.
func (p *RebootParams) Validate() error { return cmp.Or(checkCommand(p.Command), p.Login().validate()) }

// Login returns the parameters that all ssh actions have.
func (p *RebootParams) Login() Login { return Login{p.Host, p.User, p.Port, p.Become} }

// Needs returns what the allow lists must permit.
func (p *RebootParams) Needs() map[string][]string { return p.Login().needs() }

func checkCommand(command []string) error {
	switch {
	case len(command) == 0:
	case len(command) == 1 && strings.ContainsAny(command[0], " \t\n"):
		return action.BadKey("command", "must be a list of a program and its arguments, such as [systemctl, restart, nginx]")
	case command[0] == "" || command[0][0] == '-':
		return action.BadKey("command", "must start with the name of a program")
	case strings.Contains(strings.Join(command, ""), "\x00"):
		return action.BadKey("command", "has a NUL character")
	}
	return nil
}
