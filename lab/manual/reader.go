package manual

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

const commandTimeout = 3 * time.Minute

// Reader follows one page in one bash, so cd, export and & work as in a terminal. The shell and its background jobs are
// killed when the test ends.
type Reader struct {
	// Dir is where the shell starts. Like a built checkout it has bin/ and examples/, and the examples are a copy.
	Dir string

	t     testing.TB
	page  string
	steps []step

	input   io.Writer
	codes   *os.File
	outputs string
	typed   int
}

// Open reads a page, whose path is relative to the checkout, and starts a shell for it. The shell has the built muster on
// PATH, an empty home directory, and the variables in env.
func Open(t testing.TB, page string, env ...string) *Reader {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(labtest.Root(), page))
	require.NoError(t, err)
	r := &Reader{Dir: t.TempDir(), t: t, page: page, steps: parse(string(text)), outputs: t.TempDir()}
	require.NotEmpty(t, r.steps, "%s shows no command and no file", page)

	bin := filepath.Join(labtest.Root(), "bin")
	require.NoError(t, os.Symlink(bin, filepath.Join(r.Dir, "bin")))
	require.NoError(t, os.CopyFS(filepath.Join(r.Dir, "examples"), os.DirFS(filepath.Join(labtest.Root(), "examples"))))

	bash := musterlab.NewShell(t, "PATH="+bin+":"+os.Getenv("PATH")).With(env...).Command("bash")
	bash.Dir = r.Dir
	r.input, err = bash.StdinPipe()
	require.NoError(t, err)
	codes, codesWriter, err := os.Pipe()
	require.NoError(t, err)
	defer codesWriter.Close()
	r.codes, bash.Stdout = codes, codesWriter
	shell := labtest.Start(t, bash)
	t.Cleanup(func() {
		_ = syscall.Kill(-shell.PID(), syscall.SIGKILL) // the jobs too, even if bash itself has exited
		_ = codes.Close()
	})
	_, err = fmt.Fprintln(r.input, makeFunction())
	require.NoError(t, err)
	return r
}

// makeFunction defines make for the shell. It runs in the real checkout with the test's own environment, so that Go finds
// its caches.
func makeFunction() string {
	words := slices.Concat([]string{"env", "-i"}, os.Environ(), []string{"make", "-C", labtest.Root()})
	for i, word := range words {
		words[i] = quote(word)
	}
	return "make() { " + strings.Join(words, " ") + ` "$@"; }`
}

// Follow does all the steps that are left.
func (r *Reader) Follow() {
	r.t.Helper()
	r.follow(len(r.steps))
}

// FollowUntil does the steps before the next command that starts with prefix. The test can then change or check something.
func (r *Reader) FollowUntil(prefix string) {
	r.t.Helper()
	next := slices.IndexFunc(r.steps, func(s step) bool { return strings.HasPrefix(s.command, prefix) })
	require.NotEqual(r.t, -1, next, "%s has no further command that starts with %q", r.page, prefix)
	r.follow(next)
}

// Skip is like FollowUntil, and then leaves that command out. It is for a command that the test checks in another way.
func (r *Reader) Skip(prefix string) {
	r.t.Helper()
	r.FollowUntil(prefix)
	r.steps = r.steps[1:]
}

// Run types a command of the test's own, which must exit with 0. It returns what the command printed.
func (r *Reader) Run(command string) string {
	r.t.Helper()
	printed, code := r.execute(command)
	require.Zero(r.t, code, "%s\n%s", command, printed)
	return printed
}

func (r *Reader) follow(count int) {
	r.t.Helper()
	for _, s := range r.steps[:count] {
		if s.file != "" {
			r.Run(fmt.Sprintf("mkdir -p %s && printf %%s %s >%s", filepath.Dir(s.file), quote(s.text), s.file))
			continue
		}
		printed, code := r.execute(s.command)
		r.t.Logf("%s:%d: $ %s\n%s", r.page, s.line, s.command, printed)
		require.Equal(r.t, s.code, code, "%s:%d: the exit code of %s", r.page, s.line, s.command)
		require.Empty(r.t, firstMissing(s.output, printed), "%s:%d shows a line that was not printed", r.page, s.line)
	}
	r.steps = r.steps[count:]
}

// execute types a command and waits for it. The command has no input, and sees the previous command's exit code in $?.
func (r *Reader) execute(command string) (printed string, code int) {
	r.t.Helper()
	r.typed++
	output := filepath.Join(r.outputs, fmt.Sprint(r.typed)) // a file of its own, since a background job keeps writing
	const script = "(exit ${last_code:-0}); eval %s </dev/null >%s 2>&1; last_code=$?; echo $last_code\n"
	_, err := fmt.Fprintf(r.input, script, quote(command), quote(output))
	require.NoError(r.t, err)
	require.NoError(r.t, r.codes.SetReadDeadline(time.Now().Add(commandTimeout)))
	_, err = fmt.Fscanln(r.codes, &code)
	text, readErr := os.ReadFile(output)
	require.NoError(r.t, err, "%s did not end. It printed:\n%s", command, text)
	require.NoError(r.t, readErr)
	return string(text), code
}

// quote makes text one word for the shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
