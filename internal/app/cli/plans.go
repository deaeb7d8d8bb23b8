package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
	"github.com/muster-fleet/muster/pkg/plan"
)

// planFlags say which plan, and which part of it.
type planFlags struct {
	model, vms, limit string
	set               []string
	ungenerated       bool
	check             bool
}

func (f *planFlags) register(cmd *cobra.Command) {
	cmd.Args = cobra.MaximumNArgs(1)
	flags := cmd.Flags()
	flags.StringVar(&f.model, "model", "", "`directory` of a reclass model, whose plan is used unless a plan is named")
	f.registerVMs(cmd)
	flags.StringVarP(&f.limit, "limit", "l", "", "only the targets that an Ansible `pattern` picks")
	flags.StringArrayVar(&f.set, "set", nil, "override a key of the plan, as `[STAGE.]KEY=VALUE`")
}

func (f *planFlags) registerVMs(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.vms, "vms", "libvirt", "`who` makes a model's VMs: libvirt, or salt with its salt.control state")
}

func (f *planFlags) registerCheck(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.check, "check", false, "change nothing, and say what would be changed")
}

// checked is a plan that has passed the checks that the coordinator will make again.
type checked struct {
	*plan.Plan
	only    []int
	request api.StartRequest

	catalog  action.Catalog
	name     string
	text     []byte
	document *plan.Document
	attached api.Attachments
	uploads  map[string][]byte // by hash
	warnings []string
}

func (a *app) loadPlan(f *planFlags, args []string) (*checked, error) {
	a.settings.Model = cmp.Or(f.model, a.settings.Model)
	switch {
	case len(args) == 1 && !strings.EqualFold(f.vms, "libvirt"):
		return nil, errors.New("--vms is for the plan of a model; a plan that is named says itself how VMs are made")
	case len(args) == 1:
		text, err := a.readPlan(args[0])
		if err != nil {
			return nil, err
		}
		return a.check(f, args[0], text)
	case f.model == "":
		return nil, errors.New("name a plan, or a model with --model")
	}
	text, err := a.generate(f)
	if err != nil {
		return nil, err
	}
	return a.check(f, "the model's plan", text)
}

func (a *app) readPlan(name string) ([]byte, error) {
	if name == "-" {
		return textfile.From(a.In, "the plan", plan.MaxSize>>20)
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; for a model, write --model %s", name, name)
	}
	return textfile.Read(name, plan.MaxSize>>20)
}

func (a *app) generate(f *planFlags) ([]byte, error) {
	options := modelplan.Options{VMsBySalt: strings.EqualFold(f.vms, "salt"), Ungenerated: f.ungenerated}
	if !options.VMsBySalt && !strings.EqualFold(f.vms, "libvirt") {
		return nil, fmt.Errorf("--vms takes libvirt or salt, not %.40q", f.vms)
	}
	result, err := options.Generate(a.settings.Model)
	if err != nil {
		return nil, err
	}
	if !f.ungenerated { // they have been given once
		a.warn(result.Warnings)
	}
	return result.Plan, nil
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.screen.Say("warning: %s", warning)
	}
}

func (a *app) check(f *planFlags, name string, text []byte) (*checked, error) {
	c := &checked{
		catalog: a.settings.Catalog, name: name, text: text,
		request: api.StartRequest{Plan: client.Plan(text), Set: f.set, Check: f.check},
	}
	var err error
	if c.request.Limit, err = expandLimit(f.limit); err != nil {
		return nil, err
	}
	if err := checkSize(c.request.Limit, f.set); err != nil {
		return nil, err
	}
	if c.document, err = plan.Read(name, text, f.set...); err != nil {
		return nil, api.Errorf(api.CodeBadPlan, "%v", err)
	}
	c.attached = api.Attachments{Groups: map[string][]api.Found{}, Subsets: map[string][]string{}, Files: map[string]string{}}
	c.uploads = map[string][]byte{}
	if err := c.build(); err != nil {
		return nil, err
	}
	a.warn(c.warnings)
	for _, stage := range c.Stages {
		if len(stage.Targets) == 0 && len(stage.Unanswered) == 0 {
			a.screen.Say("warning: stage %s has no targets, so it does nothing and succeeds", stage.Name)
		}
	}
	return c, a.narrow(c)
}

