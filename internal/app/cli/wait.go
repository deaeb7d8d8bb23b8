package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
	"github.com/muster-fleet/muster/services/coordinator"
	portspec "github.com/muster-fleet/muster/services/port-prober/spec"
)

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "wait", Short: "Wait for ports or Kubernetes objects, with no plan",
		Long: "Waits from this machine, whatever NATS_URL says, and leaves nothing behind.",
		Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error { return errors.New("wait for what? Write port or k8s") },
	}
	cmd.AddCommand(a.waitPortCommand(), a.waitK8sCommand())
	return cmd
}

// waitFlags are the flags that every `muster wait` subcommand has.
type waitFlags struct{ timeout, maxFail string }

func (a *app) addWaitFlags(cmd *cobra.Command, timeout string) *waitFlags {
	f := &waitFlags{}
	cmd.Flags().StringVar(&f.timeout, "timeout", timeout, "how long to wait for each: a `duration`, or seconds")
	cmd.Flags().StringVar(&f.maxFail, "max-fail-percentage", "0", "the `share` that may fail; the exit code is then 3")
	a.addVerdictFlags(cmd)
	return f
}

// wait builds a plan with a single stage, and runs it in memory. targets is the plan's only group: a list of targets, or a
// source. with holds the stage's parameters.
func (a *app) wait(ctx context.Context, f *waitFlags, actionName string, targets any, with map[string]any) error {
	text, err := json.Marshal(map[string]any{
		"targets": map[string]any{"awaited": targets},
		"stages": []any{map[string]any{
			"name": "wait", "action": actionName, "targets": "awaited", "with": with,
			"timeout": f.timeout, "max_fail_percentage": f.maxFail,
		}},
	})
	if err != nil {
		return err
	}
	p, err := plan.Parse(a.settings.Catalog, "wait", text)
	if planErr, ok := errors.AsType[*plan.Error](err); ok {
		// The user never saw this plan, so leave its line number and its stage's name out of the message.
		return api.Errorf(api.CodeBadRequest, "%s", strings.TrimPrefix(planErr.Message, "stage wait, "))
	} else if err != nil {
		return err
	}
	c := &checkedPlan{Plan: p, request: api.StartRequest{ID: "wait", Plan: text}, workers: p.Workers(nil)}
	services, err := embedded.Workers(a.settings, c.workers...)
	if err != nil {
		return err
	}
	s, err := a.sessions.InMemory(ctx, nil, coordinator.Config{}, services)
	if err != nil {
		return err
	}
	defer s.Close()
	started, err := a.submit(ctx, s, c)
	if err != nil {
		return err
	}
	return a.follow(ctx, s, started.Run)
}

func (a *app) waitPortCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "port HOST:PORT...", Short: "Wait for TCP ports to answer, or to stop answering", Args: cobra.MinimumNArgs(1),
		Example: "  muster wait port db:5432 '[2001:db8::1]:443'\n" +
			"  muster wait port 'cmp[01:40]:22' --search-regex ^SSH- --timeout 10m --max-fail-percentage 5",
	}
	f, flags := a.addWaitFlags(cmd, "6m"), cmd.Flags()
	flagsByParam := map[string]*string{
		"state":           flags.String("state", "started", "started, or stopped"),
		"search_regex":    flags.String("search-regex", "", "a `pattern` that what the port sends must match"),
		"delay":           flags.String("delay", "0", "`duration` before the first attempt"),
		"sleep":           flags.String("sleep", "1s", "`duration` between attempts"),
		"connect_timeout": flags.String("connect-timeout", "5s", "`duration` that one attempt may take"),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		with := map[string]any{}
		for key, value := range flagsByParam {
			with[key] = *value
		}
		targets, err := portTargets(args)
		if err != nil {
			return err
		}
		return a.wait(cmd.Context(), f, portspec.Wait.Name, targets, with)
	}
	return cmd
}

// portTargets returns a target for each HOST:PORT argument. A host may hold a range, as in cmp[01:40]:22.
func portTargets(args []string) (targets []any, _ error) {
	for _, arg := range args {
		addresses := []string{arg}
		// Brackets mean an IPv6 address, as in [::1]:22, or a range. SplitHostPort accepts only the former.
		if _, _, err := net.SplitHostPort(arg); err != nil {
			addresses, err = hostrange.Expand(arg)
			if err != nil {
				return nil, err
			}
		}
		for _, address := range addresses {
			host, port, err := net.SplitHostPort(address)
			if err != nil || host == "" {
				return nil, fmt.Errorf("%.80q is not HOST:PORT; an IPv6 address goes in brackets, as in [::1]:22", arg)
			}
			name := strings.ToLower(strings.TrimSuffix(host, ".")) + ":" + port
			if name[0] == ':' { // a target's name cannot start with a colon, and 0::1 is the same address as ::1
				name = "0" + name
			}
			with := map[string]any{"wait": map[string]any{"host": strings.ToLower(host), "port": port}}
			targets = append(targets, map[string]any{"name": strings.ReplaceAll(name, "%", "@"), "with": with})
		}
		if len(targets) > hostrange.MaxNames {
			return nil, fmt.Errorf("too many ports: one command can wait for at most %d", hostrange.MaxNames)
		}
	}
	return targets, nil
}
