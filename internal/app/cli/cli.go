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

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services"
)

// exitCode is the command's exit status. A command returns it as an error when there is no message left to print.
type exitCode int

const (
	exitSucceeded   exitCode = 0
	exitFailed      exitCode = 1
	exitBadInput    exitCode = 2
	exitDegraded    exitCode = 3
	exitInterrupted exitCode = 130
)

func (e exitCode) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// IO holds the command's standard streams and its environment.
type IO struct {
	In        io.Reader
	Out, Err  io.Writer
	LookupEnv func(string) (string, bool)
}

// Getenv returns an environment variable's value, or "" if it is not set.
func (streams IO) Getenv(name string) string {
	text, _ := streams.LookupEnv(name)
	return text
}

// app is the state of one invocation of the muster command.
type app struct {
	IO
	settings *settings.Settings
	sessions *session.Opener
	screen   *view.Screen
	// abort cancels the command's context. If the cause is an *api.Error, Run prints it as the command's error.
	abort context.CancelCauseFunc

	// These fields hold the flags --json, --allow-degraded, --junit and --markdown.
	json, allowDegraded bool
	reportFiles         []*reportFile

	// yes is the flag --yes. confirmed is the token for what the user has agreed to destroy; see confirming.
	yes       bool
	confirmed string
	// warned holds the warnings that have been printed.
	warned []string

	// takesOver is true if the command must see its run through to the end. If the process that drives the run exits, such
	// a command resumes the run itself, or waits for `muster up` to come back. `muster watch` does neither.
	takesOver bool
	// alreadyEnded is true if the run that the command was asked to run had ended before, so that nothing was run.
	alreadyEnded bool
	// nothingToRetry, if set, replaces the usual notice that the run had already ended.
	nothingToRetry string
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
	addCompletionCommand(root)

	err := root.ExecuteContext(ctx)
	abortErr, aborted := errors.AsType[*api.Error](context.Cause(ctx))
	code, isExitCode := errors.AsType[exitCode](err)
	switch {
	case aborted:
		err = abortErr
	case err == nil:
		return int(exitSucceeded)
	case isExitCode:
		return int(code)
	case ctx.Err() != nil:
		return int(exitInterrupted)
	}
	a.emptyOldReports() // after a mistake in the flags or arguments, PersistentPreRunE has not done this
	// Cobra stops parsing at the first bad flag, so a.json may be unset although --json was given.
	a.printError(err, a.json || slices.Contains(args, "--json"))
	return int(exitBadInput)
}

// printError prints err on standard error and, if asJSON is true, also as JSON on standard output.
func (a *app) printError(err error, asJSON bool) {
	for line := range strings.Lines(err.Error()) {
		if line != "\n" {
			a.screen.Say("muster: %s", strings.TrimRight(line, "\n"))
		}
	}
	if asJSON {
		apiErr, ok := errors.AsType[*api.Error](err)
		if !ok {
			apiErr = api.Errorf(api.CodeBadRequest, "%v", err)
		}
		_ = a.printJSON(map[string]any{"error": apiErr}) // the exit code reports the failure in any case
	}
}

// addCompletionCommand adds Cobra's `completion` command, and makes it fail unless it is given a known shell. By default
// it would print its help, which a user might then save or source as a script.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Short = "Print a shell's completion script, which also completes the ids of runs"
		completion.Long = "Takes bash, fish, powershell or zsh. `muster completion bash --help` says how to install it."
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(*cobra.Command, []string) error {
			return errors.New("completion takes bash, fish, powershell or zsh")
		}
	}
}

// Commands returns the tree of commands, for a tool that reads their help. The commands cannot be run.
func Commands() *cobra.Command {
	root := new(app).rootCommand()
	addCompletionCommand(root)
	return root
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Bring a site up, and roll changes through it",
		Long: "muster brings a site up, and rolls changes through it. It says as early as it can be certain\n" +
			"whether enough hosts succeeded. Try `muster demo`.\n\n" +
			"Results go to standard output. Progress goes to standard error, as a live table on a terminal\n" +
			"and as plain lines elsewhere. NO_COLOR turns colour off. With --json, a refusal is printed as\n" +
			"{\"error\": {\"code\", \"message\"}}. A flag with an empty value is refused.\n\n" +
			"Exit codes: 0 succeeded, 1 failed or cancelled, 2 bad input or another refusal, 3 degraded,\n" +
			"130 interrupted before the run ended.",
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
		// An empty flag is an error. Otherwise `--limit "$HOSTS"` would pick every target whenever $HOSTS is unset.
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
		{"Try:", []*cobra.Command{
			a.demoCommand(), a.initCommand(), a.actionsCommand(), a.validateCommand(), a.rehearseCommand(), a.planCommand(),
		}},
		{"Run:", []*cobra.Command{
			a.runCommand(), a.approveCommand(), a.pauseCommand(), a.resumeCommand(), a.retryCommand(), a.cancelCommand(),
			a.waitCommand(), a.notifyCommand(),
		}},
		{"Look:", []*cobra.Command{
			a.runsCommand(), a.statusCommand(), a.watchCommand(), a.whyCommand(), a.logsCommand(), a.hostsCommand(),
			a.historyCommand(), a.showCommand(), a.dashboardCommand(),
		}},
		{"Models:", []*cobra.Command{a.reclassCommand(), a.modelCommand()}},
		{"Serve:", []*cobra.Command{
			a.upCommand(), a.envCommand(), a.userCommand(), a.clusterCommand(), a.doctorCommand(), a.repairCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// needOutsideWorkers lists the commands that always load the setting `workers`, which runs the programs that it lists.
var needOutsideWorkers = []string{
	"actions", "cluster", "doctor", "env", "rehearse", "resume", "retry", "run", "up", "validate",
}

func (a *app) loadSettings(cmd *cobra.Command) (err error) {
	given := map[string]string{}
	cmd.Root().PersistentFlags().VisitAll(func(flag *pflag.Flag) { given[flag.Name] = flag.Value.String() })
	load := settings.LoadDeferred
	if slices.Contains(needOutsideWorkers, cmd.Name()) {
		load = settings.Load
	}
	a.settings, err = load(services.Catalog(), given, a.LookupEnv)
	if err != nil {
		return err
	}
	log := a.screen.Logger(a.settings.Level(zerolog.WarnLevel))
	a.sessions = &session.Opener{Settings: a.settings, Log: log, OnDiskFailure: a.abort}
	return nil
}

// explainFlag adds a pointer to --help to a flag's error. For an unknown flag, it also suggests the most similar one.
func explainFlag(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		hint := cmp.Or(suggest.Nearest("--"+unknown.GetSpecifiedName(), names), ".")
		return fmt.Errorf("%w%s See %s --help", err, hint, cmd.CommandPath())
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}

func (a *app) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
}

// addVerdictFlags adds the flags of a command that follows a run to its end.
func (a *app) addVerdictFlags(cmd *cobra.Command) {
	a.addReportFlags(cmd)
	cmd.Flags().BoolVar(&a.allowDegraded, "allow-degraded", false, "exit with 0, not 3, after losses within the limits")
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