// build checks the plan, and reads the files that it names.
func (c *checked) build() (err error) {
	inputs := plan.Inputs{Catalog: c.catalog, Attached: &c.attached, AttachSource: c.attachSource, AttachFile: c.readFile}
	if c.Plan, err = c.document.Build(inputs); err != nil {
		return api.Errorf(api.CodeBadPlan, "%v", err)
	}
	return nil
}

// narrow applies the limit, unless that must wait for a source.
func (a *app) narrow(c *checked) (err error) {
	if c.request.Limit != "" && len(c.Unanswered) == 0 {
		var unmatched []string
		c.only, unmatched, err = c.Select(c.request.Limit)
		if err == nil {
			a.warn(unmatched)
		}
	}
	return err
}

// maxFlagBytes is what --limit and --set may take of the one message that carries them, which holds 1 MiB.
const maxFlagBytes = 1_000_000

// flagBytes returns the size that a limit and overrides have in a request.
func flagBytes(limit string, set []string) int {
	text, _ := json.Marshal(api.StartRequest{Limit: limit, Set: set}) // plain values
	return len(text)
}

func checkSize(limit string, set []string) error {
	size := flagBytes(limit, set)
	if size <= maxFlagBytes {
		return nil
	}
	flags, advice := "--limit", "name the targets by their groups, or by patterns"
	if flagBytes("", set) > size/2 {
		flags, advice = "--set", "put large values in the plan"
	}
	if limit != "" && len(set) > 0 {
		flags = "--limit and --set"
	}
	return api.Errorf(api.CodeBadRequest, "%s would take %s bytes, and at most %s fit in a request; %s",
		flags, humanize.Comma(int64(size)), humanize.Comma(maxFlagBytes), advice)
}

// expandLimit puts the names that a file holds, one to a line, in the place of each @file. # begins a comment.
func expandLimit(limit string) (string, error) {
	terms := strings.Split(limit, ",")
	for i, term := range terms {
		if file, ok := strings.CutPrefix(strings.TrimSpace(term), "@"); ok {
			data, err := textfile.Read(file, plan.MaxSize>>20)
			if err != nil {
				return "", fmt.Errorf("--limit: %w", err)
			}
			var names []string
			for line := range strings.Lines(string(data)) {
				line, _, _ = strings.Cut(line, "#")
				names = append(names, strings.Fields(line)...)
			}
			if len(names) == 0 {
				return "", fmt.Errorf("--limit: %s holds no names", file)
			}
			terms[i] = strings.Join(names, ",") + ","
		}
	}
	return strings.Join(terms, ","), nil
}

func (a *app) validateCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use: "validate PLAN", Short: "Check a plan, and show its stages",
		Example: "  muster validate site.yaml --limit 'cmp*' --set deploy.retries=2",
		RunE: func(_ *cobra.Command, args []string) error {
			c, err := a.loadPlan(&f, args)
			if err != nil {
				return err
			}
			view.Plan(a.Out, c.Plan, c.only)
			return nil
		},
	}
	f.register(cmd)
	return cmd
}

func (a *app) planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use: "plan --model DIR", Short: "Print the plan that a reclass model implies", Args: cobra.NoArgs,
		Example: "  muster plan --model /srv/salt/reclass > site.yaml",
		RunE: func(*cobra.Command, []string) error {
			if a.settings.Model = cmp.Or(f.model, a.settings.Model); a.settings.Model == "" {
				return errors.New("name the model's directory with --model")
			}
			text, err := a.generate(&f)
			if err == nil {
				_, err = a.Out.Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&f.model, "model", "", "`directory` of the model (default $MUSTER_MODEL)")
	f.registerVMs(cmd)
	return cmd
}
