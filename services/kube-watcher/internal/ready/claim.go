package ready

// AwaitedClass returns the storage class of a PersistentVolumeClaim that is still waiting for a volume. It returns ""
// for any other object.
func AwaitedClass(o *object) string {
	if groupKind(o) != "PersistentVolumeClaim" || o.GetDeletionTimestamp() != nil ||
		text(o.Object, "status", "phase") != "Pending" || text(o.Object, "spec", "volumeName") != "" {
		return ""
	}
	return text(o.Object, "spec", "storageClassName")
}

// BindsLate reports whether a storage class delays binding a claim until a pod uses the claim.
func BindsLate(class *object) bool {
	return text(class.Object, "volumeBindingMode") == "WaitForFirstConsumer"
}

// JudgeLateClaim judges an unbound claim whose storage class only binds a claim once a pod uses it. If no pod uses the
// claim, the claim counts as ready, because waiting would not get it bound. Otherwise the verdict is Waiting.
func JudgeLateClaim(claim *object, pods []*object) Verdict {
	for _, pod := range newestFirst(pods) {
		for _, volume := range list(pod, "spec", "volumes") {
			if text(volume, "persistentVolumeClaim", "claimName") == claim.GetName() && !hasEnded(pod) {
				return waiting("not Bound, and pod %s needs it", pod.GetName())
			}
		}
	}
	return done("it will be bound when a pod uses it")
}
