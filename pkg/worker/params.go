package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
)

// bind gathers the task's parameters, looks up its secrets, and returns the action's Func with them in place.
func (t *try) bind(ctx context.Context) (look, error) {
	params := action.Params{}
	for _, layer := range t.msg.With {
		data, err := t.inline(ctx, layer)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, &params); err != nil {
			return nil, Fail(api.ReasonInvalid, "unreadable parameters: %v", err)
		}
	}
	params, err := params.Resolve(func(ref action.Reference) (any, error) { return t.lookUp(ctx, ref) })
	if err != nil {
		return nil, err
	}
	bound, err := t.handler.bind(params)
	if err != nil {
		return nil, Fail(api.ReasonInvalid, "%v", err)
	}
	return bound, nil
}

// lookUp returns the value that a reference names, and has it masked from then on.
func (t *try) lookUp(ctx context.Context, ref action.Reference) (value any, err error) {
	switch {
	case ref.Upload != "":
		return t.download(ctx, ref.Upload)
	case ref.Secret != "":
		value, err = t.readSecret(ref.Secret)
	default:
		value, err = t.askModel(ctx, ref.Model)
	}
	t.task.Conceal(value)
	return value, err
}

// download returns a file that came with the plan. The worker conceals it and not the try, since that is done once for
// a file that a thousand targets share.
func (t *try) download(ctx context.Context, ref string) (string, error) {
	read := func(name string) ([]byte, error) {
		name = blob.FileName(t.msg.Files, name)
		return t.w.downloads.get(name, func() ([]byte, error) { return blob.Files.Get(ctx, t.js, name) })
	}
	var data []byte
	name, err := blob.Unseal(ref, read)
	if err == nil {
		data, err = read(name)
	}
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return "", Fail(api.ReasonInvalid, "a file of the plan is no longer in %s; start the plan anew", api.BucketFiles)
	}
	text := string(data)
	t.w.files.add(text)
	return text, err
}

func (t *try) readSecret(name string) (string, error) {
	if err := t.w.Allow(allow.Secrets, name); err != nil {
		return "", err
	}
	if t.w.cfg.Secrets == "" {
		return "", Fail(api.ReasonInvalid, "secret %q: %s has no secrets directory; set MUSTER_SECRETS", name, t.w.service.Name)
	}
	t.w.readingSecret.Lock()
	defer t.w.readingSecret.Unlock()
	root, err := os.OpenRoot(t.w.cfg.Secrets)
	if err != nil {
		return "", unreadable(name, err)
	}
	defer root.Close()
	data, err := root.ReadFile(path.Clean(name)) // as it was judged: link/.. need not lead back to where it began
	if err != nil {
		return "", unreadable(name, err)
	}
	secret := strings.TrimRight(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n")
	if secret == "" || !utf8.ValidString(secret) {
		return "", Fail(api.ReasonInvalid, "secret %q: the file is empty, or is not UTF-8 text", name)
	}
	return secret, nil
}

func unreadable(secret string, err error) error {
	if descriptors.Exhausted(err) { // which passes
		return fmt.Errorf("secret %q: %w", secret, err)
	}
	return Fail(api.ReasonInvalid, "secret %q: %v", secret, err)
}

func (t *try) askModel(ctx context.Context, ref string) (any, error) {
	if err := t.w.Allow(allow.Model, ref); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	answer, err := bus.Request[api.Value](ctx, t.w.cfg.Conn, api.SubjectModelValue, api.ValueRequest{Ref: ref})
	switch {
	case err == nil:
		return answer.Value, nil
	case errors.Is(err, allow.ErrRefused):
		return nil, err
	case errors.Is(err, &api.Error{Code: api.CodeUnavailable}):
		return nil, fmt.Errorf("look up %s in the model: %w", ref, err)
	}
	return nil, Fail(api.ReasonInvalid, "look up %s in the model: %v", ref, err)
}

// inline returns a layer of parameters, which it downloads if the task has only its name.
func (t *try) inline(ctx context.Context, layer json.RawMessage) (json.RawMessage, error) {
	if !blob.IsRef(layer) {
		return layer, nil
	}
	return t.w.downloads.get(string(layer), func() ([]byte, error) { return blob.Inline(ctx, t.js, layer) })
}
