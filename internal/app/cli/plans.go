package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/plan"
)

// planFlags are the flags that choose a plan, narrow its targets, and change its keys and variables.
type planFlags struct {
	model, site, vms, limit string
	options                 optionFlags
	check                   bool
}

func (f *planFlags) register(cmd *cobra.Command) {
	cmd.Args = cobra.MaximumNArgs(1)
	flags := cmd.Flags()
	flags.StringVar(&f.model, "model", "", "`directory` of a reclass model, whose plan is used unless a plan is named")
	f.registerModelOptions(cmd)
	flags.StringVarP(&f.limit, "limit", "l", "", "only the targets that an Ansible `pattern` picks")
	f.options.register(cmd)
}

func (f *planFlags) registerModelOptions(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.site, "site", "", "`name` of the site to plan, if the model holds several: its cluster_name or domain")
	flags.StringVar(&f.vms, "vms", "auto",
		"`who` makes a model's VMs: libvirt, salt with its salt.control state, or auto for salt only where an image needs it")
}

func (f *planFlags) modelOptions() (modelplan.Options, error) {
	maker, err := modelplan.ParseVMMaker(f.vms)
	if err != nil {
		return modelplan.Options{}, fmt.Errorf("--vms %w", err)
	}
	return modelplan.Options{Site: f.site, VMs: maker}, nil
}

func (f *planFlags) registerCheck(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.check, "check", false, "change nothing, and say what would be changed")
}

// checkedPlan is a valid plan, with everything that is needed to start a run of it. The coordinator validates the plan
// again; validating it here gives the user an error before any server is involved.
type checkedPlan struct {
	*plan.Plan
	request api.StartRequest
	// only holds the indexes of the targets that --limit picks. It is empty if there is no limit, or if the limit cannot be
	// applied until the coordinator has asked the plan's sources for their targets.
	only []int
	// workers names the workers that the run needs.
	workers []string
	// modelFlags is set if `muster run` generated the plan from a model, and may need the model's plan with the generate
	// stage instead. See loadPlanToRun.
	modelFlags *planFlags

	catalog  action.Catalog
	name     string // the plan's path, or a description for error messages
	text     []byte
	document *plan.Document
	attached api.Attachments
	uploads  map[string][]byte // the content of each attached file, by hash
	warnings []string          // from reading inventories
}

// modelPlanName stands for a file's name in the error messages about a model's plan.
const modelPlanName = "the model's plan"

// loadPlan reads the plan that args names or, without an argument, generates the plan of --model. It validates the plan,
// and prints any warnings.
func (a *app) loadPlan(f *planFlags, args []string) (*checkedPlan, error) {
	a.settings.Model = cmp.Or(f.model, a.settings.Model)
	switch {
	case len(args) == 1 && f.site != "":
		return nil, errors.New("--site is for the plan of a model; to run part of a plan file, use --limit")
	case len(args) == 1 && !strings.EqualFold(f.vms, "auto") && !strings.EqualFold(f.vms, "libvirt"):
		return nil, errors.New("--vms is for the plan of a model; leave it out, since a plan file says how its VMs are made")
	case len(args) == 1:
		text, err := a.readPlan(args[0])
		if err != nil {
			return nil, err
		}
		return a.checkPlan(f, args[0], text)
	case f.model == "":
		return nil, errors.New("name a plan, or a model with --model")
	}
	text, err := a.generatePlan(f)
	if err != nil {
		return nil, err
	}
	return a.checkPlan(f, modelPlanName, text)
}

// readPlan reads a plan's file. The name "-" means standard input.
func (a *app) readPlan(name string) ([]byte, error) {
	if name == "-" {
		return textfile.From(a.In, "the plan", plan.MaxSize>>20)
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; for a model, write --model %s", name, name)
	}
	return textfile.Read(name, plan.MaxSize>>20)
}

// generatePlan returns the text of the plan that the model implies, and prints the warnings about the model.
func (a *app) generatePlan(f *planFlags) ([]byte, error) {
	options, err := f.modelOptions()
	if err != nil {
		return nil, err
	}
	result, err := options.Generate(a.settings.Model)
	if err != nil {
		return nil, err
	}
	a.warn(result.Warnings)
	return result.Plan, nil
}

