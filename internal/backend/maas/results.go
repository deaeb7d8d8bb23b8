package maas

import (
	"context"
	"net/url"
	"slices"
)

// ResultSet names the script results of a machine's latest commissioning, testing or installation.
type ResultSet string

// The result sets.
const (
	CommissioningResults ResultSet = "current-commissioning"
	TestingResults       ResultSet = "current-testing"
	InstallationResults  ResultSet = "current-installation"
)

// MAAS's numbers for a script that is running, and for a script that has passed.
const (
	scriptRunning = 1
	scriptPassed  = 2
)

// scriptFailures are MAAS's numbers for a script that failed, timed out, could not install its packages, or could not
// set up its network. "Aborted" is not included: it only means that an earlier script failed.
var scriptFailures = []int{3, 4, 8, 11}

// Script is the result of a commissioning script, of a hardware test or of the installer.
type Script struct {
	Name       string `json:"name"`
	Status     int    `json:"status"`
	StatusName string `json:"status_name"`
	Output     []byte `json:"output"`
	// Started is empty if the script never ran. ExitStatus is nil if the script did not exit by itself.
	Started    string                     `json:"started"`
	ExitStatus *int                       `json:"exit_status"`
	Parameters map[string]ScriptParameter `json:"parameters"`
}

// ScriptParameter is an argument that MAAS gave to a script.
type ScriptParameter struct {
	Value any `json:"value"`
}

// FailedScripts returns the failed scripts of a result set, with their output. It returns none if the set does not
// exist.
//
// When MAAS marks a machine as failed, it also marks every unfinished script as failed. To put the real cause first,
// scripts that exited by themselves come before scripts that were interrupted. Scripts that never ran are left out.
func (c *Client) FailedScripts(ctx context.Context, systemID string, set ResultSet) ([]Script, error) {
	scripts, err := c.scripts(ctx, systemID, set)
	var exited, interrupted []Script
	for _, s := range scripts {
		switch {
		case !slices.Contains(scriptFailures, s.Status):
		case s.ExitStatus != nil:
			exited = append(exited, s)
		case s.Started != "" || len(s.Output) > 0:
			interrupted = append(interrupted, s)
		}
	}
	return append(exited, interrupted...), err
}

// ScriptsSoFar returns the scripts that can explain why a machine is taking too long: those that are running or have
// failed. It also returns an installer that has passed, since the machine may be stuck in its first boot.
func (c *Client) ScriptsSoFar(ctx context.Context, systemID string, set ResultSet) ([]Script, error) {
	scripts, err := c.scripts(ctx, systemID, set)
	return slices.DeleteFunc(scripts, func(s Script) bool {
		if set == InstallationResults {
			return len(s.Output) == 0
		}
		return s.Status != scriptRunning && !slices.Contains(scriptFailures, s.Status)
	}), err
}

// scripts returns all scripts of a result set, with their output. It returns none if the set does not exist.
func (c *Client) scripts(ctx context.Context, systemID string, set ResultSet) ([]Script, error) {
	var answer struct {
		Results []Script `json:"results"`
	}
	path := nodePath(systemID) + "results/" + string(set) + "/"
	_, err := c.sendThrottled(ctx, request{path: path, query: url.Values{"include_output": {"1"}}}, &answer)
	if refused(err) {
		return nil, nil
	}
	return answer.Results, err
}
