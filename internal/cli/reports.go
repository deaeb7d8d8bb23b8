package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/cli/view"
	"github.com/muster-fleet/muster/pkg/api"
)

// reportFile is a flag that names a file to write a report to.
type reportFile struct {
	path  string
	write func(io.Writer, *api.Report) error
}

func (f *reportFile) String() string { return f.path }
func (f *reportFile) Type() string   { return "string" }

// Set refuses now what could otherwise only be refused after the run.
func (f *reportFile) Set(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no directory %s", filepath.Dir(path))
	}
	f.path = path
	return nil
}

// reportFlags are those of a command that prints a run's report.
func (a *app) reportFlags(cmd *cobra.Command) {
	a.jsonFlag(cmd)
	junit, markdown := &reportFile{write: view.JUnit}, &reportFile{write: view.Markdown}
	cmd.Flags().Var(junit, "junit", "also write the report to this `file` as JUnit XML")
	cmd.Flags().Var(markdown, "markdown", "also write a summary to this `file` as Markdown")
	a.reportFiles = append(a.reportFiles, junit, markdown)
}

// removeOldReports keeps an earlier job's report from being taken for this one's, should this one write none.
func (a *app) removeOldReports() (err error) {
	for _, f := range a.reportFiles {
		if info, missing := os.Lstat(f.path); missing == nil && info.Mode().IsRegular() {
			err = errors.Join(err, os.Remove(f.path))
		}
	}
	return err
}

// saveReports leaves the exit code to the verdict, even if a file cannot be written.
func (a *app) saveReports(report *api.Report) {
	for _, f := range a.reportFiles {
		if f.path == "" {
			continue
		}
		var text bytes.Buffer
		err := f.write(&text, report)
		if err == nil {
			err = os.WriteFile(f.path, text.Bytes(), 0o644)
		}
		if err != nil {
			a.screen.Say("warning: the report was not saved: %v", err)
		}
	}
}
