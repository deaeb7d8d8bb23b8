package salt

import (
	"context"
	"regexp"
	"slices"
)

// RebootFunction is the function with which BootIDs and Reboot run their commands.
const RebootFunction = "cmd.run_all"

// bootIDFile holds an id that Linux makes anew at each boot.
const bootIDFile = "/proc/sys/kernel/random/boot_id"

// ifSameBoot is a shell script. It runs the command in its other arguments only if its first argument is the boot id.
const ifSameBoot = `read -r id <` + bootIDFile + ` || exit; [ "$id" = "$1" ] || exit 0; shift; exec "$@"`

var bootIDForm = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// BootIDs reads the boot id of each minion's host. The value is "" for a minion that answers without a boot id.
func (c *Client) BootIDs(ctx context.Context, minions ...string) (Answers[string], error) {
	read, err := ask[struct{ Stdout string }](ctx, c, minions, lowstate{
		"fun": RebootFunction, "kwarg": withoutShell("cat", bootIDFile),
	})
	ids := Answers[string]{Values: map[string]string{}, Errors: read.Errors}
	for minion, answer := range read.Values {
		ids.Values[minion] = bootIDForm.FindString(answer.Stdout)
	}
	return ids, err
}

// Reboot returns the keyword arguments of a RebootFunction job that runs a command, unless the host has left the given
// boot. The host makes that comparison itself, so a job that arrives late or twice cannot reboot it a second time.
func Reboot(bootID string, command []string) map[string]any {
	return withoutShell(append([]string{"sh", "-c", ifSameBoot, "muster-reboot", bootID}, command...)...)
}

func withoutShell(command ...string) map[string]any {
	return map[string]any{"cmd": command, "python_shell": false}
}

// WasKilled reports whether a command was ended by SIGHUP, SIGKILL or SIGTERM, as happens when its host shuts down.
// Python reports a signal as a negative code, and a shell adds 128.
func (r Return) WasKilled() bool {
	return slices.ContainsFunc([]int{1, 9, 15}, func(signal int) bool { return r.Code == -signal || r.Code == 128+signal })
}
