package record

import (
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/services/ansible-bridge/internal/site"
)

//go:embed muster_record.py
var callback []byte

const (
	// keepFor is how long a record stays after its process has ended.
	keepFor = 7 * 24 * time.Hour
	// loader is a playbook that does nothing. Ansible loads the callback plugins beside each playbook that it is given, so
	// this adds muster's plugin without replacing any of the site's.
	loader = `[{name: Report to muster, hosts: "!all", gather_facts: false}]`
	// varsFile may hold secrets. Ansible takes no pipe or unnamed file in its place. So the callback plugin removes it as soon
	// as Ansible has read it, and the wrapper does if Ansible never gets that far.
	varsFile = "vars"
	// wrapper runs Ansible, and records its own id and Ansible's exit code. It outlives a TERM to its group.
	wrapper = `record=$1; shift; echo $$ >"$record/pid" || exit; trap : TERM; "$@"
		code=$?; rm -f "$record/vars"; echo $code >"$record/exit"`
)

// Job is a playbook to run.
type Job struct {
	// Playbook comes from site.Playbook.
	Playbook       string
	Vars           map[string]any
	Tags, SkipTags []string
	Check, NoLog   bool
}

// Draft is a record whose process has not been started. It counts as Running until Close.
type Draft struct {
	Record
	lock *os.File
}

// Prepare makes a new record. It also removes old records.
func (s Store) Prepare() (*Draft, error) {
	s.sweep()
	d := &Draft{Record: s.Record(rand.Text())}
	if err := os.MkdirAll(d.path("callback_plugins"), 0o700); err != nil {
		return nil, err
	}
	var err error
	if d.lock, err = os.OpenFile(d.path("lock"), os.O_CREATE|os.O_RDONLY, 0o600); err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

func (s Store) sweep() {
	entries, _ := os.ReadDir(string(s)) // Prepare reports a directory that cannot be used
	for _, entry := range entries {
		r := s.Record(entry.Name())
		info, err := entry.Info()
		if err != nil || time.Since(info.ModTime()) < keepFor || !r.has("lock") || !r.has("callback_plugins") {
			continue
		}
		if running, err := r.IsRunning(); err == nil && !running {
			_ = os.RemoveAll(r.dir) // the next sweep tries again
		}
	}
}

// Close gives up this program's hold on the record. A process that has been started keeps its own.
func (d *Draft) Close() { _ = d.lock.Close() }

// Start starts the job for some hosts. The process has a session of its own, so it goes on if muster is killed. After an
// error, nothing has been started.
func (d *Draft) Start(s *site.Site, job Job, hosts []string) (err error) {
	cmd, err := s.Command(d.arguments(job)...)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(d.path("started")) // either may not have been written yet
			_ = os.Remove(d.path(varsFile))
		}
	}()
	if err := d.writeFiles(job, hosts); err != nil {
		return err
	}
	if !job.NoLog {
		errorLog, err := os.OpenFile(d.path("errors"), os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		defer errorLog.Close()
		cmd.Stderr = errorLog
	}
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", wrapper, "sh", d.dir}, cmd.Args...)
	cmd.Env = append(cmd.Env, "ANSIBLE_RETRY_FILES_ENABLED=true", "ANSIBLE_RETRY_FILES_SAVE_PATH="+d.dir)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{d.lock}, &syscall.SysProcAttr{Setsid: true}
	if err := d.markStarted(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // the exit code is in the record
	return nil
}

func (r Record) limitArgument() string { return "--limit=@" + r.path("hosts") }

func (d *Draft) arguments(job Job) []string {
	args := []string{d.limitArgument()}
	if len(job.Vars) > 0 {
		args = append(args, "--extra-vars=@"+d.path(varsFile))
	}
	if len(job.Tags) > 0 {
		args = append(args, "--tags="+strings.Join(job.Tags, ","))
	}
	if len(job.SkipTags) > 0 {
		args = append(args, "--skip-tags="+strings.Join(job.SkipTags, ","))
	}
	if job.Check {
		args = append(args, "--check", "--diff")
	}
	return append(args, d.path("muster.yml"), job.Playbook)
}

func (d *Draft) writeFiles(job Job, hosts []string) (err error) {
	files := map[string][]byte{
		"hosts": []byte(strings.Join(hosts, "\n")), "muster.yml": []byte(loader), "callback_plugins/muster_record.py": callback,
	}
	if files[varsFile], err = json.Marshal(MapTexts(job.Vars, unsafe)); err != nil {
		return err
	}
	for n := 0; n < len(hosts) && !job.NoLog; n++ {
		files[fmt.Sprint(n, ".log")] = nil
	}
	for name, content := range files {
		if err := os.WriteFile(d.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// unsafe marks a text, so that Ansible never evaluates it as a template.
func unsafe(text string) any { return map[string]string{"__ansible_unsafe": text} }

// MapTexts returns a copy of a value in which each text has been converted. The keys of maps stay as they are.
func MapTexts(value any, convert func(string) any) any {
	switch value := value.(type) {
	case string:
		return convert(value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = MapTexts(item, convert)
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, item := range value {
			object[key] = MapTexts(item, convert)
		}
		return object
	}
	return value
}

// markStarted syncs its mark, so that a power cut cannot make a playbook that has run look as if it had not.
func (d *Draft) markStarted() error {
	if err := os.WriteFile(d.path("started"), nil, 0o600); err != nil {
		return err
	}
	for _, path := range []string{d.path("hosts"), d.path("started"), d.dir, filepath.Dir(d.dir)} {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
