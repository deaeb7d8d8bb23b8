package dashboard_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// In rollPlan each inner stage waits for an event of its own name, so a target moves only when the test says so.
const rollPlan = `
name: patch
targets:
  web:
    - {name: "a[1:2]", labels: {rack: "<i>r1</i>"}}
    - {name: "b[1:2]", labels: {rack: r2}}
stages:
  - name: roll
    targets: web
    max_unavailable: [2, {per: rack, max: 1}]
    max_fail_percentage: 100
    stages:
      - {name: drain, action: event.wait, with: {event: drain}}
      - {name: patch, action: event.wait, with: {event: patch}}
    rollback: [{name: undo, action: event.wait, with: {event: undo}}]
    always: [{name: tidy, action: event.wait, with: {event: tidy}}]`

// rollout is the run "r" on a server of its own, with its page open in a browser.
type rollout struct {
	*browser
	conn   *nats.Conn
	client *client.Client
}

func openRollout(t testing.TB, plan string) *rollout {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	require.Zero(t, sh.Run("muster", "run", sh.File(plan), "--id", "r", "--detach").Code)
	b.open(pageOf(t, muster) + "#run=r")
	conn := connect(t, server)
	return &rollout{b, conn, client.New(conn)}
}

// finish takes a host through inner stages. A name that begins with ! fails.
func (r *rollout) finish(host, stages string) {
	r.t.Helper()
	for word := range strings.FieldsSeq(stages) {
		stage, fails := strings.CutPrefix(word, "!")
		r.shows(".steps li", fmt.Sprintf(`(?m)^%s .*\b%s\b`, stage, host))
		signal(r.t, r.conn, stage, host, api.Signal{OK: new(!fails), Message: "<b>" + stage + "</b>"})
	}
}

// accepted checks the answer to a request to the coordinator.
func (r *rollout) accepted(_ any, err error) {
	r.t.Helper()
	require.NoError(r.t, err)
}

