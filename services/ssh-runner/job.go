package sshrunner

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/ssh-runner/internal/remote"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// shebang matches a script's first line, and captures the interpreter and its one optional argument.
var shebang = regexp.MustCompile(`^#![ \t]*(\S+)[ \t]*(.*\S)?`)

// job returns what the host is to run.
func job(p spec.RunParams) remote.Job {
	j := remote.Job{Command: p.Command, Env: map[string]string{}}
	for name := range p.Env {
		j.Env[name] = p.Env.Text(name)
	}
	if script, isScript := p.Script.(string); isScript {
		// The script is passed to its interpreter, and is not executed, so that it also works where the home is noexec.
		j.Script, j.Command = strings.ReplaceAll(textfile.Decode(script), "\r\n", "\n"), []string{"sh"}
		if first := shebang.FindStringSubmatch(j.Script); first != nil {
			j.Command = slices.DeleteFunc(first[1:], func(word string) bool { return word == "" })
		}
	}
	return j
}

func describeExit(code int) string {
	meanings := map[int]string{
		126: ", which means that a program cannot be run",
		127: ", which means that a program was not found",
	}
	return fmt.Sprintf("exited with %d%s", code, meanings[code])
}

// report adds a command's exit code, and what it has written to $MUSTER_OUTPUT, to the result. If that file is not valid,
// fault is the failure to return. The failure is not retried, since the command itself may have succeeded.
func report(t *worker.Task, code int, file string) (changed bool, fault error) {
	outputs, changed, err := remote.ParseOutputs(file)
	outputs[spec.ExitCode] = code
	if data, _ := json.Marshal(outputs); err == nil && max(len(data), len(file)) > api.MaxOutputs {
		err = fmt.Errorf("its outputs take more than %d bytes", api.MaxOutputs)
	}
	if err != nil {
		t.Output(spec.ExitCode, code)
		return true, worker.Fail(api.ReasonInvalid, "the command succeeded, but %v", err)
	}
	for key, value := range outputs {
		t.Output(key, value)
	}
	t.Say("the command %s", describeExit(code))
	return changed, nil
}
