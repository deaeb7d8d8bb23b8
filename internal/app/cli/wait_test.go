package cli_test

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWaitPortLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	open, shut := "127.0.0.1:"+newDoor(t, true).port, "127.0.0.1:"+newDoor(t, false).port
	u.exits(0, "wait", "port", open, shut, open)
	args := []string{"wait", "port", open, shut, "--search-regex", "hello", "--timeout", "1", "--json"}
	u.exits(1, args...)
	results := u.exits(3, append(args, "--max-fail-percentage", "50%")...).results()
	assert.Equal(t, map[string]string{"wait " + open: "succeeded", "wait " + shut: "failed timeout"}, results)

	results = u.exits(0, "wait", "port", "127.0.0.[1:2]:1", "--state", "stopped", "--json").results()
	assert.Equal(t, map[string]string{"wait 127.0.0.1:1": "succeeded", "wait 127.0.0.2:1": "succeeded"}, results)
	for message, args := range map[string][]string{
		"is not HOST:PORT":           {"::1:22"},
		"from 1 to 65535":            {"[::1]:0"},
		"timeout must be a duration": {open, "--timeout", "soon"},
		`did you mean "--timeout"?`:  {open, "--timout", "1"},
		"there is no directory":      {open, "--junit", "/nonexistent/out.xml"},
	} {
		u.exits(2, append([]string{"wait", "port"}, args...)...).says(message)
	}
	left, err := os.ReadDir(u.env["MUSTER_DATA"])
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestReportsForCIKeepTextAsText(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t), t.TempDir()
	junit, markdown := filepath.Join(dir, "junit.xml"), filepath.Join(dir, "summary.md")
	plan := u.doorPlan(newDoor(t, false), "1s")
	u.exits(1, "run", plan, "--junit", junit, "--markdown", markdown, "--set", "door.serial=1",
		"--set", `name="<b>[x](y)|"`, "--set", `door.with.search_regex="hello|<&>"`)

	var suites struct {
		Name     string `xml:"name,attr"`
		Tests    int    `xml:"tests,attr"`
		Failures int    `xml:"failures,attr"`
		Cases    []struct {
			Name    string `xml:"name,attr"`
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	text, err := os.ReadFile(junit)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(text, &suites))
	assert.Equal(t, []any{"<b>[x](y)|", 3, 2}, []any{suites.Name, suites.Tests, suites.Failures})
	assert.Contains(t, suites.Cases[1].Failure, `nothing matches "hello|<&>"`)
	assert.Equal(t, "verdict", suites.Cases[2].Name)

	text, err = os.ReadFile(markdown)
	require.NoError(t, err)
	assert.Contains(t, string(text), ` of \<b\>\[x\](y)\|: failed`)
	assert.Contains(t, string(text), "| door | port.wait | failed | 2 | 1 | 1 | 0 | 0 |\n")
	assert.Contains(t, string(text), "\n\n    b in door: timeout: ")
}
