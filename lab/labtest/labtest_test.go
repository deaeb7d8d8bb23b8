package labtest

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// watched is a test that keeps its failures to itself.
type watched struct {
	testing.TB
	failures string
}

func (w *watched) Errorf(format string, args ...any) { w.failures += fmt.Sprintf(format, args...) }
func (w *watched) Skipf(string, ...any)              { runtime.Goexit() }
func (w *watched) FailNow()                          { runtime.Goexit() }

func TestAHungProgramIsKilledAndFailsItsTestWithItsOutput(t *testing.T) {
	w, limit := &watched{TB: t}, make(chan time.Time)
	cmd := exec.Command("sh", "-c", "echo out$((1+1)); echo err$((1+1)) >&2; sleep 600")
	cmd.Stdout = new(bytes.Buffer)
	p := Start(w, cmd)
	p.Await(t, "err2")
	close(limit)
	assert.Equal(t, -1, p.waitUntil(limit))
	assert.Regexp(t, `(?s)sh -c echo .* was killed.*err2.*out2`, w.failures)
}

func TestSamplesThatWereAskedForMustBeThere(t *testing.T) {
	for dir, failure := range map[string]string{
		t.TempDir():                        "a sample is missing",
		filepath.Join(t.TempDir(), "none"): "a sample is missing",
		"samples":                          "must be an absolute path",
	} {
		t.Setenv("MUSTER_LAB_SAMPLES", dir)
		w, ended := &watched{TB: t}, make(chan struct{})
		go func() {
			defer close(ended)
			Sample(w, "kayobe")
		}()
		<-ended
		assert.Contains(t, w.failures, failure, dir)
	}
}
