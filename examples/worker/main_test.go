package main

import (
	"os"
	"testing"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker/workertest"
)

func TestGreetWritesOnceAndEndsTheWait(t *testing.T) {
	w := workertest.Start(t, declaration, serve, workertest.Config{Settings: action.Values{"example.dir": t.TempDir()}})
	hello := workertest.Try{Target: "web1", With: map[string]any{"greeting": "Hello"}}

	if got := w.Do(wait.Action(), workertest.Try{Target: "web1", Timeout: wait.Timeout}); got.Reason != api.ReasonTimeout {
		t.Fatalf("wait before greet: %+v", got)
	}
	first := w.Do(greet.Action(), hello)
	path, _ := first.Outputs["path"].(string)
	if text, _ := os.ReadFile(path); !first.Changed || string(text) != "Hello, web1\n" {
		t.Fatalf("first greet: %+v, wrote %q", first, text)
	}
	w.Restart()
	if got := w.Do(greet.Action(), hello); got.Status != api.Succeeded || got.Changed {
		t.Fatalf("second greet: %+v", got)
	}
	if got := w.Do(wait.Action(), workertest.Try{Target: "web1"}); got.Status != api.Succeeded {
		t.Fatalf("wait after greet: %+v", got)
	}
}
