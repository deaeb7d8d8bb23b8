package saltsim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// BootID returns the boot id of a minion's host. It changes with each Boot.
func (s *Master) BootID(name string) (id string) {
	s.locked(func() { id = s.minion(name).bootID() })
	return id
}

func (m *minion) bootID() string {
	return uuid.NewSHA1(uuid.Nil, fmt.Append(nil, m.id, " ", m.boots)).String()
}

// command returns the words of a cmd.run_all job's command, and nil for any other job.
func (low lowstate) command() []string {
	if low.Function != "cmd.run_all" {
		return nil
	}
	return texts(low.Kwargs["cmd"])
}

func readsBootID(low lowstate) bool { return slices.Equal(low.command(), []string{"cat", bootIDFile}) }

// isReboot recognises the command of salt.Reboot: sh -c SCRIPT NAME BOOT_ID COMMAND…
func isReboot(low lowstate) bool {
	words := low.command()
	return len(words) > 5 && strings.Contains(words[2], bootIDFile)
}

// reboot runs a reboot job. By default the host goes down at once, so the job never returns.
func (s *Master) reboot(m *minion, low lowstate) {
	if low.command()[4] != m.bootID() {
		s.finish(m, low.JID, commandResult(0, ""))
		return
	}
	s.counts.Rebooted[m.id]++
	switch {
	case m.takeFault(RebootFails):
		s.finish(m, low.JID, commandResult(1, "simulated failure: the reboot was refused"))
	case m.takeFault(RebootIsKilled):
		s.finish(m, low.JID, commandResult(-15, ""))
	case m.takeFault(RebootIsDelayed):
		s.finish(m, low.JID, commandResult(0, "Reboot scheduled"))
	default:
		s.boot(m)
	}
}

func commandResult(code int, stdout string) result {
	return result{object{"pid": 4242, "retcode": code, "stdout": stdout, "stderr": ""}, code}
}
