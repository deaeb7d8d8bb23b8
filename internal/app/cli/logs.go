package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

// logsResult is what `muster logs --json` prints.
type logsResult struct {
	Run    string     `json:"run"`
	Target string     `json:"target"`
	Texts  []api.Text `json:"texts"`
}

func (a *app) logsCommand() *cobra.Command {
	var target, stage string
	cmd := &cobra.Command{
		Use: "logs RUN TARGET", Short: "Print a target's output: stdout, stderr, diffs, a console",
		Long: "Prints the output text of each of a target's tries. For a retry, the text of the\n" +
			"earlier runs comes first.\n\n" +
			"The run may be under way. TARGET may leave out its domain if only one target\n" +
			"then matches. The command exits with 0 even if there is no text. It exits with 2\n" +
			"for an unknown run, target or stage, and for a viewer. With --json it prints\n" +
			"`{run, target, texts: [{stage, try, status, content, ...}]}`.",
		Example: "  muster logs build-417 db01\n  muster logs build-417 db01 --stage migrate",
	}
	cmd.Flags().StringVar(&stage, "stage", "", "print only the stage or block with this `name`")
	a.addJSONFlag(cmd)
	a.withRun(cmd, func(ctx context.Context, s *session.Session, id string) error {
		return a.logs(ctx, s, id, target, stage)
	})
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("muster logs takes the id of a run and the name of a target, as in `muster logs build-417 db01`")
		}
		target = args[1]
		return checkRunID(args[0])
	}
	return cmd
}

// logs prints a target's output text from a run, and from the earlier runs that the run retries.
func (a *app) logs(ctx context.Context, s *session.Session, id, name, stage string) error {
	if s.Mode() == session.Remote {
		s.Conn().SetErrorHandler(a.abortIfTextForbidden)
	}
	reports, err := readWithEarlierRuns(ctx, s, id)
	if err != nil {
		return err
	}
	target, err := findTarget(reports, id, name)
	if err != nil {
		return err
	}
	stages, err := findStages(reports, id, stage)
	if err != nil {
		return err
	}
	result := logsResult{Run: id, Target: target, Texts: []api.Text{}}
	for _, report := range reports {
		texts, err := s.Texts(ctx, report.Run, target)
		if err != nil {
			return err
		}
		result.Texts = append(result.Texts, texts...)
	}
	var stagesWithText []string
	for _, text := range result.Texts {
		if !slices.Contains(stagesWithText, text.Stage) {
			stagesWithText = append(stagesWithText, text.Stage)
		}
	}
	result.Texts = slices.DeleteFunc(result.Texts, func(t api.Text) bool { return !slices.Contains(stages, t.Stage) })

	report := reports[len(reports)-1]
	switch {
	case a.json:
		err = view.JSON(a.Out, result)
	case len(result.Texts) > 0:
		printTexts(a.Out, result.Texts, len(reports) > 1, s.IsInterrupted(report))
	case len(stagesWithText) > 0:
		a.screen.Explain("%s has no output text in stage %s. It has text in %s.", target, stage, brief.Join(stagesWithText, 10))
	default:
		a.screen.Explain("%s has no output text in run %s. Not every action has output, and a stage with no_log keeps none.",
			target, id)
	}
	if newest := a.newestRetry(ctx, s, report); newest != "" {
		a.screen.Explain("Run %s was retried. For that text too: muster logs %s %s", id, newest, target)
	}
	return err
}

// newestRetry returns the id of the last run in a run's line of retries, or "" if the run has not been retried. It may
// close the session.
func (a *app) newestRetry(ctx context.Context, s *session.Session, report *api.Report) string {
	var retries []string
	for id := report.RetriedBy; id != "" && !slices.Contains(retries, id); {
		retries = append(retries, id)
		if retry, err := s.Report(ctx, id); err == nil { // after an error, the loop ends at this retry
			id = retry.RetriedBy
		}
	}
	if mayHaveRetryStores(s, report) {
		s.Close()
		retries = append(retries, a.findRetries(ctx, report)...)
	}
	if len(retries) == 0 {
		return ""
	}
	return retries[len(retries)-1]
}

