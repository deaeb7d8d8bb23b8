package maas

import (
	"context"
	"net/url"
	"slices"
)

// ResultSet names the scripts of a machine's latest operation of one kind.
type ResultSet string

// The result sets.
const (
	CommissioningResults ResultSet = "current-commissioning"
	TestingResults       ResultSet = "current-testing"
	InstallationResults  ResultSet = "current-installation"
)

// Two statuses of a script.
const (
	scriptRunning = 1
	scriptPassed  = 2
)

// wentWrong holds the statuses of a script that failed, timed out, or could not get its packages or its network.
// One that was aborted merely came after such a script.
var wentWrong = []int{3, 4, 8, 11}

// Script is the result of a commissioning script, of a hardware test or of the installer.
type Script struct {
	Name       string `json:"name"`
	Status     int    `json:"status"`
	StatusName string `json:"status_name"`
	Output     []byte `json:"output"`
	// Started is empty if the script never ran, and ExitStatus is nil if it did not end by itself.
	Started    string                     `json:"started"`
	ExitStatus *int                       `json:"exit_status"`
	Parameters map[string]ScriptParameter `json:"parameters"`
}

// ScriptParameter is an argument that MAAS gave to a script.
type ScriptParameter struct {
	Value any `json:"value"`
}

// FailedScripts returns the scripts of a set that went wrong, with their output. The set need not exist.
//
// When MAAS marks a machine as failed, it marks every unfinished script so too. Those that never ran are left out, and
// those that ended by themselves come first.
func (c *Client) FailedScripts(ctx context.Context, systemID string, set ResultSet) ([]Script, error) {
	var answer struct {
		Results []Script `json:"results"`
	}
	path := nodePath(systemID) + "results/" + string(set) + "/"
	_, err := c.inTurn(ctx, request{path: path, query: url.Values{"include_output": {"1"}}}, &answer)
	if refused(err) {
		return nil, nil
	}
	var ended, cutShort []Script
	for _, s := range answer.Results {
		switch {
		case !slices.Contains(wentWrong, s.Status):
		case s.ExitStatus != nil:
			ended = append(ended, s)
		case s.Started != "" || len(s.Output) > 0:
			cutShort = append(cutShort, s)
		}
	}
	return append(ended, cutShort...), err
}
