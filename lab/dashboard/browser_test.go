package dashboard_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
)

const waitTimeout = 90 * time.Second

// browser is a headless Chromium with one tab. The test fails if the page throws an exception or violates its content
// security policy.
type browser struct {
	t   testing.TB
	ctx context.Context //nolint:containedctx // chromedp identifies the tab by its context
}

func newBrowser(t testing.TB) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(labtest.Program(t, "chromium")), chromedp.StartTimeout(waitTimeout), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root, Chromium does not start with a sandbox
	ctx, quit := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	var listening sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		listening.Wait()
	})
	b.do(chromedp.EmulateViewport(1440, 1000))
	console := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range console {
			// Failed requests are expected, because tests stop the dashboard on purpose.
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") {
				t.Errorf("the browser's console says: %s", message.Text)
			}
		}
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// press types keys as a keyboard does, sending each key's text in its keydown event. chromedp's KeyEvent sends the text
// in a separate event, so the text would be typed even if the page handled the key as a shortcut.
func (b *browser) press(keys string) {
	b.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := *events[0], *events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, event)
			require.NoError(b.t, err)
		}
	}
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	require.NoError(b.t, err, script)
	return value
}

// readTextScript is JavaScript that returns the text of each element that matches a selector, one element a line. An
// icon appears as its ARIA label in brackets.
const readTextScript = `[...document.querySelectorAll(%q)].map(function read(node) {
	if (node instanceof Text) return node.data;
	return node.matches('svg.icon[aria-label]') ? '[' + node.ariaLabel + ']' : [...node.childNodes].map(read).join(' ');
}).map((line) => line.replace(/\s+/g, ' ').trim()).join('\n')`

// shows waits until the text of the elements that match selector matches the regular expression pattern.
func (b *browser) shows(selector, pattern string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(readTextScript, selector)))
		require.NoError(c, err)
		assert.Regexp(c, pattern, text)
	}, waitTimeout, 20*time.Millisecond, selector)
}

// holds waits until a JavaScript expression is true.
func (b *browser) holds(condition string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(c *assert.CollectT) {
		value, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
		require.NoError(c, err)
		assert.True(c, value)
	}, waitTimeout, 20*time.Millisecond, condition)
}

// back does what the browser's Back button does.
func (b *browser) back() {
	b.t.Helper()
	evaluate[bool](b, "history.back(), true")
}
