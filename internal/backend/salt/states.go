package salt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// keySeparator separates the parts of the key under which Salt reports a state: module_|-id_|-name_|-function.
const keySeparator = "_|-"

// ErrBusy means that the minion applied nothing, because it was applying other states.
var ErrBusy = errors.New("the minion is applying other states")

// State is the outcome of one state. It omits the details of the changes, because a diff can contain secrets.
type State struct {
	// Name is the state's id and function, such as "ntp (service.running)".
	Name string
	// Comment is a summary of Salt's comment on the state. For a command it is the exit code.
	Comment string
	// ExitCode is set if the state ran a command.
	ExitCode *int
	Failed   bool
	// Changed means that the state changed something or, in test mode, that it would have.
	Changed bool
	// OnlyTested means that the state would have changed something, but ran in test mode.
	OnlyTested bool

	order float64
}

// States parses the result of state.sls, and returns the states in the order in which they ran. If the result has no
// state outcomes, the error is either ErrBusy or a summary of the minion's error message.
func (r Return) States() ([]State, error) {
	var outcomes map[string]struct {
		Result  json.RawMessage
		Comment json.RawMessage
		Changes json.RawMessage
		ID      json.RawMessage `json:"__id__"`
		Order   float64         `json:"__run_num__"`
	}
	if json.Unmarshal(r.Value, &outcomes) != nil || outcomes == nil {
		text := r.Text()
		if bytes.HasPrefix(r.Value, []byte("[")) && strings.Contains(text, " is running as PID ") {
			return nil, ErrBusy
		}
		if text == "false" {
			text = "the minion answered false instead of reporting the results of the states"
		}
		return nil, errors.New(text)
	}
	states := make([]State, 0, len(outcomes))
	for key, o := range outcomes {
		onlyTested := string(o.Result) == "null"
		name, comment := describe(key, o.ID, o.Comment)
		code := exitCode(o.Changes)
		states = append(states, State{
			Name: name, Comment: withExitCode(comment, code), ExitCode: code, order: o.Order,
			Failed: string(o.Result) != "true" && !onlyTested, Changed: onlyTested || !isEmpty(o.Changes), OnlyTested: onlyTested,
		})
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.Name, b.Name)) })
	return states, nil
}

// describe returns State.Name and State.Comment for one state, without the parts that may contain secrets.
func describe(key string, id, comment json.RawMessage) (title, remark string) {
	parts := strings.Split(key, keySeparator)
	if len(parts) < 4 {
		return key, summary(textsOf(comment))
	}
	last := len(parts) - 1
	module, name, function := parts[0], strings.Join(parts[2:last], keySeparator), parts[last]
	title = cmp.Or(scalar(id), parts[1]) // Salt may omit __id__ if a requisite of the state failed
	texts := textsOf(comment)
	// The name of a cmd or cron state is a command line, whose arguments may be secret. The id often repeats the name.
	if module == "cmd" || module == "cron" {
		if title == name {
			title = withoutArguments(name)
		}
		for i, text := range texts {
			texts[i] = strings.ReplaceAll(text, name, withoutArguments(name))
		}
	}
	return fmt.Sprintf("%s (%s.%s)", withoutPrivateURLs(title), module, function), summary(texts)
}

// exitCode returns the exit code in a state's changes, or nil if there is none.
func exitCode(changes json.RawMessage) *int {
	var command struct{ Retcode *int }
	if json.Unmarshal(changes, &command) != nil {
		return nil
	}
	return command.Retcode
}

// WithoutComment returns the state with a Comment that quotes nothing from the minion, apart from an exit code.
func (s State) WithoutComment() State {
	s.Comment = withExitCode("", s.ExitCode)
	return s
}

// withExitCode adds a command's exit code to a state's comment. The standard comment of cmd.run and cmd.script,
// `Command "…" run`, says nothing useful, so the exit code replaces it.
func withExitCode(comment string, exitCode *int) string {
	if exitCode == nil {
		return comment
	}
	code := fmt.Sprint("exit code ", *exitCode)
	if comment == "" || strings.HasPrefix(comment, "Command ") {
		return code
	}
	return code + ": " + comment
}

// Text summarizes an unexpected result for use in an error message.
func (r Return) Text() string {
	if isEmpty(r.Value) {
		return "the minion's answer is empty"
	}
	return cmp.Or(summary(textsOf(r.Value)), "the minion's answer is not in the expected form")
}

func isEmpty(value json.RawMessage) bool {
	return len(bytes.Trim(value, "{}[]\" \n")) == 0 || string(value) == "null"
}
