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

const keySeparator = "_|-"

// ErrBusy means that the minion applied nothing, because it was applying other states.
var ErrBusy = errors.New("the minion is applying other states")

// State is the outcome of one state. What it changed is left out, since a diff can hold secrets.
type State struct {
	// Name is the state's id and function, such as "ntp (service.running)".
	Name string
	// Comment is a summary of Salt's. For a command it is the exit code.
	Comment string
	Failed  bool
	// Changed tells that the state changed something, or in test mode that it would.
	Changed bool
	// Untried tells that it would have changed something, but ran in test mode.
	Untried bool

	order float64
}

// States reads the answer to state.sls, and returns the states in the order they ran.
// If it is not a list of outcomes, the error is ErrBusy or the minion's own words.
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
			text = "the minion answered false, and named no state"
		}
		return nil, errors.New(text)
	}
	states := make([]State, 0, len(outcomes))
	for key, o := range outcomes {
		untried := string(o.Result) == "null"
		name, comment := describe(key, o.ID, o.Comment)
		states = append(states, State{
			Name: name, Comment: withExitCode(comment, o.Changes), order: o.Order,
			Failed: string(o.Result) != "true" && !untried, Changed: untried || !empty(o.Changes), Untried: untried,
		})
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.Name, b.Name)) })
	return states, nil
}

// describe gives a state's name and comment. Its key is module_|-id_|-name_|-function.
func describe(key string, id, comment json.RawMessage) (title, remark string) {
	parts := strings.Split(key, keySeparator)
	if len(parts) < 4 {
		return key, summary(textsOf(comment))
	}
	last := len(parts) - 1
	module, name, function := parts[0], strings.Join(parts[2:last], keySeparator), parts[last]
	title = cmp.Or(scalar(id), parts[1]) // a state whose requisite failed may have no id of its own
	texts := textsOf(comment)
	if module == "cmd" || module == "cron" { // whose name is a command line, and is often the id as well
		if title == name {
			title = withoutArguments(name)
		}
		for i, text := range texts {
			texts[i] = strings.ReplaceAll(text, name, withoutArguments(name))
		}
	}
	return fmt.Sprintf("%s (%s.%s)", withoutPrivateURLs(title), module, function), summary(texts)
}

// withExitCode replaces the `Command "…" run` of cmd.run and cmd.script, and adds an exit code to any other comment.
func withExitCode(comment string, changes json.RawMessage) string {
	var command struct{ Retcode *int }
	if json.Unmarshal(changes, &command) != nil || command.Retcode == nil {
		return comment
	}
	code := fmt.Sprint("exit code ", *command.Retcode)
	if comment == "" || strings.HasPrefix(comment, "Command ") {
		return code
	}
	return code + ": " + comment
}

// Text gives an answer that is not the expected one as a message.
func (r Return) Text() string {
	if empty(r.Value) {
		return "the minion's answer is empty"
	}
	return cmp.Or(summary(textsOf(r.Value)), "the minion's answer is not in the expected form")
}

func empty(value json.RawMessage) bool {
	return len(bytes.Trim(value, "{}[]\" \n")) == 0 || string(value) == "null"
}