// planWithGenerateStage returns the plan that the model implied before its missing node files were written. It prints no
// warnings, because loadPlan has printed them for the model's current plan. unmatched is applyLimit's result.
func (a *app) planWithGenerateStage(f *planFlags) (c *checkedPlan, unmatched []string, _ error) {
	options, err := f.modelOptions()
	if err != nil {
		return nil, nil, err
	}
	options.Ungenerated = true
	result, err := options.Generate(a.settings.Model)
	if err != nil {
		return nil, nil, err
	}
	c, err = a.parsePlan(f, modelPlanName, result.Plan)
	if err != nil {
		return nil, nil, err
	}
	unmatched, err = c.applyLimit()
	return c, unmatched, err
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.screen.Explain("warning: %s", warning)
	}
	a.warned = append(a.warned, warnings...)
}

// checkPlan validates a plan's text, applies the flags, and prints any warnings.
func (a *app) checkPlan(f *planFlags, name string, text []byte) (*checkedPlan, error) {
	c, err := a.parsePlan(f, name, text)
	if err != nil {
		return nil, err
	}
	a.warnAbout(c)
	unmatched, err := c.applyLimit()
	a.warn(unmatched)
	return c, err
}

func (a *app) warnAbout(c *checkedPlan) {
	a.warn(c.warnings)
	idle := c.document.IdleOverrides(c.Plan, plan.Inputs{Catalog: c.catalog, Attached: &c.attached})
	c.Warnings = append(c.Warnings, idle...)
	for _, warning := range c.Warnings {
		a.warn([]string{warning.Error()})
	}
	for _, stage := range c.Stages {
		if len(stage.Targets) == 0 && len(stage.Unanswered) == 0 {
			a.warn([]string{"stage " + stage.Name + " has no targets, so it does nothing and succeeds"})
		}
	}
}

// parsePlan validates a plan's text with the options of the flags, which come after any inherited options. Call applyLimit
// next.
func (a *app) parsePlan(f *planFlags, name string, text []byte, inherited ...api.Options) (*checkedPlan, error) {
	limit, err := expandLimit(f.limit)
	if err != nil {
		return nil, err
	}
	options, err := f.options.read()
	if err != nil {
		return nil, err
	}
	if err := checkFlagSize(limit, options); err != nil {
		return nil, err
	}
	document, err := plan.Read(name, text, append(inherited, options)...)
	if err != nil {
		return nil, badPlan(err)
	}
	c := &checkedPlan{
		request:  api.StartRequest{Plan: client.Plan(text), Limit: limit, Set: options.Set, Vars: options.Vars, Check: f.check},
		catalog:  a.settings.Catalog,
		name:     name,
		text:     text,
		document: document,
		attached: api.Attachments{
			Groups: map[string][]api.Found{}, Subsets: map[string][]string{}, Files: map[string]string{},
			VarFiles: withoutDirectories(options.VarFiles),
		},
		uploads: map[string][]byte{},
	}
	if err := c.build(); err != nil {
		return nil, err
	}
	return c, nil
}

// build turns the document into a plan, and attaches the files that the plan names.
func (c *checkedPlan) build() (err error) {
	inputs := plan.Inputs{Catalog: c.catalog, Attached: &c.attached, AttachSource: c.attachSource, AttachFile: c.readFile}
	c.Plan, err = c.document.Build(inputs)
	if err != nil {
		return badPlan(err)
	}
	return nil
}

// applyLimit applies --limit, and sets c.only and c.workers. If a source has not given its targets yet, applying the limit
// is left to the coordinator. unmatched holds a warning for each part of the limit that matches no target.
func (c *checkedPlan) applyLimit() (unmatched []string, err error) {
	if c.request.Limit != "" && len(c.Unanswered) == 0 {
		c.only, unmatched, err = c.Select(c.request.Limit)
		if err != nil {
			return nil, err
		}
	}
	c.workers = c.Workers(c.only)
	return unmatched, nil
}

func (a *app) planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use: "plan --model DIR", Short: "Print the plan that a reclass model implies", Args: cobra.NoArgs,
		Example: "  muster plan --model /srv/salt/reclass > site.yaml",
		RunE: func(*cobra.Command, []string) error {
			a.settings.Model = cmp.Or(f.model, a.settings.Model)
			if a.settings.Model == "" {
				return errors.New("name the model's directory with --model")
			}
			text, err := a.generatePlan(&f)
			if err == nil {
				_, err = a.Out.Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&f.model, "model", "", "`directory` of the model (default $MUSTER_MODEL)")
	f.registerModelOptions(cmd)
	return cmd
}
