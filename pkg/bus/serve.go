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
	// apiVersion is the version of the contract, not of the program.
	apiVersion = "1.0.0"
)

type errorBody struct {
	Error *api.Error `json:"error"`
}

// Handler answers one request. The answer is sent as JSON or, if it is a []byte, as it is.
// An error that is not an *api.Error is sent with api.CodeUnavailable.
type Handler func(ctx context.Context, body []byte) (any, error)

// JSON makes a Handler of a function that takes a decoded request. See Decode.
func JSON[Request any](handle func(context.Context, Request) (any, error)) Handler {
	return func(ctx context.Context, body []byte) (any, error) {
		request, err := Decode[Request](body)
		if err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
}

// Decode reads a request. An empty body is the zero request, and an unknown field is refused.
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
		return request, api.Errorf(api.CodeBadRequest, "bad request: more follows the JSON value")
	}
	return request, refuseEmptyScope(body)
}

// refuseEmptyScope keeps a script's unset variable from widening a request to every target, or an event to every run.
func refuseEmptyScope(body []byte) error {
	var scope struct{ Limit, Run *string }
	_ = json.Unmarshal(body, &scope) // a request of another shape has no scope
	for field, text := range map[string]*string{"limit": scope.Limit, "run": scope.Run} {
		if text != nil && strings.TrimSpace(*text) == "" {
			return api.Errorf(api.CodeBadRequest, "bad request: %s is empty; give it a value, or leave it out", field)
		}
	}
	return nil
}

// Serve answers requests, by subject, as a `micro` service until ctx ends. Each request has a goroutine of its own.
//
// Call it only while holding the service's lease. There is no queue group, because a holder that is frozen would go
// on taking its share of the requests.
func Serve(ctx context.Context, conn *nats.Conn, name string, handlers map[string]Handler) error {
	service, err := micro.AddService(conn, micro.Config{Name: name, Version: apiVersion, QueueGroupDisabled: true})
	if err != nil {
		return fmt.Errorf("serve %s: %w", name, err)
	}
	var answering sync.RWMutex // read-held for each request, so that Serve can outwait them
	defer answering.Lock()
	defer service.Stop() //nolint:errcheck // it fails only on a closed connection
	for subject, handle := range handlers {
		endpoint := strings.ReplaceAll(strings.TrimPrefix(subject, "muster.api."), ".", "-")
		if err := service.AddEndpoint(endpoint, micro.HandlerFunc(func(r micro.Request) {
			// What a consumer delivers here was never asked: whoever may read a stream can aim one at any subject.
			if r.Reply() != "" && !strings.HasPrefix(r.Reply(), "$JS.") && answering.TryRLock() {
				go func() {
					defer answering.RUnlock()
					answer(ctx, conn, r, handle)
				}()
			}
		}), micro.WithEndpointSubject(subject)); err != nil {
			return fmt.Errorf("serve %s: %w", subject, err)
		}
	}
	<-ctx.Done()
	return nil
}

// answer publishes the reply itself: micro reads its own record of the reply as soon as the handler returns.
func answer(ctx context.Context, conn *nats.Conn, r micro.Request, handle Handler) {
	value, err := handle(ctx, r.Data())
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
	_ = conn.PublishMsg(reply) // whoever gets no answer asks again
}
