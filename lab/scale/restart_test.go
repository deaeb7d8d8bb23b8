package scale_test

import (
	"fmt"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// BenchmarkRestart measures how long `muster up` takes to restart. The store has 1,000 finished runs of 10 targets, and
// a run whose 10,000 targets wait for events in the last of five stages. Each time is measured from the start of the
// process until a newly published event has ended one target's wait. It includes the time that NATS takes to recover
// its store.
func BenchmarkRestart(b *testing.B) { forBothVersions(b, restart) }

func restart(b *testing.B, shell newShell) {
	const finished, targets = 1000, 10_000
	for b.Loop() {
		sh, listen := shell(b), fmt.Sprint("127.0.0.1:", labtest.FreePort(b))
		up := func() *labtest.Process { return sh.Start("muster", "up", "--listen", listen, "--http", "off") }
		process := up()
		process.Await(b, "muster is up")
		url := natsURL(b, sh)
		o := connect(b, url)
		small := plan(10, quick(b, 1)...)
		for i := range finished {
			request := fmt.Sprintf(`{"id": "old%d", "plan": %q}`, i, small)
			_, err := o.js.Publish(b.Context(), api.CommandStart, []byte(request))
			require.NoError(b, err)
		}
		o.await(b, "muster.run.*."+api.KindFinished, finished)
		o.start(b, "run", plan(targets, append(quick(b, 4), "action: event.wait, with: {event: done}")...))
		o.await(b, "muster.run.run.try.s5.>", targets)

		for i, stop := range []struct {
			signal syscall.Signal
			metric string
		}{{syscall.SIGKILL, "after-kill"}, {syscall.SIGTERM, "after-stop"}} {
			o.js.Conn().Close()
			process.Signal(stop.signal)
			process.Wait()
			began := time.Now()
			process = up()
			o = connect(b, url, nats.RetryOnFailedConnect(true), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
			name := fmt.Sprintf("h%d.dc1.example", i+1)
			require.Eventually(b, func() bool {
				_, err := o.js.Publish(b.Context(), api.EventSubject(api.NounCustom, "done", name), nil)
				return err == nil
			}, time.Minute, 10*time.Millisecond)
			o.await(b, "muster.run.run.ended.s5."+name, 1)
			b.ReportMetric(time.Since(began).Seconds(), stop.metric+"-s")
			b.ReportMetric(cpuTime(b, process).Seconds(), stop.metric+"-cpu-s")
		}
		runs, err := o.Runs(b.Context())
		require.NoError(b, err)
		require.Len(b, runs, finished+1)
	}
	b.ReportMetric(0, "ns/op")
}

func natsURL(b *testing.B, sh *musterlab.Shell) string {
	ended := sh.Run("muster", "env")
	match := regexp.MustCompile(`NATS_URL='(.*)'`).FindStringSubmatch(ended.Out)
	require.NotNil(b, match, ended.Err)
	return match[1]
}
