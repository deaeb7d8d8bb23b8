package leader

import (
	"context"
	"unicode/utf8"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

const (
	// showPage is how many bytes of a plan's text fit into one answer, even if JSON escapes them all.
	showPage = 128 << 10
	// maxLimitShown is how much of a run's --limit is kept for show.
	maxLimitShown = 4 << 10
)

// show answers api.SubjectRunShow.
func (l *leader) show(ctx context.Context, request api.ShowRequest) (any, error) {
	// A run's id and Start never change, so they can be read outside the loop.
	run, err := inspect(ctx, l, request.Run, func(run *core.Run) (*core.Run, error) { return run, nil })
	if err != nil {
		return nil, err
	}
	if run == nil {
		return nil, api.Errorf(api.CodeConflict, "run %s has no plan to show, because its records cannot be used", request.Run)
	}
	submission, err := submissionOf(run)
	if err != nil {
		return nil, err
	}
	text := submission.Text
	if text == "" {
		return nil, api.Errorf(api.CodeConflict, "an older muster started run %s, and did not keep the plan's text", run.ID())
	}
	first := min(max(request.Offset, 0), len(text))
	page := api.Submitted{Run: run.ID(), Plan: text[first:]}
	if len(page.Plan) > showPage {
		page.Next = first + showPage
		for !utf8.RuneStart(text[page.Next]) {
			page.Next--
		}
		page.Plan = text[first:page.Next]
	}
	if first == 0 {
		page.Options, page.Limit, page.Check = submission.Options, run.Start().Limit, run.Start().Check
	}
	return page, nil
}
