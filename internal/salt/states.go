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

// ErrBusy means that the minion applied nothing, because it was applying other states.
var ErrBusy = errors.New("the minion is applying other states")

// State is the outcome of one state. What it changed is left out, since a diff can hold secrets.
type State struct {
	// Name is the state's id and function, such as "ntp (service.running)".
	Name string
	// Comment is Salt's. For a command it is the exit code instead, since the command line can hold secrets.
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
		states = append(states, State{
			Name: stateName(key, o.ID), Comment: comment(words(o.Comment), o.Changes), order: o.Order,
			Failed: string(o.Result) != "true" && !untried, Changed: untried || !empty(o.Changes), Untried: untried,
		})
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.Name, b.Name)) })
	return states, nil
}

// comment replaces the `Command "…" run` of cmd.run and cmd.script, and adds an exit code to any other text.
func comment(text string, changes json.RawMessage) string {
	var command struct{ Retcode *int }
	if json.Unmarshal(changes, &command) != nil || command.Retcode == nil {
		return text
	}
	code := fmt.Sprint("exit code ", *command.Retcode)
	if text == "" || strings.HasPrefix(text, "Command ") {
		return code
	}
	return code + ": " + text
}

// stateName reads module_|-id_|-name_|-function. A state whose requisite failed may have no id of its own.
func stateName(key string, id json.RawMessage) string {
	parts := strings.Split(key, "_|-")
	if len(parts) < 4 {
		return key
	}
	return fmt.Sprintf("%s (%s.%s)", cmp.Or(words(id), parts[1]), parts[0], parts[len(parts)-1])
}

// Text gives an answer that is not the expected one as a message.
func (r Return) Text() string {
	if text := words(r.Value); text != "" {
		return text
	}
	return "the minion's answer is empty"
}

// words gives a string, or a list of them, as text, and anything else as JSON.
// It drops the excerpt that follows a render error, which can show pillar values.
func words(value json.RawMessage) string {
	var lines []string
	if json.Unmarshal(value, &lines) != nil {
		if lines = []string{""}; json.Unmarshal(value, &lines[0]) != nil {
			return string(value)
		}
	}
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "\n\n---\n")
		lines[i] = strings.TrimSpace(line)
	}
	return strings.Join(lines, " ")
}

func empty(value json.RawMessage) bool {
	return len(bytes.Trim(value, "{}[]\" \n")) == 0 || string(value) == "null"
}
