package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/backend/manifest"
	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/pkg/api"
	kubespec "github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// k8sWait is what `muster wait k8s` was asked for.
type k8sWait struct {
	kubespec.Query
	minReady                            int
	state, condition, reason, waitSleep string
	readyIfExists                       []string
}

func (a *app) waitK8sCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "k8s KIND [NAME...]", Short: "Wait for Kubernetes objects to be ready, or gone", Args: cobra.MinimumNArgs(1),
		Long: "Waits for the objects that are named, which need not exist yet, or else for those of the kind that match now.\n" +
			"With --min-ready it waits for that many, whenever they appear. It reads KUBECONFIG, as kubectl does.",
		Example: "  muster wait k8s pods -n shop -l app=web --max-fail-percentage 10\n" +
			"  muster wait k8s deploy/web job/migrate -n shop\n" +
			"  muster wait k8s nodes 'cmp[01:40]' --timeout 20m\n" +
			"  muster wait k8s nodes -l node-role.kubernetes.io/control-plane --min-ready 3",
	}
	var k k8sWait
	f, flags := a.waitFlags(cmd, "2m"), cmd.Flags()
	flags.StringVarP(&k.Namespace, "namespace", "n", "", "the objects' `namespace` (default: the context's)")
	flags.BoolVarP(&k.AllNamespaces, "all-namespaces", "A", false, "take the objects of every namespace")
	flags.StringVarP(&k.Selector, "selector", "l", "", "a label `selector`, such as app=web")
	flags.IntVar(&k.minReady, "min-ready", 0, "wait until this `number` of objects is ready")
	flags.StringVar(&k.state, "state", kubespec.StatePresent, "present (and ready), exists or absent")
	flags.StringVar(&k.condition, "condition", "", "wait for `TYPE[=STATUS]` in place of readiness")
	flags.StringVar(&k.reason, "reason", "", "the `reason` that the condition must have")
	flags.StringSliceVar(&k.readyIfExists, "ready-if-exists", nil, "`kinds` or objects whose status is not waited for")
	flags.StringVar(&k.waitSleep, "wait-sleep", "5s", "`duration` between polls, where the cluster forbids watching")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("min-ready") && k.minReady < 1 {
			return errors.New("--min-ready must be at least 1")
		}
		with := map[string]any{"state": k.state, "wait_sleep": k.waitSleep}
		if conditionType, status, _ := strings.Cut(k.condition, "="); k.condition != "" || k.reason != "" {
			with["condition"] = kubespec.Condition{Type: conditionType, Status: status, Reason: k.reason}
		}
		if len(k.readyIfExists) > 0 {
			with["ready_if_exists"] = k.readyIfExists
		}
		targets, err := k.targets(args, with)
		if err != nil {
			return err
		}
		return k.reword(a.wait(cmd.Context(), f, kubespec.Wait.Name, targets, with), args[0])
	}
	return cmd
}

// reword takes the group out of what a source says, since nobody wrote the plan that has it.
func (k k8sWait) reword(err error, kind string) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	if _, cause, ok := strings.Cut(refusal.Message, "group awaited: "); ok {
		return api.Errorf(refusal.Code, "%s", cause)
	}
	if strings.Contains(refusal.Message, "group awaited no targets") {
		return api.Errorf(refusal.Code, "found no %s; to wait for some to appear, name them or give --min-ready",
			strings.TrimSpace(kind+" "+k.Selector))
	}
	return err
}

// targets returns the plan's group, and adds to the stage's parameters what goes with it.
func (k k8sWait) targets(args []string, with map[string]any) (any, error) {
	if k.Kind = args[0]; len(args) > 1 || strings.Contains(k.Kind, "/") {
		if k.Selector != "" || k.AllNamespaces || k.minReady > 0 {
			return nil, errors.New("names do not go with --selector, --all-namespaces or --min-ready")
		}
		return k.named(args)
	}
	if k.minReady == 0 { // that nothing matches is an error, unless nothing is what is wanted
		return map[string]any{kubespec.Source.Name: k.Query, "optional": strings.EqualFold(k.state, kubespec.StateAbsent)}, nil
	}
	if k.AllNamespaces {
		return nil, errors.New("--min-ready counts within one namespace, so it does not go with --all-namespaces")
	}
	with["kind"], with["namespace"], with["selector"], with["min_ready"] = k.Kind, k.Namespace, k.Selector, k.minReady
	return []string{strings.ToLower(k.Kind)}, nil
}

// named reads KIND NAME... and KIND/NAME..., where a name may hold ranges.
func (k k8sWait) named(args []string) (targets []any, _ error) {
	common := ""
	if !strings.Contains(args[0], "/") {
		common, args = args[0], args[1:]
	}
	for _, arg := range args {
		kind, pattern, hasKind := strings.Cut(arg, "/")
		if !hasKind {
			kind, pattern = "", arg
		}
		kind = cmp.Or(kind, common)
		if kind == "" || pattern == "" || hasKind == (common != "") || strings.Contains(pattern, "/") {
			return nil, fmt.Errorf("%.80q: write KIND NAME... or KIND/NAME..., with the namespace under -n", arg)
		}
		names, err := hostrange.Expand(pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			own := map[string]any{"wait": map[string]any{"kind": kind, "namespace": k.Namespace, "name": name}}
			targets = append(targets, map[string]any{"name": manifest.TargetName(kind, k.Namespace, name), "with": own})
		}
		if len(targets) > hostrange.MaxNames {
			return nil, fmt.Errorf("at most %d objects can be awaited", hostrange.MaxNames)
		}
	}
	return targets, nil
}
