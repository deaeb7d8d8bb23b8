package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
)

// repairResult is what `muster repair --json` prints.
type repairResult struct {
	api.Repaired
	// Files lists the directories that hold copies of an embedded store's damaged files.
	Files []string `json:"files,omitempty"`
	// Next tells the user what to do after the repair.
	Next []string `json:"next,omitempty"`
}

func (a *app) repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "repair [RUN]", Short: "Go on with a damaged store, without the runs that the damage affects",
		Long: "Repairs the server's store or, without a server, that of `muster up` or of the embedded run that\n" +
			"is named. It changes no host, and it leaves an undamaged store as it is.\n\n" +
			"Each unfinished run that has lost a message is set aside: it gets no verdict, and nothing more\n" +
			"is done for it. Damage to the log's last commit, the events, the commands or the uploaded files\n" +
			"could have hit any run. Then every unfinished run is set aside, and queued commands are refused.",
		Example: "  muster repair\n  muster repair build-417", Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRunID,
		RunE: func(cmd *cobra.Command, args []string) error {
			var id string
			if len(args) == 1 {
				if err := checkRunID(args[0]); err != nil {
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
	a.addJSONFlag(cmd)
	return cmd
}

func (a *app) repair(ctx context.Context, id string) (result repairResult, err error) {
	s, err := a.openToRepair(ctx, id)
	if err != nil {
		return result, err
	}
	defer s.Close()
	var repaired *api.Repaired
	repaired, result.Files, err = s.RepairStore(ctx)
	if err != nil || repaired.Cause == "" {
		return result, err
	}
	result.Repaired = *repaired
	if len(repaired.SetAside) > 0 {
		result.Next = []string{"Look at the hosts of the runs that were set aside, since a change may have been under way. " +
			"Then run each plan again, under a new id."}
	}
	switch {
	case !s.HoldsLock():
		result.Next = append(result.Next, "The other runs go on.")
	case s.UsesUpStore():
		result.Next = append(result.Next, "Start `muster up`, and the other runs go on.")
	case !slices.Contains(repaired.SetAside, id):
		result.Next = append(result.Next, "Continue the run with: muster resume "+id)
	}
	return result, nil
}

// openToRepair returns a session for the store to repair: the server's, the named run's, or else that of `muster up`.
// It starts no coordinator, because a coordinator would refuse a damaged store.
func (a *app) openToRepair(ctx context.Context, id string) (*session.Session, error) {
	switch {
	case a.settings.HasServer():
		return a.dial(ctx)
	case id != "" && a.runStore(id).Repairable():
		return a.sessions.LockOrConnect(ctx, a.runStore(id))
	case id != "":
		return nil, api.Errorf(api.CodeNotFound,
			"run %q has no store of its own under %s; to repair the store of `muster up`, name no run", id, a.settings.Data)
	case a.upStore().Repairable():
		return a.sessions.LockOrConnect(ctx, a.upStore())
	}
	return nil, api.Errorf(api.CodeNotFound,
		"`muster up` has no store under %s; name an embedded run or, for a server, set NATS_URL", a.settings.Data)
}

func (r repairResult) text() string {
	if r.Cause == "" {
		return "The store is not damaged, so there is nothing to repair.\n"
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
