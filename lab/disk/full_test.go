package disk_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestMain(m *testing.M) { os.Exit(labtest.RunIsolated(m)) }

const (
	fleetSize = 60
	noSpace   = "no space left on device"
)

func fleet(t *testing.T, data string) (*site, string) {
	machines := map[string]maas.Status{}
	for i := range fleetSize {
		machines[fmt.Sprint("m", i+1)] = maas.Deployed
	}
	return newSite(t, data, machines), plan(fmt.Sprintf(`{name: "m[1:%d]"}`, fleetSize), release, deploy)
}

func (s *site) changes() (n int) {
	for i := range fleetSize {
		counts := s.region.Counts(fmt.Sprint("m", i+1))
		n += counts.Released + counts.Deployed
	}
	return n
}

// assertUndisturbed checks that each machine was released and deployed once, and that muster treated no file as
// damaged.
func (s *site) assertUndisturbed(report api.Report) {
	assert.Equal(s.t, api.Succeeded, report.Status)
	for i := range fleetSize {
		name := fmt.Sprint("m", i+1)
		assert.Equal(s.t, maassim.Counts{Writes: maassim.Writes{Released: 1, Deployed: 1}}, s.region.Counts(name), name)
		assert.Equal(s.t, 1, musterlab.Rows(report)["deploy "+name].Attempts, name)
	}
	for _, pattern := range []string{"server/damaged", "runs/*/damaged"} {
		kept, _ := filepath.Glob(filepath.Join(s.data, pattern))
		assert.Empty(s.t, kept)
	}
}

// awaitExit checks that a process exits with code 2 within ten seconds, and that its last error contains each of says.
func awaitExit(t *testing.T, p *labtest.Process, says ...string) {
	began := time.Now()
	late := time.AfterFunc(10*time.Second, p.Kill)
	defer late.Stop()
	require.Equal(t, 2, p.Wait())
	t.Logf("exited after %v", time.Since(began).Round(time.Millisecond))
	last := p.Output()[strings.LastIndex(p.Output(), "muster: "):]
	for _, text := range says {
		assert.Contains(t, last, text)
	}
}

func TestUpExitsOnAFullDiskAndItsRunEndsAsAnUndisturbedOne(t *testing.T) {
	t.Parallel()
	s, text := fleet(t, t.TempDir())
	disk := labtest.MountDisk(t, s.data)
	require.True(t, s.up())
	s.start("job", text)
	for _, changes := range []int{1, fleetSize / 2, fleetSize + 1} {
		s.await("the run goes on", func() bool { return s.changes() >= changes })
		free := disk.Fill()
		awaitExit(t, s.server, noSpace, "start `muster up` again")
		require.False(t, s.up())
		awaitExit(t, s.server, noSpace)
		for _, command := range [][]string{{"why", "job"}, {"status", "job"}, {"repair"}} {
			assert.Contains(t, s.sh.Run("muster", command...).Err, noSpace, command)
		}
		assert.Contains(t, s.sh.Run("muster", "doctor").Out, noSpace)
		free()
		require.True(t, s.up())
	}
	report, _ := s.sh.Report("watch", "job")
	s.assertUndisturbed(report)
}

func TestAnEmbeddedRunExitsOnAFullDiskAndIsResumed(t *testing.T) {
	t.Parallel()
	s, text := fleet(t, t.TempDir())
	disk := labtest.MountDisk(t, s.data)
	run := s.sh.Start("muster", "run", s.sh.File(text), "--id", "job")
	s.await("the run begins", func() bool { return s.changes() > 0 })
	free := disk.Fill()
	awaitExit(t, run, noSpace, "muster resume job")
	awaitExit(t, s.sh.Start("muster", "resume", "job"), noSpace)
	free()
	report, _ := s.sh.Report("resume", "job")
	s.assertUndisturbed(report)
}

// A file size limit makes a write fail in the middle of a commit, while small files can still be written. Only NATS
// sees the error, as happens when a disk is full for just a moment.
func TestUpExitsWhenOneWriteFailsInTheMiddleOfACommit(t *testing.T) {
	t.Parallel()
	s, text := fleet(t, t.TempDir())
	require.True(t, s.up())
	s.start("job", text)
	for round := range 4 {
		s.await("the run goes on", func() bool { return s.changes() > round })
		log := s.read(filepath.Join(s.data, "server/jetstream/MUSTER/streams/MUSTER_LOG/msgs/1.blk"))
		limit := []string{fmt.Sprint("--pid=", s.server.PID()), fmt.Sprint("--fsize=", len(log)+700)}
		require.NoError(t, exec.Command(labtest.Program(t, "prlimit"), limit...).Run())
		id := fmt.Sprint("more", round) // this run's first commit exceeds the limit
		start := fmt.Appendf(nil, `{"id": %q, "plan": %q}`, id, plan("a, b, c, d", gate))
		_ = s.js.Conn().Publish(api.CommandStart, start) // fails if the server has already exited
		awaitExit(t, s.server, "file too large")
		require.True(t, s.up())
	}
	report, _ := s.sh.Report("watch", "job")
	s.assertUndisturbed(report)
}