// abortIfTextForbidden is abortIfForbidden with a clearer error for a user who may not read output text.
func (a *app) abortIfTextForbidden(conn *nats.Conn, sub *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), api.StreamText) {
		a.abort(client.ErrTextNotAllowed)
		return
	}
	a.abortIfForbidden(conn, sub, err)
}

// readWithEarlierRuns returns the reports of a run and of the runs that it retries, oldest first.
func readWithEarlierRuns(ctx context.Context, s *session.Session, id string) (reports []*api.Report, _ error) {
	for id != "" && !slices.ContainsFunc(reports, func(r *api.Report) bool { return r.Run == id }) {
		report, err := s.Report(ctx, id)
		if errors.Is(err, errNotFound) && len(reports) > 0 { // the earlier run has been purged
			break
		}
		if err != nil {
			return nil, err
		}
		reports, id = slices.Insert(reports, 0, report), report.RetryOf
	}
	return reports, nil
}

// findTarget returns the full name of the target that the user means. name may leave out the domain, or a part of it.
func findTarget(reports []*api.Report, id, name string) (string, error) {
	var names []string
	for _, report := range reports {
		for _, stage := range report.Stages {
			for _, t := range stage.Targets {
				names = append(names, t.Name)
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if slices.Contains(names, name) {
		return name, nil
	}
	var matches, shortNames []string
	for _, full := range names {
		if strings.HasPrefix(strings.ToLower(full)+".", strings.ToLower(name)+".") {
			matches = append(matches, full)
		}
		short, _, _ := strings.Cut(full, ".")
		shortNames = append(shortNames, short)
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", api.Errorf(api.CodeBadRequest, "%q matches several targets of run %s: %s", name, id, brief.Join(matches, 10))
	case !strings.Contains(name, "."):
		names = slices.Compact(shortNames)
	}
	hint := cmp.Or(suggest.Nearest(name, names), "; `muster status "+id+" --json` lists its targets")
	return "", api.Errorf(api.CodeNotFound, "run %s has no target %.80q%s", id, name, hint)
}

// findStages returns the stages that --stage selects: one stage, the inner stages of a block, or all stages if name is
// empty.
func findStages(reports []*api.Report, id, name string) (selected []string, _ error) {
	var all []string
	for _, report := range reports {
		for _, stage := range report.Stages {
			if !slices.Contains(all, stage.Name) {
				all = append(all, stage.Name)
			}
			if name == "" || name == stage.Name || name == stage.Block {
				selected = append(selected, stage.Name)
			}
		}
	}
	if len(selected) == 0 {
		return nil, api.Errorf(api.CodeNotFound, "run %s has no stage %.80q%s", id, name, suggest.Nearest(name, all))
	}
	return selected, nil
}

// printTexts prints each text under a heading. interrupted says that no process is running the unfinished tries.
func printTexts(w io.Writer, texts []api.Text, nameRuns, interrupted bool) {
	for i, text := range texts {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "==> %s <==\n", printable.Line(textHeading(text, nameRuns, interrupted)))
		switch {
		case text.Missing:
			fmt.Fprintln(w, "(This try had text, but the store refused it, or dropped it to make room.)")
			continue
		case text.Cut:
			fmt.Fprintln(w, "(The start of this text was cut. Only the last 1 MiB of a try is kept.)")
		}
		fmt.Fprintln(w, strings.TrimSuffix(text.Content, "\n"))
	}
}

// textHeading returns a line such as
// "db01 in migrate, try 2, from salt-bridge, 2026-03-01 14:02:11: failed (state_failed)".
func textHeading(text api.Text, nameRun, interrupted bool) string {
	heading := text.Target + " in " + text.Stage
	if text.Source != "" {
		heading = text.Source + " of " + heading
	}
	if nameRun {
		heading += " of run " + text.Run
	}
	heading += fmt.Sprint(", try ", text.Try)
	if text.Service != "" {
		heading += ", from " + text.Service
	}
	status := string(text.Status)
	switch {
	case text.Reason != "":
		status += " (" + text.Reason + ")"
	case text.Status == api.Running && interrupted:
		status = "interrupted"
	}
	return fmt.Sprintf("%s, %s: %s", heading, text.Started.Local().Format(time.DateTime), status)
}
