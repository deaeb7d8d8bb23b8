// Package spec declares ssh-runner, the worker that runs commands on hosts and reboots them, over SSH.
//
// # Reasons
//
// `unreachable` means that the host did not answer for a minute, and that nothing was run.
package spec

import "github.com/muster-fleet/muster/pkg/action"

var service = action.Service{Name: "ssh-runner", Noun: "ssh"}

// Worker declares ssh-runner for the catalogue of workers.
var Worker = action.Worker{
	Service:  service,
	Summary:  "SSH",
	Actions:  []action.Action{Wait.Action(), Run.Action(), Reboot.Action()},
	Settings: action.SettingsOf[Settings](),
}

// Settings say how to reach the hosts.
type Settings struct {
	// Config is a file in OpenSSH's format, as for `ssh -F`. A server offers the ssh actions only if this is set. Without it,
	// `muster run` uses the user's and the system's own configuration.
	Config string `setting:"ssh.config,path,site"`
}

// The reasons of the ssh actions.
const (
	// ReasonLoginDenied means that the host accepts none of the keys for the user. The message lists the keys that were
	// offered.
	ReasonLoginDenied = "login_denied"
	// ReasonHostKey means that the host's key is unknown, or differs from the known one.
	ReasonHostKey = "host_key"
	// ReasonNoShell means that the login gives no POSIX shell, sudo wants a password, or `~/.muster` cannot be written.
	// `muster logs` has the host's error.
	ReasonNoShell = "no_shell"
	// ReasonCommandFailed means that the command exited with another code than 0.
	ReasonCommandFailed = "command_failed"
	// ReasonCloudInitFailed means that the host's cloud-init reports an error, is disabled, or is missing.
	ReasonCloudInitFailed = "cloud_init_failed"
)

// The outputs of the ssh actions.
const (
	// ExitCode is the exit code of the command of ssh.run.
	ExitCode = "exit_code"
	// HostKey is the public key that the target must show, as in "ssh-ed25519 AAAA…". A command cannot set this output.
	HostKey = "host_key"
	// BootID is the kernel's boot id after a reboot. It lets k8s.uncordon tell a new `Ready` from an old one.
	BootID = "boot_id"
)
