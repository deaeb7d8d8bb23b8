package dashboard_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const heldPlan = `
name: "dc\u202e1"
targets: {all: [{name: a, labels: {rack: "r\u2066\u009b1"}}]}
stages: [{name: s, action: event.wait, targets: all, with: {event: e}}]`

func TestAnEndedRunLeadsOnToItsNewestRetryAndShowsNoControlCharacter(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	conn := connect(t, server)
	fail := func(run string) {
		signal(t, conn, "e", "a", api.Signal{Run: run, OK: new(false), Message: "bad\u202e\u009b\x1bdisk"})
		require.Equal(t, 1, sh.Run("muster", "watch", run).Code)
	}
	require.Zero(t, sh.Run("muster", "run", sh.File(heldPlan), "--id", "first", "--detach").Code)
	fail("first")
	b.open(pageOf(t, muster) + "#run=first&host=a")
	b.shows(".why", "bad disk.*muster retry first")
	b.shows("#host", "bad disk")
	assert.NotRegexp(t, "[\x1b\u009b\u202e\u2066]",
		evaluate[string](b, "document.body.textContent + [...document.querySelectorAll('[title]')].map((e) => e.title)"))

	require.Zero(t, sh.Run("muster", "retry", "first", "--id", "second", "--detach").Code)
	fail("second")
	require.Zero(t, sh.Run("muster", "retry", "first", "--id", "third", "--detach").Code)
	signal(t, conn, "e", "a", api.Signal{Run: "third"})
	b.shows(".why", "its newest retry, third , stands: succeeded")
	assert.Zero(t, evaluate[int](b, "document.querySelectorAll('.command').length"))
	b.shows(`.retries a[href="#run=second"]`, "^second$")
	evaluate[bool](b, `document.querySelector('.why a').click(), true`)
	b.shows("header.run", "succeeded Run third")
}

func TestARunThatWasSetAsideSaysSoAndOffersNoRetry(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	args := []string{"--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}
	muster, _ := up(t, sh, args...)
	require.Zero(t, sh.Run("muster", "run", sh.File(heldPlan), "--id", "job", "--detach").Code)
	js, err := jetstream.New(connect(t, exported(sh, "--user", "coordinator")))
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "muster.run.job.ended.nowhere.a",
		[]byte(`{"v": 2, "kind": "ended", "run": "job", "stage": "nowhere", "target": "a"}`))
	require.NoError(t, err)
	muster.Kill()

	muster, _ = up(t, sh, args...)
	b.open(pageOf(t, muster))
	b.shows(".body .row", "^set aside job")
	evaluate[string](b, "location.hash = 'run=job'")
	b.shows("header.run", "set aside")
	b.shows(".why", "Set aside: .*no verdict, and cannot be retried")
	b.shows("#contact", "^Live$")
	assert.Zero(t, evaluate[int](b, "document.querySelectorAll('.command, .stages:not([hidden])').length"))
}

func TestATimeoutOffersARetryWithALongerOne(t *testing.T) {
	sh, b := musterlab.NewShell(t), newBrowser(t)
	muster, _ := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	require.Equal(t, 1, sh.Run("muster", "run", sh.File(heldPlan), "--id", "job", "--set", "timeout=10ms").Code)
	b.open(pageOf(t, muster) + "#run=job")
	b.shows(".why", "muster retry job --limit a.*too short.*muster retry job --set s.timeout=1m")
}
