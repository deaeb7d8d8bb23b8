package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// functionsList is the allow list that limits the Salt functions which a plan may call.
const functionsList = "functions"

// CallParams are the parameters of salt.call.
type CallParams struct {
	// Function is one function of an execution module, such as pkg.upgrade. On a server, allow.functions must list it.
	Function string `json:"function"`
	// Args are the positional arguments. Each keeps its type, so put a version such as "1.10" in quotes. A text of the form
	// NAME=VALUE is refused, because Salt would take it for a keyword argument: give it in Kwargs, under the parameter's
	// name.
	Args []any `json:"args"`
	// Kwargs are the keyword arguments. Each keeps its type.
	Kwargs map[string]any `json:"kwargs"`
	// BroadcastSecrets allows a {secret: …} or {model: …} in Args and Kwargs. These are refused by default, because Salt
	// sends a job's arguments to every minion of the master and keeps the arguments in its job cache.
	BroadcastSecrets bool `json:"broadcast_secrets"`
	// Output makes the return value the output `value`. Later stages can use it, and viewers can read it, even under
	// `no_log`. By default only `muster logs` shows the return value.
	Output bool `json:"output"`
}

var (
	// functionName excludes commas, with which Salt joins several functions. They could all hide behind one entry of an
	// allow list, such as pkg.*.
	functionName = regexp.MustCompile(`^\w+\.\w+$`)
	// looksLikeKwarg matches the positional texts that a minion turns into keyword arguments. Salt has no way to escape
	// them. It is KWARG_REGEX in Salt's utils/args.py.
	looksLikeKwarg = regexp.MustCompile(`^[\pL\p{Nl}\p{No}_][\pL\pN_.-]*=([^=\n].*)?\n?$`)
)

// UnmarshalJSON keeps each number in the arguments exact, instead of rounding it to a float64.
func (p *CallParams) UnmarshalJSON(data []byte) error {
	type plain CallParams
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode((*plain)(p))
}

// Validate checks the parameters. It never quotes an argument, which may be a secret.
func (p *CallParams) Validate() error {
	if !functionName.MatchString(p.Function) {
		return action.BadKey("function", "needs the name of one function, such as pkg.upgrade, without its arguments")
	}
	for i, arg := range p.Args {
		if text, _ := arg.(string); looksLikeKwarg.MatchString(text) {
			return action.BadKey("args", "Salt would read item %d as a keyword argument, because it has the form NAME=VALUE; "+
				"give it in kwargs, under the name of the function's parameter", i+1)
		}
		if object, _ := arg.(map[string]any); object["__kwarg__"] != nil {
			return action.BadKey("args", "item %d has the key __kwarg__, which is Salt's own; use kwargs", i+1)
		}
	}
	isReserved := func(name string) bool { return strings.HasPrefix(name, "__") }
	if slices.ContainsFunc(slices.Collect(maps.Keys(p.Kwargs)), isReserved) {
		return action.BadKey("kwargs", "names that begin with __ are Salt's own")
	}
	return nil
}

// ValidateReferences rejects a secret in the arguments unless BroadcastSecrets is set.
func (p *CallParams) ValidateReferences() error {
	return cmp.Or(checkBroadcast("args", p.Args, p.BroadcastSecrets), checkBroadcast("kwargs", p.Kwargs, p.BroadcastSecrets))
}

// Needs names the function for allow.functions.
func (p *CallParams) Needs() map[string][]string {
	if p.Function == "" { // it comes from the run
		return nil
	}
	return map[string][]string{functionsList: {p.Function}}
}

// RebootParams are the parameters of salt.reboot.
type RebootParams struct {
	// Command is the program that reboots the host, and its arguments. No shell interprets them. The default is
	// [shutdown, -r, now]. A command of your own can do anything, so on a server allow.functions must list cmd.run_all.
	Command []string `json:"command"`
}

// Validate checks the parameters.
func (p *RebootParams) Validate() error {
	if p.Command != nil && (len(p.Command) == 0 || p.Command[0] == "" || strings.ContainsAny(p.Command[0], " \t\n")) {
		return action.BadKey("command", `needs a list of a program and its arguments, such as [shutdown, -r, "+1"]`)
	}
	return nil
}

// Needs names cmd.run_all for allow.functions if the plan gives its own command.
func (p *RebootParams) Needs() map[string][]string {
	if p.Command == nil {
		return nil
	}
	return map[string][]string{functionsList: {"cmd.run_all"}}
}
