package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/cli/view"
	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/app/session"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history [RUN]", Short: "List who started and steered runs, and what was refused",
		Long: "Lists the commands that took effect or were refused, oldest first. With RUN, it lists those for\n" +
			"that run, its retries and the runs that it retries. The run may have been purged.\n\n" +
			"With --json, each entry has `time`, `by`, `verb`, `run` and `reason`. A refused command also has\n" +
			"`refused`.",
		Example: "  muster history\n  muster history build-417 --json",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRunID,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if err := checkRunID(args[0]); err != nil {
					return err
				}
			}
			entries, err := a.readHistory(cmd.Context(), cmp.Or(args...))
			if err != nil {
				return err
			}
			if a.json {
				return view.JSON(a.Out, entries)
			}
			view.History(a.Out, entries)
			return nil
		},
	}
	a.addJSONFlag(cmd)
	return cmd
}

// readHistory returns the history of the server, or else that of the stores in the data directory. run may be empty.
func (a *app) readHistory(ctx context.Context, run string) ([]api.HistoryEntry, error) {
	ids := embedded.RunIDs(a.settings.Data)
	if run != "" {
		ids = a.storesOfLine(run)
	}
	var histories [][]api.HistoryEntry
	err := a.forStores(ctx, ids, func(s *session.Session, _ string) error {
		entries, err := s.History(ctx, "")
		histories = append(histories, entries)
		return err
	})
	return client.MergeHistory(run, histories...), err
}

// storesOfLine returns the embedded runs whose stores can hold a part of a run's line. A retry's store begins as a copy,
// so the run's own store holds the earlier runs.
func (a *app) storesOfLine(run string) []string {
	chains, ids := embedded.ReadRetryChains(a.settings.Data, time.Time{}) // a store without a chain may be a retry too
	for id, chain := range chains {
		if _, isRetry := chain.Earlier[run]; isRetry || id == run {
			ids = append(ids, id)
		}
	}
	return ids
}
