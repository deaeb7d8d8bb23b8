package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/pkg/api"
)

// reportFile is the value of a flag, such as --junit, that names a file to write the run's report to.
type reportFile struct {
	path  string
	write func(io.Writer, *api.Report, string) error
	saved bool
}

func (f *reportFile) String() string { return f.path }
func (f *reportFile) Type() string   { return "string" }

// Set checks the path while the flags are parsed, so that a mistake shows before the run and not after it.
func (f *reportFile) Set(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory; name a file", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no directory %s; create it first", filepath.Dir(path))
	}
	f.path = path
	return nil
}

// addReportFlags adds the flags of a command that prints a run's report.
func (a *app) addReportFlags(cmd *cobra.Command) {
	a.addJSONFlag(cmd)
	junit, markdown := &reportFile{write: view.JUnit}, &reportFile{write: view.Markdown}
	cmd.Flags().Var(junit, "junit", "also write the report to this `file` as JUnit XML")
	cmd.Flags().Var(markdown, "markdown", "also write a summary to this `file` as Markdown")
	a.reportFiles = append(a.reportFiles, junit, markdown)
}

// emptyOldReports truncates the report files that an earlier command wrote. If this command then fails before it writes
// a report, CI does not mistake the old report for a new one.
//
// A file that is not a muster report is left alone: with an unset variable, `--junit $FILE site.yaml` names the plan.
func (a *app) emptyOldReports() {
	for _, f := range a.reportFiles {
		if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() || f.saved {
			continue
		}
		if text, err := os.ReadFile(f.path); err == nil && view.IsReport(text) {
			if err := os.Truncate(f.path, 0); err != nil {
				a.screen.Say("warning: an earlier report is still there: %v", err)
			}
		}
	}
}

// saveReports writes the report files. A failed write causes only a warning, so that the exit code still gives the verdict.
func (a *app) saveReports(report *api.Report, notice string) {
	for _, f := range a.reportFiles {
		if f.path == "" {
			continue
		}
		var text bytes.Buffer
		err := f.write(&text, report, notice)
		if err == nil {
			err = os.WriteFile(f.path, text.Bytes(), 0o644)
		}
		f.saved = err == nil
		if err != nil {
			a.screen.Say("warning: the report was not saved: %v", err)
		}
	}
}

// writesRows tells whether the command gives out more than a summary of the run.
func (a *app) writesRows() bool {
	return a.json || slices.ContainsFunc(a.reportFiles, func(f *reportFile) bool { return f.path != "" })
}
