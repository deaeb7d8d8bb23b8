package settings

// Kubernetes says how to reach a cluster.
type Kubernetes struct {
	// Kubeconfig is a file, or several with colons between, as in KUBECONFIG.
	Kubeconfig string
	// Context replaces the kubeconfig's current one.
	Context string
}

func (k *Kubernetes) settings() []setting {
	return []setting{
		{key: "kubernetes.kubeconfig", set: text(&k.Kubeconfig), isPath: true, alias: "KUBECONFIG"},
		{key: "kubernetes.context", set: text(&k.Context)},
	}
}
