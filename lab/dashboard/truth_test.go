package dashboard_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// desk is an operator's browser and terminal, beside one `muster up`.
type desk struct {
	*browser
	sh   *musterlab.Shell
	conn *nats.Conn
	page string
}

func (d *desk) start(id, plan string, flags ...string) {
	d.t.Helper()
	ended := d.sh.Run("muster", append([]string{"run", d.sh.File(plan), "--id", id, "--detach"}, flags...)...)
	require.Zero(d.t, ended.Code, ended.Err)
	d.open(d.page + "#run=" + id)
}

// answer ends a wait for each host. A message makes the wait fail.
func (d *desk) answer(run, event, hosts, message string) {
	for host := range strings.FieldsSeq(hosts) {
		signal(d.t, d.conn, event, host, api.Signal{Run: run, OK: new(message == ""), Message: message})
	}
}

// offered returns the command in the list item that has some text. The terminal must offer the same command.
func (d *desk) offered(run, text string) string {
	d.t.Helper()
	d.shows("main li:has(.command)", regexp.QuoteMeta(text))
	command := evaluate[string](d.browser, fmt.Sprintf(`[...document.querySelectorAll('main li:has(.command)')]
		.find((li) => li.textContent.includes(%q)).querySelector('.command code').textContent`, text))
	assert.Contains(d.t, d.sh.Run("muster", "why", run).Out, "    "+command+"\n")
	return command
}

// paste starts a command line in a shell.
func (d *desk) paste(line string) *labtest.Process {
	cmd := exec.Command("sh", "-c", line)
	path := []string{filepath.Join(labtest.Root(), "bin"), filepath.Dir(labtest.Program(d.t, "nats")), os.Getenv("PATH")}
	cmd.Env = d.sh.With("PATH=" + strings.Join(path, ":")).Env
	return labtest.Start(d.t, cmd)
}

// newestRetry waits until the page of a retried run links onward, and returns the id that it links to.
func (d *desk) newestRetry(after string) string {
	d.t.Helper()
	d.shows(".retries li:nth-last-child(2)", "^"+after+" ")
	return strings.TrimPrefix(evaluate[string](d.browser, "document.querySelector('.retries header a').textContent"), "go to ")
}

func TestTheRunPageAgreesWithTheTerminal(t *testing.T) {
	sim, err := maassim.New(maassim.Config{Series: []string{"noble"}})
	require.NoError(t, err)
	t.Cleanup(sim.Close)
	for _, name := range []string{"m", "n"} {
		require.NoError(t, sim.Add(maassim.Machine{Name: name, Status: maas.Ready}))
	}
	sh, b := musterlab.NewShell(t, "MUSTER_MAAS_URL="+sim.URL, "MUSTER_MAAS_API_KEY="+sim.APIKey), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	conn, page := connect(t, server), pageOf(t, muster)
	for name, check := range map[string]func(*desk){
		"retries": lineOfRetries, "cancel": stoppingAndCancelled, "check": checkedRun, "approval": approvedRun,
		"hostile text": hostileTextOnAPhone,
	} {
		t.Run(name, func(t *testing.T) { check(&desk{&browser{t, b.ctx}, sh, conn, page}) })
	}
}

func lineOfRetries(d *desk) {
	const site = `
targets:
  all:
    - {name: "a[1:4].dc1.example", labels: {rack: r1}}
    - {name: "b[1:2].dc1.example", labels: {rack: r2}}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, limits: [{per: rack, max_failures: 4}]}]`
	const many, url = "a1.dc1.example a2.dc1.example a3.dc1.example a4.dc1.example", "see https://maas.dc1.example/x"
	d.start("one", site)
	d.shows(".why li.cause", "6 targets waiting in s .* a1 , a2 , a3 , a4 , b1 , b2")
	d.answer("one", "e", many, url)
	d.shows(".body .row", `a4 .* s: .*`+url)
	d.answer("one", "e", "b1.dc1.example", "bad disk")
	d.shows(".why", "b1 failed in s")
	require.Zero(d.t, d.paste(d.offered("one", "b2 waiting")).Wait())
	d.shows("header.run", "degraded")

	retry := d.paste(d.offered("one", "4 targets"))
	two := d.newestRetry("one")
	d.shows(".body .row", `(?s)a4 .* s: running in `+two+`.*b1 \[failed\] \S+ s: [^.]*bad disk`)
	d.answer(two, "e", many, "")
	assert.Equal(d.t, 3, retry.Wait())
	d.shows(".body .row", `a1 .* s: succeeded in `+two)
	d.shows(".why", "stands: degraded .*b1 failed")

	retry = d.paste(d.offered("one", "bad disk"))
	three := d.newestRetry(two)
	d.answer(three, "e", "b1.dc1.example", "")
	assert.Zero(d.t, retry.Wait())
	d.open(d.page + "#run=" + three + "&host=b2.dc1.example")
	d.shows(".retries li", "^one degraded .*5 lost\n"+two+" degraded .*1 lost\n"+three+" succeeded")
	d.shows("#host", "run one .* s succeeded")
	d.open(d.page + "#run=one&host=b1.dc1.example")
	d.shows("#host", "run "+three+" .* s succeeded .*run one .*bad disk")
}

