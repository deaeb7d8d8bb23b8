// Command muster-example is a worker for muster. Its backend is a directory, with one file for each target.
package main

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/worker"
)

var (
	service = action.Service{Name: "example", Noun: "example"}
	greet   = action.Spec[greetParams]{Name: "example.greet", Service: service, Effect: action.Changes, Timeout: time.Minute}
	wait    = action.Spec[struct{}]{Name: "example.wait", Service: service, Effect: action.Waits, Timeout: time.Minute}

	declaration = action.Worker{
		Service:  service,
		Actions:  []action.Action{greet.Action(), wait.Action()},
		Settings: action.SettingsOf[settings](),
	}
)

type settings struct {
	Dir string `setting:"example.dir,required,path,site"`
}

type greetParams struct {
	Greeting string `json:"greeting"`
}

// Validate runs when a plan is read. BadKey lets muster report the key's file and line.
func (p *greetParams) Validate() error {
	if p.Greeting == "" || strings.Contains(p.Greeting, "\n") {
		return action.BadKey("greeting", "must be one line of text")
	}
	return nil
}

func main() { worker.Main(declaration, serve) }

func serve(ctx context.Context, cfg worker.Config) error {
	s, err := action.ReadSettings[settings](cfg.Settings)
	if err != nil {
		return err
	}
	w := worker.New(cfg, service)
	worker.Handle(w, greet, time.Second, s.greet)
	worker.Handle(w, wait, time.Second, s.wait)
	return w.Run(ctx)
}

// path escapes the target's name, which may contain slashes.
func (s settings) path(t *worker.Task) string {
	return filepath.Join(s.Dir, url.PathEscape(t.Target)+".txt")
}

// greet reads before it writes, so it is safe to call again after a crash.
func (s settings) greet(_ context.Context, t *worker.Task, p greetParams) error {
	want := p.Greeting + ", " + t.Target + "\n"
	t.Output("path", s.path(t))
	have, err := os.ReadFile(s.path(t))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err // the backend could not be asked, so muster calls greet again
	}
	if string(have) == want {
		return nil
	}
	return t.Change("greeting", p.Greeting, func() error { // under --check, Change only reports
		if err := os.MkdirAll(s.Dir, 0o755); err != nil {
			return err
		}
		return os.WriteFile(s.path(t), []byte(want), 0o644)
	})
}

// wait looks once. muster calls it again each second, until the stage's timeout.
func (s settings) wait(_ context.Context, t *worker.Task, _ struct{}) error {
	_, err := os.Stat(s.path(t))
	if errors.Is(err, fs.ErrNotExist) {
		return worker.Waiting("no greeting yet")
	}
	return err
}
