// Package cli is the muster command. Results go to standard output; progress and logs go to standard error.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/services"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
)

// exit is an exit code. As an error, it is one about which all has been said.
type exit int

const (
	exitSucceeded   exit = 0
	exitFailed      exit = 1
	exitBadInput    exit = 2
	exitDegraded    exit = 3
	exitInterrupted exit = 130
)

func (e exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// IO is what the command is connected to.
type IO struct {
	In        io.Reader
	Out, Err  io.Writer
	LookupEnv func(string) (string, bool)
}

// Getenv returns a variable's value, or "" if it is not set.
func (streams IO) Getenv(name string) string {
	text, _ := streams.LookupEnv(name)
	return text
}

type app struct {
	IO
	settings *settings.Settings
	screen   *view.Screen
	log      zerolog.Logger
	// abort ends the command at once, with a refusal.
	abort context.CancelCauseFunc

	json, allowDegraded bool
	// repeats tells that the command was to run something that had ended already.
	repeats     bool
	reportFiles []*reportFile
	// drives tells that the command is to see its run through, also if the process that it joined goes away.
	drives bool
}

// Run runs the command, and returns its exit code.
func Run(ctx context.Context, args []string, streams IO) int {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	a := &app{IO: streams, screen: view.NewScreen(streams.Err, streams.Getenv), abort: abort}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil { // its help is no script to save or to source
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(*cobra.Command, []string) error {
			return errors.New("completion takes bash, fish, powershell or zsh")
		}
	}
	err := root.ExecuteContext(embedded.WithAbort(ctx, abort))
	if refusal, aborted := errors.AsType[*api.Error](context.Cause(ctx)); aborted {
		err = refusal
	} else if code, ok := errors.AsType[exit](err); ok || err == nil {
		return int(code)
	} else if ctx.Err() != nil {
		return int(exitInterrupted)
	}
	a.emptyOldReports() // a mistake in the flags or arguments ends the command before it has begun
	for line := range strings.Lines(err.Error()) {
		if line != "\n" {
			a.screen.Say("muster: %s", strings.TrimRight(line, "\n"))
		}
	}
	if a.json || slices.Contains(args, "--json") { // flags are read only up to the first mistake
		refusal := api.Errorf(api.CodeBadRequest, "%v", err)
		errors.As(err, &refusal)
		_ = a.printJSON(map[string]any{"error": refusal}) // the exit code says as much
	}
	return int(exitBadInput)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Bring a site up, and say as early as is certain whether enough of it came up",
		Long: "muster brings a site up through MAAS, libvirt, Salt and Kubernetes, and says as\n" +
			"early as it can be certain whether enough of it came up. Try `muster demo`.\n\n" +
			"Exit codes: 0 succeeded, 1 failed or cancelled, 2 bad input or settings,\n3 degraded, 130 interrupted.",
		SilenceUsage: true, SilenceErrors: true,
	}
	a.addVersion(root)
	flags := root.PersistentFlags()
	flags.String("server", "", "`URL` of a NATS server (default $NATS_URL); without one, muster embeds its own")
	flags.String("context", "", "`name` or file of a nats CLI context that describes the server")
	flags.String("data", "", "`directory` of the embedded stores (default ~/.local/state/muster)")
	flags.String("config", "", "settings `file` (default muster.yaml)")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		a.emptyOldReports()
		// An unset shell variable must not turn `--limit "$HOSTS"` into the whole site.
		cmd.Flags().Visit(func(flag *pflag.Flag) {
			if strings.TrimSpace(flag.Value.String()) == "" {
				err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
			}
		})
		if err != nil {
			return err
		}
		return a.loadSettings(cmd)
	}
	root.SetFlagErrorFunc(explainFlag)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Try:", []*cobra.Command{a.demoCommand(), a.rehearseCommand(), a.planCommand(), a.validateCommand()}},
		{"Run:", []*cobra.Command{a.runCommand(), a.resumeCommand(), a.retryCommand(), a.cancelCommand(), a.waitCommand()}},
		{"Look:", []*cobra.Command{a.runsCommand(), a.statusCommand(), a.watchCommand(), a.whyCommand(), a.hostsCommand()}},
		{"Models:", []*cobra.Command{a.reclassCommand(), a.modelCommand()}},
		{"Serve:", []*cobra.Command{a.upCommand(), a.envCommand(), a.clusterCommand(), a.doctorCommand(), a.repairCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

func (a *app) loadSettings(cmd *cobra.Command) (err error) {
	given := map[string]string{}
	cmd.Root().PersistentFlags().VisitAll(func(flag *pflag.Flag) { given[flag.Name] = flag.Value.String() })
	if a.settings, err = settings.Load(services.Catalog(), given, a.LookupEnv); err == nil {
		a.log = a.screen.Logger(a.settings.Level(zerolog.WarnLevel))
	}
	return err
}

// explainFlag adds to pflag's complaint the flag that may have been meant.
func explainFlag(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		hint := cmp.Or(suggest.Nearest("--"+unknown.GetSpecifiedName(), names), ".")
		return fmt.Errorf("%w%s See %s --help", err, hint, cmd.CommandPath())
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

func (a *app) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
}

// verdictFlags are those of a command that follows a run to its end.
func (a *app) verdictFlags(cmd *cobra.Command) {
	a.reportFlags(cmd)
	cmd.Flags().BoolVar(&a.allowDegraded, "allow-degraded", false, "exit with 0, not 3, after losses within the limits")
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// oneRun takes a run's id as the only argument.
func oneRun(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes the id of one run; `muster runs` lists them", cmd.CommandPath())
	}
	return checkID(args[0])
}

func checkID(id string) error {
	if err := api.CheckToken(id); err != nil {
		return fmt.Errorf("a run's id: %w", err)
	}
	return nil
}
