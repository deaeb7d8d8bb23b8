package upgrade_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/lab/musterlab"
)

func TestMusterUpIsTakenOver(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newSite(t)
			up := []string{"up", "--listen", freeAddress(t), "--http", s.page}
			old := s.released.Start("muster", up...)
			old.Await(t, "muster env")
			client := s.released.With(s.serverOf(s.released))
			s.exits(0, client, "muster", "run", s.path("plan.yaml"), "--id", "job", "--detach")
			s.awaitMiddle(client)
			s.stop(old, signal)
			s.moveOn()

			s.current.Start("muster", up...).Await(t, "muster is up")
			s.letFinish(s.current)
			s.exits(3, client, "muster", "watch", "job") // the released command, with the old password
			s.checkTakeover(s.current, "")
			s.checkDashboard()
		})
	}
}

func TestAnEmbeddedRunIsTakenOver(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		for _, command := range []string{"resume", "run"} {
			t.Run(signal.String()+"/"+command, func(t *testing.T) {
				s := newSite(t)
				args := []string{"run", s.path("plan.yaml"), "--id", "job"}
				old := s.released.Start("muster", args...)
				s.awaitMiddle(s.released)
				s.stop(old, signal)
				s.moveOn()

				report, _ := s.current.Report("status", "job")
				assert.True(t, report.Interrupted)
				if command == "resume" {
					args = []string{"resume", "job"}
				}
				run := s.current.Start("muster", args...)
				run.Await(t, "meanwhile.lab")
				s.letFinish(s.current)
				assert.Equal(t, 3, s.wait(run))
				s.checkTakeover(s.current, "")
				s.current.Start("muster", "dashboard", "--http", s.page)
				s.checkDashboard()
			})
		}
	}
}

// serverOf returns the variable NATS_URL, as `muster env` prints it.
func (s *site) serverOf(sh *musterlab.Shell) string {
	return "NATS_URL=" + strings.Split(s.exits(0, sh, "muster", "env"), "'")[1]
}
