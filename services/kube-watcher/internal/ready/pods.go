package ready

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// pod judges a pod. result is kstatus's result, and is nil if kstatus does not know the pod's phase.
//
// Unlike kstatus, pod fails a pod whose phase is Failed or whose init container is in a crash loop. It also keeps
// waiting for a pod that cannot be scheduled, because a site that is coming up may be about to get a suitable node.
func pod(o *object, result *status.Result) Verdict {
	problem, crashing := podProblem(o)
	switch phase := text(o.Object, "status", "phase"); {
	case phase == "Succeeded":
		return done("completed")
	case phase == "Failed":
		return failed(spec.ReasonPodFailed, join("the pod failed", problem))
	case result != nil && result.Status == status.CurrentStatus:
		return done("running and ready")
	case crashing:
		return failed(spec.ReasonCrashLoop, problem)
	default:
		return waiting("%s", join(cmp.Or(phase, "Pending")+", not ready", cmp.Or(problem, findCondition(o, "Ready").Message)))
	}
}

// podProblem describes what is wrong with a pod, or returns "" if nothing is known to be wrong. crashing reports
// whether a container is in a crash loop.
func podProblem(o *object) (problem string, crashing bool) {
	problem = join(text(o.Object, "status", "reason"), text(o.Object, "status", "message")) // set by an eviction, say
	for _, c := range slices.Concat(list(o, "status", "initContainerStatuses"), list(o, "status", "containerStatuses")) {
		container := "container " + text(c, "name")
		switch reason, ended := text(c, "state", "waiting", "reason"), describeExit(c, "state"); reason {
		case "CrashLoopBackOff":
			why := cmp.Or(describeExit(c, "lastState"), text(c, "state", "waiting", "message"))
			return join(container+" is in CrashLoopBackOff", why), true
		case "", "ContainerCreating", "PodInitializing":
			if code := field(c, "state", "terminated", "exitCode"); ended != "" && code != int64(0) {
				problem = cmp.Or(problem, join(container, ended))
			}
		default:
			problem = cmp.Or(problem, join(container, reason, text(c, "state", "waiting", "message")))
		}
	}
	if c := findCondition(o, "PodScheduled"); c.Status == "False" {
		problem = cmp.Or(problem, join(c.Reason, c.Message))
	}
	return problem, false
}

// describeExit describes how a container ended, including the last line of its termination message. state is "state" or
// "lastState". The result is "" if that state is not terminated.
func describeExit(container map[string]any, state string) string {
	ended, ok := field(container, state, "terminated").(map[string]any)
	if !ok {
		return ""
	}
	message := strings.TrimSpace(text(ended, "message"))
	lastLine := message[strings.LastIndex(message, "\n")+1:]
	return join(text(ended, "reason"), fmt.Sprint("exit code ", ended["exitCode"]), lastLine)
}

func hasEnded(pod *object) bool {
	phase := text(pod.Object, "status", "phase")
	return phase == "Succeeded" || phase == "Failed"
}

// newestFirst returns a sorted copy of pods. The order is fixed, so repeated messages name the same pod.
func newestFirst(pods []*object) []*object {
	return slices.SortedFunc(slices.Values(pods), func(a, b *object) int {
		return cmp.Or(b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
	})
}
