package worker_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jonboulle/clockwork"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

const password = "Zq7-correct-horse"

// textOf runs a try that writes the pieces, and knows the secret password. It returns the try's stored text.
func textOf(t *testing.T, pieces ...string) api.Text {
	t.Helper()
	b := bustest.Start(t)
	b.Clock = clockwork.NewFakeClock()
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, _ params) error {
		task.Conceal(password)
		for _, piece := range pieces {
			fmt.Fprint(task.Text(), piece)
		}
		return worker.Fail("broken", "exit code 7")
	})
	opened := b.Open(bustest.Try{Action: change.Action(), Target: "a.example"})
	assert.True(t, opened.Result().HasText)
	texts := opened.Texts()
	require.Len(t, texts, 1, "the text is stored before the result")
	return texts[0]
}

// awaitText waits until the try's stored text is not empty, and returns it.
func awaitText(t *testing.T, opened *bustest.Opened) (text string) {
	t.Helper()
	require.Eventually(t, func() bool {
		text = opened.Text()
		return text != ""
	}, time.Minute, 5*time.Millisecond)
	return text
}

func TestTextIsMaskedAndHasNoControlCharacters(t *testing.T) {
	text := textOf(t, "split "+password[:5], password[5:]+"\r\n", "coloured Zq7-\x1b[31mcorrect\x1b[0m-horse\n",
		"\x1b]0;title\abell\a\xff\t10%\r99%")
	assert.Equal(t, "split ***\ncoloured ***\nbell \ufffd\t10%\n99%", text.Content)
	assert.False(t, text.Cut)
	assert.Equal(t, []any{"tester", "stage", "a.example", 1}, []any{text.Service, text.Stage, text.Target, text.Try})
}

func TestOnlyTheEndOfALongTextIsKept(t *testing.T) {
	var lines []string
	for i := range 400_000 {
		lines = append(lines, fmt.Sprintf("line %d\n", i))
	}
	text := textOf(t, lines...)
	assert.True(t, text.Cut)
	assert.True(t, strings.HasSuffix(strings.Join(lines, ""), "\n"+text.Content), "it is a run of whole lines")
	assert.InDelta(t, api.MaxText, len(text.Content), 20)

	exact := textOf(t, strings.Repeat("x", api.MaxText))
	assert.False(t, exact.Cut)
	assert.Len(t, exact.Content, api.MaxText)
	assert.True(t, utf8.ValidString(textOf(t, strings.Repeat("€", 1<<20), "x").Content))
}

func TestNoCutLeavesHalfOfASecret(t *testing.T) {
	// The secret lies across the start of the last MaxText bytes.
	text := textOf(t, strings.Repeat(".", 100)+password, strings.Repeat(".", api.MaxText-8))
	assert.True(t, text.Cut)
	assert.Equal(t, "***", strings.Trim(text.Content, "."))

	// Masking shrinks this text so much that the place where the unmasked text was cut stays visible.
	for _, shift := range []string{"", "1234567"} {
		text = textOf(t, strings.Repeat(password+" ", 150_000), shift, strings.Repeat(password+" ", 10_000))
		assert.True(t, text.Cut)
		assert.Less(t, len(text.Content), api.MaxText/2)
		assert.Empty(t, strings.Trim(text.Content, "* "+shift))
	}
}

func TestATryWithoutTextSendsNoMessage(t *testing.T) {
	b := bustest.Start(t)
	sent, err := b.Conn.SubscribeSync("muster.text.>")
	require.NoError(t, err)
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, p params) error {
		fmt.Fprint(task.Text(), p.A)
		return nil
	})
	assert.False(t, b.Do(bustest.Try{Action: change.Action(), Target: "a", With: object{"a": ""}}).HasText)
	assert.False(t, b.Do(bustest.Try{Action: change.Action(), Target: "a", With: object{"a": "x"}, NoLog: true}).HasText)
	assert.True(t, b.Do(bustest.Try{Action: change.Action(), Target: "a", With: object{"a": "kept"}}).HasText)
	first, err := sent.NextMsg(time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(first.Data))
}

