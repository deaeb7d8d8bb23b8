package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// correct returns the Start of a run that retries a finished run with a corrected plan. The warnings may be set even
// with an error; see core.Run.CorrectedRun.
func (l *leader) correct(
	ctx context.Context, run *core.Run, request api.RetryRequest, from origin,
) (_ *core.Start, warnings []string, _ error) {
	var attached api.Attachments
	if err := l.decodeLarge(ctx, from, from.uploader(), request.Attachments, &attached); err != nil {
		return nil, nil, err
	}
	files, fileKey := filesOf(run), run.Start().FileKey
	if len(attached.Files) > 0 {
		err := l.adoptFiles(ctx, files, attached.Files, from)
		if err != nil {
			return nil, nil, err
		}
		if fileKey, err = l.sealCorrectedFiles(ctx, run.ID(), files, attached.Files); err != nil {
			return nil, nil, err
		}
	}
	corrected, submission, err := l.buildCorrection(ctx, run, request, attached, from)
	if err != nil {
		return nil, nil, err
	}
	start, warnings, err := run.CorrectedRun(corrected, request.Limit, request.From)
	for _, warning := range corrected.Warnings {
		warnings = append(warnings, warning.Error())
	}
	if err != nil {
		return nil, warnings, err
	}
	if corrected.UsesFiles {
		start.Files, start.FileKey = files, fileKey
	}
	start.Submission, _ = json.Marshal(submission) // it holds only values from JSON
	start.Digest = hash(retryDigest(run, request), digest(corrected, nil, false))
	return start, warnings, nil
}

// buildCorrection builds the corrected plan. The sources and files that the request does not attach are those of the run.
func (l *leader) buildCorrection(
	ctx context.Context, run *core.Run, request api.RetryRequest, attached api.Attachments, from origin,
) (_ *plan.Plan, _ *plan.Submission, err error) {
	earlier, err := submissionOf(run)
	if err != nil {
		return nil, nil, err
	}
	var text []byte
	if len(request.Plan) > 0 || request.PlanRef != "" {
		if text, _, err = l.planText(ctx, api.StartRequest{Plan: request.Plan, PlanRef: request.PlanRef}, from); err != nil {
			return nil, nil, err
		}
	}
	document, err := earlier.Correct("plan", text,
		api.Options{Set: request.Set, Vars: request.Vars, VarFiles: attached.VarFiles})
	if err != nil {
		return nil, nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	files := map[string]string{}
	maps.Copy(files, earlier.Files)
	maps.Copy(files, attached.Files)
	attached.Files = files
	if attached.Subsets == nil {
		attached.Subsets = earlier.Subsets
	}
	corrected, err := l.build(document, plan.Inputs{Attached: &attached, Answers: earlier.Answers})
	if err != nil {
		return nil, nil, err
	}
	if len(corrected.Unanswered) > 0 {
		source := corrected.Unanswered[0]
		return nil, nil, api.Errorf(api.CodeBadPlan,
			"plan:%d: a retry keeps the targets that its sources gave, so it cannot add "+
				"or change the %s source of group %s. List the targets, or start a new run", source.Line, source.Kind, source.Group)
	}
	return corrected, document.Submission(corrected, attached), nil
}

// submissionOf returns what a run's plan was built from. The result is empty for a run in format 1.
func submissionOf(run *core.Run) (s plan.Submission, _ error) {
	stored := run.Start().Submission
	if stored == nil {
		return s, nil
	}
	if err := json.Unmarshal(stored, &s); err != nil {
		return s, api.Errorf(api.CodeBadRequest, "the plan of run %s cannot be read back: %v", run.ID(), err)
	}
	return s, nil
}

// filesOf returns the id under which a correction of the run stores its files.
func filesOf(run *core.Run) string { return cmp.Or(run.Start().Files, run.ID()) }

// options answers api.SubjectRunOptions.
func (l *leader) options(ctx context.Context, request api.RunRequest) (any, error) {
	var id string
	run, err := ask(ctx, l, func() (*core.Run, error) {
		if _, err := l.find(request.Run); err != nil {
			return nil, err
		}
		if id = l.newest(request.Run); l.runs[id] != nil {
			return l.runs[id].Run, nil // only its Start is read below, and that never changes
		}
		return nil, nil
	})
	if run == nil && err == nil {
		run, err = l.loadToRetry(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	submission, err := submissionOf(run)
	return api.RunOptions{Run: id, Options: submission.Options, Unknown: submission.Text == "", Files: filesOf(run)}, err
}
