package portprober

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/muster-fleet/muster/pkg/worker"
)

// maxQuoted is how many bytes of one answer go into the output text.
const maxQuoted = 16 << 10

// transcript writes a server's own words to a try's output text. To keep that text short, it writes an answer only if the
// verdict differs from the previous one, or if the answer is the try's last.
type transcript struct {
	verdict string // the latest verdict that was written
	answer  []byte // the latest answer, until write is called
}

// note keeps what a look received: an answer, or else the cause of err.
func (x *transcript) note(answer []byte, err error) {
	if failure, ok := errors.AsType[*noAnswerError](err); ok {
		answer = []byte(failure.cause.Error())
	}
	if len(answer) > maxQuoted {
		// End at a separator. The first half of a secret would not be recognised, and so not masked.
		end := bytes.LastIndexAny(answer[:maxQuoted], "\n\",<>") + 1
		answer = append(answer[:end:end], "\n[the rest is left out]"...)
	}
	x.answer = answer
}

// write ends a look. result is what the action is about to return.
func (x *transcript) write(ctx context.Context, t *worker.Task, result error) {
	if result != nil && ctx.Err() != nil { // the look was cut short, and has no verdict
		return
	}
	verdict := "passed"
	if result != nil {
		verdict = result.Error()
	}
	if verdict != x.verdict || t.Last() {
		fmt.Fprintf(t.Text(), "--- %s %s\n%s\n", t.Now().Format("15:04:05Z"), verdict, bytes.TrimSpace(x.answer))
	}
	x.verdict, x.answer = verdict, nil
}
