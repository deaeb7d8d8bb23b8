package ready

// AwaitedClass returns the storage class from which a PersistentVolumeClaim still awaits a volume.
// It returns "" for any other object.
func AwaitedClass(o *object) string {
	if groupKind(o) != "PersistentVolumeClaim" || o.GetDeletionTimestamp() != nil ||
		text(o.Object, "status", "phase") != "Pending" || text(o.Object, "spec", "volumeName") != "" {
		return ""
	}
	return text(o.Object, "spec", "storageClassName")
}

// BindsLate tells whether a storage class gives a claim no volume until a pod uses the claim.
func BindsLate(class *object) bool {
	return text(class.Object, "volumeBindingMode") == "WaitForFirstConsumer"
}

// LateClaim judges an unbound claim whose class BindsLate. It is as ready as it can be, unless a pod is waiting for it.
func LateClaim(claim *object, pods []*object) Verdict {
	for _, pod := range newestFirst(pods) {
		for _, volume := range list(pod, "spec", "volumes") {
			if text(volume, "persistentVolumeClaim", "claimName") == claim.GetName() && !hasEnded(pod) {
				return waiting("not Bound, and pod %s needs it", pod.GetName())
			}
		}
	}
	return done("it will be bound when a pod uses it")
}
