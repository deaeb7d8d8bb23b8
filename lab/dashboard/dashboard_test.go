package dashboard_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-fleet/muster/internal/service/simsite"
	"github.com/muster-fleet/muster/services"

	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/rehearsal"
	"github.com/muster-fleet/muster/internal/process/simclock"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/coordinator"
)

// sitePlan's first and last stages wait for events from the test, and none of its stages times out. The test therefore
// does not depend on the machine's speed.
const sitePlan = `
name: dc1
targets:
  metal:
    - {name: "kvm[01:02].dc1.example", labels: {rack: r1}}
    - {name: kvm03.dc1.example, labels: {rack: r2}}
  guests:
    - {name: ctl01.dc1.example, parent: kvm01.dc1.example}
    - {name: ctl02.dc1.example, parent: kvm02.dc1.example}
    - {name: ctl03.dc1.example, parent: kvm03.dc1.example}
stages:
  - {name: racked, action: event.wait, targets: metal, with: {event: racked}, timeout: 700h}
  - {name: deploy, action: maas.deploy, targets: metal, timeout: 700h, max_fail_percentage: 50}
  - {name: vms, action: vm.present, targets: guests, with: {memory: 1GiB}, timeout: 700h}
  - {name: accepted, action: event.wait, targets: guests, with: {event: accepted}, timeout: 700h}
`

func connect(t testing.TB, url string) *nats.Conn {
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func signal(t testing.TB, conn *nats.Conn, event, host string, body api.Signal) {
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	data, err := json.Marshal(body)
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), api.EventSubject(api.NounCustom, event, host), data)
	require.NoError(t, err)
}

// rehearse does the same as `muster rehearse`, but on a NATS server that a dashboard in another process can reach.
func rehearse(t *testing.T, url, text string, faults ...simsite.Fault) {
	parsed, err := plan.Parse(services.Catalog(), "site.yaml", []byte(text))
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	site, err := rehearsal.New(simsite.Config{Plan: parsed, Clock: simclock.Start(ctx), Faults: faults})
	require.NoError(t, err)
	t.Cleanup(site.Close)
	runCoordinator := func(ctx context.Context, w worker.Config) error {
		return coordinator.Run(ctx, coordinator.Config{
			Conn: w.Conn, Clock: w.Clock, Catalog: services.Catalog(), Grace: 1000 * time.Hour, Simulated: true,
		})
	}
	services := []embedded.Service{{Run: runCoordinator}}
	for _, name := range parsed.Workers(nil) {
		services = append(services, site.Service(name))
	}
	for _, service := range services {
		cfg, done := worker.Config{Conn: connect(t, url), Clock: site.Clock}, make(chan error)
		go func() { done <- service.Run(ctx, cfg) }()
		t.Cleanup(func() {
			stop()
			assert.NoError(t, <-done)
		})
	}
	_, err = client.New(connect(t, url)).Start(t.Context(), api.StartRequest{ID: "night", Plan: client.Plan([]byte(text))})
	require.NoError(t, err)
}

// startDashboard starts muster-dashboard and waits until it listens. The returned URL includes the password that the
// dashboard generated.
func startDashboard(t testing.TB, sh *musterlab.Shell, server, listen string) (*labtest.Process, *url.URL) {
	process := sh.With("NATS_URL="+server, "MUSTER_DASHBOARD_LISTEN="+listen).Start("muster-dashboard")
	process.Await(t, "listening")
	logged := regexp.MustCompile(`is at http://(\S+)/ .* is in ([^"]+)`).FindStringSubmatch(process.Output())
	text, err := os.ReadFile(logged[2])
	require.NoError(t, err)
	password := strings.TrimSpace(string(text))
	require.NotContains(t, process.Output(), password)
	return process, &url.URL{Scheme: "http", User: url.UserPassword("anyone", password), Host: logged[1], Path: "/"}
}

