package worker

import (
	"context"
	"encoding/json"
	"os"

	"github.com/muster-fleet/muster/internal/service/daemon"
	"github.com/muster-fleet/muster/internal/service/outside"
	"github.com/muster-fleet/muster/pkg/action"
)

// Serve runs a worker until ctx ends. It calls New, then Handle for each action, then Worker.Run.
// It returns an error only if the worker cannot run at all, as with a wrong setting.
type Serve func(ctx context.Context, cfg Config) error

// Main is the main function of a worker's program. The program takes these commands:
//
//	PROGRAM           serve on the NATS server that NATS_URL or muster.yaml names; see -help
//	PROGRAM manifest  print the declaration as JSON
//	PROGRAM validate  validate the parameters of a plan (only muster runs this)
//	PROGRAM child     serve as a child process of muster (only muster runs this)
//
// known lists every worker whose settings may appear in muster.yaml. If known is empty, the program ignores unknown
// top-level keys in that file. After an error, Main exits with status 2.
func Main(declared action.Worker, serve Serve, known ...action.Worker) {
	manifest, err := declared.Manifest()
	if err != nil {
		daemon.Exit(declared.Name, err)
	}
	var command string
	if len(os.Args) == 2 {
		command = os.Args[1]
	}
	switch command {
	case outside.CommandManifest:
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		daemon.Exit(declared.Name, encoder.Encode(manifest))
	case outside.CommandValidate:
		answers := os.Stdout
		os.Stdout = os.Stderr // so that a Validate method which prints does not corrupt an answer
		daemon.Exit(declared.Name, outside.AnswerAll(declared, os.Stdin, answers))
	case outside.CommandChild:
		serveAsChild(declared, serve)
	default:
		serveAlone(declared, serve, known)
	}
}

func serveAlone(declared action.Worker, serve Serve, known action.Catalog) {
	program := daemon.Program{Name: declared.Name, Catalog: known}
	if len(known) == 0 {
		program.Catalog, program.Partial = action.Catalog{declared}, true
	}
	program.Main(func(ctx context.Context, p daemon.Process) error {
		s := p.Settings
		return callServe(ctx, serve, Config{
			Conn: p.Conn, Backend: s.Backend, Settings: s.Values(declared, s.Backend), Secrets: s.Secrets,
			Allow: s.Allow.Check, Log: p.Log, Declaration: &declared,
		})
	})
}
