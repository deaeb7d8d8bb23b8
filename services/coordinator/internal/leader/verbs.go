package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// verb is an operation that changes a run. A client can send it in two ways: as a request, which gets an answer, or as
// a published command, which is stored until a coordinator carries it out.
type verb struct {
	request, command string // subjects
	handle           verbHandler
	// readOnly serves the request on a read-only store too, where the verb can still join an existing run.
	readOnly bool
	// slow marks a command that may have to wait for a service. A slow command is refused when the slow queue is full.
	slow bool
	// urgent lets a command for a live run pass the commands for that run in the slow queue.
	urgent bool
}

// verbHandler carries out a verb. The answer is nil for a published command.
type verbHandler func(ctx context.Context, body []byte, from origin) (answer any, err error)

// verbs is the table of verbs, for both requests and commands.
func (l *leader) verbs() []verb {
	return []verb{{
		request: api.SubjectRunStart, command: api.CommandStart, readOnly: true, slow: true,
		handle: actAndAnswer(l.start, l.addMissingServices),
	}, {
		request: api.SubjectRunRetry, command: api.CommandRetry, readOnly: true,
		handle: actAndAnswer(decoding(l.retry), l.addMissingServices),
	}, {
		request: api.SubjectRunCancel, command: api.CommandCancel, urgent: true,
		handle: actAndAnswer(decoding(l.cancel), l.report),
	}, {
		// Neither of these is urgent, so that a pause can never pass an earlier resume.
		request: api.SubjectRunPause, command: api.CommandPause, handle: actAndAnswer(decoding(l.pause), l.report),
	}, {
		request: api.SubjectRunResume, command: api.CommandResume, handle: actAndAnswer(decoding(l.resume), l.report),
	}, {
		request: api.SubjectRunApprove, command: api.CommandApprove, handle: actAndAnswer(decoding(l.approve), l.report),
	}}
}

// name returns the verb as the history spells it.
func (v verb) name() string {
	if v.command == api.CommandStart {
		return api.VerbRun
	}
	return cmp.Or(strings.TrimPrefix(v.command, "muster.cmd.run."), "unknown")
}

// envelope holds the fields that mean the same in the bodies of all verbs. ID is the run to create, and Run is the run to
// act on. Any field may be empty.
type envelope struct {
	ID, Run, Stage, Reason string
	Now                    bool
}

// readEnvelope reads what it can. The verb itself refuses a body that is invalid.
func readEnvelope(body []byte) (named envelope) {
	_ = json.Unmarshal(textfile.Decode(body), &named) // a body that is only a plan has none of the fields
	return named
}

// perform carries out a request or a command, after the checks that all verbs share.
func (l *leader) perform(ctx context.Context, v verb, body []byte, from origin) (_ any, err error) {
	defer l.refuseOnPanic(&err)
	named := readEnvelope(body)
	if err := api.CheckReason(named.Reason); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%v", err)
	}
	ctx, err = l.confine(ctx, named, from)
	if err != nil {
		return nil, err
	}
	return v.handle(ctx, body, from)
}

// verbFor returns the verb of a command's subject. For an unknown subject, it returns a verb that refuses the command.
func (l *leader) verbFor(stamped string) verb {
	_, command := sender.Split(stamped)
	var known []string
	for _, v := range l.verbs() {
		if v.command == command {
			return v
		}
		known = append(known, v.command)
	}
	return verb{handle: func(context.Context, []byte, origin) (any, error) {
		return nil, api.Errorf(api.CodeBadRequest, "unknown command; the commands are %s", strings.Join(known, ", "))
	}}
}

// actAndAnswer returns a handler that calls act. For a request, the handler then passes act's result to answer.
func actAndAnswer[Result, Answer any](
	act func(context.Context, []byte, origin) (Result, error), answer func(context.Context, Result) (Answer, error),
) verbHandler {
	return func(ctx context.Context, body []byte, from origin) (any, error) {
		result, err := act(ctx, body, from)
		if err != nil || from.isCommand() {
			return nil, err
		}
		return answer(ctx, result)
	}
}

// decoding adapts a function that takes a decoded request, so that it takes the JSON body.
func decoding[Request, Result any](
	act func(context.Context, Request, origin) (Result, error),
) func(context.Context, []byte, origin) (Result, error) {
	return func(ctx context.Context, body []byte, from origin) (none Result, _ error) {
		request, err := bus.Decode[Request](body)
		if err != nil {
			return none, err
		}
		return act(ctx, request, from)
	}
}
