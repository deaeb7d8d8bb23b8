package spec

// The reasons with which a try can fail, in addition to those in package api.
const (
	// ReasonProgressDeadline means that a Deployment has passed its progress deadline.
	ReasonProgressDeadline = "progress_deadline"
	// ReasonJobFailed means that a Job has failed.
	ReasonJobFailed = "job_failed"
	// ReasonPodFailed means that a Pod has failed.
	ReasonPodFailed = "pod_failed"
	// ReasonCrashLoop means that a container of the Pod, or of the workload's current template, keeps crashing. If it
	// crashes only until something else is up, give the stage `retries` and a `retry_delay`.
	ReasonCrashLoop = "crash_loop"
	// ReasonStalled means that the object has a `Stalled` condition, or is a CustomResourceDefinition whose names are
	// taken.
	ReasonStalled = "stalled"
	// ReasonRejected means that the API server found the write invalid, as in a retired version such as
	// `extensions/v1beta1`. In a drain, a pod has two disruption budgets.
	ReasonRejected = "rejected"
	// ReasonConflict means that another field manager has set a field to a different value.
	ReasonConflict = "conflict"
	// ReasonForbidden means that the kubeconfig's user may not make the write, or may not evict a pod.
	ReasonForbidden = "forbidden"
	// ReasonNeedsConsent means that the node has a pod that needs `ignore_daemonsets`, `delete_emptydir_data` or `force`.
	ReasonNeedsConsent = "needs_consent"
	// ReasonNoNode means that the cluster has no node of that name.
	ReasonNoNode = "no_node"
	// ReasonUncordoned means that someone uncordoned the node during the drain.
	ReasonUncordoned = "uncordoned"
	// ReasonPodsReturn means that new pods keep arriving on the cordoned node, as when a template sets `nodeName`.
	ReasonPodsReturn = "pods_return"
	// ReasonLeftCordoned means that someone else cordoned the node, so muster did not uncordon it. If that cordon came
	// before the drain, the node is `ignored` once it is Ready, and the rollout goes on. If it came afterwards, the node
	// fails and counts as out of service: uncordon it yourself, and then retry.
	ReasonLeftCordoned = "left_cordoned"
)