func stoppingAndCancelled(d *desk) {
	const site = `
targets: {all: [{name: "x[1:2]", labels: {rack: r1}}, {name: "y[1:2]", labels: {rack: r2}}, {name: z, labels: {rack: r3}}]}
stages:
  - name: roll
    targets: all
    concurrency: [{per: rack, max: 1}]
    limits: [{per: rack, max_failures: 1}]
    stages: [{name: patch, action: event.wait, with: {event: patch}}]`
	d.start("halt", site)
	d.shows(".why", "Waiting: x2 , y2")
	d.answer("halt", "patch", "x1", "no route")
	d.answer("halt", "patch", "y1", "no power")
	d.shows(".stages .budget", `(?s)0 of 1 left rack r1.*0 of 1 left rack r2`)
	d.shows(".steps li", `(x2|y2|z)( , (x2|y2|z)){2}`) // in any order
	require.Zero(d.t, d.sh.Run("muster", "pause", "halt", "--reason", "<b>storm</b>").Code)
	d.shows(".commands li", `Paused by \S+ : <b>storm</b>`)
	d.paste("muster cancel halt")
	d.shows(".why", "muster watch halt; muster retry halt --limit x1")
	retry := d.paste(d.offered("halt", "no route"))
	d.answer("halt", "patch", "x2 y2 z", "")
	again := d.newestRetry("halt")
	d.answer(again, "patch", "x1", "")
	assert.Equal(d.t, 3, retry.Wait(), "y1 has not been retried")
	d.shows(".commands li", `(?s)Started by .*Paused by .*Cancelled by`)

	d.start("cut", "{targets: {all: [p, q]}, stages: [{name: s, action: event.wait, targets: all, with: {event: e}}]}")
	require.Zero(d.t, d.sh.Run("muster", "cancel", "cut").Code)
	d.shows("header.run", "cut cancelled")
	retry = d.paste(d.offered("cut", "left unfinished"))
	d.answer(d.newestRetry("cut"), "e", "p q", "")
	assert.Zero(d.t, retry.Wait())
}

func checkedRun(d *desk) {
	d.start("dry", `
targets: {all: [m, n]}
stages:
  - {name: racked, action: event.wait, targets: all, with: {event: racked}, approval: start}
  - {name: deploy, action: maas.deploy, targets: all}`, "--check")
	d.shows("header.run", "succeeded check")
	terminal := strings.Join(strings.Fields(d.sh.Run("muster", "status", "dry").Out), " ")
	for _, words := range []string{
		"2 steps unchecked, so a real run may still fail", "would wait for muster.event.custom.racked.NAME",
		"A real run would wait for approval", "Would change",
	} {
		d.shows(".forecast", words)
		assert.Contains(d.t, terminal, words)
	}
	d.shows(".stages tbody tr", `^\[unchecked\] racked .* 0 / 2`)
	d.shows(".body .row", `m \[unchecked\] \S+ \[would change\]`)
	d.shows(".why", "^Why The check has found no failure.$")
	for _, address := range []string{"#run=dry&host=m", "#fleet&host=m"} {
		d.open(d.page + address)
		d.shows("#host", "deploy would change .*racked unchecked would wait")
	}
	assert.Equal(d.t, []float64{5, 7}, evaluate[[]float64](d.browser,
		"import('./text.js').then(({ median }) => [median([10, 0]), median([100, 7, 2])])"))
}

func approvedRun(d *desk) {
	d.start("gated", `
targets: {all: [g]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, approval: start}]`,
		"--reason", "kernel fix", "--label", "ticket=417")
	d.shows(".commands", `ticket=417 .*Started by \S+ : kernel fix`)
	command := d.offered("gated", "muster approve")
	d.open(d.page + "#")
	d.shows(".approvals", "gated · s .*"+regexp.QuoteMeta(command))
	d.shows(".body .row", `needs approval gated .*started by \S+: kernel fix ticket=417`)
	require.Zero(d.t, d.paste(command).Wait())
	d.open(d.page + "#run=gated")
	d.shows(".commands li", `Approved s by \S+`)
	d.shows(".approvals[hidden]", "^$")
	d.shows(".body .row", `g \[running\]`)
}

func hostileTextOnAPhone(d *desk) {
	const markup = `<img src=x onerror="window.ran = true">`
	text, id := markup+strings.Repeat("W", 80), strings.Repeat("long", 10)
	d.do(chromedp.EmulateViewport(390, 800))
	defer d.do(chromedp.EmulateViewport(1440, 1000))
	d.start(id, `
targets: {all: [h]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}, approval: start}]`,
		"--reason", text, "--label", "ticket="+text)
	d.shows(".approvals", "muster approve")
	require.Zero(d.t, d.sh.Run("muster", "cancel", id, "--reason", text).Code)
	d.shows("header.run", " cancelled ")
	require.Zero(d.t, d.sh.Run("muster", "retry", id, "--id", id+"2", "--detach", "--reason", text).Code)

	for _, page := range []struct{ fragment, selector, pattern string }{
		{"run=" + id, "main", "Retries .*needs approval.*Cancelled by \\S+ : "},
		{"run=" + id + "2", "main", "Waiting for approval .*Retries .*Retried by \\S+ : "},
		{"filter=" + id + "2", ".body .row", "ticket="},
	} {
		d.open(d.page + "#" + page.fragment)
		d.shows(page.selector, page.pattern+regexp.QuoteMeta(text))
		assert.Empty(d.t, evaluate[[]string](d.browser, tooWide), page.fragment)
		assert.True(d.t, evaluate[bool](d.browser, "!window.ran && !document.querySelector('main img')"))
	}
	require.Zero(d.t, d.sh.Run("muster", "cancel", id+"2").Code)
}
