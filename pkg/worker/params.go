package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/internal/text/quickjson"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	"github.com/muster-fleet/muster/pkg/plan"
)

// bind merges the task's parameters, resolves their references, and returns the action's Func bound to them.
func (t *try) bind(ctx context.Context) (boundFunc, error) {
	params := action.Params{}
	for _, layer := range t.msg.With {
		data, err := t.inline(ctx, layer)
		if err != nil {
			return nil, err
		}
		var more action.Params
		if err := quickjson.Unmarshal(data, &more); err != nil {
			return nil, Fail(api.ReasonInvalid, "the task's parameters are not a JSON object: %v", err)
		}
		params = action.Merge(params, more)
	}
	params, err := t.fillValues(params)
	if err != nil {
		return nil, Fail(api.ReasonInvalid, "%v", err)
	}
	for key, raw := range params {
		if !bytes.ContainsRune(raw, '{') { // a reference is a JSON object
			continue
		}
		isProgram := slices.Contains(t.handler.programs, key)
		resolved, err := action.Params{key: raw}.Resolve(func(ref action.Reference) (any, error) {
			return t.lookUp(ctx, ref, isProgram)
		})
		if err != nil {
			return nil, err
		}
		params[key] = resolved[key]
	}
	bound, err := t.handler.bind(params)
	if err != nil {
		return nil, Fail(api.ReasonInvalid, "%v", err)
	}
	return bound, nil
}

// programKeys returns the keys of the parameters that are tagged as programs.
func programKeys[P any]() (keys []string) {
	if t := reflect.TypeFor[P](); t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); action.IsProgram(field) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// fillValues fills in the parameters' ${{ }}. It then repeats the checks of the plan's parser, which saw only made-up
// values.
func (t *try) fillValues(params action.Params) (_ action.Params, err error) {
	if len(t.msg.Values) == 0 {
		return params, nil
	}
	if params, err = plan.Fill(params, t.msg.Values); err == nil {
		_, err = t.handler.check(params)
	}
	return params, err
}

// lookUp returns the value of a reference to a file, a secret or the model. That value is masked from then on.
//
// Of a file that is a program, only the passwords are masked. Its lines are often common words, such as "reboot", and
// masking those would garble messages and the keys of outputs.
func (t *try) lookUp(ctx context.Context, ref action.Reference, isProgram bool) (value any, err error) {
	switch {
	case ref.Upload != "":
		text, err := t.download(ctx, ref.Upload)
		hidden := []string{text}
		if isProgram {
			hidden = passwords(text)
		}
		// These go among the worker's secrets instead of the try's, so that a file which a thousand targets share is
		// indexed only once.
		for _, secret := range hidden {
			t.w.recentFiles.add(secret)
		}
		return text, err
	case ref.Secret != "":
		value, err = t.readSecret(ref.Secret)
	default:
		value, err = t.askModel(ctx, ref.Model)
	}
	t.task.Conceal(value)
	return value, err
}

// download returns a file that was uploaded with the plan.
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
		return "", Fail(api.ReasonInvalid, "a file that was uploaded with the plan is no longer in %s; start a new run",
			api.BucketFiles)
	}
	return string(data), err
}

func (t *try) readSecret(name string) (string, error) {
	if err := t.w.Allow(allow.Secrets, name); err != nil {
		return "", err
	}
	if t.w.cfg.Secrets == "" {
		return "", Fail(api.ReasonInvalid, "secret %q: %s has no secrets directory; set MUSTER_SECRETS", name, t.w.service.Name)
	}
	t.w.secretFileMu.Lock()
	defer t.w.secretFileMu.Unlock()
	root, err := os.OpenRoot(t.w.cfg.Secrets)
	if err != nil {
		return "", secretReadError(name, err)
	}
	defer root.Close()
	// Open the cleaned name, which is what the allow list checked. If link is a symlink, link/../a may differ from a.
	data, err := root.ReadFile(path.Clean(name))
	if err != nil {
		return "", secretReadError(name, err)
	}
	secret := strings.TrimRight(string(textfile.Decode(data)), "\r\n")
	if secret == "" || !utf8.ValidString(secret) {
		return "", Fail(api.ReasonInvalid, "secret %q: the file is empty, or is not UTF-8 text", name)
	}
	return secret, nil
}

func secretReadError(secret string, err error) error {
	if descriptors.Exhausted(err) { // running out of descriptors is temporary, so do not fail the try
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

// inline returns one set of parameters, the stage's or the target's, as JSON. If the set was too large for the task
// message, the message holds only a blob's name, and inline downloads that blob.
func (t *try) inline(ctx context.Context, layer json.RawMessage) (json.RawMessage, error) {
	if !blob.IsRef(layer) {
		return layer, nil
	}
	return t.w.downloads.get(string(layer), func() ([]byte, error) { return blob.Inline(ctx, t.js, layer) })
}
