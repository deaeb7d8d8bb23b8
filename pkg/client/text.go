package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
)

// ErrTextNotAllowed is the error of Texts for a NATS user who may not read output text.
var ErrTextNotAllowed = api.Errorf(api.CodeNotAllowed,
	"this NATS user may not read output text, which can hold secrets; use the role operator or ci")

// Texts returns the output text of a target's tries in one run, in the order in which the tries began. A try
// without text is left out, and an unknown run or target has no tries.
//
// Texts needs no coordinator. It does not include the runs that this run retries; see api.Report.RetryOf.
func (c *Client) Texts(ctx context.Context, run, target string) ([]api.Text, error) {
	if err := errors.Join(api.CheckToken(run), api.CheckName(target)); err != nil {
		return nil, api.Errorf(api.CodeBadRequest, "%v", err)
	}
	// The tries are read first. A worker stores a try's text before the result, so no text is wrongly taken for missing.
	tries, err := c.readTries(ctx, run, target)
	if err != nil {
		return nil, err
	}
	stored, err := c.readTexts(ctx, trytext.Subject("*", run, "*", "*", target))
	if err != nil {
		return nil, err
	}
	texts := []api.Text{}
	for _, t := range tries {
		// A text is found by the try's unique id. So the text of an earlier run with the same run id matches no try.
		for _, s := range stored[t.task] {
			text := t.Text
			text.Service, text.Source, text.Cut = s.Service, printable.Line(s.Source), s.Cut
			text.Content = printable.Output(s.Content) // a worker that does not use pkg/worker may have skipped this
			texts = append(texts, text)
		}
		if t.hasText && len(stored[t.task]) == 0 {
			t.Missing = true
			texts = append(texts, t.Text)
		}
	}
	return texts, nil
}

// try is what a run's log says about one try.
type try struct {
	api.Text
	task    string // the try's unique id
	hasText bool
}

// readTries reads a target's tries from the run's log, oldest first.
func (c *Client) readTries(ctx context.Context, run, target string) (tries []*try, err error) {
	open := map[string]*try{} // by stage
	query := store.Query{
		Stream: api.StreamLog, Subjects: api.Record{Run: run, Kind: "*", Stage: "*", Target: target}.Subject(),
	}
	err = store.Read(ctx, c.js, query, func(m store.Message) error {
		var record struct {
			api.Record
			Task string `json:"task"`
		}
		if err := json.Unmarshal(m.Data, &record); err != nil {
			return fmt.Errorf("decode a record of run %s: %w", run, err)
		}
		switch t := open[record.Stage]; {
		case record.Kind == api.KindTry:
			if t != nil { // after an outage of muster, a try is opened again and the first attempt gets no result
				t.Status, t.Reason = api.Failed, api.ReasonInterrupted
			}
			t = &try{task: record.Task, Text: api.Text{
				Run: run, Stage: record.Stage, Target: target, Try: record.Try, Started: record.Time, Status: api.Running,
			}}
			tries, open[record.Stage] = append(tries, t), t
		case t != nil && record.Result != nil && (record.Kind == api.KindAgain || record.Kind == api.KindEnded):
			t.Status, t.Reason, t.hasText = record.Result.Status, record.Result.Reason, record.Result.HasText
			delete(open, record.Stage)
		}
		return nil
	})
	return tries, err
}

// readTexts returns the stored texts that match subjects, by the id of their try.
func (c *Client) readTexts(ctx context.Context, subjects string) (map[string][]trytext.Stored, error) {
	opening, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	stream, err := c.js.Stream(opening, api.StreamText)
	switch last := c.js.Conn().LastError(); {
	case err == nil:
	case errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), api.StreamText):
		return nil, ErrTextNotAllowed
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, api.Errorf(api.CodeUnavailable, "this server keeps no output text, because it has no stream %s. "+
			"Upgrade or restart muster-coordinator, which creates the stream if NATS has room for it", api.StreamText)
	default:
		return nil, fmt.Errorf("open %s: %w", api.StreamText, err)
	}
	byTask := map[string][]trytext.Stored{}
	var after uint64
	for {
		reading, cancel := context.WithTimeout(ctx, longTimeout)
		text, sequence, err := trytext.Next(reading, stream, subjects, after)
		cancel()
		if err != nil || sequence == 0 {
			return byTask, err
		}
		after = sequence
		// The worker may have updated a text that this loop has already read.
		others := slices.DeleteFunc(byTask[text.Task], func(older trytext.Stored) bool {
			return older.ID == text.ID && older.Service == text.Service
		})
		byTask[text.Task] = append(others, text)
	}
}
