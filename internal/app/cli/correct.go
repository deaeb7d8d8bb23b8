package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/internal/text/brief"
	"github.com/muster-fleet/muster/pkg/api"
)

// correction is what `muster retry` is asked to change in a run's plan.
type correction struct {
	planFile string
	options  optionFlags

	// prepared is true once prepareCorrection has filled in the request. plan is nil without --plan. Otherwise its files
	// must be uploaded under the run id files.
	prepared bool
	plan     *checkedPlan
	files    string
}

func (c *correction) isGiven() bool {
	return len(c.planFile)+len(c.options.set)+len(c.options.vars)+len(c.options.varFiles) > 0
}

// prepareCorrection adds the correction to a retry's request. s must know the run id, which the retry will act on.
//
// The run's own options still apply, and may decide which inventories and files a new plan names. So they are fetched
// first. Without --plan, the coordinator has all that it needs from the run.
func (a *app) prepareCorrection(ctx context.Context, s *session.Session, r *retryArgs, id string) error {
	if !r.isGiven() || r.prepared {
		return nil
	}
	earlier, err := s.Options(ctx, id)
	if err != nil {
		return err
	}
	a.sayKeptOptions(earlier, &r.correction)
	r.prepared, r.files = true, earlier.Files
	if r.planFile == "" {
		options, err := r.options.read()
		if err != nil {
			return err
		}
		r.Set, r.Vars = options.Set, options.Vars
		r.Attachments = encodeAttachments(api.Attachments{VarFiles: withoutDirectories(options.VarFiles)})
		return checkFlagSize(r.Limit, options)
	}
	text, err := a.readPlan(r.planFile)
	if err != nil {
		return err
	}
	if r.plan, err = a.parsePlan(&planFlags{options: r.options}, r.planFile, text, earlier.Options...); err != nil {
		return err
	}
	a.warnAbout(r.plan)
	r.plan.workers = r.plan.Workers(nil)
	r.Plan, r.Set, r.Vars = r.plan.request.Plan, r.plan.request.Set, r.plan.request.Vars
	r.Attachments = encodeAttachments(r.plan.attached)
	return nil
}

// sayKeptOptions names the run's own options that the correction does not replace. They can hide a change in the plan.
func (a *app) sayKeptOptions(earlier *api.RunOptions, c *correction) {
	if earlier.Unknown && c.planFile != "" {
		a.warn([]string{"an older muster started run " + earlier.Run + ". If that run had --set, give it again"})
	}
	kept := map[string]string{}
	for _, options := range earlier.Options {
		for _, override := range options.Set {
			kept["--set "+keyOf(override)] = fmt.Sprintf("--set %.60s", override)
		}
		for _, file := range options.VarFiles {
			kept["--vars "+file.Name] = "--vars " + file.Name + " (as it was then)"
		}
		for name, value := range options.Vars {
			kept["--var "+name] = fmt.Sprintf("--var %s=%.40s", name, value)
		}
	}
	for _, override := range c.options.set {
		delete(kept, "--set "+keyOf(override))
	}
	for _, text := range c.options.vars {
		delete(kept, "--var "+keyOf(text))
	}
	if len(kept) > 0 {
		a.screen.Explain("These options of run %s still apply: %s.", earlier.Run,
			brief.Join(slices.Sorted(maps.Values(kept)), 10))
	}
}

func keyOf(assignment string) string {
	key, _, _ := strings.Cut(assignment, "=")
	return key
}

// sendRetry uploads a corrected plan's files, and sends a request that may start work. It prints the new warnings.
func (a *app) sendRetry(
	ctx context.Context, s *session.Session, r *retryArgs, request api.RetryRequest,
) (*api.Started, error) {
	if r.plan != nil && s.Mode() != session.Reading { // a read-only coordinator starts nothing, so it needs no files
		if err := r.plan.uploadFiles(ctx, s, r.files); err != nil {
			return nil, err
		}
	}
	started, err := a.confirming(ctx, func() (*api.Started, error) {
		request.Confirm = a.confirmed
		return s.Retry(ctx, request)
	})
	if err != nil {
		return nil, err
	}
	warnings := slices.Clone(started.Warnings)
	if !started.Ended.IsZero() && len(warnings) > 0 {
		warnings = warnings[1:] // the first says that nothing was run, which the summary says too
	}
	if r.plan != nil {
		warnings = slices.DeleteFunc(warnings, r.plan.warnedOf)
	}
	a.warn(warnings)
	return started, nil
}
