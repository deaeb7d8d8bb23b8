package remote

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

const testMark = "J5ZQ2WN7KX"

// answering returns a shell whose host has printed body, and has then called reply with words.
func answering(body, words string) *Shell {
	said := strings.NewReader(body + "\n" + testMark + " " + words + "\n")
	return &Shell{mark: testMark, stdin: io.Discard, stdout: bufio.NewReaderSize(said, 16)}
}

// FuzzRecord reads what a host says of a command: the record's state, the command's text, and $MUSTER_OUTPUT.
func FuzzRecord(f *testing.F) {
	f.Add("one\ntwo\rthr", "running 4 0 digest")
	f.Add("cut\nkernel=6.1\n", "exited 900 3 none")
	f.Add("a=1\n\n b-c= x=y \nchanged=FALSE\na=true", "exited 4 0 d")
	f.Add("changed=maybe\n"+spec.HostKey+"=x", "gone 4 0 none")
	f.Add("status: done\n", "lost -1 0 none")
	f.Fuzz(func(t *testing.T, body, words string) {
		if strings.Contains(body, testMark) || strings.Contains(words, "\n") || len(body+words) > maxAnswer/2 {
			t.Skip("a real mark is random, reply writes one line, and the host limits the text")
		}
		_, got, err := answering(body, words).ask("")
		require.NoError(t, err)
		require.Equal(t, body, string(got), "no output can end an answer")
		checkFollow(t, body, words)
		checkOutputs(t, body)
		_, _, err = answering(body, words).CloudInit()
		require.NoError(t, err)
	})
}

func checkFollow(t *testing.T, body, words string) {
	const read = 4
	var text bytes.Buffer
	r := Record{read: read}
	state, err := answering(body, words).Follow(&r, &text)
	if err != nil {
		require.Empty(t, text.String())
		require.Equal(t, read, r.read)
		return
	}
	require.Equal(t, strings.Fields(words)[0], string(state))
	passed, hasGap := strings.CutPrefix(text.String(), "[some output is left out]")
	require.Contains(t, body, passed)
	if !hasGap && text.Len() > 0 {
		require.Equal(t, read+text.Len(), r.read, "no text is passed on twice")
	}
	if state == Running && passed != "" {
		require.Contains(t, "\r\n", passed[len(passed)-1:], "half a line could hold half a secret")
	}
}

func checkOutputs(t *testing.T, file string) {
	outputs, changed, err := ParseOutputs(file)
	if err != nil {
		require.Regexp(t, `^(line \d+ of|changed in|`+spec.HostKey+` in) \$MUSTER_OUTPUT [\w =]+$`, err.Error())
		return
	}
	require.NotContains(t, outputs, spec.HostKey)
	written := fmt.Sprintf("changed=%t\n", changed)
	for key, value := range outputs {
		written += fmt.Sprintf("%s=%v\n", key, value)
	}
	for _, same := range []string{written, fuzztest.AsWindowsSaves(written)} {
		again, changedAgain, err := ParseOutputs(same)
		require.Equal(t, []any{outputs, changed, nil}, []any{again, changedAgain, err})
	}
}
