package outside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
)

// Question asks the program to run its own validation on an action's parameters, or on a source's query.
type Question struct {
	Action string          `json:"action,omitempty"`
	Params action.Params   `json:"params,omitempty"`
	Source string          `json:"source,omitempty"`
	Query  json.RawMessage `json:"query,omitempty"`
}

// Answer is the result of that validation. Error is empty if the input is valid.
type Answer struct {
	Error string `json:"error,omitempty"`
	// Key is the parameter that is wrong, or "" if the error is not about a single parameter.
	Key string `json:"key,omitempty"`
	// Timeout is the action's default timeout for these parameters.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// AnswerAll implements the command `validate` in a worker's program. It reads each Question from in, and writes the
// Answer to out. It returns when its input ends.
func AnswerAll(w action.Worker, in io.Reader, out io.Writer) error {
	questions, answers := json.NewDecoder(in), json.NewEncoder(out)
	for {
		var q Question
		if err := questions.Decode(&q); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var answer Answer
		var err error
		answer.Timeout, err = q.check(action.Catalog{w})
		if bad, ok := errors.AsType[*action.KeyError](err); ok {
			answer.Key, answer.Error = bad.Key, bad.Message
		} else if err != nil {
			answer.Error = err.Error()
		}
		if err := answers.Encode(answer); err != nil {
			return err
		}
	}
}

func (q Question) check(catalog action.Catalog) (time.Duration, error) {
	if a, ok := catalog.Action(q.Action); ok {
		return a.Check(q.Params)
	}
	if source, ok := catalog.Source(q.Source); ok {
		return 0, source.Check(q.Query)
	}
	return 0, fmt.Errorf("the worker's program has changed, and no longer declares %s%s; restart muster", q.Action, q.Source)
}

// validateWith replaces the Check function of each action and source with one that asks the worker's program. Only the
// program can run the worker's Validate methods, because a manifest holds no code.
func validateWith(v *validator, w *action.Worker) {
	for i, a := range w.Actions {
		w.Actions[i].Check = func(params action.Params) (time.Duration, error) {
			return v.ask(Question{Action: a.Name, Params: params})
		}
	}
	for i, source := range w.Sources {
		w.Sources[i].Check = func(query json.RawMessage) error {
			_, err := v.ask(Question{Source: source.Name, Query: query})
			return err
		}
	}
}

// idleTimeout is how long `PROGRAM validate` keeps running while it waits for another question. The process is reused
// because one plan may cause thousands of questions.
const idleTimeout = time.Second

var errNoAnswer = fmt.Errorf("no answer within %s", answerTimeout)

// validator starts the program when a question comes, and stops it when questions have stopped coming.
type validator struct {
	program string

	mu      sync.Mutex
	process *validating // nil while the program is not running
	idle    *time.Timer
	// hungAt is when the program last failed to answer in time.
	hungAt time.Time
}

// validating is a running `PROGRAM validate`.
type validating struct {
	questions *json.Encoder
	answers   *json.Decoder
	stderr    *limitedBuffer
	kill      context.CancelFunc
	wait      func() error
}

func (v *validator) ask(q Question) (time.Duration, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	answer, err := v.exchange(q)
	switch {
	case err != nil:
		return 0, fmt.Errorf("`%s validate` failed: %w", v.program, err)
	case answer.Key != "":
		return 0, &action.KeyError{Key: answer.Key, Message: answer.Error}
	case answer.Error != "":
		return 0, errors.New(answer.Error)
	}
	return answer.Timeout, nil
}

func (v *validator) exchange(q Question) (answer Answer, err error) {
	if time.Since(v.hungAt) < idleTimeout { // the program has just hung; fail at once instead of timing out for each stage
		return answer, errNoAnswer
	}
	if v.process == nil {
		if v.process, err = startValidating(v.program); err != nil {
			return answer, err
		}
		v.idle = time.AfterFunc(idleTimeout, func() {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.stop()
		})
	}
	p := v.process
	timeout := time.AfterFunc(answerTimeout, p.kill)
	if err = p.questions.Encode(q); err == nil {
		err = p.answers.Decode(&answer)
	}
	if !timeout.Stop() {
		v.stop()
		v.hungAt = time.Now()
		return answer, errNoAnswer
	}
	if err != nil {
		v.stop()
		return answer, fmt.Errorf("%w%s", err, p.stderr.quoted())
	}
	v.idle.Reset(idleTimeout)
	return answer, nil
}

func (v *validator) stop() {
	if v.process != nil {
		v.process.kill()
		_ = v.process.wait() // the error would only say that the process was killed
		v.process = nil
	}
}

func startValidating(program string) (*validating, error) {
	ctx, kill := context.WithCancel(context.Background())
	cmd, stderr := command(ctx, program, CommandValidate), &limitedBuffer{limit: 300}
	cmd.Stderr = stderr
	in, err := cmd.StdinPipe()
	var out io.ReadCloser
	if err == nil {
		out, err = cmd.StdoutPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, err
	}
	context.AfterFunc(ctx, func() { out.Close() }) // a process that the program started may hold the pipe open
	return &validating{json.NewEncoder(in), json.NewDecoder(out), stderr, kill, func() error { return wait(cmd) }}, nil
}
