package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/internal/text/suggest"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services"
)

func (a *app) actionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "actions [NAME]", Short: "List the actions, or show the keys of one", Args: cobra.MaximumNArgs(1),
		Long:              "The list includes the actions of the workers in the setting `workers`.",
		Example:           "  muster actions\n  muster actions salt\n  muster actions vm.present",
		ValidArgsFunction: cobra.FixedCompletions(actionNames(services.Catalog()), cobra.ShellCompDirectiveNoFileComp),
		RunE: func(_ *cobra.Command, args []string) error {
			actions := help.Actions(a.settings.Catalog)
			name := strings.ToLower(strings.Join(args, ""))
			actions = slices.DeleteFunc(actions, func(described help.Action) bool {
				return name != "" && described.Name != name && !strings.HasPrefix(described.Name, strings.TrimRight(name, ".*")+".")
			})
			switch {
			case len(actions) == 0:
				hint := suggest.Nearest(name, actionNames(a.settings.Catalog))
				return api.Errorf(api.CodeNotFound, "no action is named %.80q%s", name, cmp.Or(hint, "; `muster actions` lists them"))
			case a.json && actions[0].Name == name:
				return view.JSON(a.Out, actions[0])
			case a.json:
				return view.JSON(a.Out, actions)
			case actions[0].Name == name:
				view.Action(a.Out, actions[0])
			default:
				view.Actions(a.Out, actions)
			}
			return nil
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

func actionNames(catalog action.Catalog) (names []string) {
	for _, a := range catalog.Actions() {
		names = append(names, a.Name)
	}
	return names
}
