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

// k8sWait holds the flags of `muster wait k8s`.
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
	f, flags := a.addWaitFlags(cmd, "2m"), cmd.Flags()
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
		if k.condition != "" || k.reason != "" {
			conditionType, status, _ := strings.Cut(k.condition, "=")
			with["condition"] = kubespec.Condition{Type: conditionType, Status: status, Reason: k.reason}
		}
		if len(k.readyIfExists) > 0 {
			with["ready_if_exists"] = k.readyIfExists
		}
		targets, err := k.targets(args, with)
		if err != nil {
			return err
		}
		err = a.wait(cmd.Context(), f, kubespec.Wait.Name, targets, with)
		return k.rewordSourceError(err, args[0])
	}
	return cmd
}

// rewordSourceError removes the group "awaited" from an error about the plan's source. The user never saw that plan.
func (k k8sWait) rewordSourceError(err error, kind string) error {
	apiErr, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	if _, cause, ok := strings.Cut(apiErr.Message, "group awaited: "); ok {
		return api.Errorf(apiErr.Code, "%s", cause)
	}
	if strings.Contains(apiErr.Message, "group awaited no targets") {
		return api.Errorf(apiErr.Code, "found no %s; to wait for some to appear, name them or give --min-ready",
			strings.TrimSpace(kind+" "+k.Selector))
	}
	return err
}

// targets returns the plan's only group: the named objects, a source that finds the objects, or with --min-ready a single
// target that counts them. In the last case it also adds the query to the map of the stage's parameters.
func (k k8sWait) targets(args []string, with map[string]any) (any, error) {
	k.Kind = args[0]
	if len(args) > 1 || strings.Contains(k.Kind, "/") {
		if k.Selector != "" || k.AllNamespaces || k.minReady > 0 {
			return nil, errors.New("names do not go with --selector, --all-namespaces or --min-ready")
		}
		return k.namedTargets(args)
	}
	if k.minReady == 0 {
		// Finding no object is an error, unless the user is waiting for the objects to be absent.
		return map[string]any{kubespec.Source.Name: k.Query, "optional": strings.EqualFold(k.state, kubespec.StateAbsent)}, nil
	}
	if k.AllNamespaces {
		return nil, errors.New("--min-ready counts within one namespace, so it does not go with --all-namespaces")
	}
	with["kind"], with["namespace"], with["selector"], with["min_ready"] = k.Kind, k.Namespace, k.Selector, k.minReady
	return []string{strings.ToLower(k.Kind)}, nil
}

// namedTargets parses the arguments KIND NAME... or KIND/NAME... A name may hold a range, as in cmp[01:40].
func (k k8sWait) namedTargets(args []string) (targets []any, _ error) {
	commonKind := ""
	if !strings.Contains(args[0], "/") {
		commonKind, args = args[0], args[1:]
	}
	for _, arg := range args {
		kind, pattern, hasKind := strings.Cut(arg, "/")
		if !hasKind {
			kind, pattern = "", arg
		}
		kind = cmp.Or(kind, commonKind)
		kindGivenOnce := hasKind != (commonKind != "")
		if kind == "" || pattern == "" || !kindGivenOnce || strings.Contains(pattern, "/") {
			return nil, fmt.Errorf("%.80q: write KIND NAME... or KIND/NAME..., with the namespace under -n", arg)
		}
		names, err := hostrange.Expand(pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			with := map[string]any{"wait": map[string]any{"kind": kind, "namespace": k.Namespace, "name": name}}
			targets = append(targets, map[string]any{"name": manifest.TargetName(kind, k.Namespace, name), "with": with})
		}
		if len(targets) > hostrange.MaxNames {
			return nil, fmt.Errorf("too many objects: one command can wait for at most %d", hostrange.MaxNames)
		}
	}
	return targets, nil
}
