package worker

import (
	"context"
	"crypto/rand"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"

	"github.com/muster-fleet/muster/internal/process/backoff"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// textTimeout is how long the store has to confirm a text. Once the store has failed to, a result waits only for
	// failingTextTimeout, until the store confirms a text again.
	textTimeout        = 3 * time.Second
	failingTextTimeout = 250 * time.Millisecond
	// maxTextWait limits the whole time for which a result waits for its text, including the wait behind other texts.
	maxTextWait = 15 * time.Second
	// textRetryFor is how long after the end of a try the worker keeps trying to store the try's text.
	textRetryFor = 30 * time.Second
	// While a try runs, new text is stored after textInterval. Each update sends the whole text, so a long text waits
	// longer: a second more for every textBytesPerSecond.
	textInterval       = 5 * time.Second
	textBytesPerSecond = 16 << 10
	// maxTextInFlight limits the bytes that are being stored at once. Events and lease renewals use the same connection, and
	// must not queue behind a thousand large texts. A text counts as at least minTextWeight.
	maxTextInFlight = 4 << 20
	minTextWeight   = 16 << 10
)

// Text returns the writer for the try's output text, such as a command's stdout and stderr. `muster logs` prints that
// text. Unlike the result's message, the text is hidden from viewers, so it is the place for a host's own words.
//
// The last 1 MiB is kept. Secrets are masked, and terminal control characters are removed. The text is stored every few
// seconds while it grows, and once more before the result is reported. A store that refuses the text does not fail the
// try. Each call of the [Func] adds to the same text, so write a backend's answer only once.
//
// The writer is safe for concurrent use, and never returns an error or waits for the network. It discards what is
// written after the try has ended, and everything if [Task.NoLog] is true.
func (t *Task) Text() io.Writer {
	if t.NoLog() {
		return io.Discard
	}
	if t.text.Load() == nil {
		t.text.CompareAndSwap(nil, newTextWriter(t, ""))
	}
	return t.text.Load()
}

// NoLog tells whether the stage has `no_log: true`. [Task.Text] then keeps nothing. The action must also leave the
// host's output out of its messages and changes.
func (t *Task) NoLog() bool { return t.try.msg.NoLog }

// textSender holds what all the texts of a worker share.
type textSender struct {
	inFlight *semaphore.Weighted
	failing  atomic.Bool // the latest attempt to store a text has failed
}

// textWriter collects the output text of one try, and stores it.
type textWriter struct {
	w      *Worker
	header trytext.Stored // everything but the content
	// storing is held while a version of the text is being stored, so that an older version cannot replace a newer one.
	storing *semaphore.Weighted

	mu   sync.Mutex
	tail textTail
	// version counts the changes of the text. storedVersion is the latest version that the store is known to hold.
	version, storedVersion int
	timer                  clockwork.Timer // set while an update is scheduled
	// closed is set once the try has ended. complete is set if it ended with a result, and was not merely interrupted.
	closed, complete bool
}

func newTextWriter(t *Task, source string) *textWriter {
	w := t.try.w
	return &textWriter{w: w, storing: semaphore.NewWeighted(1), tail: textTail{scrub: t.scrub}, header: trytext.Stored{
		// The ID is random, so a copy of the worker that takes the try over adds a text instead of replacing this one.
		ID: rand.Text()[:10], Task: t.ID,
		Text: api.Text{Service: w.service.Name, Run: t.Run, Stage: t.Stage, Target: t.Target, Try: t.Try, Source: source},
	}}
}

func (x *textWriter) Write(p []byte) (int, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed || len(p) == 0 {
		return len(p), nil
	}
	x.tail.add(p)
	x.version++
	x.scheduleUpdate()
	return len(p), nil
}

