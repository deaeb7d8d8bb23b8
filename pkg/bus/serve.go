package bus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	errorCodeHeader = micro.ErrorCodeHeader
	// apiVersion is the version of the requests and answers, not of the program.
	apiVersion = "1.0.0"
)

// endpointName turns a subject into the name that `nats micro info` shows.
var endpointName = strings.NewReplacer("muster.api.", "", "muster.by.*.*.api.", "by-user-", ".", "-", "*", "any")

type errorBody struct {
	Error *api.Error `json:"error"`
}

// Handler answers one request. An answer of type []byte is sent unchanged, and any other answer is sent as JSON. An
// error that is not an *api.Error is sent with api.CodeUnavailable.
type Handler func(ctx context.Context, body []byte) (any, error)

type subjectKey struct{}

// Subject returns the subject of the request that a Handler is answering, given the Handler's context.
func Subject(ctx context.Context) string {
	subject, _ := ctx.Value(subjectKey{}).(string)
	return subject
}

// JSON returns a Handler that decodes each request with [Decode] and passes it to handle.
func JSON[Request any](handle func(context.Context, Request) (any, error)) Handler {
	return func(ctx context.Context, body []byte) (any, error) {
		request, err := Decode[Request](body)
		if err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
}

// Decode reads a request from JSON. An empty body gives the zero value. An unknown field is an error, and so is a
// "limit", "run" or "site" that is present but empty.
func Decode[Request any](body []byte) (Request, error) {
	var request Request
	if len(bytes.TrimSpace(body)) == 0 {
		return request, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return request, api.Errorf(api.CodeBadRequest,
			"bad request: %s takes a %s, not a %s", wrong.Field, wrong.Type, wrong.Value)
	}
	if err != nil {
		return request, api.Errorf(api.CodeBadRequest, "bad request: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return request, api.Errorf(api.CodeBadRequest, "bad request: there is extra text after the JSON value")
	}
	return request, refuseEmptyScope(body)
}

// refuseEmptyScope refuses an empty "limit", "run" or "site", which usually comes from an unset variable in a script.
// The request would otherwise apply to every target or to another site, or the event to every run.
func refuseEmptyScope(body []byte) error {
	var scope struct{ Limit, Run, Site *string }
	_ = json.Unmarshal(body, &scope) // if this fails, the body has no such string fields to check
	for field, text := range map[string]*string{"limit": scope.Limit, "run": scope.Run, "site": scope.Site} {
		if text != nil && strings.TrimSpace(*text) == "" {
			return api.Errorf(api.CodeBadRequest, "bad request: %s is empty; give it a value, or leave it out", field)
		}
	}
	return nil
}

// Serve answers requests until ctx ends, as a NATS `micro` service. handlers maps each subject to its Handler. Each
// request runs in its own goroutine, and Serve waits for those goroutines before it returns.
//
// Call Serve only while holding the service's lease. Serve uses no NATS queue group. In a queue group, a process that
// froze and lost the lease would go on receiving a share of the requests, and never answer them.
func Serve(ctx context.Context, conn *nats.Conn, name string, handlers map[string]Handler) error {
	service, err := micro.AddService(conn, micro.Config{Name: name, Version: apiVersion, QueueGroupDisabled: true})
	if err != nil {
		return fmt.Errorf("serve %s: %w", name, err)
	}
	var answering sync.RWMutex // each request holds a read lock, so the deferred Lock waits for them all
	defer answering.Lock()
	defer service.Stop() //nolint:errcheck // it fails only on a closed connection
	for subject, handle := range handlers {
		endpoint := endpointName.Replace(subject)
		if err := service.AddEndpoint(endpoint, micro.HandlerFunc(func(r micro.Request) {
			// Ignore messages that a JetStream consumer delivers, which have a $JS. reply subject or none. Anyone who may read a
			// stream can point a consumer at any subject, and could otherwise bypass the permissions on requests.
			if r.Reply() == "" || strings.HasPrefix(r.Reply(), "$JS.") {
				return
			}
			stillServing := answering.TryRLock()
			if !stillServing {
				return
			}
			go func() {
				defer answering.RUnlock()
				answer(ctx, conn, r, handle)
			}()
		}), micro.WithEndpointSubject(subject)); err != nil {
			return fmt.Errorf("serve %s: %w", subject, err)
		}
	}
	<-ctx.Done()
	return nil
}

// answer calls handle and publishes the reply. It does not use r.Respond, which would be a data race: micro reads the
// request's state as soon as its own handler returns, and answer runs after that.
func answer(ctx context.Context, conn *nats.Conn, r micro.Request, handle Handler) {
	value, err := handle(context.WithValue(ctx, subjectKey{}, r.Subject()), r.Data())
	reply := nats.NewMsg(r.Reply())
	if raw, ok := value.([]byte); ok {
		reply.Data = raw
	} else if err == nil {
		reply.Data, err = json.Marshal(value)
	}
	if err == nil && int64(len(reply.Data)) > conn.MaxPayload() {
		err = api.Errorf(api.CodeBadRequest, "the answer is larger than the server allows a message to be")
	}
	if err != nil {
		refusal := api.Errorf(api.CodeUnavailable, "%v", err)
		errors.As(err, &refusal)
		line, _, _ := strings.Cut(refusal.Message, "\n")
		reply.Header.Set(errorCodeHeader, refusal.Code)
		reply.Header.Set(micro.ErrorHeader, line)
		reply.Data, _ = json.Marshal(errorBody{refusal})
	}
	_ = conn.PublishMsg(reply) // if this fails, the caller times out and retries
}
