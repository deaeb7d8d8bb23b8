package remote

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// rebootResultTimeout is how long a reboot command is given to fail. One that delays the reboot may never exit.
const rebootResultTimeout = 10 * time.Second

// Reboot has the host run a reboot command, but only if its boot id is still bootID. It does not wait for the command.
func (s *Shell) Reboot(bootID string, command []string) error {
	_, _, err := s.ask("restart %s %s", quote(bootID), quote(command...))
	return err
}

// RebootResult waits a short time for the command of Reboot, and returns its exit code and output. The code is -1 if the
// command has not exited by then, or if the connection is lost. The shell cannot be used afterwards.
func (s *Shell) RebootResult() (code int, said []byte) {
	defer time.AfterFunc(rebootResultTimeout, s.conn.Close).Stop()
	words, said, _ := s.answer()
	code, err := strconv.Atoi(strings.Join(words, ""))
	if err != nil {
		return -1, nil
	}
	return code, said
}

var cloudInitStatus = regexp.MustCompile(`(?m)^status: (.+)$`)

// CloudInit returns cloud-init's status, such as "running" or "done", and its full report. The status is empty if the
// report has none, as when cloud-init is not installed.
func (s *Shell) CloudInit() (status string, report []byte, err error) {
	_, report, err = s.ask("cloud-init status --long </dev/null 2>&1; reply ok")
	if found := cloudInitStatus.FindSubmatch(report); found != nil {
		status = strings.TrimSpace(string(found[1]))
	}
	return status, report, err
}
