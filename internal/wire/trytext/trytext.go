// Package trytext stores, reads and purges the output text of tries.
//
// Each text is one message in the stream MUSTER_TEXT, with the plain text as its body. The stream keeps only the last
// message on each subject, so a worker updates a text by storing it again. A full stream drops its oldest texts.
package trytext

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/pkg/api"
)

// The headers of a stored text.
const (
	headerTask   = "Muster-Task"
	headerTry    = "Muster-Try"
	headerSource = "Muster-Source"
	headerCut    = "Muster-Cut"
)

// Stored is a text as the stream holds it. The stream does not hold the fields Started, Status, Reason and Missing.
type Stored struct {
	api.Text
	// ID is the part of the subject that tells this text from the other texts of its stage and target.
	ID string
	// Task is the try's unique id. It tells the try from a try of an earlier run that had the same run id.
	Task string
}

// Subject returns the subject of a text. Any part may be a wildcard.
func Subject(service, run, stage, id, target string) string {
	return strings.Join([]string{"muster.text", service, run, stage, id, target}, ".")
}

// ServiceSubjects returns the wildcard that matches every text that one worker may store.
func ServiceSubjects(service string) string { return "muster.text." + service + ".>" }

// Put stores a text, and replaces any earlier version of it.
func Put(ctx context.Context, js jetstream.JetStream, text Stored) error {
	msg := nats.NewMsg(Subject(text.Service, text.Run, text.Stage, text.ID, text.Target))
	msg.Data = []byte(text.Content)
	msg.Header.Set(headerTask, text.Task)
	msg.Header.Set(headerTry, strconv.Itoa(text.Try))
	if text.Source != "" {
		msg.Header.Set(headerSource, text.Source)
	}
	if text.Cut {
		msg.Header.Set(headerCut, "true")
	}
	_, err := js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	return err
}

// Next returns the first text that matches subjects and has a sequence greater than after, and that sequence. The
// sequence is 0 if there is no such text.
func Next(ctx context.Context, stream jetstream.Stream, subjects string, after uint64) (Stored, uint64, error) {
	msg, err := stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(subjects))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return Stored{}, 0, nil
	}
	if err != nil {
		return Stored{}, 0, fmt.Errorf("read %s: %w", api.StreamText, err)
	}
	parts := strings.SplitN(msg.Subject, ".", 7) // subjects comes from Subject, so every match has seven parts
	text := Stored{ID: parts[5], Task: msg.Header.Get(headerTask), Text: api.Text{
		Service: parts[2], Run: parts[3], Stage: parts[4], Target: parts[6],
		Source: msg.Header.Get(headerSource), Cut: msg.Header.Get(headerCut) != "", Content: string(msg.Data),
	}}
	text.Try, _ = strconv.Atoi(msg.Header.Get(headerTry)) // 0 if the header is missing
	return text, msg.Sequence, nil
}

// Purge deletes the texts of the given runs. It then deletes the oldest texts for as long as they belong to a run for
// which exists returns false. Such texts remain if an earlier purge failed, or if a worker stored them after that purge.
func Purge(ctx context.Context, js jetstream.JetStream, runs []string, exists func(run string) bool) error {
	stream, err := js.Stream(ctx, api.StreamText)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	purge := func(run string) error {
		return stream.Purge(ctx, jetstream.WithPurgeSubject(Subject("*", run, "*", "*", ">")))
	}
	for _, run := range runs {
		if err := purge(run); err != nil {
			return err
		}
	}
	var after uint64
	for {
		oldest, sequence, err := Next(ctx, stream, Subject("*", "*", "*", "*", ">"), after)
		if err != nil || sequence == 0 || exists(oldest.Run) {
			return err
		}
		after = sequence
		if api.CheckToken(oldest.Run) != nil { // a wildcard in place of the id would purge every run's texts
			continue
		}
		if err := purge(oldest.Run); err != nil {
			return err
		}
	}
}
