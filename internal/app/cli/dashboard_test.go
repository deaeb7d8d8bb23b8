package cli_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// viewer keeps a run's grid from the dashboard's updates, as the page does.
type viewer struct {
	url, cursor string
	report      *api.Report
	targets     []struct{ Name string }
	cells       map[string]string
}

func dashboardOf(c *command) string {
	return regexp.MustCompile(`http://[^/]+/`).FindString(c.says("The dashboard is at").err.String())
}

func cell(status api.Status, reason string, attempts int, started, finished int64) string {
	return fmt.Sprint(status, " ", reason, " ", attempts, max(started, 0), max(finished, 0))
}

func (v *viewer) look(t require.TestingT) {
	response, err := http.Get(v.url + "&cursor=" + v.cursor)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	var update struct {
		Cursor  string
		Report  *api.Report
		Targets []struct{ Name string }
		Cells   []struct {
			Target, Stage, Attempts int
			Status                  api.Status
			Reason                  string
			Started, Finished       int64
		}
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&update))
	if v.cursor = update.Cursor; update.Report != nil {
		v.report = update.Report
	}
	if update.Targets != nil {
		v.targets, v.cells = update.Targets, map[string]string{}
	}
	for _, c := range update.Cells {
		work := v.report.Stages[c.Stage].Name + " " + v.targets[c.Target].Name
		v.cells[work] = cell(c.Status, c.Reason, c.Attempts, c.Started, c.Finished)
	}
}

func TestTheDashboardAgreesWithTheReportWheneverItIsOpened(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	address := dashboardOf(u.begin("up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"))
	u.env["NATS_URL"] = u.address()
	conn, err := nats.Connect(u.env["NATS_URL"])
	require.NoError(t, err)
	defer conn.Close()
	runs, random := client.New(conn), rand.New(rand.NewPCG(1, 2))
	u.exits(0, "run", "--id", "r", "--detach", u.file(`
targets:
  metal: ["h[1:8]"]
  guests: [{name: "a[1:4]", parent: h1}, {name: "b[1:4]", parent: h2}]
stages:
  - {name: one, action: event.wait, targets: metal, with: {event: one}}
  - {name: two, action: event.wait, targets: [metal, guests], with: {event: two}, ignore: [h8]}`))

	var viewers []*viewer
	// agree opens one more page, and waits until all show what the coordinator reports, which must hold the given work.
	agree := func(work string, status api.Status) {
		viewers = append(viewers, &viewer{url: address + "data/run?run=r"})
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			report, err := runs.Report(t.Context(), "r")
			require.NoError(c, err)
			want := map[string]string{}
			for _, s := range report.Stages {
				for _, w := range s.Targets {
					want[s.Name+" "+w.Name] = cell(w.Status, w.Reason, w.Attempts, w.Started.UnixMilli(), w.Finished.UnixMilli())
				}
			}
			require.True(c, strings.HasPrefix(want[work], string(status)), want[work])
			for _, v := range viewers {
				v.look(c)
				require.Equal(c, want, v.cells)
				require.Equal(c, []any{report.Status, report.Lost}, []any{v.report.Status, v.report.Lost})
			}
		}, 2*time.Minute, 20*time.Millisecond)
	}
	signal := func(event, name, body string) {
		require.NoError(t, conn.Publish(api.EventSubject(api.NounCustom, event, name), []byte(body)))
	}

	signal("one", "h1", `{"ok": false}`) // while the first page loads
	agree("two a4", api.Failed)
	for _, i := range random.Perm(7) {
		name := fmt.Sprint("h", i+2)
		signal("one", name, "")
		agree("one "+name, api.Succeeded)
	}
	u.exits(0, "retry", "r", "--detach")
	agree("one h1", api.Running)
	signal("one", "h1", "")
	agree("two a4", api.Running)
	u.exits(0, "cancel", "r")
	agree("two a4", api.Skipped)

	response, err := http.Get(address + "data/run?run=other")
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusNotFound, response.StatusCode)
}

func TestOnlyItsOwnerCanReadTheDashboardByDefault(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	status := func(address *url.URL, user *url.Userinfo) int {
		response, err := http.Get((&url.URL{Scheme: "http", User: user, Host: address.Host, Path: "/data/runs"}).String())
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	start := func(args ...string) (*command, *url.URL) {
		c := u.begin(append(args, "--http", "127.0.0.1:0")...)
		address, err := url.Parse(dashboardOf(c))
		require.NoError(t, err)
		assert.Equal(t, http.StatusUnauthorized, status(address, nil))
		return c, address
	}
	up, printed := start("up", "--listen", "127.0.0.1:0")
	assert.NotEqual(t, http.StatusUnauthorized, status(printed, printed.User))
	up.interrupt()
	up.exits(0)

	u.env["JOURNAL_STREAM"] = "8:1234"
	up, logged := start("up", "--listen", "127.0.0.1:0")
	assert.NotEqual(t, http.StatusUnauthorized, status(logged, printed.User), "the password outlasts a restart")
	password, _ := printed.User.Password()
	file := filepath.Join(u.env["MUSTER_DATA"], "dashboard-password")
	assert.NotContains(t, up.says(file).err.String(), password)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())

	_, demo := start("demo")
	assert.Equal(t, http.StatusUnauthorized, status(demo, printed.User))
	assert.NotEqual(t, http.StatusUnauthorized, status(demo, demo.User))
}

func TestAWatchedRehearsalStaysUntilInterruptedAndKeepsItsVerdict(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	plan := u.file("targets: {all: [a, b]}\n" +
		"stages: [{name: s, action: event.wait, targets: all, with: {event: e}, timeout: 20s}]")
	rehearsal := u.begin("rehearse", plan, "--fail", "b", "--http", "127.0.0.1:0").says("until Ctrl-C")
	v := &viewer{url: dashboardOf(rehearsal) + "data/run?run=rehearsal"}
	v.look(t)
	assert.Equal(t, api.Degraded, v.report.Status)
	rehearsal.interrupt()
	rehearsal.exits(3)
}

func TestTheDashboardsAddressIsCheckedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	up := []string{"up", "--listen", "127.0.0.1:0"}
	u.exits(2, "demo", "--http", ":0").says("set MUSTER_DASHBOARD_PASSWORD")
	u.exits(2, "demo", "--http", "4280").says("needs a host:port")
	u.exits(2, append(up, "--http", "127.0.0.1:"+newDoor(t, false).port)...).says("choose another with --http")
	u.env["MUSTER_DASHBOARD_LISTEN"] = "0.0.0.0:0"
	u.exits(2, up...).says("set MUSTER_DASHBOARD_PASSWORD")
	assert.NotContains(t, u.begin(append(up, "--http", "off")...).says("In another terminal").err.String(), "dashboard")
	u.env["MUSTER_DASHBOARD_HOSTS"] = "https://muster.dc1.example"
	u.exits(2, "demo").says("MUSTER_DASHBOARD_HOSTS: must be names")
}
