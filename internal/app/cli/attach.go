package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// maxFileMiB is the size of the largest {file: PATH}.
const maxFileMiB = 4

// attachSource reads an inventory or manifests, for the plan parser.
func (c *checked) attachSource(source plan.Source, stages []plan.Stage) error {
	if source.Kind == plan.SourceInventory {
		return c.attachInventory(source, stages)
	}
	return c.attachManifests(source)
}

// readFile reads a {file: PATH}, for the plan parser.
func (c *checked) readFile(path string) error {
	text, err := textfile.Read(c.path(path), maxFileMiB)
	if err != nil {
		return err
	}
	if !utf8.Valid(text) {
		return fmt.Errorf("%s is not UTF-8 text", path)
	}
	c.attachFile(path, text)
	return nil
}

// path returns where a path leads that starts at the plan's directory.
func (c *checked) path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.name), path)
}

func (c *checked) attachFile(name string, content []byte) {
	hash := blob.Name(content)
	c.attached.Files[name], c.uploads[hash] = hash, content
}

// start uploads the plan's files, and starts it or joins it.
func (a *app) start(ctx context.Context, s *session, c *checked) (*api.Started, error) {
	if !s.idle { // a store that is only being read can be joined, but starts nothing
		uploading, ctx := errgroup.WithContext(ctx)
		uploading.SetLimit(16)
		for _, content := range c.uploads {
			uploading.Go(func() error {
				_, err := s.Upload(ctx, c.request.ID, content)
				return err
			})
		}
		if err := uploading.Wait(); err != nil {
			return nil, fmt.Errorf("upload the plan's files: %w", err)
		}
	}
	request := c.request
	if len(c.attached.Groups)+len(c.attached.Files) > 0 {
		request.Attachments, _ = json.Marshal(c.attached) // it was decoded from text
	}
	if err := c.makeRoom(ctx, s, &request); err != nil {
		return nil, err
	}
	if len(c.Unanswered) == 0 {
		return s.Start(ctx, request)
	}
	ctx, cancel := context.WithTimeout(ctx, task.SourceTimeout+30*time.Second)
	defer cancel()
	started, err := s.Start(ctx, request)
	if err == nil && !started.Joined {
		a.warn(started.Warnings) // about the limit, which could not be tried here
	}
	return started, err
}

// makeRoom sends the plan and its attachments through the store if they would not fit in a message beside the flags.
func (c *checked) makeRoom(ctx context.Context, s *session, request *api.StartRequest) (err error) {
	if flagBytes(request.Limit, request.Set) < maxFlagBytes/2 { // the client leaves half of a message free
		return nil
	}
	js, _ := jetstream.New(s.conn) // only an option can make it fail
	request.Plan = nil
	if request.PlanRef, err = blob.Put(ctx, js, c.text); err != nil {
		return fmt.Errorf("upload the plan: %w", err)
	}
	if len(request.Attachments) > 0 {
		name, err := blob.Put(ctx, js, request.Attachments)
		if err != nil {
			return fmt.Errorf("upload the plan's attachments: %w", err)
		}
		request.Attachments = blob.Ref(name)
	}
	return nil
}