func TestTheTextOfARunningTryIsStoredInWholeLinesAndSurvivesARestart(t *testing.T) {
	b := bustest.Start(t)
	cfg := b.Worker()
	cfg.Holder = "only"
	stop := serve(b, cfg, func(ctx context.Context, task *worker.Task, _ params) error {
		task.Conceal(password)
		fmt.Fprint(task.Text(), "step 1\nlogging in with "+password[:9])
		<-ctx.Done()
		return ctx.Err()
	})
	opened := b.Open(bustest.Try{Action: change.Action(), Target: "a", Timeout: 10_000 * time.Hour})
	assert.Equal(t, "step 1\n", awaitText(t, opened))
	stop()
	serve(b, cfg, func(_ context.Context, task *worker.Task, _ params) error {
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() { fmt.Fprintln(task.Text(), "step 2") })
		}
		writers.Wait()
		return nil
	})
	opened.Result()
	assert.Equal(t, "step 1\n"+strings.Repeat("step 2\n", 4), opened.Text())
}

func TestAWorkerThatStopsStoresItsText(t *testing.T) {
	b := bustest.Start(t)
	b.Clock = clockwork.NewFakeClock() // no update is ever due
	written := make(chan struct{})
	stop := serve(b, b.Worker(), func(ctx context.Context, task *worker.Task, _ params) error {
		fmt.Fprintln(task.Text(), "half way")
		close(written)
		<-ctx.Done()
		return ctx.Err()
	})
	opened := b.Open(bustest.Try{Action: change.Action(), Target: "a"})
	<-written
	stop()
	assert.Equal(t, "half way\n", opened.Text())
}

func TestAStoreThatTakesNoTextHoldsUpNoTry(t *testing.T) {
	b := bustest.Start(t)
	b.Clock = clockwork.NewRealClock()
	require.NoError(t, b.JS.DeleteStream(t.Context(), api.StreamText))
	// With a subscriber but no stream, a write is never answered. The same happens after a disk error or a refusal of NATS.
	_, err := b.Conn.Subscribe("muster.text.>", func(*nats.Msg) {})
	require.NoError(t, err)
	cfg := b.Worker()
	cfg.Log = zerolog.Nop()
	serve(b, cfg, func(_ context.Context, task *worker.Task, _ params) error {
		_, err := io.WriteString(task.Text(), "late")
		return err
	})
	began := time.Now()
	var last *bustest.Opened
	for range 10 {
		last = b.Open(bustest.Try{Action: change.Action(), Target: "a"})
		assert.Equal(t, api.Result{Status: api.Succeeded, HasText: true}, last.Result())
	}
	assert.Less(t, time.Since(began), 20*time.Second, "only the first result waits for the whole timeout of 3 s")

	require.NoError(t, store.Ensure(t.Context(), b.JS, store.Layout{Memory: true}))
	assert.Equal(t, "late", awaitText(t, last))
}

func TestAFullStoreDropsTheOldestText(t *testing.T) {
	b := bustest.Start(t)
	b.Clock = clockwork.NewFakeClock()
	require.NoError(t, store.Ensure(t.Context(), b.JS, store.Layout{Memory: true, LogSize: 10 << 20}))
	serve(b, b.Worker(), func(_ context.Context, task *worker.Task, _ params) error {
		_, err := io.WriteString(task.Text(), strings.Repeat("x", api.MaxText))
		return err
	})
	var tries []*bustest.Opened
	for i := range 3 {
		tries = append(tries, b.Open(bustest.Try{Action: change.Action(), Target: "a"}))
		assert.Equal(t, api.Succeeded, tries[i].Result().Status)
	}
	for i, want := range []int{0, api.MaxText, api.MaxText} {
		assert.Len(t, tries[i].Text(), want)
	}
}
