// Package outside_test uses examples/worker as an outside author would: copied out of the checkout, built there, and run
// by the stock muster.
package outside_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

var module string // the temporary directory that holds the copy of examples/worker

func TestMain(m *testing.M) {
	var err error
	if module, err = os.MkdirTemp("", "muster-example-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(module)
	m.Run()
}

func goInCopy(args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = module, append(os.Environ(), "GOWORK=off")
	return cmd.CombinedOutput()
}

var build = sync.OnceValues(func() ([]byte, error) {
	if err := os.CopyFS(module, os.DirFS(filepath.Join(labtest.Root(), "examples", "worker"))); err != nil {
		return nil, err
	}
	if out, err := goInCopy("mod", "edit", "-replace", "github.com/muster-fleet/muster="+labtest.Root()); err != nil {
		return out, err
	}
	return goInCopy("build", "-o", "muster-example", ".")
})

// author works in a directory that has the built program, and the example's plan and settings.
type author struct {
	*musterlab.Shell
	t *testing.T
	// dir is the working directory, and data holds muster's stores.
	dir, data string
}

func newAuthor(t *testing.T) *author {
	out, err := build()
	require.NoError(t, err, "%s", out)
	a := &author{t: t, dir: t.TempDir(), data: t.TempDir()}
	a.Shell = musterlab.NewShell(t, "MUSTER_DATA="+a.data)
	t.Chdir(a.dir)
	require.NoError(t, os.Symlink(filepath.Join(module, "muster-example"), "muster-example"))
	for _, name := range []string{"plan.yaml", "muster.yaml"} {
		a.write(name, a.read(filepath.Join(module, name)))
	}
	return a
}

func (a *author) read(name string) string {
	text, err := os.ReadFile(name)
	require.NoError(a.t, err)
	return string(text)
}

func (a *author) write(name, text string) {
	require.NoError(a.t, os.WriteFile(name, []byte(text), 0o600))
}

func (a *author) edit(name, old, replacement string) {
	require.Contains(a.t, a.read(name), old)
	a.write(name, strings.Replace(a.read(name), old, replacement, 1))
}

// exits runs muster, and checks its exit code.
func (a *author) exits(code int, args ...string) musterlab.Ended {
	a.t.Helper()
	ended := a.Run("muster", args...)
	require.Equal(a.t, code, ended.Code, ended.Out+ended.Err)
	return ended
}

// awaitWhy waits until `muster why` prints the text about a run.
func (a *author) awaitWhy(run, text string) {
	require.Eventually(a.t, func() bool { return strings.Contains(a.Run("muster", "why", run).Out, text) }, soon, often)
}

// up starts `muster up` on free ports.
func (a *author) up() *labtest.Process {
	up := a.Start("muster", "up", "--listen", "127.0.0.1:0", "--http", "off")
	up.Await(a.t, "muster is up")
	return up
}

// url returns the address of `muster up` with a user's credentials.
func (a *author) url(user string) string {
	return strings.Split(a.exits(0, "env", "--user", user).Out, "'")[1]
}

// children returns the ids of the processes that a process has started.
func children(p *labtest.Process) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.PID()))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(field)
			if isServing(pid) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func isServing(pid int) bool {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.HasSuffix(string(arguments), "muster-example\x00child\x00")
}
