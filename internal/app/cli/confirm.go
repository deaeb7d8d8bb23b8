package cli

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster-fleet/muster/pkg/api"
)

// unconfirmed is a token that matches no list of work, so that the coordinator answers with the list.
const unconfirmed = "not yet"

func (a *app) addYesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&a.yes, "yes", "y", false, "do not ask before releasing machines or deleting disks")
}

// confirming calls start, which must send a.confirmed with its request. If the coordinator says that the run would destroy
// something, confirming asks the user, and calls start again. It asks only on a terminal.
func (a *app) confirming(ctx context.Context, start func() (*api.Started, error)) (*api.Started, error) {
	if a.confirmed == "" && !a.yes && isTerminal(a.In) && isTerminal(a.Err) {
		a.confirmed = unconfirmed
	}
	for {
		started, err := start()
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok || refusal.Code != api.CodeUnconfirmed {
			return started, err
		}
		for line := range strings.SplitSeq(refusal.Message, "\n") {
			a.screen.Explain("%s", line)
		}
		if !a.agrees(ctx, "This cannot be undone. Go on? [y/N] ") {
			return nil, api.Errorf(api.CodeUnconfirmed, "nothing was started. To skip this question, add --yes")
		}
		a.confirmed = refusal.Token
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// agrees asks a question, and returns true only for the answer y or yes. Ctrl-C and Ctrl-D mean no.
func (a *app) agrees(ctx context.Context, question string) bool {
	_, _ = a.screen.Write([]byte(question)) // it never fails
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.In).ReadString('\n')
		answer <- line
	}()
	select {
	case line := <-answer:
		if strings.HasSuffix(line, "\n") {
			return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line)))
		}
	case <-ctx.Done():
	}
	a.screen.Say("") // the user has not ended the line
	return false
}
