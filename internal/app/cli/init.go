package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/starters"
	"github.com/muster-fleet/muster/internal/text/suggest"
)

func (a *app) initCommand() *cobra.Command {
	var jobs, lines []string
	for _, starter := range starters.All() {
		jobs, lines = append(jobs, starter.Job), append(lines, fmt.Sprintf("  %-11s %s", starter.Job, starter.Summary))
	}
	list := "The jobs are:\n" + strings.Join(lines, "\n")
	return &cobra.Command{
		Use: "init JOB [DIR]", Short: "Write a commented plan and its settings, to begin with", Args: cobra.MaximumNArgs(2),
		Long:    "Writes plan.yaml and muster.yaml into DIR, or into the current directory. It replaces no file.\n\n" + list,
		Example: "  muster init ports\n  muster init rollout patching", ValidArgs: jobs,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the job, as in `muster init ports`. " + list)
			}
			i := slices.Index(jobs, strings.ToLower(args[0]))
			if i < 0 {
				return fmt.Errorf("no job is named %.40q%s", args[0], suggest.Nearest(args[0], jobs))
			}
			return a.writeStarter(starters.All()[i], append(args, ".")[1])
		},
	}
}

func (a *app) writeStarter(starter starters.Starter, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	planPath, settingsPath := filepath.Join(dir, "plan.yaml"), filepath.Join(dir, "muster.yaml")
	if err := createFile(planPath, starter.Plan); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name another directory, as in `muster init %s DIR`", planPath, starter.Job)
	} else if err != nil {
		return err
	}
	out := "Wrote " + planPath + " and " + settingsPath + "."
	if err := createFile(settingsPath, starter.Settings); errors.Is(err, fs.ErrExist) {
		out = "Wrote " + planPath + ". " + settingsPath + " exists already, and was left as it is."
	} else if err != nil {
		return errors.Join(err, os.Remove(planPath))
	}
	if filepath.Clean(dir) != "." {
		out += "\nGo to that directory, since muster reads the muster.yaml of the current one."
	}
	_, err := fmt.Fprintln(a.Out, out+`
Put your own hosts and addresses into both files, and then:

  muster validate plan.yaml       checks the plan
  muster rehearse plan.yaml       runs it against a simulated site
  muster run plan.yaml --check    says what would change on the real site
  muster run plan.yaml            does it`)
	return err
}

// createFile writes a new file. The error matches fs.ErrExist if the path is taken.
func createFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
