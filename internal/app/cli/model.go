package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/model/modeledit"
	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/bus"
	modelspec "github.com/muster-fleet/muster/services/reclass/spec"
)

// editFlags are the flags that every `muster model` subcommand has.
type editFlags struct {
	dir   string
	check bool
}

func (a *app) modelCommand() *cobra.Command {
	var f editFlags
	cmd := &cobra.Command{
		Use: "model", Short: "Edit a reclass model",
		Long: "Edits the model that --model names. Without that flag it asks the reclass service if a server is set, and\n" +
			"otherwise edits $MUSTER_MODEL. Only the service publishes events.\n\n" +
			"A VALUE is JSON if it reads as that (8, false, null, [\"a\"], \"8\"), and otherwise text (0644, yes, 22.10).\n" +
			"Text is never written as a reference. Put -- before a VALUE that starts with a dash.\n\n" +
			"An edit exits with 0, also under --check. It exits with 2 for bad input or a file that cannot be edited,\n" +
			"and with 1 if trying again may help.",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&f.dir, "model", "", "`directory` of the model")
	flags.BoolVar(&f.check, "check", false, "change nothing, and say what would be changed")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	cmd.AddCommand(a.nodePresentCommand(&f), a.dynamicNodePresentCommand(&f), a.nodeAbsentCommand(&f),
		a.clusterMetaPresentCommand(&f), a.clusterMetaAbsentCommand(&f), a.generateCommand(&f))
	return cmd
}

func (a *app) nodePresentCommand(f *editFlags) *cobra.Command {
	var (
		p          modelspec.NodePresentParams
		parameters mapFlags
	)
	cmd := &cobra.Command{
		Use: "node-present NAME", Short: "Create a node, or bring what is given into its file", Args: requireArgs("NAME"),
		Example: "  muster model node-present cmp007.dc1.example --class role.compute --param single_address=192.0.2.37",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			p.Parameters, err = parameters.read("parameters")
			if err != nil {
				return err
			}
			p.Name = args[0]
			return a.edit(cmd.Context(), f, api.SubjectModelNodePresent, p, modeledit.NodePresent(p))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&p.Path, "path", "", "`directory` of a new file, below the nodes directory")
	flags.StringVar(&p.Cluster, "cluster", "", "the node's linux:system:cluster `name` (for a new node, default)")
	flags.StringVar(&p.Environment, "environment", "", "the node's linux:system:environment `name` (for a new node, prd)")
	flags.StringSliceVar(&p.Classes, "class", nil, "the node's classes in order, repeated or with commas between the `names`")
	flags.StringArrayVar(&parameters.pairs, "param", nil, "set `KEY=VALUE` in _param; may be repeated")
	flags.StringVar(&parameters.whole, "parameters", "", "a `map` for _param, as JSON or in a YAML file")
	return cmd
}

func (a *app) dynamicNodePresentCommand(f *editFlags) *cobra.Command {
	var (
		data    mapFlags
		mapping string
	)
	cmd := &cobra.Command{
		Use: "dynamic-node-present NAME", Short: "Classify a node by the rules of a class_mapping",
		Args:    requireArgs("NAME"),
		Example: "  muster model dynamic-node-present cmp007.dc1.example --fact node_hostname=cmp007 --fact node_ip=192.0.2.37",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			p := modelspec.DynamicNodePresentParams{Name: args[0]}
			p.NodeData, err = data.read("node-data")
			if err != nil {
				return err
			}
			p.ClassMapping, err = readMap("class-mapping", mapping)
			if err != nil {
				return err
			}
			return a.edit(cmd.Context(), f, api.SubjectModelDynamicNodePresent, p, modeledit.DynamicNodePresent(p))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&data.pairs, "fact", nil, "set `KEY=VALUE` in the node's data; may be repeated")
	flags.StringVar(&data.whole, "node-data", "", "a `map` of what is known of the node, as JSON or in a YAML file")
	flags.StringVar(&mapping, "class-mapping", "",
		"the `rules`, as JSON or in a YAML file (default the model's reclass:storage:class_mapping)")
	return cmd
}

