package salt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// keySeparator separates the parts of the key under which Salt reports a state: module_|-id_|-name_|-function.
const keySeparator = "_|-"

// noStatesKey is the key of the made-up failed state with which state.highstate reports that it found nothing to apply.
const noStatesKey = "no_|-states_|-states_|-None"

// omitted replaces a part of a state's id that may be secret. Only whole words are replaced. The worker later masks the
// secrets that it knows by searching for them, and would not recognise a secret that had been cut in half.
const omitted = "…"

var (
	// program matches the program name at the start of a command line. It does not match a leading VAR=value.
	program = regexp.MustCompile(`^[\w./-]+\s`)
	// privateURL matches a URL with credentials or a query string.
	privateURL = regexp.MustCompile(`\S*://\S*[@?]\S*`)
)

// ErrBusy means that the minion applied nothing, because it was applying other states.
var ErrBusy = errors.New("the minion is applying other states")

var errDisabled = errors.New("the highstate is disabled on this minion; `state.enable highstate` allows it again")

// State is the outcome of one state. It omits the details of the changes, because a diff can contain secrets.
type State struct {
	// Name is the state's id and function, such as "ntp (service.running)".
	Name string
	// Comment is a summary of Salt's comment on the state, and is empty if the comment has no form that is known to be
	// safe. For a command it is the exit code.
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

// States parses the result of state.sls or state.highstate, and returns the states in the order in which they ran. If
// the result has no state outcomes, the error is either ErrBusy or a summary of the minion's error message.
func (r Return) States() ([]State, error) {
	var outcomes map[string]struct {
		Result  json.RawMessage
		Comment json.RawMessage
		Changes json.RawMessage
		ID      json.RawMessage `json:"__id__"`
		Order   float64         `json:"__run_num__"`
	}
	if json.Unmarshal(r.Value, &outcomes) != nil || outcomes == nil {
		isBusy := func(text string) bool { return strings.Contains(firstLine(text), " is running as PID ") }
		switch {
		case bytes.HasPrefix(r.Value, []byte("[")) && slices.ContainsFunc(textsOf(r.Value), isBusy):
			return nil, ErrBusy
		case bytes.Contains(r.Value, []byte(`"Salt highstate run is disabled.`)):
			return nil, errDisabled
		case string(r.Value) == "false":
			return nil, errors.New("the minion answered false instead of reporting the results of the states")
		}
		return nil, errors.New(r.Text())
	}
	if none, ok := outcomes[noStatesKey]; ok {
		if scalar(none.Comment) == "No states found for this minion" { // the top file matched, but its SLS files are empty
			return nil, nil
		}
		return nil, errors.New(Return{Value: none.Comment}.Text())
	}
	states := make([]State, 0, len(outcomes))
	for key, o := range outcomes {
		onlyTested := string(o.Result) == "null"
		code := exitCode(o.Changes)
		states = append(states, State{
			Name: stateName(key, o.ID), Comment: withExitCode(summary(textsOf(o.Comment)), code), ExitCode: code, order: o.Order,
			Failed: string(o.Result) != "true" && !onlyTested, Changed: onlyTested || !isEmpty(o.Changes), OnlyTested: onlyTested,
		})
	}
	slices.SortFunc(states, func(a, b State) int { return cmp.Or(cmp.Compare(a.order, b.order), cmp.Compare(a.Name, b.Name)) })
	return states, nil
}

// stateName returns State.Name for the state with the given key.
func stateName(key string, id json.RawMessage) string {
	parts := strings.Split(key, keySeparator)
	if len(parts) < 4 {
		return "an unnamed state"
	}
	last := len(parts) - 1
	module, name, function := parts[0], strings.Join(parts[2:last], keySeparator), parts[last]
	title := cmp.Or(scalar(id), parts[1]) // Salt may omit __id__ if a requisite of the state failed
	// The name of a cmd or cron state is a command line, whose arguments may be secret. The id often repeats the name.
	if (module == "cmd" || module == "cron") && title == name {
		title = withoutArguments(name)
	}
	return fmt.Sprintf("%s (%s.%s)", privateURL.ReplaceAllString(title, omitted), module, function)
}

// withoutArguments keeps the program name of a command line, and replaces the arguments with a placeholder.
func withoutArguments(command string) string {
	if !strings.ContainsAny(command, " \t\n=") {
		return command
	}
	return strings.TrimSpace(strings.TrimSpace(program.FindString(command)) + " " + omitted)
}

// exitCode returns the exit code in a state's changes, or nil if there is none.
func exitCode(changes json.RawMessage) *int {
	var command struct{ Retcode *int }
	if json.Unmarshal(changes, &command) != nil {
		return nil
	}
	return command.Retcode
}

// Anonymous returns the state without anything that the minion said, apart from an exit code. The state's id may hold a
// pillar value too, so the state is named by its number in the job.
func (s State) Anonymous(number int) State {
	s.Name, s.Comment = fmt.Sprint("state ", number), withExitCode("", s.ExitCode)
	return s
}

// withExitCode puts a command's exit code before the summary of a state's comment.
func withExitCode(comment string, exitCode *int) string {
	if exitCode == nil {
		return comment
	}
	return joinPhrases(": ", fmt.Sprint("exit code ", *exitCode), comment)
}

// Text summarizes an unexpected result for use in an error message. It holds only what is known to be safe to show.
func (r Return) Text() string {
	texts := textsOf(r.Value)
	switch {
	case isEmpty(r.Value):
		return "the minion's answer is empty"
	case string(r.Value) == "false":
		return "the minion answered false"
	case texts == nil:
		return "the minion's answer is not in the expected form"
	}
	return cmp.Or(summary(texts), "the minion's error is not quoted here, because it may hold a secret")
}

// Cause is like Text, but for a result that may have any form. It is empty unless the result is an error that muster
// recognises.
func (r Return) Cause() string { return summary(textsOf(r.Value)) }

func isEmpty(value json.RawMessage) bool {
	return len(bytes.Trim(value, "{}[]\" \n")) == 0 || string(value) == "null"
}
