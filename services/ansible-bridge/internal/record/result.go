package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// State says what has become of a process, as far as one host is concerned.
type State int

// The states.
const (
	Gone       State = iota // this machine has no such record
	NotStarted              // the process was never started, or was started without the host
	Running
	Complete // Ansible has given its final statistics
	Stopped  // muster ended the process before that
	GaveUp   // Ansible ended with an error before that
	Lost     // the process ended in some other way, as when it is killed
)

// Result is what the callback plugin has written about a host. Most of it is known only in the state Complete.
type Result struct {
	// These count the host's tasks, as in Ansible's recap. Changed also counts tasks that failed after a change.
	OK, Changed, Skipped, Failures, Unreachable int
	// Ran is true if a play has matched the host, and had a task that the job's tags select.
	Ran bool
	// CutShort is true if the playbook has work for the host that Ansible did not get to.
	CutShort bool `json:"cut_short"`
	// FailedTask names the last task that failed or could not connect, and FailedAt is that task's FILE:LINE.
	FailedTask   string   `json:"failed_task"`
	FailedAt     string   `json:"failed_at"`
	ChangedTasks []string `json:"changed_tasks"`

	State State `json:"-"`
	// LatestTask is the last task that Ansible has begun, for any host.
	LatestTask string `json:"-"`
}

// HasFailed tells whether the host is known not to have got through the playbook.
func (r Result) HasFailed() bool {
	succeeded := r.Ran && !r.CutShort && r.Failures == 0 && r.Unreachable == 0
	return r.State == Stopped || r.State == GaveUp || (r.State == Complete && !succeeded)
}

// Host follows one host in a record.
type Host struct {
	Record
	name   string
	files  string // the start of the names of the host's files; empty until the process has been started with the host
	copied int64  // the bytes of text that CopyText has given
}

// Host returns a reader for one host.
func (r Record) Host(name string) *Host { return &Host{Record: r, name: name} }

// Read returns the host's result so far.
func (h *Host) Read() (result Result, err error) {
	if result.State, err = h.state(); err != nil || h.files == "" {
		return result, err
	}
	if result.LatestTask, err = h.read("task"); err != nil {
		return result, err
	}
	text, err := h.read(h.files + ".json")
	if err == nil && json.Unmarshal([]byte(text), &result) != nil && result.State == Complete {
		result.State = Lost // a power cut has emptied the file
	}
	return result, err
}

func (h *Host) state() (State, error) {
	// Ask this first. What the files say afterwards is final if the process has ended.
	running, err := h.IsRunning()
	if err != nil {
		return Gone, err
	}
	has, err := h.marks("lock", "started", "complete", "stopped")
	if err == nil && has["started"] && h.files == "" {
		err = h.findFiles()
	}
	switch {
	case err != nil || !has["lock"]:
		return Gone, err
	case running && (!has["started"] || h.files != ""):
		return Running, nil
	case h.files == "":
		return NotStarted, nil
	case has["complete"]:
		return Complete, nil
	case has["stopped"]:
		return Stopped, nil
	}
	exit, err := h.read("exit")
	const interrupted = 99
	if code, _ := strconv.Atoi(exit); code > 0 && code < signalled && code != interrupted {
		return GaveUp, err
	}
	return Lost, err
}

// marks tells which of some files exist.
func (h *Host) marks(names ...string) (map[string]bool, error) {
	exist := map[string]bool{}
	for _, name := range names {
		_, err := os.Stat(h.path(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		exist[name] = err == nil
	}
	return exist, nil
}

func (h *Host) findFiles() error {
	hosts, err := os.ReadFile(h.path("hosts"))
	if n := slices.Index(strings.Fields(string(hosts)), h.name); n >= 0 {
		h.files = fmt.Sprint(n)
	}
	return err
}

// CopyText writes the host's text that is new since the last call.
func (h *Host) CopyText(w io.Writer) { h.copied += h.copy(w, h.files+".log", h.copied) }

// CopyErrors writes the warnings and errors of the whole process.
func (h *Host) CopyErrors(w io.Writer) { h.copy(w, "errors", 0) }

// copy ignores errors, because no verdict depends on a text.
func (h *Host) copy(w io.Writer, name string, from int64) int64 {
	file, err := os.Open(h.path(name))
	if err != nil {
		return 0
	}
	defer file.Close()
	n, _ := io.Copy(w, io.NewSectionReader(file, from, 1<<62))
	return n
}

// RemoveText removes the host's text, which is not masked, unless the process is running. The last host to do so also
// removes the process's errors.
func (h *Host) RemoveText() {
	if running, err := h.IsRunning(); running || err != nil {
		return
	}
	_ = os.Remove(h.path(h.files + ".log")) // there is none under no_log
	_ = os.Remove(h.path(varsFile))         // left only by a process that was killed as it began
	// An Ansible that is killed leaves its temporary directory behind, with rendered templates and decrypted files.
	if temp, _ := h.read("temp"); strings.HasPrefix(filepath.Base(temp), "ansible-local-") {
		_ = os.RemoveAll(temp)
	}
	entries, err := os.ReadDir(h.dir)
	if err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".log" }) {
		_ = os.Remove(h.path("errors"))
	}
}
