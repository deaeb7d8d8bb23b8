// Package spec declares ssh-runner, the worker that runs commands on hosts and reboots them, over SSH.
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
	ReasonLoginDenied     = "login_denied"      // the host accepts none of the keys for the user
	ReasonHostKey         = "host_key"          // the host's key is unknown, or is not the known one
	ReasonNoShell         = "no_shell"          // the login gives no working POSIX shell, or sudo refused
	ReasonCommandFailed   = "command_failed"    // the command exited with a code other than 0
	ReasonCloudInitFailed = "cloud_init_failed" // cloud-init reports an error, or does not run on the host
)

// Outputs that other actions take as inputs.
const (
	// HostKey is the public key that the target must show, as in "ssh-ed25519 AAAA…".
	HostKey = "host_key"
	// BootID is the kernel's boot id after a reboot.
	BootID = "boot_id"
)
