package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

func (a *app) validateCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use: "validate PLAN", Short: "Check a plan, and show its stages",
		Long: "With --json it prints `valid`, and then either `stages` and `warnings`, or `errors`. Each error\n" +
			"has its `file` and `line`.",
		Example: "  muster validate site.yaml --vars production.yaml --limit 'cmp*' --set deploy.retries=2",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.loadPlan(&f, args)
			if err == nil {
				err = a.askAnsible(cmd.Context(), c)
			}
			if err != nil && a.json {
				return a.printInvalid(err)
			}
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(a.describeValid(c))
			}
			view.Plan(a.Out, c.Plan, c.only)
			return nil
		},
	}
	f.register(cmd)
	a.addJSONFlag(cmd)
	return cmd
}

// validPlan is what `validate --json` prints for a valid plan.
type validPlan struct {
	Valid bool          `json:"valid"`
	Name  string        `json:"name"`
	Vars  action.Params `json:"vars,omitempty"`
	// Targets counts those that are known before the run, within --limit.
	Targets  int          `json:"targets"`
	Services []string     `json:"services"`
	Stages   []validStage `json:"stages"`
	Warnings []string     `json:"warnings"`
}

type validStage struct {
	Name   string `json:"name"`
	Action string `json:"action,omitempty"`
	Block  string `json:"block,omitempty"`
	Part   string `json:"part,omitempty"`
	// Targets leaves out the ignored targets. Sources names the groups that get their targets when the run starts.
	Targets []string    `json:"targets"`
	Sources []string    `json:"sources,omitempty"`
	After   []string    `json:"after,omitempty"`
	When    string      `json:"when,omitempty"`
	Unless  string      `json:"unless,omitempty"`
	Timeout string      `json:"timeout,omitempty"`
	Retries int         `json:"retries"`
	MaxFail json.Number `json:"max_fail_percentage,omitempty"`
}

func (a *app) describeValid(c *checkedPlan) validPlan {
	valid := validPlan{
		Valid: true, Name: c.Name, Vars: c.Vars, Targets: cmp.Or(len(c.only), len(c.Targets)),
		Services: append([]string{}, c.workers...), Warnings: append([]string{}, a.warned...),
	}
	for _, s := range c.Stages {
		stage := validStage{
			Name: s.Name, Action: s.Action, Block: s.Block, Part: s.Part, Targets: []string{}, Sources: s.Unanswered,
			When: s.When, Unless: s.Unless, Retries: s.Retries,
		}
		for _, i := range c.takingPart(&s) {
			stage.Targets = append(stage.Targets, c.Targets[i].Name)
		}
		for _, i := range s.After {
			stage.After = append(stage.After, c.Stages[i].Name)
		}
		if s.Timeout > 0 {
			stage.Timeout = task.Span(s.Timeout)
		}
		if s.Block == "" {
			stage.MaxFail = json.Number(s.MaxFail)
		}
		valid.Stages = append(valid.Stages, stage)
	}
	return valid
}

// takingPart returns the targets of a stage that --limit picks and that the stage does not ignore.
func (c *checkedPlan) takingPart(s *plan.Stage) []int {
	ignored := slices.Sorted(slices.Values(s.Ignored))
	return slices.DeleteFunc(slices.Clone(s.Targets), func(i int) bool {
		_, isPicked := slices.BinarySearch(c.only, i)
		_, isIgnored := slices.BinarySearch(ignored, i)
		return isIgnored || (!isPicked && len(c.only) > 0)
	})
}

// planError is the refusal of a plan. It keeps the mistakes apart, for `validate --json`.
type planError struct {
	refusal  *api.Error
	mistakes []error
}

func (e planError) Error() string { return e.refusal.Message }
func (e planError) Unwrap() error { return e.refusal }

// badPlan wraps an error of package plan, which is one *plan.Error or joins several.
func badPlan(err error) error {
	mistakes := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		mistakes = joined.Unwrap()
	}
	return planError{api.Errorf(api.CodeBadPlan, "%v", err), mistakes}
}

// printInvalid prints a plan's mistakes, for people and as JSON.
func (a *app) printInvalid(err error) error {
	a.printError(err, false)
	refused, ok := errors.AsType[planError](err)
	if !ok { // such as a file that cannot be read
		refused = planError{api.Errorf(api.CodeBadRequest, "%v", err), []error{&plan.Error{Message: err.Error()}}}
	}
	err = a.printJSON(map[string]any{"valid": false, "error": refused.refusal, "errors": refused.mistakes})
	return cmp.Or(err, error(exitBadInput))
}
