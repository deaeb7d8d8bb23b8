package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// State is what a record says of its command.
type State string

// States.
const (
	Prepared  State = "prepared"  // the command has not begun
	Withdrawn State = "withdrawn" // it has not begun, and Stop has made sure that it will not
	Running   State = "running"
	Exited    State = "exited"
	Stopped   State = "stopped"  // Stop has ended it
	Survived  State = "survived" // Stop could not end all of its processes
	Lost      State = "lost"     // it may have begun, but is not running and has no exit code
	Gone      State = "gone"     // the host has no such record
)

// Record is the record of one command on a host.
type Record struct {
	ID string
	// ExitCode is set once Follow has returned Exited.
	ExitCode int
	// Digest is what was given to Prepare. It is "none" once Settle has been called.
	Digest string
	// read is how many bytes of the command's text Follow has passed on.
	read int
}

// Job is a command to run.
type Job struct {
	Command []string
	// Script, if set, is written to a file, whose path is added to Command.
	Script string
	// Env must have only valid names.
	Env map[string]string
}

// code returns the job as the function start takes it. exec makes the shell run a program, never one of its own commands.
func (j Job) code() string {
	var code strings.Builder
	fmt.Fprintf(&code, "script=%s\njob() { ", quote(strings.TrimSuffix(j.Script, "\n")))
	for _, name := range slices.Sorted(maps.Keys(j.Env)) {
		fmt.Fprintf(&code, "export %s && ", quote(name+"="+j.Env[name]))
	}
	code.WriteString("exec " + quote(j.Command...))
	if j.Script != "" {
		code.WriteString(` "$1"`)
	}
	return code.String() + "; }"
}

// Prepare makes an empty record. Call it only if the record's command is known not to have begun.
func (s *Shell) Prepare(id, digest string) error {
	words, said, err := s.ask("prepare %s", quote(id, digest))
	if err == nil && !slices.Equal(words, []string{"ok"}) {
		return &ShellError{"cannot write to ~/.muster on the host; its disk may be full or read-only", string(said)}
	}
	return err
}

// Start starts a prepared record's command, and does not wait for it. The command outlives the connection. However often
// Start is called, the command runs at most once.
func (s *Shell) Start(id string, job Job) error {
	select {
	case <-s.ended:
	default:
	}
	_, _, err := s.ask("start %s %s", quote(id), quote(job.code()))
	return err
}

// StartAttached makes a record and starts its command. When the connection closes, the host ends the command and removes
// the record.
func (s *Shell) StartAttached(id string, job Job) error {
	if _, _, err := s.ask("attach %s; reply ok", quote(id)); err != nil {
		return err
	}
	if err := s.Prepare(id, ""); err != nil {
		return err
	}
	return s.Start(id, job)
}

// CommandEnded tells whether the latest Start through this shell has come to its end.
func (s *Shell) CommandEnded() bool { return len(s.ended) > 0 }

// AwaitCommand waits until CommandEnded is true, but no longer than limit.
func (s *Shell) AwaitCommand(limit time.Duration) {
	select {
	case <-s.ended:
		select {
		case s.ended <- struct{}{}:
		default:
		}
	case <-time.After(limit):
	}
}

// maxSecretLine is more than the length of any line of a secret.
const maxSecretLine = 64 << 10

// Follow returns a record's state, and writes to text what the command has printed since the previous call.
//
// It passes on only whole lines while the command is running, and after a gap. A part of a line could end or begin in the
// middle of a secret, which would then not be masked.
func (s *Shell) Follow(r *Record, text io.Writer) (State, error) {
	words, more, err := s.ask("follow %s %d %d", quote(r.ID), r.read, api.MaxText)
	if err != nil {
		return "", err
	}
	var state State
	var from int
	_, err = fmt.Sscan(strings.Join(words, " "), &state, &from, &r.ExitCode, &r.Digest)
	isState := slices.Contains([]State{Prepared, Withdrawn, Running, Exited, Stopped, Survived, Lost, Gone}, state)
	if err != nil || !isState || from < r.read {
		return "", errors.New("the command's record on the host is damaged")
	}
	if state == Running {
		more = more[:bytes.LastIndexAny(more, "\r\n")+1]
	}
	if len(more) == 0 {
		return state, nil
	}
	hasGap := from > r.read
	r.read = from + len(more)
	if hasGap {
		partialLine, _, _ := bytes.Cut(more, []byte("\n"))
		more = append([]byte("[some output is left out]"), more[min(len(partialLine), maxSecretLine):]...)
	}
	_, _ = text.Write(more)
	return state, nil
}

// Stop ends a record's command, with its process group and its session, if the command is running.
func (s *Shell) Stop(id string) error {
	_, _, err := s.ask("stop %s; reply ok", quote(id))
	return err
}

// Settle returns what a command that has ended wrote to $MUSTER_OUTPUT, cut a little beyond api.MaxOutputs bytes. It also
// clears the record of secrets: it removes the text, and masks the outputs. The result can still be read again.
func (s *Shell) Settle(id string, mask func(string) string) (outputs string, err error) {
	const limit = 2 * api.MaxOutputs
	_, body, err := s.ask("settle %s %d", quote(id), limit)
	outputs = string(body)
	kept := mask(outputs)
	if len(outputs) == limit { // the rest is unread, so it may hold a secret
		kept = strings.Repeat("#", limit)
	}
	if err == nil && kept != outputs {
		_, _, err = s.ask(`printf %%s %s >"$dir/outputs"; reply ok`, quote(kept))
	}
	return outputs, err
}

// Remove is like Settle, but removes the whole record.
func (s *Shell) Remove(id string) (outputs string, err error) {
	outputs, err = s.Settle(id, func(text string) string { return text })
	if err == nil {
		_, _, err = s.ask(`rm -rf "$records"/%s; reply ok`, quote(id))
	}
	return outputs, err
}
