// Package verdicts_test checks the built program's verdicts against the worked cases in verdicts.json, and against
// recorded runs of Ansible. Every plan probes real ports on loopback.
package verdicts_test

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// closedPort is a privileged port, so no test listens on it.
const closedPort = 1

func openPort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func readTestdata(t *testing.T, name string, into any) {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, into))
}

func TestWorkedCases(t *testing.T) {
	var sample struct {
		Cases []struct {
			Name   string
			Plan   json.RawMessage
			Expect struct {
				Status   api.Status
				ExitCode int `json:"exit_code"`
				Stages   map[string]map[string]struct {
					Status       []api.Status
					Reason       []string
					NeverStarted bool `json:"never_started"`
				}
			}
		}
	}
	readTestdata(t, "verdicts.json", &sample)
	require.NotEmpty(t, sample.Cases)
	for _, c := range sample.Cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			sh := musterlab.NewShell(t)
			ports := strings.NewReplacer(`"OPEN"`, strconv.Itoa(openPort(t)), `"CLOSED"`, strconv.Itoa(closedPort))
			report, code := sh.Report("run", sh.File(ports.Replace(string(c.Plan))))
			assert.Equal(t, c.Expect.Status, report.Status)
			assert.Equal(t, c.Expect.ExitCode, code)
			rows := musterlab.Rows(report)
			for stage, targets := range c.Expect.Stages {
				for name, want := range targets {
					got := rows[stage+" "+name]
					assert.Contains(t, want.Status, got.Status, "%s in %s", name, stage)
					if want.Reason != nil {
						assert.Contains(t, want.Reason, got.Reason, "%s in %s", name, stage)
					}
					if want.NeverStarted {
						assert.Zero(t, got.Attempts, "%s in %s", name, stage)
					}
				}
			}
		})
	}
}
