// Command echo is an outside worker for the test of secrets. Its action repeats its parameters in its outputs and in its
// output text, as a careless script would.
package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

type params struct {
	A any `json:"a"`
	B any `json:"b"`
	C any `json:"c"`
}

var (
	service = action.Service{Name: "echo", Noun: "echo"}
	repeat  = action.Spec[params]{Name: "echo.repeat", Service: service, Effect: action.Waits, Timeout: time.Minute}
)

func main() {
	declaration := action.Worker{Service: service, Actions: []action.Action{repeat.Action()}}
	worker.Main(declaration, func(ctx context.Context, cfg worker.Config) error {
		w := worker.New(cfg, service)
		worker.Handle(w, repeat, time.Second, echo)
		return w.Run(ctx)
	})
}

func echo(_ context.Context, t *worker.Task, p params) error {
	var all strings.Builder
	for key, param := range map[string]any{"a": p.A, "b": p.B, "c": p.C} {
		value := fmt.Sprint(param)
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		t.Output(key, "echo "+value)
		t.Output(key+"_nested", map[string]any{value: []string{url.QueryEscape(value), encoded}})
		fmt.Fprintln(&all, "echo", value, url.QueryEscape(value), encoded)
	}
	if t.Target == "long" { // only the end of this text is kept, and the cut falls among the secrets
		fmt.Fprint(t.Text(), strings.Repeat(strings.ReplaceAll(all.String(), "\n", " "), 20*api.MaxText/all.Len()))
	}
	for _, b := range []byte(all.String()) { // so every secret lies across several writes
		_, _ = t.Text().Write([]byte{b}) // the writer returns no errors
	}
	return nil
}
