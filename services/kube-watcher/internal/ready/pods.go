package ready

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// pod departs from kstatus twice more: an init container can crash-loop too, and a pod that no node can take is waited
// for, since a site that is coming up may be about to get that node. The result is nil for a phase that kstatus lacks.
func pod(o *object, result *status.Result) Verdict {
	trouble, crashing := podTrouble(o)
	switch phase := text(o.Object, "status", "phase"); {
	case phase == "Succeeded":
		return done("completed")
	case phase == "Failed":
		return failed(ReasonPodFailed, join("the pod failed", trouble))
	case result != nil && result.Status == status.CurrentStatus:
		return done("running and ready")
	case crashing:
		return failed(ReasonCrashLoop, trouble)
	default:
		return waiting("%s", join(cmp.Or(phase, "Pending")+", not ready", cmp.Or(trouble, find(o, "Ready").Message)))
	}
}

// podTrouble says what is wrong with a pod, if anything is known to be.
func podTrouble(o *object) (trouble string, crashing bool) {
	trouble = join(text(o.Object, "status", "reason"), text(o.Object, "status", "message")) // as of an eviction
	for _, c := range slices.Concat(list(o, "status", "initContainerStatuses"), list(o, "status", "containerStatuses")) {
		container := "container " + text(c, "name")
		switch reason, ended := text(c, "state", "waiting", "reason"), exit(c, "state"); reason {
		case "CrashLoopBackOff":
			why := cmp.Or(exit(c, "lastState"), text(c, "state", "waiting", "message"))
			return join(container+" is in CrashLoopBackOff", why), true
		case "", "ContainerCreating", "PodInitializing":
			if code := field(c, "state", "terminated", "exitCode"); ended != "" && code != int64(0) {
				trouble = cmp.Or(trouble, join(container, ended))
			}
		default:
			trouble = cmp.Or(trouble, join(container, reason, text(c, "state", "waiting", "message")))
		}
	}
	if c := find(o, "PodScheduled"); c.Status == "False" {
		trouble = cmp.Or(trouble, join(c.Reason, c.Message))
	}
	return trouble, false
}

// exit describes how a container ended, with the last line of its termination message.
func exit(container map[string]any, state string) string {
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

// newestFirst returns a sorted copy, so that a message names the same pod at every look.
func newestFirst(pods []*object) []*object {
	return slices.SortedFunc(slices.Values(pods), func(a, b *object) int {
		return cmp.Or(b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
	})
}