func (r *rollout) count(selector string) int {
	return evaluate[int](r.browser, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func TestABlockIsFollowedThroughAFailedRollbackAPauseAndARetry(t *testing.T) {
	r := openRollout(t, rollPlan)
	r.shows(".rollout header", "Rollout of roll 2 waiting · 2 inside The next target can enter when a slot is free")
	r.shows(".steps .part", `^Inside drain \[inside\] 2 a1 , b1 patch\nrollback undo\nalways tidy$`)
	r.shows(".windows li", "^All targets 2 of 2 inside a1 , b1\nrack <i>r1</i> 1 of 1 inside a1\nrack r2 1 of 1 inside b1$")
	r.shows(".why", "roll : 2 inside, 2 waiting. The next target can enter when a slot is free")
	r.shows(".head", "block roll stages drain patch rollback undo always tidy")
	r.shows(".stages .inner", `(?s)drain .*patch .*undo rollback event.wait not needed.*tidy always`)
	assert.Zero(t, r.count(".outage:not([hidden])"))

	r.finish("a1", "drain !patch !undo tidy")
	r.shows(".outage",
		"^1 target is out of service a1 roll: failed in stage patch: .*<b>patch</b>.*undo failed too")
	r.shows(".windows .blocked", "^rack <i>r1</i> 1 of 1 down a1$")
	r.shows(".why", `\[skipped\] a2 got no slot in roll no_slot .*a1 is down`)
	r.shows(".why", `a1 failed in undo \(rollback of roll\).*Down, and holding a slot: a1`)
	r.shows(".body .row", `a1 out of service \[succeeded\] \S+ \[failed\].*\na2 no slot`)
	r.shows(".stages .count.failed", `^\[failed\] 1$`)
	r.shows(".group", "2 hosts · 1 failed · 1 out of service")

	r.press("f" + kb.Enter)
	r.shows("#host",
		`^a1 Esc out of service .*Left roll : failed .*tidy always succeeded .*undo rollback failed .*Entered roll$`)
	r.press(kb.ArrowDown)
	r.shows("#host li:not(.heading)", `^\S+ roll skipped no_slot [^\n]*$`)
	r.press(kb.Escape)

	r.do(chromedp.EmulateViewport(360, 800))
	assert.Zero(t, evaluate[int](r.browser,
		"[...document.querySelectorAll('.outage *, .rollout *')].filter((e) => e.getBoundingClientRect().right > 360).length"))
	r.do(chromedp.EmulateViewport(1440, 1000))

	r.accepted(r.client.Pause(t.Context(), "r"))
	r.shows(".title", "^patch paused$")
	r.shows(".why", "Paused: .*muster resume r")
	r.accepted(r.client.Retry(t.Context(), api.RetryRequest{Run: "r"}))
	r.shows(".outage", "a1 roll: waits for its retry to begin")
	r.shows(".outlook", "when the run is resumed")
	evaluate[string](r.browser, "location.hash = 'filter=paused'")
	r.shows(".body .row", "^paused r patch .* 1 out of service started by ")

	evaluate[string](r.browser, "location.hash = 'run=r'")
	r.shows(".outage", "a1")
	r.accepted(r.client.Resume(t.Context(), "r"))
	r.shows(".body .row", `a1 inside \[running\]`)
	assert.Zero(t, r.count(".outage:not([hidden]), main b b, main b i"))
}

func TestAStopShowsWhatBecomesOfTheTargetsInside(t *testing.T) {
	r := openRollout(t, rollPlan)
	r.finish("a1", "drain")
	r.accepted(r.client.Cancel(t.Context(), "r"))
	r.shows(".why", "The targets inside a block go on to its end")
	r.shows(".outlook", "No more targets will enter")
	r.finish("a1", "patch tidy")
	r.shows(".body .row", `(?m)^a1( \[succeeded\] \S+){4}$`) // nothing is shown for the rollback that was not needed

	r.accepted(r.client.CancelNow(t.Context(), "r"))
	r.shows(".why", "skip their remaining stages")
	r.finish("b1", "undo tidy")
	r.shows(".body .row", "b1 rolled back .*roll: stopped at stage drain; rolled back")
	r.shows(".outlook", "with at most 2 inside at once")
	assert.Zero(t, r.count(".outage:not([hidden])"))

	evaluate[string](r.browser, "location.hash += '&host=a1'")
	r.shows("#host", `Left roll : succeeded .*patch succeeded \(\d`)
	assert.NotRegexp(t, "undo|began", evaluate[string](r.browser, "document.getElementById('host').textContent"))
}

func TestARunThatWasRetriedSaysWhetherItsTargetsAreStillOutOfService(t *testing.T) {
	r := openRollout(t, strings.Replace(rollPlan, "max_fail_percentage: 100", "serial: 1", 1))
	r.finish("a1", "drain patch !tidy")
	r.shows(".title", "failed")
	r.shows(".outage", "^1 target is out of service a1")
	r.accepted(r.client.Retry(t.Context(), api.RetryRequest{Run: "r", ID: "second"}))
	r.shows(".outage.retried", "^1 target was left out of service In its newest retry, second , none is out of service")
	r.shows(".why", "roll : 1 inside, 3 waiting")
	assert.Zero(t, r.count(".windows"), "the retry holds the slots now")
}

func TestASoakSaysWhenItEnds(t *testing.T) {
	r := openRollout(t, strings.Replace(rollPlan, "targets: web", "targets: web\n    serial: [1, 3]\n    soak: 5h", 1))
	r.finish("a1", "drain patch tidy")
	r.shows(".rollout header", `batch 2 of 2 .*when the soak after batch 1 has ended : .*\d\d:\d\d.* in 4h 5\dm`)
}

// widePlan returns a block over racks of equal size. One host of each rack is inside at a time.
func widePlan(racks, size int) string {
	var text strings.Builder
	text.WriteString("targets:\n  all:\n")
	for i := range racks {
		fmt.Fprintf(&text, "    - {name: 'h%d-[1:%d]', labels: {rack: r%[1]d}}\n", i, size)
	}
	text.WriteString(`stages:
  - {name: roll, targets: all, max_unavailable: {per: rack, max: 1}, max_fail_percentage: 100, stages: [
      {name: drain, action: event.wait, with: {event: drain}}, {name: patch, action: event.wait, with: {event: patch}}]}`)
	return text.String()
}

func TestALargeRolloutNamesEveryTargetThatIsOutOfService(t *testing.T) {
	const racks, down = 130, 110
	r := openRollout(t, widePlan(racks, 20))
	r.shows(".steps li", `drain \[inside\] 130 h0-1 .* and 124 more`)
	r.shows(".windows h3", "12 of 130 windows")
	r.shows(".body .row", "^rack r0 .*20 hosts")
	for i := range down {
		signal(t, r.conn, "drain", fmt.Sprintf("h%d-1", racks-1-i), api.Signal{OK: new(false)})
	}
	r.shows(".outage", "^110 targets are out of service Show all h20-1 .* and 10 more$")
	r.shows(".windows li:first-child", "down h")
	r.shows(".body .row", "^rack r20 .* 1 out of service\n"+regexp.QuoteMeta("[out of service] h20-1"))

	for _, link := range []string{".outage header a", ".windows h3 a"} {
		evaluate[bool](r.browser, fmt.Sprintf("document.querySelector(%q).focus(), true", link))
		r.press(kb.Enter)
		r.shows(link, "Show fewer")
	}
	assert.Equal(t, down, r.count(".outage .names a"))
	assert.Equal(t, 100, r.count(".windows li"))
	assert.Less(t, r.count(".row"), 100)
}

// BenchmarkRolloutPage measures one redraw of a rollout of 10,000 targets, with all of its 100 windows shown.
func BenchmarkRolloutPage(b *testing.B) {
	r := openRollout(b, widePlan(100, 100))
	evaluate[string](r.browser, "location.hash += '&slots=all'")
	r.shows(".windows h3", "100 of 100 windows")
	r.shows(".body .row", "100 hosts")
	cpu := r.cpuTime()
	for b.Loop() {
		evaluate[float64](r.browser, "dispatchEvent(new Event('hashchange')), new Promise(requestAnimationFrame)")
	}
	b.ReportMetric(1000*(r.cpuTime()-cpu)/float64(b.N), "ms-cpu-per-draw")
}
