package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// submit uploads the plan's files, and asks the coordinator to start the run. If a run with the same id and the same plan
// exists, the coordinator joins that run instead.
func (a *app) submit(ctx context.Context, s *session.Session, c *checkedPlan) (*api.Started, error) {
	if s.Mode() != session.Reading { // a read-only coordinator can only join a run, so it needs no files
		if err := c.uploadFiles(ctx, s, c.request.ID); err != nil {
			return nil, err
		}
	}
	request := c.request
	request.Attachments, request.Confirm = encodeAttachments(c.attached), a.confirmed
	// The client keeps half of a message free for the flags. Larger flags need the whole message.
	if flagBytes(request) >= maxFlagBytes/2 {
		if err := c.moveToBlobs(ctx, s, &request); err != nil {
			return nil, err
		}
	}
	if len(c.Unanswered) == 0 {
		return s.Start(ctx, request)
	}
	// The coordinator must first ask workers for the targets of the plan's sources.
	ctx, cancel := context.WithTimeout(ctx, task.SourceTimeout+30*time.Second)
	defer cancel()
	started, err := s.Start(ctx, request)
	if err == nil && !started.Joined {
		a.warn(slices.DeleteFunc(started.Warnings, c.warnedOf))
	}
	return started, err
}

// warnedOf reports whether checkPlan has already printed a warning that the coordinator repeats.
func (c *checkedPlan) warnedOf(warning string) bool {
	return slices.ContainsFunc(c.Warnings, func(w *plan.Error) bool { return strings.Contains(warning, w.Message) })
}

// encodeAttachments returns nil if nothing is attached.
func encodeAttachments(attached api.Attachments) json.RawMessage {
	if len(attached.Groups)+len(attached.Files)+len(attached.VarFiles) == 0 {
		return nil
	}
	data, _ := json.Marshal(attached) // cannot fail, because every value was decoded from text
	return data
}

// uploadFiles stores the plan's files under a run's id.
func (c *checkedPlan) uploadFiles(ctx context.Context, s *session.Session, run string) error {
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(16)
	for _, content := range c.uploads {
		uploads.Go(func() error {
			_, err := s.Upload(ctx, run, content)
			return err
		})
	}
	if err := uploads.Wait(); err != nil {
		return fmt.Errorf("upload the plan's files: %w", err)
	}
	return nil
}

// moveToBlobs uploads the plan's text and its attachments as blobs, and replaces them in the request with references.
func (c *checkedPlan) moveToBlobs(ctx context.Context, s *session.Session, request *api.StartRequest) error {
	js := jetStream(s)
	name, err := blob.Put(ctx, js, c.text)
	if err != nil {
		return fmt.Errorf("upload the plan: %w", err)
	}
	request.Plan, request.PlanRef = nil, name
	if len(request.Attachments) > 0 {
		name, err := blob.Put(ctx, js, request.Attachments)
		if err != nil {
			return fmt.Errorf("upload the plan's attachments: %w", err)
		}
		request.Attachments = blob.Ref(name)
	}
	return nil
}
