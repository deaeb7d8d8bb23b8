package dashboard_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// largePlan returns a plan with the given number of hypervisors, each with nine VMs. All go through five stages.
func largePlan(hypervisors int) string {
	var text strings.Builder
	text.WriteString("max_fail_percentage: 100\ntargets:\n  all:\n")
	for i := range hypervisors {
		fmt.Fprintf(&text, "    - {name: h%d-0, labels: {rack: r%d}}\n", i, i/20)
		fmt.Fprintf(&text, "    - {name: 'h%d-[1:9]', parent: h%[1]d-0, labels: {rack: r%d}}\n", i, i/20)
	}
	text.WriteString("stages:\n")
	for i := range 5 {
		fmt.Fprintf(&text, "  - {name: s%d, action: event.wait, targets: all, with: {event: e%[1]d}}\n", i)
	}
	return text.String()
}

// timeKeys is JavaScript that measures the delay after a key press. It sets window.drawn to a promise of the time from
// the latest key press until the next frame has been drawn.
const timeKeys = `addEventListener('keydown', ({timeStamp}) => window.drawn = new Promise((resolve) =>
	requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)))));
true`

// cpuTime returns the CPU time of the page's main thread, in seconds. Other load on the machine affects it little.
func (b *browser) cpuTime() float64 {
	_, err := chromedp.Call(b.ctx, performance.Enable, performance.EnableParams{})
	require.NoError(b.t, err)
	all, err := chromedp.Call(b.ctx, performance.GetMetrics, struct{}{})
	require.NoError(b.t, err)
	return all.Metrics[slices.IndexFunc(all.Metrics, func(m *performance.Metric) bool { return m.Name == "ThreadTime" })].Value
}

func TestOnlyTheRowsInSightAreDrawnAndNoFailureIsFoldedAway(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	require.Zero(t, sh.Run("muster", "run", sh.File(largePlan(200)), "--server", server, "--id", "r", "--detach").Code)
	b.open(pageOf(t, muster) + "#run=r")
	b.shows(".body .row", "^h0-0 10 hosts\nh1-0 10 hosts")
	signal(t, connect(t, server), "e0", "h150-7", api.Signal{OK: new(false)})
	b.shows(".body .row", `^h150-0 10 hosts · 1 failed\nh150-7 \[failed\].*\nh0-0 10 hosts`)
	b.press("f" + kb.End + kb.Enter + kb.End)
	b.shows("[aria-selected]", "^h199-9 ")
	require.Less(t, evaluate[int](b, "document.querySelectorAll('.row').length"), 100)
}

// BenchmarkPage opens a run of 10,000 targets in five stages, and moves through it by keyboard while 1,000 results
// arrive each second. The baseline is the time that a client takes to fetch the same run's whole report.
func BenchmarkPage(b *testing.B) {
	const hypervisors = 1000
	sh, page := musterlab.NewShell(b), newBrowser(b)
	muster, server := up(b, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	conn, file := connect(b, server), sh.File(largePlan(hypervisors))
	report := func(unit string, since time.Time) { b.ReportMetric(float64(time.Since(since).Milliseconds()), unit) }
	for run := 0; b.Loop(); run++ {
		id := fmt.Sprint("r", run)
		require.Zero(b, sh.Run("muster", "run", file, "--server", server, "--id", id, "--detach").Code)
		allRunningIn := func(stage int) {
			require.Eventually(b, func() bool {
				now, err := client.New(conn).Get(b.Context(), id)
				return err == nil && now.Stages[stage].Running == 10*hypervisors
			}, waitTimeout, 50*time.Millisecond)
		}
		allRunningIn(0)
		began := time.Now()
		_, err := client.New(conn).Report(b.Context(), id)
		require.NoError(b, err)
		report("ms-baseline-report", began)

		for _, viewer := range []string{"first", "second"} {
			page.open("about:blank")
			began = time.Now()
			page.open(pageOf(b, muster) + "#group=none&run=" + id)
			page.shows(".why", "waiting in s0")
			if viewer == "first" {
				report("ms-first-why", began)
			}
			page.shows(".body .row", `^h0-0 \[running\]`)
			report("ms-"+viewer+"-grid", began)
		}

		evaluate[bool](page, timeKeys)
		page.press("/" + kb.Enter)
		cpu := page.cpuTime()
		published := make(chan error, 1)
		go func() { published <- succeedSteadily(conn, 10*hypervisors) }()
		var keys []float64
		for len(keys) == 0 || len(published) == 0 {
			page.press(kb.PageDown)
			keys = append(keys, evaluate[float64](page, "drawn"))
			time.Sleep(100 * time.Millisecond) // as fast as a person presses a key
		}
		require.NoError(b, <-published)
		b.ReportMetric(1000*(page.cpuTime()-cpu)/float64(len(keys)), "ms-cpu-per-key")
		page.press(kb.End)
		began = time.Now()
		allRunningIn(1)
		report("ms-coordinator-behind", began)
		began = time.Now()
		page.shows("[aria-selected]", fmt.Sprintf(`^h%d-9 \[succeeded\]`, hypervisors-1))
		report("ms-page-behind", began)
		slices.Sort(keys)
		b.ReportMetric(keys[len(keys)/2], "ms-key-median")
		b.ReportMetric(keys[len(keys)*95/100], "ms-key-p95")
		page.press("/")
		cpu = page.cpuTime()
		const words = "running rack=r2"
		for _, key := range words {
			page.press(string(key))
			evaluate[float64](page, "drawn")
		}
		page.holds("document.querySelector('.rows').ariaRowCount === '201'")
		b.ReportMetric(1000*(page.cpuTime()-cpu)/float64(len(words)), "ms-cpu-per-filter-key")
		sh.Run("muster", "cancel", id, "--server", server)
	}
}

// succeedSteadily publishes the event that each target waits for in the first stage, at 1,000 events a second.
func succeedSteadily(conn *nats.Conn, targets int) error {
	pace := time.NewTicker(100 * time.Millisecond)
	defer pace.Stop()
	for i := range targets {
		if i%100 == 0 {
			<-pace.C
		}
		if err := conn.Publish(api.EventSubject(api.NounCustom, "e0", fmt.Sprintf("h%d-%d", i/10, i%10)), nil); err != nil {
			return err
		}
	}
	return nil
}
