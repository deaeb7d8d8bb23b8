package site

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

//go:embed muster_hosts.py
var hostsPlugin []byte

const hostsPlaybook = `
- name: List hosts for muster
  hosts: localhost
  connection: local
  gather_facts: false
  tasks: [{muster_hosts: {}, tags: [always]}]
`

// besidePlaybooks are the directories in which Ansible looks for the plugins that an inventory or a variable may need.
var besidePlaybooks = []string{
	"collections", "filter_plugins", "inventory_plugins", "lookup_plugins", "test_plugins", "vars_plugins",
}

// QueryError says that the pattern matches nothing, or that a variable cannot be rendered.
type QueryError struct {
	Message string
	// Cause is what Ansible said of a variable. It may quote any other variable, even one from a vault.
	Cause string
}

func (e QueryError) Error() string { return strings.TrimSuffix(e.Message+": "+e.Cause, ": ") }

// Hosts asks Ansible for the hosts that match a pattern, with their groups and variables. It connects to none of them.
func (s *Site) Hosts(ctx context.Context, query action.HostQuery) ([]api.Found, error) {
	dir, err := os.MkdirTemp("", "muster-ansible-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := s.writeQuestion(dir, query); err != nil {
		return nil, err
	}
	if err := s.ask(ctx, filepath.Join(dir, "hosts.yml")); err != nil {
		return nil, err
	}
	var answer struct {
		Hosts        []api.Found
		Error, Cause string
	}
	data, err := os.ReadFile(filepath.Join(dir, "answer.json"))
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s gave no list of hosts: %w", s.program, err)
	case answer.Error != "":
		return nil, QueryError{answer.Error, answer.Cause}
	}
	return answer.Hosts, nil
}

// writeQuestion fills the directory of the playbook that asks. The query goes into a file that only muster's plugin reads,
// so Ansible never evaluates any of it.
func (s *Site) writeQuestion(dir string, query action.HostQuery) error {
	question, _ := json.Marshal(map[string]any{"pattern": query.Pattern, "variables": query.Variables, "dir": s.Dir})
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, "hosts.yml"), []byte(hostsPlaybook), 0o600),
		os.WriteFile(filepath.Join(dir, "question.json"), question, 0o600),
		os.Mkdir(filepath.Join(dir, "action_plugins"), 0o700),
		os.WriteFile(filepath.Join(dir, "action_plugins", "muster_hosts.py"), hostsPlugin, 0o600),
	)
	for _, name := range besidePlaybooks {
		err = errors.Join(err, os.Symlink(filepath.Join(s.Dir, name), filepath.Join(dir, name)))
	}
	return err
}

// complaint matches the first line of one of Ansible's errors. The lines after it may quote the site's files.
var complaint = regexp.MustCompile(`(?m)^(?:ERROR!|\[ERROR\]:|fatal:) *(.+)`)

func (s *Site) ask(ctx context.Context, playbook string) error {
	cmd, err := s.Command(playbook)
	if err != nil {
		return err
	}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.Env = append(cmd.Env, "ANSIBLE_HOST_PATTERN_MISMATCH=error")
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second // it must not prompt on the terminal
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })()
	err = cmd.Wait()
	switch said := complaint.FindStringSubmatch(output.String()); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return errors.New("ansible-playbook did not list its hosts in time")
	case said != nil:
		return fmt.Errorf("ansible-playbook cannot list its hosts: %.500s", strings.TrimSpace(said[1]))
	}
	return fmt.Errorf("ansible-playbook cannot list its hosts: %w", err)
}
