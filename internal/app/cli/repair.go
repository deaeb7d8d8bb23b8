package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/pkg/api"
)

// repairResult is what `muster repair --json` prints.
type repairResult struct {
	api.Repaired
	// Files are the directories that hold an embedded store's damaged files.
	Files []string `json:"files,omitempty"`
	// Next says what to do now.
	Next []string `json:"next,omitempty"`
}

func (a *app) repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "repair [RUN]", Short: "Go on with a damaged store, without the runs that the damage affects",
		Long: "Repairs the server's store or, without a server, that of `muster up` or of the embedded run that is named.\n" +
			"The runs that the damage affects are set aside: they get no verdict, and nothing more is done for them.\n" +
			"It changes no host, and it leaves a whole store as it is.",
		Example: "  muster repair\n  muster repair build-417", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			var id string
			if len(args) == 1 {
				if err := checkID(args[0]); err != nil {
					return err
				}
				id = args[0]
			}
			result, err := a.repair(cmd.Context(), id)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(result)
			}
			_, err = io.WriteString(a.Out, result.text())
			return err
		},
	}
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) repair(ctx context.Context, id string) (result repairResult, err error) {
	s, err := a.reachToRepair(ctx, id)
	if err != nil {
		return result, err
	}
	defer s.close()
	var repaired *api.Repaired
	if s.lock != nil {
		repaired, result.Files, err = s.lock.Repair(ctx, a.settings.Store, a.log)
	} else {
		repaired, err = s.Repair(ctx)
	}
	if err != nil || repaired.Cause == "" {
		return result, err
	}
	if result.Repaired = *repaired; len(repaired.SetAside) > 0 {
		result.Next = []string{"Look at the hosts of the runs that were set aside, since a change may have been under way. " +
			"Then run each plan again, under a new id."}
	}
	switch {
	case s.lock == nil:
		result.Next = append(result.Next, "The other runs go on.")
	case s.store == embedded.ServerStore(a.settings.Data):
		result.Next = append(result.Next, "Start `muster up`, and the other runs go on.")
	case !slices.Contains(repaired.SetAside, id):
		result.Next = append(result.Next, "Take the run on with: muster resume "+id)
	}
	return result, nil
}

// reachToRepair reaches the store that holds a run, or the server's if no run is named, and starts nothing.
func (a *app) reachToRepair(ctx context.Context, id string) (*session, error) {
	switch own, server := embedded.RunStore(a.settings.Data, id), embedded.ServerStore(a.settings.Data); {
	case a.settings.HasServer():
		return a.dial(ctx)
	case id != "" && own.Repairable():
		return reach(ctx, own)
	case id != "":
		return nil, api.Errorf(api.CodeNotFound,
			"run %q has no store of its own under %s; for that of `muster up`, name no run", id, a.settings.Data)
	case server.Repairable():
		return reach(ctx, server)
	}
	return nil, api.Errorf(api.CodeNotFound,
		"`muster up` has no store under %s; name an embedded run or, for a server, set NATS_URL", a.settings.Data)
}

func (r repairResult) text() string {
	if r.Cause == "" {
		return "The store is whole, so there is nothing to repair.\n"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "The store is repaired.\n\nCause:      %s\n", r.Cause)
	fmt.Fprintf(&b, "Set aside:  %s\n", cmp.Or(strings.Join(r.SetAside, ", "), "no run"))
	if len(r.VerdictOnly) > 0 {
		fmt.Fprintf(&b, "Ended:      %s (the verdicts stand, but the details are gone)\n", strings.Join(r.VerdictOnly, ", "))
	}
	for _, dir := range r.Files {
		fmt.Fprintf(&b, "Files:      %s\n", dir)
	}
	fmt.Fprintf(&b, "\n%s\n", strings.Join(r.Next, "\n"))
	return b.String()
}
