// Package remote drives a POSIX shell on a host. The shell reads its commands from the SSH session's stdin, so nothing that
// a plan supplies is ever in a command line, and the user's own login shell only has to start `sh`.
package remote

import (
	"bufio"
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	// answerTimeout is how long the shell may take to answer. The connection is then closed.
	answerTimeout = time.Minute
	maxAnswer     = api.MaxText + 64<<10
	maxComplaints = 4 << 10
)

//go:embed library.sh
var commentedLibrary string

var (
	library   = regexp.MustCompile(`(?m)^(#.*)?\n`).ReplaceAllString(commentedLibrary, "")
	bootID    = regexp.MustCompile(`^[0-9a-f-]{36}$`)
	errLost   = errors.New("the connection was lost")
	errSilent = errors.New("the shell has not answered for a minute")
)

// ShellError is a host on which the login works, but the shell does not do its job.
type ShellError struct {
	message string
	// Said holds the host's own words.
	Said string
}

func (e *ShellError) Error() string { return e.message }

// Shell is a shell that has loaded library.sh. Its methods must not be called concurrently. If one returns an error, close
// the connection. To interrupt a method, close the connection too.
type Shell struct {
	// BootID is the kernel's boot id, or "" if the host has none.
	BootID string
	IsRoot bool

	conn   *sshclient.Conn
	stdin  io.Writer
	stdout *bufio.Reader
	// mark starts the last line of each answer. It is random, so that no command's output can imitate an answer.
	mark string
	// ended has an entry once the latest command's supervisor has ended.
	ended      chan struct{}
	stderrRead chan struct{} // closed at the end of stderr

	mu         sync.Mutex
	complaints []byte
}

// Open starts a shell, as root if sudo is true. wake is called when a command ends, and when the connection does.
func Open(conn *sshclient.Conn, sudo bool, wake func()) (*Shell, error) {
	overdue := time.AfterFunc(answerTimeout, conn.Close)
	defer overdue.Stop()
	session, err := conn.NewSession()
	if err != nil {
		return nil, err
	}
	// The three pipes fail only after Start.
	stdin, _ := session.StdinPipe()
	stdout, _ := session.StdoutPipe()
	stderr, _ := session.StderrPipe()
	s := &Shell{
		IsRoot: sudo || conn.User() == "root", conn: conn, stdin: stdin, stdout: bufio.NewReader(stdout), mark: rand.Text(),
		ended: make(chan struct{}, 1), stderrRead: make(chan struct{}),
	}
	go s.readStderr(stderr, wake)
	command, failure := "sh", "the login gives no POSIX shell"
	if sudo {
		command, failure = "sudo -n -H sh", "sudo gives no shell; `become` needs sudo without a password"
	}
	if err := session.Start(command); err != nil {
		return nil, err
	}
	overdue.Reset(2 * answerTimeout) // ask has a limit of its own
	words, said, err := s.ask(`mark=%s library=%s; eval "$library"; reply "$boot"`, s.mark, quote(library))
	if errors.Is(err, errSilent) {
		return nil, &ShellError{"the shell does not answer; a login script may be reading its input", string(said)}
	}
	if errors.Is(err, errLost) {
		if exit, ok := errors.AsType[*ssh.ExitError](session.Wait()); ok && exit.Signal() == "" {
			<-s.stderrRead
			return nil, &ShellError{failure, string(said) + string(s.Complaints())}
		}
	}
	if err != nil {
		return nil, err
	}
	if len(words) == 1 && bootID.MatchString(words[0]) {
		s.BootID = words[0]
	}
	return s, nil
}

// readStderr watches for the mark that announces a command's end, and keeps the start of anything else.
func (s *Shell) readStderr(stderr io.Reader, wake func()) {
	defer close(s.stderrRead)
	lines := bufio.NewReaderSize(stderr, 512)
	for {
		line, err := lines.ReadSlice('\n')
		if bytes.Contains(line, []byte(s.mark)) {
			select {
			case s.ended <- struct{}{}:
			default:
			}
			wake()
		} else {
			s.mu.Lock()
			s.complaints = append(s.complaints, line[:min(len(line), maxComplaints-len(s.complaints))]...)
			s.mu.Unlock()
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

// Complaints returns the start of what the shell has written to stderr.
func (s *Shell) Complaints() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.complaints)
}

// ask sends shell code that calls reply, and returns that answer. The arguments must be quoted already.
func (s *Shell) ask(format string, args ...any) (words []string, body []byte, err error) {
	overdue := time.AfterFunc(answerTimeout, s.conn.Close)
	// The braces make the shell read all of the code before it runs any, so a request that is cut short does nothing.
	// If the write fails, so does the read, which also collects what the host has said.
	_, _ = fmt.Fprintf(s.stdin, "{ "+format+"\n}\n", args...)
	words, body, err = s.answer()
	if !overdue.Stop() {
		err = errSilent
	}
	return words, body, err
}

func (s *Shell) answer() (words []string, body []byte, err error) {
	for lineStart := 0; len(body) < maxAnswer; {
		chunk, err := s.stdout.ReadSlice('\n')
		body = append(body, chunk...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return nil, body, errLost
		}
		if rest, isLast := bytes.CutPrefix(body[lineStart:], []byte(s.mark)); isLast {
			return strings.Fields(string(rest)), body[:max(lineStart-1, 0)], nil
		}
		lineStart = len(body)
	}
	return nil, nil, errors.New("the host's answer is too long")
}

// quote returns words as shell code that means exactly those words.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
