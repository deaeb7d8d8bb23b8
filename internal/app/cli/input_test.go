package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

func TestFlagsThatFitNoRequestAreRefusedAlikeWithTheirSize(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, false), "100ms")
	u.exits(3, "run", plan, "--id", "job")
	var names strings.Builder
	for i := range 55_000 {
		fmt.Fprintf(&names, "cmp%05d.dc1.example\n", i)
	}
	limit := []string{"--limit", "@" + u.file(names.String())}
	for _, command := range [][]string{{"validate", plan}, {"run", plan}, {"rehearse", plan}, {"retry", "job"}} {
		u.exits(2, append(command, limit...)...).says("--limit would take 1,155,012 bytes, and at most 1,000,000 fit")
	}
	set := "door.with.search_regex=" + strings.Repeat("<", 170_000) // which JSON writes in six bytes each
	for _, command := range []string{"validate", "run"} {
		u.exits(2, command, plan, "--set", set).says("--set would take 1,020,035 bytes, and at most 1,000,000 fit")
	}
}

func TestTheLargestLimitRunsBesideAPlanThatWouldFillTheRestOfTheRequest(t *testing.T) {
	t.Parallel()
	u, name := newUser(t), strings.Repeat("n", 249)
	plan := u.file("# " + strings.Repeat("x", 200<<10) + `
targets: {all: [other, ` + name + `]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, timeout: 1ms}]`)
	limit := "@" + u.file(strings.Repeat(name+"\n", 3999))
	assert.Equal(t, 1, decode[api.Report](u.exits(1, "run", plan, "--limit", limit, "--id", "job", "--json")).Total)
	u.exits(1, "retry", "job", "--limit", limit)
}

func TestControlCharactersFromAPlanOrAnEventReachNoOutput(t *testing.T) {
	t.Parallel()
	const controls, message = "\x1b\u009b\u202e\u2066", "bad\u009b2J\u202e\x1b[8m\u2066 disk"
	u := newUser(t)
	plan := u.file(`
name: "site\u202e"
targets: {all: [{name: a, labels: {rack: "r\u009b\u2066"}}]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, limits: [{per: rack, max_failures: 0}]}]`)
	junit, markdown := u.file(""), u.file("")
	run := u.begin("run", plan, "--id", "job", "--junit", junit, "--markdown", markdown).says("1 target")
	conn, err := bus.Connect(u.address("job"), "test")
	require.NoError(t, err)
	defer conn.Close()
	body := `{"ok": false, "message": "bad\u009b2J\u202e\u001b[8m\u2066 disk"}`
	require.NoError(t, conn.Publish(api.EventSubject(api.NounCustom, "e", "a"), []byte(body)))

	commands := []*command{run.exits(1), u.exits(2, "validate", u.file(`{"\u202e": *`+"\u2066}"))}
	for _, args := range [][]string{{"why", "job"}, {"runs"}, {"status", "job"}} {
		commands = append(commands, u.exits(0, args...), u.exits(0, append(args, "--json")...))
	}
	for _, c := range commands {
		text := c.out.String() + c.err.String()
		assert.False(t, strings.ContainsAny(text, controls), "%q", text)
	}
	for _, path := range []string{junit, markdown} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Contains(t, string(text), "disk")
		assert.False(t, strings.ContainsAny(string(text), controls), "%q", text)
	}
	assert.Contains(t, u.status("job").Stages[0].Targets[0].Message, message, "JSON keeps the text")
}

func TestAStoreThatCannotBeOpenedHidesNoOtherRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.doorPlan(newDoor(t, true), "1m")
	for _, id := range []string{"whole", "bad-note", "bad-streams", "newer"} {
		u.exits(0, "run", plan, "--id", id)
	}
	require.NoError(t, os.WriteFile(filepath.Join(u.store("bad-note"), "store.json"), []byte(`{"v": 99}`), 0o600))
	streams := filepath.Join(u.store("bad-streams"), "jetstream")
	require.NoError(t, os.RemoveAll(streams))
	require.NoError(t, os.WriteFile(streams, nil, 0o600))
	u.appendToLog("newer", "muster.log.cursor", `{"v": 999}`)

	for _, command := range []string{"runs", "hosts"} {
		c := u.exits(0, command, "--json")
		for _, id := range []string{"bad-note", "bad-streams"} {
			c.says("warning: " + u.store(id))
		}
		assert.Regexp(t, `warning: \S+/newer: .*(newer|format)`, c.err.String())
	}
	runs := u.runs()
	require.Len(t, runs, 1)
	assert.Equal(t, "whole", runs[0].Run)
}