// scheduleUpdate arranges for the text to be stored soon. The caller must hold x.mu.
func (x *textWriter) scheduleUpdate() {
	if x.timer != nil || x.closed {
		return
	}
	extra := time.Duration(min(len(x.tail.data), api.MaxText)/textBytesPerSecond) * time.Second
	x.timer = x.w.cfg.Clock.AfterFunc(textInterval+extra, func() { go x.update() })
}

// update stores the text of a try that is still running.
func (x *textWriter) update() {
	ctx, cancel := context.WithTimeout(context.Background(), maxTextWait)
	defer cancel()
	_ = x.store(ctx, false) // after an error the text is still unstored, and is scheduled again
	x.mu.Lock()
	defer x.mu.Unlock()
	x.timer = nil
	if x.storedVersion != x.version {
		x.scheduleUpdate()
	}
}

// store makes one attempt to store the text, unless the store already holds the latest version. forResult says that a
// result is waiting for the attempt.
func (x *textWriter) store(ctx context.Context, forResult bool) error {
	if err := x.storing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer x.storing.Release(1)
	x.mu.Lock()
	weight, stored := int64(max(len(x.tail.data), minTextWeight)), x.storedVersion == x.version
	x.mu.Unlock()
	if stored {
		return nil
	}
	if err := x.w.texts.inFlight.Acquire(ctx, weight); err != nil {
		return err
	}
	defer x.w.texts.inFlight.Release(weight)

	x.mu.Lock()
	tail, version, complete := x.tail.clone(), x.version, x.complete // a copy, so that Write need not wait for the masking
	x.mu.Unlock()
	text := x.header
	text.Content, text.Cut = tail.read(complete)
	if text.Content != "" || complete {
		if err := x.put(ctx, text, forResult); err != nil {
			return err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.storedVersion = version
	return nil
}

// put sends a text, and waits for the store to confirm it.
func (x *textWriter) put(ctx context.Context, text trytext.Stored, forResult bool) error {
	timeout := textTimeout
	if forResult && x.w.texts.failing.Load() {
		timeout = failingTextTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := trytext.Put(ctx, x.w.js, text)
	x.w.texts.failing.Store(err != nil)
	return err
}

// close stops the updates, and makes Write discard any further text. It returns false if nothing has been written.
func (x *textWriter) close(complete bool) (hasText bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.timer != nil {
		x.timer.Stop()
	}
	hasText = x.version > 0
	if complete && hasText && !x.closed {
		// Store the text again even if nothing was added. Its last line now counts, and more secrets may be known.
		x.complete = true
		x.version++
	}
	x.closed = true
	return hasText
}

// completeText ends the text of a try that has its result, and waits a short time for the text to be stored. It returns
// false if the try has no text.
func (t *Task) completeText() (hasText bool) {
	x := t.text.Load()
	if x == nil || !x.close(true) {
		return false
	}
	wait := maxTextWait
	if x.w.texts.failing.Load() { // the texts ahead in the queue will not be confirmed either
		wait = failingTextTimeout
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	_ = x.store(ctx, true) // after an error, storeRemainingText tries again
	return true
}

// storeRemainingText stores the text that is still unstored when a try has ended or has been interrupted. It tries for up
// to textRetryFor. Once ctx has ended, because the worker is stopping, it makes only one more attempt.
func (t *Task) storeRemainingText(ctx context.Context) (stored bool) {
	x := t.text.Load()
	if x == nil || !x.close(false) {
		return false
	}
	retrying, cancel := context.WithTimeout(ctx, textRetryFor)
	defer cancel()
	delay := backoff.New(100*time.Millisecond, 5*time.Second)
	for retrying.Err() == nil {
		if x.store(retrying, false) == nil {
			return true
		}
		select {
		case <-retrying.Done():
		case <-time.After(delay.Next()):
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), textTimeout)
	defer cancel()
	err := x.store(last, false)
	if err != nil {
		t.Log.Warn().Err(err).Msg("cannot store the try's output text in " + api.StreamText + "; the run is not affected")
	}
	return err == nil
}