func (a *app) nodeAbsentCommand(f *editFlags) *cobra.Command {
	return &cobra.Command{
		Use: "node-absent NAME", Short: "Delete a node, and the cluster parameters that only its classification set",
		Args: requireArgs("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p := modelspec.NodeAbsentParams{Name: args[0]}
			return a.edit(cmd.Context(), f, api.SubjectModelNodeAbsent, p, modeledit.NodeAbsent(p))
		},
	}
}

func (a *app) clusterMetaPresentCommand(f *editFlags) *cobra.Command {
	var p modelspec.ClusterMetaPresentParams
	cmd := &cobra.Command{
		Use: "cluster-meta-present KEY VALUE", Short: "Set a parameter in a cluster's overrides",
		Args: requireArgs("KEY", "VALUE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p.Name, p.Value = args[0], parseValue(args[1])
			return a.edit(cmd.Context(), f, api.SubjectModelClusterMetaPresent, p, modeledit.ClusterMetaPresent(p))
		},
	}
	addOverridesFlags(cmd, &p.Cluster, &p.FileName)
	return cmd
}

func (a *app) clusterMetaAbsentCommand(f *editFlags) *cobra.Command {
	var p modelspec.ClusterMetaAbsentParams
	cmd := &cobra.Command{
		Use: "cluster-meta-absent KEY", Short: "Remove a parameter from a cluster's overrides", Args: requireArgs("KEY"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p.Name = args[0]
			return a.edit(cmd.Context(), f, api.SubjectModelClusterMetaAbsent, p, modeledit.ClusterMetaAbsent(p))
		},
	}
	addOverridesFlags(cmd, &p.Cluster, &p.FileName)
	return cmd
}

func addOverridesFlags(cmd *cobra.Command, cluster, fileName *string) {
	cmd.Flags().StringVar(cluster, "cluster", "", "`directory` of the file, below classes/cluster")
	cmd.Flags().StringVar(fileName, "file-name", "", "`name` of the file (default overrides.yml)")
}

func (a *app) generateCommand(f *editFlags) *cobra.Command {
	return &cobra.Command{
		Use: "generate", Short: "Write the nodes that reclass:storage:node declares", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.edit(cmd.Context(), f, api.SubjectModelGenerate, struct{}{}, modeledit.Generate())
		},
	}
}

// edit changes the model, and prints the outcome. If a server is set and --model is not, it asks the reclass service, with
// a request made of subject and params. Otherwise it applies the edit in this process.
func (a *app) edit(ctx context.Context, f *editFlags, subject string, params any, edit modeledit.Edit) (err error) {
	var outcome *api.Edit
	dir := cmp.Or(f.dir, a.settings.Model)
	switch {
	case f.dir == "" && a.settings.HasServer():
		outcome, err = a.requestEdit(ctx, subject, params, f.check)
	case dir == "":
		return errors.New("name the model's directory with --model, or a server with NATS_URL")
	default:
		var editor *modeledit.Editor
		editor, err = modeledit.New(dir)
		if err == nil {
			outcome, err = editor.Apply(ctx, edit, modeledit.Options{Check: f.check})
		}
	}
	// If the model or its service is unavailable, the input was not at fault, so the exit code is 1 and not 2.
	if errors.Is(err, &api.Error{Code: api.CodeUnavailable}) && ctx.Err() == nil {
		a.screen.Say("muster: %v", err)
		if a.json {
			_ = view.JSON(a.Out, map[string]any{"error": err}) // the exit code reports the failure in any case
		}
		return exitFailed
	}
	if err != nil {
		return err
	}
	a.warn(outcome.Warnings)
	if a.json {
		return view.JSON(a.Out, outcome)
	}
	outcome = printable.Copy(outcome, printable.Lines)
	fmt.Fprintln(a.Out, outcome.Comment)
	for _, key := range slices.Sorted(maps.Keys(outcome.Changes)) {
		change, isText := outcome.Changes[key].(string)
		if !isText {
			data, _ := json.Marshal(outcome.Changes[key]) // cannot fail
			change = string(data)
		}
		fmt.Fprintf(a.Out, "  %s: %s\n", key, change)
	}
	return nil
}

func (a *app) requestEdit(ctx context.Context, subject string, params any, check bool) (*api.Edit, error) {
	var request action.Params
	data, err := json.Marshal(params)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, err
	}
	request["check"], _ = json.Marshal(check)
	s, err := a.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return bus.Request[api.Edit](ctx, s.Conn(), subject, request)
}
