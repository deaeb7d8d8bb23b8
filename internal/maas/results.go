package maas

import (
	"context"
	"errors"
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

// The statuses of a script that went wrong. One that was aborted merely came after such a script.
const (
	scriptFailed   = 3
	scriptTimedOut = 4
)

// Script is the result of a commissioning script, of a hardware test or of the installer.
type Script struct {
	Name       string `json:"name"`
	Status     int    `json:"status"`
	StatusName string `json:"status_name"`
	Output     []byte `json:"output"`
}

// FailedScripts returns the scripts of a set that failed or timed out, with their output. The set need not exist.
func (c *Client) FailedScripts(ctx context.Context, systemID string, set ResultSet) ([]Script, error) {
	var answer struct {
		Results []Script `json:"results"`
	}
	path := nodePath(systemID) + "results/" + string(set) + "/"
	_, err := c.inTurn(ctx, request{path: path, query: url.Values{"include_output": {"1"}}}, &answer)
	if e, ok := errors.AsType[*Error](err); ok && e.Refused() {
		return nil, nil
	}
	return slices.DeleteFunc(answer.Results, func(s Script) bool {
		return s.Status != scriptFailed && s.Status != scriptTimedOut
	}), err
}