func TestALiveRehearsalIsFollowedByKeyboardThroughARestart(t *testing.T) {
	server, b := musterlab.StartNATS(t, 1).URL, newBrowser(t)
	conn, sh := connect(t, server), musterlab.NewShell(t)
	dashboard, address := startDashboard(t, sh, server, "127.0.0.1:0")
	b.open(address.String())
	rehearse(t, server, sitePlan, simsite.Fault{Target: "kvm02.dc1.example", Stage: "deploy"})
	b.shows(".body .row", "running night dc1 simulated")
	evaluate[bool](b, "window.neverReloaded = true")

	b.press("/night" + kb.Enter + kb.Enter)
	b.shows(".body .row", `kvm01 \[running\] \S+ \[pending\]`)
	b.shows(".why", `3 targets waiting in racked.*The gate of racked opens when`)
	b.shows(".stages tbody tr", `deploy maas.deploy .* 1 of 1 left`)
	for _, host := range []string{"kvm01", "kvm02", "kvm03"} {
		signal(t, conn, "racked", host+".dc1.example", api.Signal{})
	}
	b.shows(".why li:first-child", `kvm02 failed in deploy .*Lost with it: ctl02 .*muster retry night`)
	b.shows(".stages tbody tr", `deploy maas.deploy .* 0 of 1 left`)
	b.shows(".body .row",
		`(?s)ctl01 \[succeeded\] \S+ \[running\].*kvm02 2 hosts · 2 failed.*ctl03 \[succeeded\] \S+ \[running\]`)

	b.press("f" + kb.Enter)
	b.shows("#host", `^kvm02.dc1.example .*rack=r1.* deploy failed.* deploy began.* racked succeeded`)
	b.shows("#host", `MAAS: `)

	dashboard.Kill()
	b.shows("#contact", "Out of date since .*the dashboard does not answer")
	const markup = `<img src=x onerror="window.ran = true"><b>disk</b> &amp; more`
	signal(t, conn, "accepted", "ctl01.dc1.example", api.Signal{OK: new(false), Message: markup})
	startDashboard(t, sh, server, address.Host)
	b.shows("#contact", "^Live$")
	b.shows(".body .row", `ctl01 \[succeeded\] \S+ \[failed\] \S+ accepted: .*`+regexp.QuoteMeta(markup))

	signal(t, conn, "accepted", "ctl03.dc1.example", api.Signal{})
	b.shows("header.run", "dc1 degraded simulated .* 3 of 6 targets")
	b.shows(".why", regexp.QuoteMeta(markup))
	b.press("ff") // skip ctl02 and wrap around to ctl01; the history panel follows
	b.shows("#host", `^ctl01.dc1.example .*`+regexp.QuoteMeta(markup))
	b.press(kb.Escape)
	b.shows("#host[hidden]", ".")

	evaluate[string](b, "location.hash += '&group=label.rack&view=timeline'")
	b.shows(".group", "^rack r1 2 hosts · 1 failed\nrack r2 1 host\nNo rack 3 hosts · 2 failed$")
	b.shows(".track", `\[failed\] deploy`)
	b.press("/onerror")
	b.shows(".body .row:not(.group) .name", "^ctl01$")

	evaluate[string](b, "location.hash = 'fleet'")
	b.shows(".body .row", `(?s)ctl01 .*kvm01 running.*\nkvm03 .*Deployed`)
	assert.True(t, evaluate[bool](b, "window.neverReloaded && !window.ran"))
	for _, loaded := range evaluate[[]string](b, "performance.getEntriesByType('resource').map((entry) => entry.name)") {
		assert.Regexp(t, `^http://([^/]*@)?`+regexp.QuoteMeta(address.Host)+"/", loaded)
	}
}

// up starts `muster up`, and returns its process and the URL of its NATS server.
func up(t testing.TB, sh *musterlab.Shell, args ...string) (*labtest.Process, string) {
	process := sh.Start("muster", append([]string{"up"}, args...)...)
	process.Await(t, "In another terminal")
	return process, exported(sh)
}

// exported returns the URL that `muster env` prints.
func exported(sh *musterlab.Shell, args ...string) string {
	return strings.Split(sh.Run("muster", append([]string{"env"}, args...)...).Out, "'")[1]
}

func pageOf(t testing.TB, process *labtest.Process) string {
	process.Await(t, "The dashboard is at")
	return regexp.MustCompile(`The dashboard is at (\S+)`).FindStringSubmatch(process.Output())[1]
}

func TestThePageSaysWhenNATSIsAwayAndThenCatchesUp(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	args := []string{"--listen", fmt.Sprint("127.0.0.1:", labtest.FreePort(t)), "--http", "off"}
	muster, server := up(t, sh, args...)
	_, address := startDashboard(t, sh, server, "127.0.0.1:0")
	b.open(address.String() + "#run=r")
	b.shows("main", `there is no run "r"`)
	file := sh.File("targets: {all: [a, b]}\nstages: [{name: s, action: event.wait, targets: all, with: {event: e}}]")
	require.Zero(t, sh.Run("muster", "run", file, "--server", server, "--id", "r", "--detach").Code)
	b.shows(".body .row", `a \[running\]`)

	muster.Kill()
	b.shows("#contact", "Out of date since .*cannot reach NATS")
	up(t, sh, args...)
	signal(t, connect(t, server), "e", "a", api.Signal{})
	b.shows(".body .row", `(?s)a \[succeeded\].*b \[running\]`)
	b.shows("#contact", "^Live$")
}

func TestThePrintedURLOpensThePageAndItsLogFileIsPrivate(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	log := sh.File("")
	require.NoError(t, os.Chmod(log, 0o644))
	const line = `exec "$0" up --listen 127.0.0.1:0 --http 127.0.0.1:0 2>"$1"`
	cmd := exec.Command("sh", "-c", line, sh.Command("muster").Path, log)
	cmd.Env = sh.Env
	labtest.Start(t, cmd)
	var printed [][]byte
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(log)
		printed = regexp.MustCompile(`The dashboard is at (\S+)\n`).FindSubmatch(text)
		return printed != nil
	}, waitTimeout, 20*time.Millisecond)
	info, err := os.Stat(log)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())
	b.open(string(printed[1]))
	b.shows("#contact", "^Live$")
}

func TestRehearseServesThePageBehindAPassword(t *testing.T) {
	sh, b := musterlab.NewShell(t, "MUSTER_DASHBOARD_PASSWORD=sesame"), newBrowser(t)
	file := sh.File("targets: {all: [a, b]}\n" +
		"stages: [{name: s, action: event.wait, targets: all, with: {event: e}, timeout: 1m}]")
	rehearsal := sh.Start("muster", "rehearse", file, "--fail", "b", "--http", "127.0.0.1:0")
	b.open(strings.Replace(pageOf(t, rehearsal), "//", "//anyone:sesame@", 1))
	b.shows(".why", "b failed in s timeout")
	rehearsal.Await(t, "until Ctrl-C")
	b.shows("header.run", "degraded simulated")
	rehearsal.Signal(syscall.SIGINT)
	assert.Equal(t, 3, rehearsal.Wait())
}
