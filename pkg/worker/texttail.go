package worker

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// tailBytes is how much unmasked text a textTail keeps at least. It is more than api.MaxText, so that a secret which
	// lies across the final cut is still whole when it is masked.
	tailBytes = api.MaxText + 256<<10
	// longLine is how far a cut is moved to reach the start of a line.
	longLine = 4 << 10
)

// textTail holds the end of a try's output text, as it was written. Secrets are masked only when the text is read. So a
// secret may arrive in two writes, and Task.Conceal also covers what has been written before.
type textTail struct {
	scrub scrubber
	data  []byte
	cut   bool // the start of the text has been dropped
}

func (t *textTail) add(p []byte) {
	for chunk := range slices.Chunk(p, tailBytes) {
		t.data = append(t.data, chunk...)
		if len(t.data) > 2*tailBytes {
			t.dropStart()
		}
	}
}

func (t *textTail) clone() *textTail { return &textTail{t.scrub, bytes.Clone(t.data), t.cut} }

// dropStart shortens the text to about tailBytes. It must not cut a secret in half, because the remaining half could no
// longer be recognised. The end of a line is a safe place, since each line of a secret is masked by itself.
func (t *textTail) dropStart() {
	at := len(t.data) - tailBytes
	if end := bytes.IndexByte(t.data[at:at+longLine], '\n'); end >= 0 {
		at += end + 1
	} else {
		hidden := t.scrub.find(string(t.data))
		for at < len(hidden) && hidden[at] {
			at++
		}
	}
	t.data, t.cut = t.data[:copy(t.data, t.data[at:])], true
}

// read returns at most api.MaxText bytes from the end of the text, without secrets and control characters. cut is true
// if that is not all of the text. Unless the text is complete, read leaves out an unfinished last line, which may end in
// the first half of a secret.
func (t *textTail) read(complete bool) (text string, cut bool) {
	data := t.data
	if !complete {
		data = data[:bytes.LastIndexByte(data, '\n')+1]
	}
	masked := t.scrub.text(string(data))
	text = printable.Output(masked)
	if text != masked { // a colour code in the middle of a secret would have hidden it from the first search
		text = t.scrub.text(text)
	}
	if len(text) <= api.MaxText {
		return text, t.cut
	}
	text = text[len(text)-api.MaxText:]
	if end := strings.IndexByte(text[:longLine], '\n'); end >= 0 {
		return text[end+1:], true
	}
	for !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	return text, true
}
